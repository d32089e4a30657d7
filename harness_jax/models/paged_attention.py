"""The sampler's attention over pages, by the method that suits the device.

- `plain`, for a CPU, walks the keys in loops of no fixed length, so that length is not a shape.
- `tiled`, for a GPU, where each turn of such a loop would wait for the host, takes batched
  products whose number is rounded up to a bucket.
- `ragged`, for a TPU, is JAX's ragged paged attention kernel.

The first two read a block, which is a few pages, only once for the rows that share it.

Shapes: B rows, T new tokens, W blocks of a turn, S their tokens, R rows of a tile, K key-value
heads, Q queries to each, D head width.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh, PartitionSpec
from jax.typing import DTypeLike

from harness_jax.models.attention import MASKED, Softmax
from harness_jax.models.modules import Filled, einsum32

PAGES_PER_BLOCK = 4

Method = Literal["plain", "tiled", "ragged"]


def choose_method(platform: str, head_dim: int, dtype: DTypeLike) -> Method:
    """The attention that suits a platform. The TPU's kernel takes only whole lanes."""
    if platform == "tpu" and head_dim % 128 == 0 and dtype == jnp.bfloat16:
        return "ragged"
    return "plain" if platform == "cpu" else "tiled"


class LayerPages(NamedTuple):
    """One layer's keys and values, and the pages of them that each row reads.

    A page is [tokens, 2K, D], with each head's key and then its value. A TPU would copy any other
    layout in every step. The plain method's pages are `by_head`, which a CPU reads faster.
    """

    kv: jax.Array  # [layers, pages, ...]
    layer: jax.Array
    table: jax.Array  # [B, a multiple of PAGES_PER_BLOCK]
    by_head: bool  # A page is [2K, tokens, D].

    def write(self, page: jax.Array, start: jax.Array, k: jax.Array, v: jax.Array) -> Self:
        """With k and v [B, T, K, D], a token or a whole page at `start` [B], on `page` [B, G]."""
        rows, tokens, _, width = k.shape
        pairs = jnp.stack([k, v], axis=3).reshape(rows, tokens, -1, width)
        if tokens > 1:
            where: Any = self.layer, page
            pairs = (pairs.swapaxes(1, 2) if self.by_head else pairs)[:, None]
        elif self.by_head:
            where = self.layer, page, slice(None), start[:, None] % self.kv.shape[3]
        else:
            where = self.layer, page, start[:, None] % self.kv.shape[2]
        return self._replace(kv=self.kv.at[where].set(pairs))

    def read(self, row: jax.Array, block: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The keys and values [K, W, S, D] of one block of each of W rows, and their positions."""
        pages = self.table.reshape(len(self.table), -1, PAGES_PER_BLOCK)[row, block]
        if self.by_head:
            pairs = self.kv.reshape(*self.kv.shape[:2], -1, 2, *self.kv.shape[3:])
            halves = [jnp.moveaxis(pairs[self.layer, pages, :, at], 2, 0) for at in range(2)]
        else:
            pairs = self.kv[self.layer, pages]
            pairs = pairs.reshape(*pairs.shape[:3], -1, 2, pairs.shape[-1])
            halves = [jnp.moveaxis(pairs[..., at, :], 3, 0) for at in range(2)]
        k, v = (x.reshape(len(x), len(row), -1, x.shape[-1]) for x in halves)
        return k, v, block[:, None] * k.shape[2] + jnp.arange(k.shape[2])


def attend(q: jax.Array, positions: jax.Array, reads: "Reads", pages: LayerPages) -> jax.Array:
    """Causal attention of scaled q [B, T, K, Q, D], at `positions` [B, T], to the rows' pages."""
    rows, tokens, kv_heads, queries, width = q.shape
    chex.assert_shape(positions, (rows, tokens))
    if isinstance(reads, Runs):
        return reads.attend(q, positions, pages)
    by_head = jnp.moveaxis(q, 2, 0).reshape(kv_heads, rows, -1, width)  # As the products need it.
    state = reads.softmax(by_head, jnp.repeat(positions, queries, axis=1), pages)
    mixed = state.mixed / jnp.maximum(state.total, 1)  # It is less only in a row of padding.
    return jnp.moveaxis(mixed.reshape(kv_heads, rows, tokens, queries, width), 0, 2).astype(q.dtype)


_SHARED_AT_ONCE = 4  # Blocks in a turn.
_FEWEST_AT_ONCE = 4  # Pairs in a turn, which otherwise takes as many as there are rows.
_MOST_WASTE = 8  # Reading for all rows is worth it if one in so many holds the block.
_NEVER = 2**31 - 1  # A position that no query sees.


class Spans(NamedTuple):
    """A list of (row, block) pairs: each row's blocks from `first` up to `last`, row by row."""

    first: jax.Array  # [B]
    last: jax.Array  # [B]

    def turns(self, size: int) -> jax.Array:
        return -(-(self.last - self.first).sum() // size)

    def take(self, turn: jax.Array, size: int) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The rows and blocks of one turn, and which of them are within the list: each [W]."""
        ends, pair = jnp.cumsum(self.last - self.first), turn * size + jnp.arange(size)
        real = pair < ends[-1]
        row = jnp.where(real, (ends <= pair[:, None]).sum(axis=1), 0)
        return row, jnp.where(real, (self.last - ends)[row] + pair, 0), real


class BlockLists(NamedTuple):
    """The plain method's reads, which are listed on the device.

    A block that many rows hold is read for all rows together. The others form a flat list of
    (row, block) pairs, so that a long row makes no short one wait.
    """

    common: jax.Array  # [B, B] The leading blocks that two rows both hold and need.
    shared: Spans  # Each such block is listed under the first row that holds it.
    own: Spans

    @classmethod
    def of(cls, table: jax.Array, lengths: jax.Array, page_size: int) -> Self:
        """The reads of rows that see `lengths` [B] tokens on the pages in `table` [B, pages]."""
        rows = len(table)
        chex.assert_shape(lengths, (rows,))
        needed = -(-lengths // (PAGES_PER_BLOCK * page_size))
        parting = jnp.where(table[:, None] != table, jnp.arange(table.shape[1]), table.shape[1])
        common = jnp.minimum(
            parting.min(axis=-1) // PAGES_PER_BLOCK, jnp.minimum(needed[:, None], needed)
        )
        holders = max(2, rows // _MOST_WASTE)
        shared = jnp.sort(common)[:, -holders] if rows >= holders else jnp.zeros_like(needed)
        listed = jnp.tril(common, k=-1).max(axis=1)  # Under an earlier row.
        return cls(common, Spans(jnp.minimum(listed, shared), shared), Spans(shared, needed))

    def softmax(self, q: jax.Array, positions: jax.Array, pages: LayerPages) -> Softmax:
        """The sums for q [K, B, TQ, D], at `positions` [B, TQ]."""
        kv_heads, rows, _, width = q.shape
        at_once = max(rows, _FEWEST_AT_ONCE)

        def add_shared(turn: jax.Array, state: Softmax) -> Softmax:
            row, block, real = self.shared.take(turn, _SHARED_AT_ONCE)
            k, v, where = pages.read(row, block)
            k, v = (x.reshape(kv_heads, -1, width) for x in (k, v))
            holds = real & (block < self.common[:, row])
            where = jnp.where(holds[..., None], where, _NEVER).reshape(rows, 1, -1)
            visible = where <= positions[..., None]
            scores = jnp.where(visible, einsum32("kbqd,ksd->kbqs", q, k), MASKED)
            peak = jnp.maximum(state.peak, scores.max(axis=-1, keepdims=True))
            weights = jnp.exp(scores - peak)
            mixed = einsum32("kbqs,ksd->kbqd", weights.astype(v.dtype), v)
            return state.add(peak, weights.sum(axis=-1, keepdims=True), mixed)

        def add_own(turn: jax.Array, state: Softmax) -> Softmax:
            row, block, real = self.own.take(turn, at_once)
            k, v, where = pages.read(row, block)
            visible = where[:, None] <= positions[row][..., None]
            scores = jnp.where(visible, einsum32("kwqd,kwsd->kwqs", q[:, row], k), MASKED)
            owns = real & (row == jnp.arange(rows)[:, None])  # [B, W]
            peaks = scores.max(axis=-1, keepdims=True)[:, None]
            peak = jnp.maximum(state.peak, jnp.where(owns[..., None, None], peaks, MASKED).max(2))
            weights = jnp.exp(jnp.minimum(scores - peak[:, row], 0))  # Only padding is above it.
            mixed = einsum32("kwqs,kwsd->kwqd", weights.astype(v.dtype), v)
            by_row = functools.partial(einsum32, "bw,kwqd->kbqd", owns.astype(jnp.float32))
            return state.add(peak, by_row(weights.sum(axis=-1, keepdims=True)), by_row(mixed))

        state = Softmax.start(q)
        if rows > 1:
            state = jax.lax.fori_loop(0, self.shared.turns(_SHARED_AT_ONCE), add_shared, state)
        return jax.lax.fori_loop(0, self.own.turns(at_once), add_own, state)


class Tiles(NamedTuple):
    """The tiled method's reads. A tile is one block of keys, with up to R rows that see it.

    Turns bound the memory. Their number is a shape, so a GPU runs them without the host.
    """

    rows: Filled  # [turns, W, R], padded with B.
    block: Filled  # [turns, W]

    @classmethod
    def of(
        cls, pages: Sequence[list[int]], blocks: Sequence[int], *, size: int, height: int, turn: int
    ) -> Self:
        """The tiles of rows that each see the first few `blocks` of their `pages`.

        `size` is B, `height` is R, and `turn` is the most that W may be.
        """
        # A page stands for all before it, so its last page names a block.
        last_pages = ([*held[PAGES_PER_BLOCK - 1 :: PAGES_PER_BLOCK], held[-1]] for held in pages)
        names = np.concatenate([last[:n] for last, n in zip(last_pages, blocks, strict=True)])
        order = np.argsort(names, kind="stable")
        place = (np.arange(len(names)) - np.searchsorted(names[order], names[order])) % height
        tile = np.cumsum(place == 0) - 1
        shape = _bucket(int(tile[-1]) + 1, turn)
        rows = np.full((shape[0] * shape[1], height), size, np.int16)
        rows[tile, place] = np.repeat(np.arange(len(blocks)), blocks)[order]
        block = np.zeros(len(rows), np.int32)
        block[tile] = np.concatenate([np.arange(count) for count in blocks])[order]
        return cls(rows.reshape(*shape, height), block.reshape(shape))

    def softmax(self, q: jax.Array, positions: jax.Array, pages: LayerPages) -> Softmax:
        """The sums for q [K, B, TQ, D], at `positions` [B, TQ]."""

        def add(state: Softmax, turn: Tiles) -> tuple[Softmax, None]:
            rows = turn.rows.astype(jnp.int32)  # JAX clips a read at B, and drops a write there.
            k, v, where = pages.read(rows[:, 0], turn.block)
            visible = where[:, None, None] <= positions[rows][..., None]
            scores = jnp.where(visible, einsum32("kwrqd,kwsd->kwrqs", q[:, rows], k), MASKED)
            peak = state.peak.at[:, rows].max(scores.max(axis=-1, keepdims=True))
            weights = jnp.exp(scores - peak[:, rows])
            total = weights.sum(axis=-1, keepdims=True)
            mixed = einsum32("kwrqs,kwsd->kwrqd", weights.astype(v.dtype), v)
            total = jnp.zeros_like(state.total).at[:, rows].add(total)
            return state.add(peak, total, jnp.zeros_like(state.mixed).at[:, rows].add(mixed)), None

        return jax.lax.scan(add, Softmax.start(q), self)[0]


def _bucket(tiles: int, turn: int) -> tuple[int, int]:
    """Turns and W: an eighth, a half or the whole of a turn, and then 2, 3, 4, 6, 8, 12, ..."""
    for width in turn // 8, turn // 2:
        if tiles <= width:
            return 1, width
    turns = math.ceil(tiles / turn)
    step = 2 ** max(turns.bit_length() - 2, 0)
    return math.ceil(turns / step) * step, turn


_KERNEL_KEYS = 1024  # In each of the kernel's two buffers.
_KERNEL_QUERIES = 8, 64  # In decoding and in prefill. Each run in a block pays for all of it.


class Runs(struct.PyTreeNode):
    """The ragged method's reads. A run is the consecutive rows of one sequence."""

    bounds: Filled  # [runs + 1] The row at which each begins. Padding runs are empty.
    pages: int = struct.field(pytree_node=False)  # The most that a run sees.
    mesh: Mesh = struct.field(pytree_node=False)

    def attend(self, q: jax.Array, positions: jax.Array, pages: LayerPages) -> jax.Array:
        """Runs the kernel on each device's own heads, which the compiler cannot do for it."""
        from jax.experimental.pallas.ops.tpu import ragged_paged_attention as library  # Slow.

        rows, tokens, kv_heads, _, width = q.shape
        _, layer_pages, page_size, _, _ = pages.kv.shape
        first, end = self.bounds[:-1], self.bounds[1:]
        table = pages.table[first, : self.pages] + pages.layer * layer_pages
        kernel = functools.partial(
            library.ragged_paged_attention,
            num_kv_pages_per_block=min(math.ceil(_KERNEL_KEYS / page_size), table.shape[1]),
            num_queries_per_block=min(_KERNEL_QUERIES[tokens > 1], rows * tokens),
        )
        heads = "model" if kv_heads % self.mesh.shape["model"] == 0 else None
        split, whole = PartitionSpec(None, heads), PartitionSpec()
        specs = split, PartitionSpec(None, None, heads), whole, whole, whole, whole
        mixed = jax.shard_map(
            kernel, mesh=self.mesh, in_specs=specs, out_specs=split, check_vma=False
        )(
            q.reshape(rows * tokens, -1, width),
            pages.kv.reshape(-1, *pages.kv.shape[2:]),  # A slice for this layer would be a copy.
            positions[end - 1, -1] + 1,
            table,
            self.bounds * tokens,
            (first < end).sum(keepdims=True),
        )
        written = jnp.arange(rows) < end[-1]  # The rest may hold anything, NaN included.
        return jnp.where(written[:, None, None, None, None], mixed.reshape(q.shape), 0)


Reads = BlockLists | Tiles | Runs
"""What a step's rows must read, which is the same in every layer."""
