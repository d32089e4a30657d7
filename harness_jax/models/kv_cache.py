"""The KV cache and recurrent state: dense for the learner, and paged for the sampler.

Shapes: B rows, T new tokens, P prefix tokens, K key-value heads, Q queries to each, D head width.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import chex
import jax
import jax.numpy as jnp
from flax import struct

from harness_jax.models import attention, delta_rule, paged_attention
from harness_jax.models.config import ModelConfig
from harness_jax.models.delta_rule import Writes
from harness_jax.models.modules import Filled
from harness_jax.models.paged_attention import BlockLists, LayerPages, Reads


class KVCache(Protocol):
    """What a layer knows of earlier tokens. It is the only way in which tokens see each other.

    It is a pytree. The decoder gives each layer its own part of `layers`, and carries the rest.
    """

    @property
    def layers(self) -> Any: ...

    def replace(self, **fields: Any) -> Self: ...

    def positions(self, tokens: int) -> jax.Array:
        """The positions of the new tokens: [B or 1, T]."""
        ...

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array) -> tuple[jax.Array, Self]:
        """Causal attention of scaled q [B, T, K, Q, D] to the cache and to k, v [B, T, K, D]."""
        ...

    def look_back(self, x: jax.Array, size: int) -> tuple[jax.Array, Self]:
        """x [B, T, channels] with the last `size` inputs, the convolution's window, before it."""
        ...

    def recur(self, writes: Writes) -> tuple[jax.Array, Self]:
        """The outputs of the gated delta rule, continuing from the cached state."""
        ...


CacheT = TypeVar("CacheT", bound=KVCache)


class DenseCache(struct.PyTreeNode):
    """The learner's cache: one right-padded prefix that every row continues.

    Each layer replaces its part of the prefix by what the new tokens leave, so reading a prompt
    after `DenseCache(count=...)` gives the cache for its responses.
    """

    layers: Any = None  # For each layer, keys and values [1, P, K, D], or a window and a state.
    length: jax.Array | int = 0
    count: jax.Array | None = None  # The new tokens before the padding, if it must leave no trace.
    mesh: Any = struct.field(pytree_node=False, default=None)  # Without one, no kernel is used.

    def positions(self, tokens: int) -> jax.Array:
        return self.length + jnp.arange(tokens)[None]

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array) -> tuple[jax.Array, Self]:
        mixed = attention.attend(self.mesh, q, k, v, self.layers, self.length)
        return mixed, self.replace(layers=(k, v))

    def look_back(self, x: jax.Array, size: int) -> tuple[jax.Array, Self]:
        window, state = self.layers or (0, 0)
        window = jnp.full((len(x), size, x.shape[-1]), window, x.dtype)
        x = jnp.concatenate([window, x], axis=1)
        start = x.shape[1] - size if self.count is None else self.count
        window = jax.lax.dynamic_slice_in_dim(x, start, size, axis=1)
        return x, self.replace(layers=(window, state))

    def recur(self, writes: Writes) -> tuple[jax.Array, Self]:
        (window, state), (rows, _, heads, width) = self.layers, writes.k.shape
        state = jnp.full((rows, heads, width, writes.v.shape[-1]), state, jnp.float32)
        if self.count is not None:
            writes = writes.first(self.count)
        state, outputs = delta_rule.chunked(state, writes)
        return outputs, self.replace(layers=(window, state))


Update = Callable[[jax.Array, Any], tuple[jax.Array, jax.Array]]
"""From what a slot holds and one row's input, to what it holds next and the row's output."""


class CachePool(NamedTuple):
    """The sampler's memory: pages of keys and values, and slots of recurrent state.

    Each array is stacked over the layers of its kind.
    """

    kv: Any  # [layers, pages, ...], as `LayerPages` describes.
    table: Any  # [slots, pages] Each running sequence's pages, so that no step need send them.
    windows: Any = None  # [layers, slots, taps - 1, channels], or None without delta layers.
    states: Any = None  # [layers, slots, heads, key width, value width], in float32.


class Route(struct.PyTreeNode):
    """For each row of a prefill, the slots that its state goes between, and its real tokens."""

    source: Filled  # [B], like the others.
    target: Filled
    count: Filled


def pool_indices(config: ModelConfig) -> dict[str, jax.Array]:
    """Each layer's index into the pool, as `PagedCache.layers`."""
    return {
        place: jnp.arange(config.periods) + config.periods * config.period[:at].count(mixer)
        for at, (place, mixer) in enumerate(config.places.items())
    }


class PagedCache(struct.PyTreeNode):
    """The sampler's cache. Each row continues, at `start`, the pages that its `table` row lists.

    A row is a whole page or one token. Every row writes before any reads, so the rows of one call
    may be consecutive pieces of one prompt or draft, or share pages that this very call fills.
    Windows and states cannot be had that way, so in prefill the rows take turns at the slots.
    """

    pool: CachePool
    table: jax.Array  # [B, pages]
    start: jax.Array  # [B]
    page: jax.Array  # [B, G] Where each row writes, for each of the equal sequences that it serves.
    slot: jax.Array  # [B]
    reads: Reads
    layers: Any  # Each layer's index into the pool.
    route: Route | None = None  # None in decoding, where each row stays in a slot of its own.

    def positions(self, tokens: int) -> jax.Array:
        return self.start[:, None] + jnp.arange(tokens)

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array) -> tuple[jax.Array, Self]:
        chex.assert_equal_shape_prefix([q, self.table, self.start], 1)
        by_head = isinstance(self.reads, BlockLists)
        pages = LayerPages(self.pool.kv, self.layers, self.table, by_head)
        pages = pages.write(self.page, self.start, k, v)
        mixed = paged_attention.attend(q, self.positions(q.shape[1]), self.reads, pages)
        return mixed, self.replace(pool=self.pool._replace(kv=pages.kv))

    def look_back(self, x: jax.Array, size: int) -> tuple[jax.Array, Self]:
        def slide(window: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
            joined = jnp.concatenate([window, row[0]])
            return jax.lax.dynamic_slice_in_dim(joined, row[1], size), joined

        if self.route is None:
            windows, x = self._at_once(self.pool.windows, lambda old, x: slide(old, (x, 1)), x)
        else:
            windows, x = self._in_turn(self.pool.windows, slide, (x, self.route.count))
        return x, self.replace(pool=self.pool._replace(windows=windows))

    def recur(self, writes: Writes) -> tuple[jax.Array, Self]:
        if self.route is None:
            token = jax.tree.map(lambda x: x[:, 0], writes)
            states, outputs = self._at_once(self.pool.states, delta_rule.step, token)
            outputs = outputs[:, None]
        else:
            chunks = delta_rule.prepare(writes.first(self.route.count))
            states, outputs = self._in_turn(self.pool.states, delta_rule.advance, chunks)
        return outputs, self.replace(pool=self.pool._replace(states=states))

    def _at_once(self, slots: jax.Array, update: Update, rows: Any) -> tuple[jax.Array, jax.Array]:
        """Updates every row's own slot in parallel, as in decoding."""
        new, outputs = jax.vmap(update)(slots[self.layers, self.slot], rows)
        return slots.at[self.layers, self.slot].set(new), outputs

    def _in_turn(self, slots: jax.Array, update: Update, rows: Any) -> tuple[jax.Array, jax.Array]:
        """Updates slots a row at a time, as in prefill, where one row may continue another."""

        def take_turn(slots: jax.Array, turn: Any) -> tuple[jax.Array, jax.Array]:
            source, target, start, row = turn
            # A sequence begins from zeros, whatever the slot's last holder left.
            new, output = update(jnp.where(start > 0, slots[self.layers, source], 0), row)
            return slots.at[self.layers, target].set(new), output

        assert self.route is not None
        turns = self.route.source, self.route.target, self.start, rows
        return jax.lax.scan(take_turn, slots, turns)
