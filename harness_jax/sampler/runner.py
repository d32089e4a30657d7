"""The device's side of the sampler: its jitted steps, and the rows that they are given."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from harness_jax.models import lora
from harness_jax.models.decoder import Adapter, Params, forward, log_probabilities
from harness_jax.models.paged_attention import list_reads
from harness_jax.models.paged_past import PagedPast, Pool, pool_indices
from harness_jax.models.views import make_views
from harness_jax.sampler.draw import Draws, draw
from harness_jax.sampler.pages import SCRATCH
from harness_jax.sampler.sequence import Piece, Sequence
from harness_jax.sampler.sizes import Rows, Sizes, greedy_draws
from harness_jax.settings import SamplerSettings


def _read(
    params: Params, bank: Adapter | None, pool: Pool, rows: Rows, where: Pool
) -> tuple[jax.Array, Pool]:
    reads = list_reads(rows.table, rows.start + rows.tokens.shape[1], pool.keys.shape[2])
    past = PagedPast(
        pool, rows.table, rows.start, reads, pool_indices(params.config), rows.slot, rows.route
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


@functools.partial(jax.jit, donate_argnames="pool", static_argnames="where")
def _copy_page(pool: Pool, source: int, target: int, where: Pool) -> Pool:
    keys, values = (
        jax.lax.dynamic_update_index_in_dim(x, x[:, source], target, axis=1) for x in pool[:2]
    )
    return jax.lax.with_sharding_constraint(pool._replace(keys=keys, values=values), where)


class Runner:
    """Owns the pool and the adapters. Every shape that it will use is compiled at the start."""

    def __init__(
        self, params: Params, adapters: Mapping[str, Adapter], mesh: Mesh, settings: SamplerSettings
    ) -> None:
        self._params, self._sizes = params, Sizes(params.config, settings)
        self._viewed = params.replace(views=make_views(params.weights["layers"]))
        self.pages, self.max_length = self._sizes.pages, self._sizes.max_length
        pool = self._sizes.pool(mesh, params.dtype)
        self._pool = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding), pool)
        self._where = jax.tree.map(lambda x: x.sharding, pool)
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
        small, large = self._sizes.prefill[0], self._sizes.prefill[-1]
        while pages:
            size = large if len(pages) > large - small else small
            self._prefill(pages[:size], size)
            pages = pages[size:]

    def copy(self, pages: list[tuple[int, int]]) -> None:
        for source, target in pages:
            self._pool = _copy_page(self._pool, source, target, self._where)

    def decode(self, sequences: list[Sequence]) -> list[tuple[int, float]]:
        """The next token of each sequence, and its log-probability."""
        return self._decode(sequences, next(n for n in self._sizes.decode if n >= len(sequences)))

    def _warm_up(self) -> None:
        for size in self._sizes.prefill:
            self._prefill([], size)
        self.copy([(SCRATCH, SCRATCH)])
        for size in self._sizes.decode:
            self._decode([], size)

    def _prefill(self, pages: list[Piece], size: int) -> None:
        rows = self._rows(pages, size, prefill=True)
        self._pool = prefill_step(self._params, self._bank, self._pool, rows, self._where)

    def _decode(self, sequences: list[Sequence], size: int) -> list[tuple[int, float]]:
        pieces = [Piece(each, len(each.tokens) - 1, target=each.slot) for each in sequences]
        rows, draws = self._rows(pieces, size, prefill=False), greedy_draws(size)
        for row, sequence in enumerate(sequences):
            sampling = sequence.request.sampling
            draws.temperature[row], draws.top_p[row] = sampling.temperature, sampling.top_p
            draws.top_k[row] = min(sampling.top_k, self._params.config.vocab_size)
            draws.key[row] = divmod(sampling.key % 2**64, 2**32)
            if forced := sequence.request.forced:
                draws.forced[row] = forced[len(sequence.logprobs)]
        tokens, logprobs, self._pool = decode_step(
            self._viewed, self._bank, self._pool, rows, draws, self._where
        )
        return list(zip(tokens.tolist(), logprobs.tolist(), strict=True))[: len(sequences)]

    def _rows(self, pieces: list[Piece], size: int, *, prefill: bool) -> Rows:
        """Pads to `size` rows. Later tokens overwrite what a short piece's padding writes."""
        rows = self._sizes.padding(size, len(self._gates[None]), prefill=prefill)
        width = rows.tokens.shape[1]
        for row, (sequence, position, source, target) in enumerate(pieces):
            piece = sequence.tokens[position : position + width]
            rows.tokens[row, : len(piece)] = piece
            rows.start[row], rows.slot[row] = position, target
            rows.table[row, : len(sequence.pages)] = sequence.pages
            rows.gate[row] = self._gates[sequence.request.adapter]
            if rows.route:  # A state cannot be mended later, so it stops short of the last token.
                rows.route.source[row] = source
                rows.route.count[row] = min(len(sequence.tokens) - 1 - position, width)
        return rows
