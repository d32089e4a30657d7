"""Log-probabilities of responses: the prompt is read once, and logits exist only in chunks."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from harness_jax.learner.batches import Prompt, Responses
from harness_jax.models.decoder import Adapter, Params, forward, log_probabilities
from harness_jax.models.past import DensePast

Remat = Callable[..., bool]
Prefix = dict[str, tuple[jax.Array, jax.Array]]
"""What a prompt leaves in each layer: keys and values, or a convolution's window and a state."""


@functools.partial(jax.jit, static_argnames="remat")
def read_prompt(
    params: Params, adapter: Adapter, prompt: Prompt, remat: Remat | None = None
) -> Prefix:
    empty = DensePast(count=prompt.length, mesh=params.mesh)
    _, past = forward(params, adapter, prompt.tokens, empty, remat)
    return past.layers


@functools.partial(jax.jit, static_argnames=("chunk", "remat"))
def score_responses(
    params: Params,
    adapter: Adapter,
    past: DensePast,
    batch: Responses,
    temperature: jax.Array | float,
    chunk: int,
    remat: Remat | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Each target's log-probability, and the entropy where it was drawn: both [rows, T]."""
    hidden, _ = forward(params, adapter, batch.inputs, past.replace(mesh=params.mesh), remat)

    def score(piece: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        logprobs = log_probabilities(params, piece[0], jnp.asarray(temperature))
        entropy = jax.lax.stop_gradient(-(jnp.exp(logprobs) * logprobs).sum(axis=-1))
        return jnp.take_along_axis(logprobs, piece[1][..., None], axis=-1)[..., 0], entropy

    rows, tokens = batch.targets.shape
    if rows * tokens <= chunk:
        return score((hidden, batch.targets))
    # Chunks cut along T, so that rows stay on their devices. Without `checkpoint` the backward
    # pass would keep every chunk's logits, and chunking would save nothing.
    width = math.gcd(tokens, 2 ** (max(chunk // rows, 1).bit_length() - 1))
    pieces = jax.tree.map(
        lambda x: x.reshape(rows, -1, width, *x.shape[2:]).swapaxes(0, 1), (hidden, batch.targets)
    )
    scored = jax.lax.map(jax.checkpoint(score), pieces)
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(rows, tokens), scored)
