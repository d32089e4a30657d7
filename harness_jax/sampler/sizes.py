"""The fixed shapes that the sampler runs at, known without a weight or a device."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh
from jax.typing import DTypeLike

from harness_jax.models import layout
from harness_jax.models.config import ModelConfig
from harness_jax.models.modules import Axes, Filled
from harness_jax.models.paged_attention import PAGES_PER_BLOCK
from harness_jax.models.paged_past import Pool, Route
from harness_jax.sampler.draw import Draws
from harness_jax.sampler.pages import SCRATCH
from harness_jax.sampler.slots import slot_count
from harness_jax.settings import SamplerSettings


class Rows(struct.PyTreeNode):
    """B pieces of sequences, each of T tokens: a page in prefill, one token in decoding."""

    tokens: Filled  # [B, T]
    start: Filled  # [B]
    table: Filled  # [B, pages]
    gate: Filled  # [B, 1, the adapters' ranks together]
    slot: Filled  # [B], for a model with delta layers.
    route: Route | None  # Likewise, in prefill.


@dataclass(frozen=True)
class Sizes:
    config: ModelConfig
    settings: SamplerSettings

    @property
    def pages(self) -> int:
        return -(-self.settings.cache_tokens // self.settings.page_size)

    @property
    def max_length(self) -> int:
        return min(self.config.max_positions, self.pages * self.settings.page_size)

    @property
    def prefill(self) -> list[int]:
        return sorted({-(-self.settings.prefill_pages // 4), self.settings.prefill_pages})

    @property
    def decode(self) -> list[int]:
        most = self.settings.max_batch
        return sorted({*(2**n for n in range(most.bit_length())), most})

    def pool(self, mesh: Mesh, dtype: DTypeLike) -> Pool:
        """The shape, type and sharding of each of its arrays."""
        c, d = self.config, self.config.delta

        def array(shape: tuple[int, ...], axes: Axes, dtype: DTypeLike) -> jax.ShapeDtypeStruct:
            where = layout.sharding(mesh, c, (None, None, *axes))
            return jax.ShapeDtypeStruct(shape, dtype, sharding=where)

        pages = c.count("full_attention"), 1 + self.pages, self.settings.page_size
        keys = array((*pages, c.num_kv_heads, c.head_dim), (None, "kv_heads"), dtype)
        if not c.recurrent:
            return Pool(keys, keys)
        slots = c.count("linear_attention"), 1 + slot_count(self.settings.max_batch)
        state = d.value_heads, d.key_dim, d.value_dim
        windows = array((*slots, d.taps - 1, d.channels), (None, "delta_heads"), dtype)
        return Pool(keys, keys, windows, array((*slots, *state), ("delta_heads",), jnp.float32))

    def padding(self, size: int, rank: int, *, prefill: bool) -> Rows:
        """Rows that write only to the scratch page and slot."""
        page, route = self.settings.page_size, None
        width = -(-self.max_length // (page * PAGES_PER_BLOCK)) * PAGES_PER_BLOCK
        if prefill and self.config.recurrent:
            route = Route(np.full(size, SCRATCH, np.int32), np.zeros(size, np.int32))
        return Rows(
            tokens=np.zeros((size, page if prefill else 1), np.int32),
            start=np.zeros(size, np.int32),
            table=np.full((size, width), SCRATCH, np.int32),
            gate=np.zeros((size, 1, rank), np.float32),
            slot=np.full(size, SCRATCH, np.int32),
            route=route,
        )


def greedy_draws(size: int) -> Draws:
    return Draws(
        temperature=np.zeros(size, np.float32),
        top_p=np.ones(size, np.float32),
        top_k=np.zeros(size, np.int32),
        key=np.zeros((size, 2), np.uint32),
        forced=np.full(size, -1, np.int32),
    )
