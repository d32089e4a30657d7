"""Draws tokens from log-probabilities: greedily, or with top-k and top-p."""

import functools
import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import struct

from harness_jax.models.modules import Filled

_BLOCK = 32  # Of the vocabulary, in `_categorical`.


class SamplingBatch(struct.PyTreeNode):
    """The sampling parameters of B rows, from each of which G tokens are drawn."""

    temperature: Filled  # [B]
    top_p: Filled  # [B]
    top_k: Filled  # [B]
    key: Filled  # [B, G, 2] of uint32.
    forced: Filled  # [B, G] The token that must be taken, or -1.
    truncates: bool | None = struct.field(pytree_node=False, default=None)
    """Whether any row needs top-k or top-p. With None, the device skips whatever no row needs."""


@functools.partial(jax.jit, inline=True)  # Traced once for all models.
def sample_tokens(logprobs: jax.Array, settings: SamplingBatch, positions: jax.Array) -> jax.Array:
    """G tokens for each row of `logprobs` [B, vocabulary].

    The noise depends on the key and the position alone, never on the batch.
    """
    chex.assert_shape([settings.temperature, positions], logprobs.shape[:1])
    chex.assert_shape(settings.key, (*settings.forced.shape, 2))
    greedy, shape = settings.temperature == 0, settings.forced.shape

    def when(needed: jax.Array, work: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """A branch, which a GPU goes without, since it would wait there for the host."""
        return jax.lax.cond(needed, work, otherwise) if settings.truncates is None else work()

    def draw(row: jax.Array, key: jax.Array, position: jax.Array) -> jax.Array:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        return _categorical(jax.random.fold_in(key, position), row)

    def sample() -> jax.Array:
        kept, truncated = logprobs, ~greedy & ((settings.top_p < 1) | (settings.top_k > 0))
        if settings.truncates is not False:
            kept = when(truncated.any(), lambda: truncate(logprobs, settings), lambda: logprobs)
        draw_all = jax.vmap(jax.vmap(draw, in_axes=(None, 0, None)))
        return when(
            (settings.forced[:, 1:] < 0).any(),
            lambda: draw_all(kept, settings.key, positions),
            lambda: jnp.broadcast_to(draw_all(kept, settings.key[:, :1], positions), shape),
        )

    likeliest = when(greedy.any(), lambda: logprobs.argmax(-1), lambda: jnp.zeros_like(positions))
    drawn = when(~greedy.all(), sample, lambda: jnp.zeros(shape, jnp.int32))
    chosen = jnp.where(greedy[:, None], likeliest[:, None], drawn)
    return jnp.where(settings.forced < 0, chosen, settings.forced)


def _categorical(key: jax.Array, logprobs: jax.Array) -> jax.Array:
    """Samples a block of tokens, and then one within it. Noise for every token costs far more."""
    blocks = logprobs.reshape(-1, math.gcd(len(logprobs), _BLOCK))
    first, second = jax.random.split(key)
    block = jax.random.categorical(first, jnp.log(jnp.exp(blocks).sum(axis=-1)))
    return block * blocks.shape[1] + jax.random.categorical(second, blocks[block])


def truncate(logprobs: jax.Array, settings: SamplingBatch) -> jax.Array:
    """Top-k, then top-p of what is left, as in transformers. Dropped tokens get -inf."""
    top_k = jnp.where(settings.top_k > 0, settings.top_k, logprobs.shape[-1])
    logprobs = _keep_likeliest(logprobs, lambda kept: kept.sum(axis=-1) >= top_k)
    probs = jax.nn.softmax(logprobs)
    top_p = jnp.maximum(settings.top_p, 1e-30)  # A tiny one rounds to 0, and would keep nothing.
    nucleus = _keep_likeliest(logprobs, lambda kept: (probs * kept).sum(axis=-1) >= top_p)
    return jnp.where(settings.top_p[:, None] < 1, nucleus, logprobs)


def _keep_likeliest(logprobs: jax.Array, enough: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Keeps the fewest likeliest tokens that are `enough`, ties included.

    Floats of one sign order as their bits do, so 31 halvings find the exact threshold, at a
    fraction of the cost of sorting the vocabulary.
    """
    surprise = jax.lax.bitcast_convert_type(jnp.abs(logprobs), jnp.int32)

    def settle_bit(step: jax.Array, threshold: jax.Array) -> jax.Array:
        raised = threshold | (1 << (30 - step))
        return jnp.where(enough(surprise < raised[:, None]), threshold, raised)

    threshold = jax.lax.fori_loop(0, 31, settle_bit, jnp.zeros(len(logprobs), jnp.int32))
    return jnp.where(surprise <= threshold[:, None], logprobs, -jnp.inf)
