"""The sampler's form of the past: a pool of pages that is updated in place.

Shapes: B rows, T new tokens, S tokens of a block, K key-value heads, Q queries to each, D width.
"""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from harness_jax.models.past import MASKED

PAGES_PER_BLOCK = 4

Pool = tuple[jax.Array, jax.Array]
"""Keys and values: [layers, pages, tokens in a page, K, D]."""


class PagedPast(struct.PyTreeNode):
    """Each row continues the sequence whose pages its `table` row lists, at its `start`.

    Every row writes before any reads, so the rows of one call may be consecutive pieces of the
    same prompt, or share pages that this very call fills.
    """

    pool: Pool
    table: jax.Array  # [B, a multiple of PAGES_PER_BLOCK]
    start: jax.Array  # [B]
    layers: jax.Array  # Each layer's index into the pool.

    def positions(self, tokens: int) -> jax.Array:
        return self.start[:, None] + jnp.arange(tokens)

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array) -> tuple[jax.Array, Self]:
        positions = self.positions(q.shape[1])
        page, offset = jnp.divmod(positions, self.pool[0].shape[2])
        where = self.layers, jnp.take_along_axis(self.table, page, axis=1), offset
        past = self.replace(pool=(self.pool[0].at[where].set(k), self.pool[1].at[where].set(v)))
        return past._read(q, positions), past

    def _read(self, q: jax.Array, positions: jax.Array) -> jax.Array:
        """Online softmax over as many blocks as are in use, so that length is not a shape."""
        rows, tokens, kv_heads, queries, width = q.shape
        block = PAGES_PER_BLOCK * self.pool[0].shape[2]

        def add_block(index: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            peak, total, mixed = state
            first = index * PAGES_PER_BLOCK
            pages = jax.lax.dynamic_slice_in_dim(self.table, first, PAGES_PER_BLOCK, axis=1)
            k, v = (x[self.layers, pages].reshape(rows, block, kv_heads, width) for x in self.pool)
            scores = jnp.einsum("btkqd,bskd->bktqs", q, k, preferred_element_type=jnp.float32)
            visible = index * block + jnp.arange(block) <= positions[:, None, :, None, None]
            scores = jnp.where(visible, scores, MASKED)
            new_peak = jnp.maximum(peak, scores.max(axis=-1, keepdims=True))
            weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
            added = jnp.einsum("bktqs,bskd->bktqd", weights.astype(v.dtype), v)
            return new_peak, total * decay + weights.sum(-1, keepdims=True), mixed * decay + added

        shape = (rows, kv_heads, tokens, queries)
        empty = jnp.full((*shape, 1), MASKED), jnp.zeros((*shape, 1)), jnp.zeros((*shape, width))
        _, total, mixed = jax.lax.fori_loop(0, positions.max() // block + 1, add_block, empty)
        return (mixed / total).swapaxes(1, 2).astype(q.dtype)
