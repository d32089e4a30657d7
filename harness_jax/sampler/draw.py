"""From a distribution to a token, with each row's own settings and key."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from harness_jax.models.modules import Filled

_BLOCK = 32


class Draws(struct.PyTreeNode):
    """The settings of each of B rows."""

    temperature: Filled
    top_p: Filled
    top_k: Filled
    key: Filled  # [B, 2] of uint32.
    forced: Filled  # The token that the row must take, or -1.


def draw(logprobs: jax.Array, settings: Draws, positions: jax.Array) -> jax.Array:
    """One token for each row of `logprobs` [B, vocabulary].

    The noise depends on the row's key and position alone, never on its batch.
    """
    greedy = settings.temperature == 0

    def sample() -> jax.Array:
        truncates = ~greedy & ((settings.top_p < 1) | (settings.top_k > 0))
        kept = jax.lax.cond(truncates.any(), truncate, lambda x, _: x, logprobs, settings)
        keys = jax.random.wrap_key_data(settings.key, impl="threefry2x32")
        return jax.vmap(_categorical)(jax.vmap(jax.random.fold_in)(keys, positions), kept)

    def unused() -> jax.Array:
        return jnp.zeros_like(positions)

    likeliest = jax.lax.cond(greedy.any(), lambda: logprobs.argmax(axis=-1), unused)
    drawn = jnp.where(greedy, likeliest, jax.lax.cond(greedy.all(), unused, sample))
    return jnp.where(settings.forced < 0, drawn, settings.forced)


def _categorical(key: jax.Array, logprobs: jax.Array) -> jax.Array:
    """Draws a block of tokens, and then one within it: noise for every token costs far more."""
    blocks = logprobs.reshape(-1, math.gcd(len(logprobs), _BLOCK))
    first, second = jax.random.split(key)
    block = jax.random.categorical(first, jnp.log(jnp.exp(blocks).sum(axis=-1)))
    return block * blocks.shape[1] + jax.random.categorical(second, blocks[block])


def truncate(logprobs: jax.Array, settings: Draws) -> jax.Array:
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
