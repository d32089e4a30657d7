"""What a run needs of its devices, known before any weight is loaded: its models and shapes."""

import functools
import importlib.util
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import topologies
from jax.sharding import Mesh
from jax.typing import DTypeLike

from harness_jax.errors import InputError, UnavailableError
from harness_jax.learner.batches import Widths
from harness_jax.models import lora, weights
from harness_jax.models.config import ModelConfig, parse_config
from harness_jax.models.decoder import Adapter, Params
from harness_jax.models.paged_attention import choose_method
from harness_jax.sampler.local import replica_meshes
from harness_jax.sampler.runner import SamplerShapes
from harness_jax.settings import SamplerSettings, Settings

# Each is a `config.json` without the fields that are left at transformers' defaults.
_QWEN3_4B = {
    "model_type": "qwen3",
    "vocab_size": 151_936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}

CONFIGS: dict[str, dict[str, Any]] = {
    "Qwen/Qwen3-4B": _QWEN3_4B,
    "Qwen/Qwen3-8B": _QWEN3_4B
    | {"hidden_size": 4096, "intermediate_size": 12_288, "tie_word_embeddings": False},
    "Qwen/Qwen3.5-4B": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248_320,
        "hidden_size": 2560,
        "intermediate_size": 9216,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 262_144,
        "rope_theta": 1e7,
        "tie_word_embeddings": True,
    },
    "HuggingFaceTB/SmolLM2-135M-Instruct": {
        "model_type": "llama",
        "vocab_size": 49_152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e5,
        "tie_word_embeddings": True,
    },
}
BUILT_IN = {name: parse_config(raw, name) for name, raw in CONFIGS.items()}


GIB = 2**30


@dataclass(frozen=True)
class Chip:
    """A kind of TPU. Rates are the peaks in Cloud TPU's documentation, per chip and second."""

    name: str
    capacity: int  # The bytes of HBM that programs may use.
    flops: float  # In bfloat16.
    bandwidth: float  # Bytes from HBM.
    link: float  # Bytes over one link to a neighbour, both directions together.
    axes: int  # Of a topology.


CHIPS = {
    "v5e": Chip("v5e", int(15.75 * GIB), 197e12, 819e9, 400e9 / 4, axes=2),
    "v6e": Chip("v6e", int(31.25 * GIB), 918e12, 1638e9, 800e9 / 4, axes=2),
    "v5p": Chip("v5p", 95 * GIB, 459e12, 2765e9, 1200e9 / 6, axes=3),
}


@dataclass(frozen=True)
class Topology:
    """A TPU slice: its kind of chip, its hosts, and the chips of each."""

    chip: Chip
    hosts: int
    host_chips: int


def parse_topology(text: str) -> Topology:
    """The slice that a text such as v5e:4x4 names.

    A host has four chips, but a v5e or v6e slice of up to eight is one host.
    """
    match = re.fullmatch(r"(\w+):([1-9]\d{0,2}(?:x[1-9]\d{0,2})+)", text)
    if match and (chip := CHIPS.get(match[1])):
        sides = [int(side) for side in match[2].split("x")]
        chips = math.prod(sides)
        if len(sides) == chip.axes == 2 and sorted(sides) in ([1, 1], [2, 2], [2, 4]):
            return Topology(chip, 1, chips)
        if len(sides) == chip.axes and sides[0] % 2 == sides[1] % 2 == 0:
            return Topology(chip, chips // 4, 4)
    raise InputError(
        f"{text!r} is no topology of a {', '.join(CHIPS)} slice. "
        "Give one such as v5e:4x4, v6e:2x4 or v5p:2x2x4."
    )


def host_devices(topology: Topology) -> list[Any]:
    """One host's chips, since every host runs the same programs. Call it before JAX computes."""
    if not importlib.util.find_spec("libtpu"):
        raise InputError(
            "`plan` needs the TPU compiler, which runs on Linux for x86-64 without a TPU. "
            "Install it with: pip install 'harness-jax[tpu]', or '.[tpu]' in a checkout."
        )
    # Without these, libtpu asks the cloud's metadata address what machine this is.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    os.environ["TPU_WORKER_HOSTNAMES"] = "localhost"
    os.environ["TPU_ACCELERATOR_TYPE"] = "v5litepod-16"  # The name below takes precedence.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # Nothing here could load an entry.
    sides = ("2x4" if topology.host_chips == 8 else "2x2") + "x1" * (topology.chip.axes - 2)
    try:
        described = topologies.get_topology_desc(f"{topology.chip.name}:{sides}", "tpu")
    except jax.errors.JaxRuntimeError as error:
        raise UnavailableError(
            f"libtpu did not start: {error}\nIt serves one process on a machine at a time, so "
            "first let any other `plan` or TPU job end."
        ) from None
    return described.devices[: topology.host_chips]


@dataclass(frozen=True)
class PlannedModel:
    """The shape of a role's model, and of its adapter."""

    base: str  # Roles with the same base share its weights and its sampler.
    config: ModelConfig
    rank: int = 0  # Of its adapter. 0 is none.


@dataclass(frozen=True)
class PlacedModel:
    """A model on a mesh. Its arrays have a shape, a type and a sharding, and no content."""

    model: PlannedModel
    mesh: Mesh
    dtype: jnp.dtype

    @property
    def params(self) -> Params:
        slots = weights.weight_slots(self.model.config).items()
        flat = {path: self._array(s, weights.weight_type(path, self.dtype)) for path, s in slots}
        return Params(self.model.config, weights.nest(flat))

    @property
    def adapter(self) -> Adapter | None:
        if not self.model.rank:
            return None
        slots = lora.lora_slots(self.model.config, self.model.rank).items()
        flat = {path: self._array(slot, jnp.float32) for path, slot in slots}
        return Adapter(weights.nest(flat)["layers"], self.model.config.prefix)

    def _array(self, slot: weights.Slot, dtype: DTypeLike) -> jax.ShapeDtypeStruct:
        where = weights.sharding(self.mesh, self.model.config, slot.axes)
        return jax.ShapeDtypeStruct(slot.shape, dtype, sharding=where)


CPU_CACHE_TOKENS = 16_384
_USUAL_PROMPT = 4096


@dataclass(frozen=True)
class Workload:
    """A run on one host: its settings, its mesh, and its local models by role."""

    settings: Settings
    mesh: Mesh
    models: Mapping[str, PlannedModel]
    trains: bool = True  # A learner trains the proposer.
    cache_tokens: int = CPU_CACHE_TOKENS  # Of each sampler, unless the settings give a number.
    posing_as: str = ""  # The platform that the mesh's devices stand in for, if any.

    @property
    def policy(self) -> PlacedModel:
        """The proposer as the learner has it, with its own adapter or else a fresh one."""
        proposer = self.models["proposer"]
        rank = proposer.rank or self.settings.lora_rank
        return PlacedModel(replace(proposer, rank=rank), self.mesh, self.dtype)

    @functools.cached_property
    def samplers(self) -> dict[str, PlacedModel]:
        """One replica's model for each base, with all its roles' adapters. SFT has none."""
        if self.trains and self.settings.method == "sft":
            return {}
        models = {**self.models, **({"proposer": self.policy.model} if self.trains else {})}
        ranks: Counter[str] = Counter()
        for model in models.values():
            ranks[model.base] += model.rank
        mesh = replica_meshes(self.mesh)[0]
        return {
            each.base: PlacedModel(replace(each, rank=ranks[each.base]), mesh, self.dtype)
            for each in models.values()
        }

    @property
    def sampler_settings(self) -> SamplerSettings:
        given = self.settings.sampler
        return replace(given, cache_tokens=given.cache_tokens or self.cache_tokens)

    def shapes(self, sampler: PlacedModel) -> SamplerShapes:
        config = sampler.model.config
        attention = choose_method(self.platform, config.head_dim, self.dtype)
        return SamplerShapes(config, self.sampler_settings, attention)

    @property
    def longest_request(self) -> int:
        """The tokens that a cache must hold, going by the limits that the settings state."""
        roles = self.settings.proposer_sampling, self.settings.solver_sampling
        stated = max((each.max_prompt_tokens or _USUAL_PROMPT) + each.max_tokens for each in roles)
        context = max(model.config.max_positions for model in self.models.values())
        return self.settings.sampler.cache_tokens or max(min(stated, context), CPU_CACHE_TOKENS)

    @functools.cached_property
    def lengths(self) -> tuple[int, int]:
        """The most tokens of a prompt and of a response. No limit means the rest of the context."""
        settings, config = self.settings, self.policy.model.config
        sampling = settings.proposer_sampling
        context, response = min(self.longest_request, config.max_positions), sampling.max_tokens
        if settings.method == "sft":
            context = min(settings.sft.max_tokens or config.max_positions, config.max_positions)
            response = context if settings.sft.max_tokens else response
        response = max(min(response, context - 1), 1)
        prompt = sampling.max_prompt_tokens or max(context - response, context // 2)
        return max(min(prompt, context - 1), 1), response

    @property
    def widths(self) -> Widths:
        widths = Widths.of(self.settings.proposer_sampling, self.mesh)
        return replace(widths, coarse=self.platform != "cpu")

    @property
    def group_size(self) -> int:
        """The responses to one prompt. In SFT that is up to the examples, and one is planned."""
        return 1 if self.settings.method == "sft" else self.settings.group_size

    @property
    def platform(self) -> str:
        return self.posing_as or self.mesh.devices.flat[0].platform

    @property
    def dtype(self) -> jnp.dtype:
        return weights.weight_dtype(self.settings.devices.dtype, self.platform)
