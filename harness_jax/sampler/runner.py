"""The device's side of the sampler: two jitted steps, and the fixed shapes that they run at."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh
from jax.typing import DTypeLike

from harness_jax.models import layout, lora
from harness_jax.models.decoder import Adapter, Params, forward, log_probabilities
from harness_jax.models.modules import Axes
from harness_jax.models.paged_past import PAGES_PER_BLOCK, PagedPast, Pool, Route, pool_indices
from harness_jax.sampler.draw import Draws, draw
from harness_jax.sampler.pages import SCRATCH
from harness_jax.sampler.sequence import Piece, Sequence
from harness_jax.sampler.slots import slot_count
from harness_jax.settings import SamplerSettings


class Rows(struct.PyTreeNode):
    """B pieces of sequences, each of T tokens: a page in prefill, one token in decoding."""

    tokens: jax.Array  # [B, T]
    start: jax.Array  # [B]
    table: jax.Array  # [B, pages]
    gate: jax.Array  # [B, 1, the adapters' ranks together]
    slot: jax.Array | None  # [B], for a model with delta layers.
    route: Route | None = None


def _read(
    params: Params, bank: Adapter | None, pool: Pool, rows: Rows, where: Pool
) -> tuple[jax.Array, Pool]:
    past = PagedPast(
        pool, rows.table, rows.start, pool_indices(params.config), rows.slot, rows.route
    )
    hidden, past = forward(params, bank and bank.replace(gate=rows.gate), rows.tokens, past)
    return hidden, jax.lax.with_sharding_constraint(past.pool, where)


@functools.partial(jax.jit, donate_argnames="pool", static_argnames="where")
def prefill_step(params: Params, bank: Adapter | None, pool: Pool, rows: Rows, where: Pool) -> Pool:
    return _read(params, bank, pool, rows, where)[1]


@functools.partial(jax.jit, donate_argnames="pool", static_argnames="where")
def decode_step(
    params: Params, bank: Adapter | None, pool: Pool, rows: Rows, draws: Draws, where: Pool
) -> tuple[jax.Array, jax.Array, Pool]:
    """Each row's next token, with its log-probability before top-k and top-p."""
    hidden, pool = _read(params, bank, pool, rows, where)
    logprobs = log_probabilities(params, hidden[:, 0], draws.temperature[:, None])
    tokens = draw(logprobs, draws, rows.start)
    return tokens, jnp.take_along_axis(logprobs, tokens[:, None], axis=1)[:, 0], pool


def _empty_pool(params: Params, mesh: Mesh, pages: int, settings: SamplerSettings) -> Pool:
    c, dtype = params.config, params.weights["norm"]["weight"].dtype

    def zeros(shape: tuple[int, ...], axes: Axes, dtype: DTypeLike = dtype) -> jax.Array:
        return jnp.zeros(shape, dtype, device=layout.sharding(mesh, c, (None, None, *axes)))

    shape = c.count("full_attention"), 1 + pages, settings.page_size, c.num_kv_heads, c.head_dim
    keys, values = (zeros(shape, (None, "kv_heads")) for _ in range(2))
    if not c.recurrent:
        return Pool(keys, values)
    d, slots = c.delta, (c.count("linear_attention"), 1 + slot_count(settings.max_batch))
    windows = zeros((*slots, d.taps - 1, d.channels), (None, "delta_heads"))
    states = zeros((*slots, d.value_heads, d.key_dim, d.value_dim), ("delta_heads",), jnp.float32)
    return Pool(keys, values, windows, states)


class Runner:
    """Owns the pool and the adapters. Every shape that it will use is compiled at the start."""

    def __init__(
        self, params: Params, adapters: Mapping[str, Adapter], mesh: Mesh, settings: SamplerSettings
    ) -> None:
        model, size = params.config, settings.page_size
        self._params, self._page_size = params, size
        self.pages = -(-settings.cache_tokens // size)
        self.max_length = min(model.max_positions, self.pages * size)
        self._table_width = -(-self.max_length // (size * PAGES_PER_BLOCK)) * PAGES_PER_BLOCK
        self._prefill_sizes = sorted({-(-settings.prefill_pages // 4), settings.prefill_pages})
        powers = (2**n for n in range(settings.max_batch.bit_length()))
        self._decode_sizes = sorted({*powers, settings.max_batch})

        self._pool = _empty_pool(params, mesh, self.pages, settings)
        self._where = jax.tree.map(lambda array: array.sharding, self._pool)
        self.set_adapters(adapters)
        self._warm_up()

    def set_adapters(self, adapters: Mapping[str, Adapter]) -> None:
        self._bank = lora.side_by_side(list(adapters.values())) if adapters else None
        owners = [name for name, each in adapters.items() for _ in range(lora.rank_of(each))]
        self._gates = {
            name: np.array([owner == name for owner in owners], np.float32)
            for name in (None, *adapters)
        }

    def prefill(self, pages: list[Piece]) -> None:
        """Fills each piece's page, in order."""
        small, large = self._prefill_sizes[0], self._prefill_sizes[-1]
        while pages:
            size = large if len(pages) > large - small else small
            self._prefill(pages[:size], size)
            pages = pages[size:]

    def decode(self, sequences: list[Sequence]) -> list[tuple[int, float]]:
        """The next token of each sequence, and its log-probability."""
        return self._decode(sequences, next(n for n in self._decode_sizes if n >= len(sequences)))

    def _warm_up(self) -> None:
        for size in self._prefill_sizes:
            self._prefill([], size)
        for size in self._decode_sizes:
            self._decode([], size)

    def _prefill(self, pages: list[Piece], size: int) -> None:
        rows = self._rows(pages, size, self._page_size)
        if self._params.config.recurrent:
            rows = rows.replace(route=self._route(pages, size))
        self._pool = prefill_step(self._params, self._bank, self._pool, rows, self._where)

    def _decode(self, sequences: list[Sequence], size: int) -> list[tuple[int, float]]:
        pieces = [Piece(each, len(each.tokens) - 1, target=each.slot) for each in sequences]
        rows = self._rows(pieces, size, 1)
        temperature, top_p = np.zeros(size, np.float32), np.ones(size, np.float32)
        top_k, key = np.zeros(size, np.int32), np.zeros((size, 2), np.uint32)
        for row, sequence in enumerate(sequences):
            sampling = sequence.request.sampling
            temperature[row], top_p[row] = sampling.temperature, sampling.top_p
            top_k[row] = min(sampling.top_k, self._params.config.vocab_size)
            key[row] = divmod(sampling.key % 2**64, 2**32)
        draws = Draws(temperature, top_p, top_k, key)  # type: ignore[arg-type]
        tokens, logprobs, self._pool = decode_step(
            self._params, self._bank, self._pool, rows, draws, self._where
        )
        return list(zip(tokens.tolist(), logprobs.tolist(), strict=True))[: len(sequences)]

    def _rows(self, pieces: list[Piece], size: int, width: int) -> Rows:
        """Pads to `size` rows of `width` tokens. Later tokens overwrite what padding writes."""
        tokens, start = np.zeros((size, width), np.int32), np.zeros(size, np.int32)
        table = np.full((size, self._table_width), SCRATCH, np.int32)
        gate = np.zeros((size, 1, len(self._gates[None])), np.float32)
        slot = np.full(size, SCRATCH, np.int32)
        for row, (sequence, position, _, target) in enumerate(pieces):
            piece = sequence.tokens[position : position + width]
            tokens[row, : len(piece)], start[row], slot[row] = piece, position, target
            table[row, : len(sequence.pages)] = sequence.pages
            gate[row] = self._gates[sequence.request.adapter]
        slots = slot if self._params.config.recurrent else None
        return Rows(tokens, start, table, gate, slots)  # type: ignore[arg-type]

    def _route(self, pieces: list[Piece], size: int) -> Route:
        """A state cannot be mended later, so it stops short of the last token and the padding."""
        source, count = np.full(size, SCRATCH, np.int32), np.zeros(size, np.int32)
        for row, piece in enumerate(pieces):
            source[row] = piece.source
            count[row] = min(len(piece.sequence.tokens) - 1 - piece.position, self._page_size)
        return Route(source, count)  # type: ignore[arg-type]
