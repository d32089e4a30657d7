"""The loss of a batch, and its gradient. To change the loss, read `micro_batch_loss` first.

The responses' shared prompt is computed once. Logits exist only for response tokens, and in chunks.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from harness_jax.learner.batches import MicroBatch, Prompt, PromptBatch
from harness_jax.learner.objective import clipped_objective, kl_penalty, sft_loss
from harness_jax.models.config import ModelConfig
from harness_jax.models.decoder import Adapter, Params, forward, log_probabilities
from harness_jax.models.kv_cache import DenseCache
from harness_jax.models.modules import COSTLY
from harness_jax.models.weights import projections
from harness_jax.settings import LearnerSettings

Remat = Callable[..., bool]
Prefix = dict[str, tuple[jax.Array, jax.Array]]
"""What a prompt leaves in each layer: keys and values, or a convolution's window and a state."""
Sums = dict[str, jax.Array]
"""Metrics that add up over micro-batches."""
_KEEP_COSTLY = jax.checkpoint_policies.save_only_these_names(COSTLY)


class LossSettings(NamedTuple):
    """The fields of `LearnerSettings` that the gradient is compiled for. No other recompiles it."""

    clip: float
    kl_weight: float
    importance_cap: float
    logit_chunk: int

    @classmethod
    def of(cls, settings: LearnerSettings) -> Self:
        return cls(*(getattr(settings, name) for name in cls._fields))


def prompt_batch_gradient(
    params: Params,
    adapter: Adapter,
    batch: PromptBatch,
    temperature: float,
    settings: LearnerSettings,
) -> tuple[Adapter, Sums, PromptBatch]:
    """The loss's gradient, its metrics, and the batch with `old_logprobs` set for another pass.

    The responses depend on the prompt only through its `Prefix`. So the prompt runs forwards
    once, the micro-batches sum their cotangents for it, and it runs backwards once.
    """
    remat, loss = remat_policy(params, batch, settings), LossSettings.of(settings)
    prefix, pull_back = linearise_prompt(params, adapter, batch.prompt, remat)
    totals, scored = None, []
    for micro in batch.micro_batches:
        terms, old_logprobs = micro_batch_gradient(
            params, adapter, prefix, batch.prompt.length, micro, temperature, loss, remat
        )
        # Waiting keeps the host from queueing, and so allocating, every micro-batch at once.
        totals = jax.block_until_ready(add(totals, terms))
        del terms  # As large as the prefix, and the next micro-batch needs the room.
        scored.append(micro.replace(old_logprobs=old_logprobs))
    assert totals is not None
    from_responses, prefix_cotangent, sums = totals
    (from_prompt,) = pull_back(prefix_cotangent)
    # Shard the gradient as the adapter is, or the step would reshard the adapter and recompile.
    where = jax.tree.map(lambda factor: factor.sharding, adapter)
    gradient = jax.device_put(add(from_responses, from_prompt), where)
    return gradient, sums, replace(batch, micro_batches=scored)


def micro_batch_loss(
    logprobs: jax.Array, micro: MicroBatch, settings: LossSettings
) -> tuple[jax.Array, Sums]:
    """This micro-batch's part of the loss, and its metrics.

    The loss is -clipped_objective + sft_loss + kl_weight * kl_penalty. Plain GRPO's targets give no
    SFT term, and SFT's give no clipped term.

    A new term must be multiplied by `micro.copies`, since one row stands for all equal responses.
    It can depend only on `logprobs`: the entropy that `score_responses` returns has no gradient.
    """
    chex.assert_equal_shape([logprobs, micro.mask, micro.advantages, micro.sampler_logprobs])
    # On the first pass the adapter is the one that sampled, so every ratio is 1.
    old = jax.lax.stop_gradient(logprobs) if micro.old_logprobs is None else micro.old_logprobs
    gap = jnp.nan_to_num(old - micro.sampler_logprobs)
    # Every term is linear in its weight, so scaling a row's weights counts all its copies.
    advantages, likelihood = micro.copies * micro.advantages, micro.copies * micro.likelihood
    mask = micro.mask
    if settings.importance_cap:
        advantages *= jnp.minimum(jnp.exp(gap), settings.importance_cap)

    # To the functions of `objective.py`, a micro-batch is a batch of one group.
    gain = clipped_objective(logprobs[None], old[None], advantages[None], mask[None], settings.clip)
    loss = sft_loss(logprobs[None], likelihood[None], mask[None]) - gain
    # The metric repeats the bounds of `clipped_objective`.
    clipped = jnp.sign(advantages) * jnp.expm1(logprobs - old) > settings.clip
    sums = {"clip_share": micro.total(clipped), "logprob_gap": micro.total(jnp.abs(gap))}
    if micro.reference_logprobs is not None:
        kl = kl_penalty(logprobs[None], micro.reference_logprobs[None], mask[None], micro.copies)
        loss += settings.kl_weight * kl
        sums["kl"] = kl * mask.sum()
    return loss * micro.share, sums


@functools.partial(jax.jit, static_argnames=("settings", "remat"))
def micro_batch_gradient(
    params: Params,
    adapter: Adapter,
    prefix: Prefix,
    length: jax.Array,
    micro: MicroBatch,
    temperature: float,
    settings: LossSettings,
    remat: Remat,
) -> tuple[tuple[Adapter, Prefix, Sums], jax.Array]:
    """The gradients for the adapter and the prefix, the metrics, and the old log-probabilities.

    `length` is the prompt's, without padding.
    """

    def loss_of(adapter: Adapter, prefix: Prefix) -> tuple[jax.Array, tuple[Sums, jax.Array]]:
        cache, chunk = DenseCache(prefix, length), settings.logit_chunk
        logprobs, entropy = score_responses(
            params, adapter, cache, micro, temperature, chunk, remat
        )
        loss, sums = micro_batch_loss(logprobs, micro, settings)
        sums |= {"loss": loss, "entropy": micro.total(entropy), "tokens": micro.total(micro.mask)}
        return loss, (sums, logprobs)

    gradients, (sums, logprobs) = jax.grad(loss_of, (0, 1), has_aux=True)(adapter, prefix)
    return (*gradients, sums), logprobs if micro.old_logprobs is None else micro.old_logprobs


def linearise_prompt(
    params: Params, adapter: Adapter | None, prompt: Prompt, remat: Remat
) -> tuple[Prefix, Callable[[Prefix], tuple[Adapter]]]:
    """The prompt's prefix, and the function that takes its cotangent back to the adapter."""
    return jax.vjp(lambda adapter: read_prompt(params, adapter, prompt, remat), adapter)


@functools.partial(jax.jit, static_argnames="remat")
def read_prompt(
    params: Params, adapter: Adapter, prompt: Prompt, remat: Remat | None = None
) -> Prefix:
    """Runs the model over a prompt, and returns what its responses need of it."""
    chex.assert_shape(prompt.tokens, (1, None))
    chex.assert_rank(prompt.length, 0)
    empty = DenseCache(count=prompt.length, mesh=params.mesh)
    _, cache = forward(params, adapter, prompt.tokens, empty, remat)
    prefix, room = dict(cache.layers), max(prompt.prefix_width - prompt.tokens.size, 0)
    for place, mixer in params.config.places.items():
        if mixer == "full_attention":  # Keys and values, as [layers, 1, tokens, heads, width].
            edges = (0, 0), (0, 0), (0, room), (0, 0), (0, 0)
            prefix[place] = tuple(jnp.pad(each, edges) for each in prefix[place])
    return prefix


@functools.partial(jax.jit, static_argnames=("chunk", "remat"))
def score_responses(
    params: Params,
    adapter: Adapter,
    cache: DenseCache,
    micro: MicroBatch,
    temperature: jax.Array | float,
    chunk: int,
    remat: Remat | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Each response token's log-probability, and the entropy at its position: both [rows, T].

    The entropy is only a metric. Its gradient is silently zero, so a loss on it would teach nothing
    until `_score_with_slopes` and `_pull_back` also carry its slope.
    """
    chex.assert_equal_shape([micro.inputs, micro.targets])
    hidden, _ = forward(params, adapter, micro.inputs, cache.replace(mesh=params.mesh), remat)
    return _score(params, hidden, micro.targets, jnp.asarray(temperature), chunk)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _score(
    params: Params, hidden: jax.Array, targets: jax.Array, temperature: jax.Array, chunk: int
) -> tuple[jax.Array, jax.Array]:
    """Log-probabilities and entropies from hidden states, with a VJP that keeps no logits."""
    return _score_with_slopes(params, hidden, targets, temperature, chunk)[0]


def _score_with_slopes(
    params: Params, hidden: jax.Array, targets: jax.Array, temperature: jax.Array, chunk: int
) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    """The forward pass of `_score`: its results, and the slopes that `_pull_back` needs.

    A slope is a log-probability's gradient with respect to its own hidden state: [rows, T, E]. The
    output projection is frozen, so the backward pass needs nothing else, and logits are neither
    kept nor computed again.
    """

    def score(hidden: jax.Array, targets: jax.Array) -> tuple[jax.Array, Any]:
        logprobs = log_probabilities(params, hidden, temperature)
        chosen = jnp.take_along_axis(logprobs, targets[..., None], axis=-1)[..., 0]
        return chosen.sum(), (chosen, -(jnp.exp(logprobs) * logprobs).sum(axis=-1))

    # Chunks cut along T, so that rows stay on their devices.
    rows, tokens = targets.shape
    chex.assert_shape(hidden, (rows, tokens, None))
    most = max(chunk // rows, 1)
    width = tokens if tokens <= most else math.gcd(tokens, 2 ** (most.bit_length() - 1))
    pieces = jax.tree.map(
        lambda x: x.reshape(rows, -1, width, *x.shape[2:]).swapaxes(0, 1), (hidden, targets)
    )
    slopes, scores = jax.lax.map(lambda piece: jax.grad(score, has_aux=True)(*piece), pieces)
    return jax.tree.map(
        lambda x: x.swapaxes(0, 1).reshape(rows, tokens, *x.shape[3:]), (scores, slopes)
    )


def _pull_back(chunk: int, slopes: jax.Array, cotangents: tuple[jax.Array, jax.Array]) -> Any:
    """The backward pass of `_score`. The entropy is only reported, and has no gradient."""
    chex.assert_equal_shape_prefix([cotangents[0], slopes], 2)
    return None, (cotangents[0][..., None] * slopes).astype(slopes.dtype), None, None


_score.defvjp(_score_with_slopes, _pull_back)


def remat_policy(params: Params, batch: PromptBatch, settings: LearnerSettings) -> Remat:
    """What the backward pass keeps: the projections' outputs if they fit, or else nothing.

    Those outputs are the costly part to compute again.
    """
    tokens = batch.prompt.tokens.size + max(micro.inputs.size for micro in batch.micro_batches)
    gib = tokens * projected_numbers(params.config) * params.dtype.itemsize / 2**30
    if gib <= settings.activation_gib:
        return _KEEP_COSTLY
    return jax.checkpoint_policies.nothing_saveable


def projected_numbers(config: ModelConfig) -> int:
    """How many numbers the projections of all layers put out for one token."""
    return sum(math.prod(slot.shape[:2]) for slot in projections(config).values())


@jax.jit
def add(total: Any, term: Any) -> Any:
    """Adds two pytrees. A total of None is zero."""
    return term if total is None else jax.tree.map(jnp.add, total, term)
