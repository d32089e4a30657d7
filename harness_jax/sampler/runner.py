"""The sampler's work on the devices: the jitted prefill and decode steps, and their shapes."""

import functools
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh
from jax.typing import DTypeLike

from harness_jax.chat import Sampling
from harness_jax.models import lora, weights
from harness_jax.models.config import ModelConfig
from harness_jax.models.decoder import Adapter, Params, forward, log_probabilities
from harness_jax.models.kv_cache import CachePool, PagedCache, Route, pool_indices
from harness_jax.models.modules import Axes, Filled, make_views
from harness_jax.models.paged_attention import PAGES_PER_BLOCK, BlockLists, Method, Runs, Tiles
from harness_jax.sampler.draw import SamplingBatch, sample_tokens
from harness_jax.sampler.scheduler import (
    SCRATCH,
    Admissions,
    Continuation,
    GenerationRequest,
    Piece,
    Sequence,
    slot_count,
)
from harness_jax.settings import SamplerSettings

logger = logging.getLogger(__name__)

_DECODE_TURN, _PREFILL_TURN = 65_536, 16_384  # The keys that tiled attention reads at once.
T = TypeVar("T")


class TokenBatch(struct.PyTreeNode):
    """A step's input: B rows of T tokens, which is a page in prefill and one token in decoding."""

    tokens: Filled  # [B, T]
    start: Filled  # [B]
    slot: Filled  # [B, G] Of each of the equal sequences that the row serves.
    page: Filled  # [B, G] The page of each that `start` is on.
    gate: Filled  # [B, 1, the adapters' ranks together]
    route: Route | None = None  # In prefill, for a model with delta layers.
    reads: Tiles | Runs | None = None  # The plain method lists its own.


class BatchRow(NamedTuple):
    """One row of a `TokenBatch`, on the host."""

    sequences: list[Sequence]
    start: int
    tokens: list[int]


@dataclass(frozen=True)
class SamplerShapes:
    """The shapes that the sampler allocates and compiles, for a model and its settings."""

    config: ModelConfig
    settings: SamplerSettings
    attention: Method = "plain"

    @property
    def for_cpu(self) -> bool:
        """Whether each row costs time. On an accelerator, reading the weights costs far more."""
        return self.attention == "plain"

    @property
    def page_size(self) -> int:
        return self.settings.page_size or (16 if self.for_cpu else 64)

    @property
    def pages(self) -> int:
        return math.ceil(self.settings.cache_tokens / self.page_size)

    @property
    def max_length(self) -> int:
        return min(self.config.max_positions, self.pages * self.page_size)

    @property
    def prefill(self) -> list[int]:
        """The batch sizes of prefill, in pages."""
        tokens = 256 if self.for_cpu else 2048
        most = self.settings.prefill_pages or math.ceil(tokens / self.page_size)
        return sorted({math.ceil(most / 4), most})

    @property
    def prefill_tokens(self) -> int:
        return self.prefill[-1] * self.page_size

    @property
    def speculates(self) -> bool:
        """Whether steps hold drafts. A recurrent state could not forget a wrong one."""
        return self.settings.speculate and not self.config.recurrent

    @property
    def decode(self) -> list[int]:
        """The batch sizes of decoding, in rows."""
        most = self.settings.max_batch
        if self.for_cpu:
            return sorted({*(2**n for n in range(most.bit_length())), most})
        return sorted({math.ceil(most / 4), most, 2 * most if self.speculates else most})

    @property
    def sharers(self) -> int:
        """G: how many equal sequences one row of decoding can serve."""
        return min(self.settings.max_batch, 8) if self.for_cpu and not self.config.recurrent else 1

    def without_kernel(self, error: Exception) -> "SamplerShapes":
        """The shapes to go on with after the TPU's kernel has failed to compile, which it logs."""
        cause = str(error).strip().partition("\n")[0][:200]
        logger.warning(f"The sampler's kernel did not compile, so it goes without: {cause}")
        return replace(self, attention="tiled")

    def pool(self, mesh: Mesh, dtype: DTypeLike) -> CachePool:
        """The shape, type and sharding of each of the pool's arrays."""
        c, d = self.config, self.config.delta

        def array(shape: tuple[int, ...], axes: Axes, dtype: DTypeLike) -> jax.ShapeDtypeStruct:
            where = weights.sharding(mesh, c, (None, None, *axes))
            return jax.ShapeDtypeStruct(shape, dtype, sharding=where)

        pages, heads = (c.count("full_attention"), 1 + self.pages), 2 * c.num_kv_heads
        if self.attention == "plain":
            kv = array((*pages, heads, self.page_size, c.head_dim), ("kv_heads",), dtype)
        else:
            kv = array((*pages, self.page_size, heads, c.head_dim), (None, "kv_heads"), dtype)
        width = math.ceil(self.max_length / (self.page_size * PAGES_PER_BLOCK)) * PAGES_PER_BLOCK
        table = array((1 + self.settings.max_batch, width), (), jnp.int32)
        if not c.recurrent:
            return CachePool(kv, table)
        slots = c.count("linear_attention"), 1 + slot_count(self.settings.max_batch)
        state = d.value_heads, d.key_dim, d.value_dim
        windows = array((*slots, d.taps - 1, d.channels), (None, "delta_heads"), dtype)
        return CachePool(kv, table, windows, array((*slots, *state), ("delta_heads",), jnp.float32))

    def batch(
        self, rows: list[BatchRow], size: int, rank: int, mesh: Mesh, *, prefill: bool
    ) -> TokenBatch:
        """The rows, with their gates shut, and then padding that writes only to scratch."""
        tokens, sharers = (self.page_size, 1) if prefill else (1, self.sharers)
        routed = prefill and self.config.recurrent
        batch = TokenBatch(
            tokens=np.zeros((size, tokens), np.int32),
            start=np.zeros(size, np.int32),
            slot=np.full((size, sharers), SCRATCH, np.int32),
            page=np.full((size, sharers), SCRATCH, np.int32),
            gate=np.zeros((size, 1, rank), bool),
            route=Route(*np.zeros((3, size), np.int32)) if routed else None,
        )
        for at, row in enumerate(rows):
            batch.tokens[at, : len(row.tokens)], batch.start[at] = row.tokens, row.start
            for member, sequence in enumerate(row.sequences):
                batch.slot[at, member] = sequence.slot
                batch.page[at, member] = sequence.pages[row.start // self.page_size]
        if self.attention == "tiled":
            return batch.replace(reads=self._tiles(rows, size, tokens))
        if self.attention == "ragged":
            return batch.replace(reads=self._runs(rows, size, mesh))
        return batch

    def _tiles(self, rows: list[BatchRow], size: int, tokens: int) -> Tiles:
        block = PAGES_PER_BLOCK * self.page_size
        if tokens == 1:  # A group of 8 fits in a tile, also with a draft for each member.
            height, keys = 8 * math.ceil(size / self.settings.max_batch), _DECODE_TURN
        else:
            height, keys = math.ceil(128 / tokens), _PREFILL_TURN
        pages = [row.sequences[0].pages for row in rows]
        blocks = [row.start // block + 1 for row in rows]
        turn = math.ceil(keys / block)
        return Tiles.of(pages, blocks, size=size, height=min(height, size), turn=turn)

    def _runs(self, rows: list[BatchRow], size: int, mesh: Mesh) -> Runs:
        bounds = np.full(1 + min(size, self.settings.max_batch), len(rows), np.int32)
        (starts,) = np.diff([SCRATCH, *(row.sequences[0].slot for row in rows)]).nonzero()
        bounds[: len(starts)] = starts
        longest = max(row.start for row in rows) // self.page_size
        return Runs(bounds, max(512, 2 ** longest.bit_length()), mesh)  # It must fit scalar memory.

    def samplings(self, rows: list[BatchRow], size: int) -> SamplingBatch:
        """How to draw from each row, for each of its sequences."""
        batch = SamplingBatch(
            temperature=np.zeros(size, np.float32),
            top_p=np.ones(size, np.float32),
            top_k=np.zeros(size, np.int32),
            key=np.zeros((size, self.sharers, 2), np.uint32),
            forced=np.zeros((size, self.sharers), np.int32),
        )
        for at, row in enumerate(rows):
            sampling = row.sequences[0].request.sampling
            batch.temperature[at], batch.top_p[at] = sampling.temperature, sampling.top_p
            batch.top_k[at] = min(sampling.top_k, self.config.vocab_size)
            for member, request in enumerate(sequence.request for sequence in row.sequences):
                batch.key[at, member] = divmod(request.sampling.key % 2**64, 2**32)
                drawn = row.start + 1 - len(request.prompt_ids)
                batch.forced[at, member] = request.forced[drawn] if request.forced else -1
        if self.for_cpu:
            return batch
        return batch.replace(truncates=bool(((batch.top_p < 1) | (batch.top_k > 0)).any()))


def _read(
    params: Params, adapters: Adapter | None, pool: CachePool, rows: TokenBatch, where: CachePool
) -> tuple[jax.Array, CachePool]:
    """Runs the model on the rows. `where` has the shardings that the pool must keep."""
    chex.assert_shape(rows.gate, (len(rows.tokens), 1, None))
    page_size, slot = pool.kv.shape[2 if rows.reads else 3], rows.slot[:, 0]
    tables = pool.table.at[rows.slot, rows.start[:, None] // page_size].set(rows.page)
    pool, table = pool._replace(table=tables), tables[slot]
    reads = rows.reads or BlockLists.of(table, rows.start + rows.tokens.shape[1], page_size)
    layers = pool_indices(params.config)
    cache = PagedCache(pool, table, rows.start, rows.page, slot, reads, layers, rows.route)
    gated = adapters and adapters.replace(gate=rows.gate)
    hidden, cache = forward(params, gated, rows.tokens, cache)
    return hidden, jax.lax.with_sharding_constraint(cache.pool, where)


_step = functools.partial(jax.jit, donate_argnames="pool", static_argnames="where")


@_step
def prefill_step(
    params: Params, adapters: Adapter | None, pool: CachePool, rows: TokenBatch, where: CachePool
) -> CachePool:
    """The pool, with the rows' pages and slots filled."""
    return _read(params, adapters, pool, rows, where)[1]


class Draws(NamedTuple):
    """The next token for each row and sequence, and its log-probability before top-k and top-p."""

    tokens: jax.Array  # [B, G]
    logprobs: jax.Array


@_step
def decode_step(
    params: Params,
    adapters: Adapter | None,
    pool: CachePool,
    rows: TokenBatch,
    samplings: SamplingBatch,
    where: CachePool,
) -> tuple[Draws, CachePool]:
    """The rows' draws, and the pool with their tokens in it."""
    chex.assert_shape(rows.tokens, (None, 1))
    hidden, pool = _read(params, adapters, pool, rows, where)
    logprobs = log_probabilities(params, hidden[:, 0], samplings.temperature[:, None])
    tokens = sample_tokens(logprobs, samplings, rows.start)
    draws = Draws(tokens, jnp.take_along_axis(logprobs, tokens, axis=1))
    return jax.lax.with_sharding_constraint(draws, where.table), pool


@_step
def _list_pages(pool: CachePool, slot: int, pages: jax.Array, where: CachePool) -> CachePool:
    table = pool.table.at[slot].set(pages)
    return jax.lax.with_sharding_constraint(pool._replace(table=table), where)


@_step
def _copy_page(pool: CachePool, source: int, target: int, where: CachePool) -> CachePool:
    kv = jax.lax.dynamic_update_index_in_dim(pool.kv, pool.kv[:, source], target, axis=1)
    return jax.lax.with_sharding_constraint(pool._replace(kv=kv), where)


class Program(NamedTuple):
    """A jitted step with its arguments, for `function.lower(*arrays, **static)`."""

    function: Any
    arrays: tuple[Any, ...]
    static: dict[str, Any]


def largest_programs(
    params: Params, adapter: Adapter | None, mesh: Mesh, shapes: SamplerShapes
) -> dict[str, Program]:
    """The steps of prefill and decoding that need the most memory. The arrays may be abstract."""
    pool, rank = shapes.pool(mesh, params.dtype), lora.rank_of(adapter) if adapter else 0
    model, static = (params, adapter, pool), {"where": jax.tree.map(lambda x: x.sharding, pool)}
    length, request = min(shapes.max_length, 32_768), GenerationRequest((), Sampling())
    held = Sequence(request, [], length, b"", pages=list(range(pool.table.shape[1])), slot=1)
    row, pages, size = BatchRow([held], length - 1, [0]), shapes.prefill[-1], shapes.decode[-1]
    prefill = shapes.batch([row] * pages, pages, rank, mesh, prefill=True)
    decode = shapes.batch([row] * size, size, rank, mesh, prefill=False)
    return {
        "prefill": Program(prefill_step, (*model, prefill), static),
        "decode": Program(decode_step, (*model, decode, shapes.samplings([], size)), static),
    }


class ModelRunner:
    """Dispatches prefill and decoding on the cache pool, without waiting for them.

    A CPU's programs are all compiled at the start. An accelerator's depend on the lengths, so each
    is compiled when it is first needed.
    """

    def __init__(
        self, params: Params, adapters: Mapping[str, Adapter], mesh: Mesh, shapes: SamplerShapes
    ) -> None:
        self._params, self._mesh, self.shapes = params, mesh, shapes
        self._viewed = params.replace(views=make_views(params.weights["layers"]))
        pool = shapes.pool(mesh, params.dtype)
        self._pool = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), pool)
        self._where = jax.tree.map(lambda x: x.sharding, pool)
        self.set_adapters(adapters)
        if shapes.for_cpu:
            self._warm_up()

    def set_adapters(self, adapters: Mapping[str, Adapter]) -> None:
        self._adapters = lora.side_by_side(list(adapters.values())) if adapters else None
        owners = [name for name, each in adapters.items() for _ in range(lora.rank_of(each))]
        self._gates = {
            name: np.array([owner == name for owner in owners], bool) for name in (None, *adapters)
        }

    def admit(self, admitted: Admissions) -> None:
        """Fills the cache of sequences that begin to run."""
        for sequence in admitted.sequences:
            self._list(sequence.slot, sequence.pages)
        pieces, small, large = admitted.unfilled, self.shapes.prefill[0], self.shapes.prefill[-1]
        while pieces:
            size = large if len(pieces) > large - small else small
            self._with_fallback(self._prefill, pieces[:size], size)
            pieces = pieces[size:]
        for source, target in admitted.copies:
            self._pool = _copy_page(self._pool, source, target, self._where)

    def decode(self, continuations: list[Continuation], after: Draws | None = None) -> Draws:
        """The draws of each continuation's rows, in order.

        `after` is an unread step of the same continuations, whose tokens this one goes on from.
        """
        rows = []
        for sequences, draft in continuations:
            tokens = sequences[0].tokens
            for start, token in enumerate((tokens[-1], *draft), len(tokens) - (after is None)):
                rows.append(BatchRow(sequences, start, [token]))
        size = next(size for size in self.shapes.decode if size >= len(rows))
        return self._with_fallback(self._decode, rows, size, after)

    def _warm_up(self) -> None:
        self._list(SCRATCH, [])
        self.admit(Admissions([], [], [(SCRATCH, SCRATCH)]))
        for size in self.shapes.prefill:
            self._prefill([], size)
        for size in self.shapes.decode:
            self._decode([], size, None)

    def _with_fallback(self, step: Callable[..., T], *arguments: Any) -> T:
        """Runs a step, and gives up the kernel if that fails before it has consumed the pool."""
        try:
            return step(*arguments)
        except Exception as error:  # Pallas, Mosaic and XLA each raise their own kinds.
            if self.shapes.attention != "ragged" or self._pool.kv.is_deleted():
                raise
            self.shapes = self.shapes.without_kernel(error)
        return step(*arguments)

    def _list(self, slot: int, pages: list[int]) -> None:
        padded = np.full(self._pool.table.shape[1], SCRATCH, np.int32)
        padded[: len(pages)] = pages
        self._pool = _list_pages(self._pool, slot, padded, self._where)

    def _prefill(self, pieces: list[Piece], size: int) -> None:
        page = self.shapes.page_size
        rows = [BatchRow([each], at, each.tokens[at : at + page]) for each, at, *_ in pieces]
        batch = self._batch(rows, size, prefill=True)
        if route := batch.route:
            # A state cannot be overwritten, so it stops before the last token.
            for row, (sequence, at, source, target) in enumerate(pieces):
                route.source[row], route.target[row] = source, target
                route.count[row] = min(len(sequence.tokens) - 1 - at, page)
        self._pool = prefill_step(self._params, self._adapters, self._pool, batch, self._where)

    def _decode(self, rows: list[BatchRow], size: int, after: Draws | None) -> Draws:
        batch, samplings = self._batch(rows, size, prefill=False), self.shapes.samplings(rows, size)
        # Placed as a step's own result is, so that one program takes either.
        tokens = after.tokens if after else jax.device_put(batch.tokens, self._where.table)
        model, batch = (self._viewed, self._adapters, self._pool), batch.replace(tokens=tokens)
        draws, self._pool = decode_step(*model, batch, samplings, self._where)
        return jax.copy_to_host_async(draws)

    def _batch(self, rows: list[BatchRow], size: int, *, prefill: bool) -> TokenBatch:
        batch = self.shapes.batch(rows, size, len(self._gates[None]), self._mesh, prefill=prefill)
        for at, row in enumerate(rows):
            batch.gate[at] = self._gates[row.sequences[0].request.adapter]
        return batch
