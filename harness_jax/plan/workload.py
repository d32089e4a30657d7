"""A training run as shapes: its models and its longest prompt and response, on one host's mesh."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import DTypeLike

from harness_jax.models import layout, lora
from harness_jax.models.config import ModelConfig
from harness_jax.models.decoder import Adapter, Params
from harness_jax.models.devices import weight_dtype
from harness_jax.sampler.sizes import Sizes
from harness_jax.settings import Settings


@dataclass(frozen=True)
class Model:
    base: str  # Roles with the same base share its weights and its sampler.
    config: ModelConfig
    rank: int = 0  # Of its adapter. 0 is none.


@dataclass(frozen=True)
class Placed:
    """A model on a mesh. Its arrays have a shape, a type and a sharding, and no content."""

    model: Model
    mesh: Mesh
    dtype: jnp.dtype

    @property
    def params(self) -> Params:
        slots = layout.weight_slots(self.model.config).items()
        flat = {path: self._array(s, layout.weight_type(path, self.dtype)) for path, s in slots}
        return Params(self.model.config, layout.nest(flat))

    @property
    def adapter(self) -> Adapter | None:
        if not self.model.rank:
            return None
        slots = lora.lora_slots(self.model.config, self.model.rank).items()
        flat = {path: self._array(slot, jnp.float32) for path, slot in slots}
        return Adapter(layout.nest(flat)["layers"], self.model.config.prefix)

    def _array(self, slot: layout.Slot, dtype: DTypeLike) -> jax.ShapeDtypeStruct:
        where = layout.sharding(self.mesh, self.model.config, slot.axes)
        return jax.ShapeDtypeStruct(slot.shape, dtype, sharding=where)


@dataclass(frozen=True)
class Workload:
    settings: Settings
    mesh: Mesh
    models: Mapping[str, Model]  # The proposer, and the solver if it runs on these chips.

    @property
    def policy(self) -> Placed:
        """The proposer, with its own adapter or else a fresh one."""
        proposer = self.models["proposer"]
        return self._place(replace(proposer, rank=proposer.rank or self.settings.lora_rank))

    @property
    def solver(self) -> Placed | None:
        local = self.settings.method == "grpo" and "solver" in self.models
        return self._place(self.models["solver"]) if local else None

    @property
    def samplers(self) -> list[Placed]:
        """One for each base, with its roles' adapters side by side. SFT has none."""
        if self.settings.method == "sft":
            return []
        policy, solver = self.policy.model, self.solver
        if solver and solver.model.base == policy.base:
            return [self._place(replace(policy, rank=policy.rank + solver.model.rank))]
        return [self.policy, *([solver] if solver else [])]

    @functools.cached_property
    def lengths(self) -> tuple[int, int]:
        """The most tokens of a prompt and of a response. No limit means the rest of the context."""
        settings, config = self.settings, self.policy.model.config
        sampling, context = settings.proposer_sampling, Sizes(config, settings.sampler).max_length
        response = sampling.max_tokens
        if settings.method == "sft":
            context = min(settings.sft.max_tokens or config.max_positions, config.max_positions)
            response = context if settings.sft.max_tokens else response
        response = max(min(response, context - 1), 1)
        prompt = sampling.max_prompt_tokens or max(context - response, context // 2)
        return max(min(prompt, context - 1), 1), response

    @property
    def group_size(self) -> int:
        """The responses to one prompt. In SFT that is up to the examples, and one is planned."""
        return self.settings.group_size if self.settings.method == "grpo" else 1

    def _place(self, model: Model) -> Placed:
        dtype = weight_dtype(self.settings.devices.dtype, self.mesh.devices.flat[0].platform)
        return Placed(model, self.mesh, dtype)
