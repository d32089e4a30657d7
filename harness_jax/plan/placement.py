"""Where a run goes on a host: the mesh and the caches that suit its models and the memory.

Everything here is counted from shapes, at once. `memory.py` asks the compiler.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh

from harness_jax.errors import InputError
from harness_jax.learner.gradient import projected_numbers
from harness_jax.plan import GIB, PlannedModel, Workload
from harness_jax.settings import Settings

_USABLE = 0.95  # Of a device's memory. The rest is for compiled code and fragmentation.
_SAMPLER_TEMPORARIES = 1.5 * GIB
_LEVERS = {
    "kv_cache": "sampler.cache_tokens",
    "recurrent_state": "sampler.max_batch",
    "adapters": "lora_rank",
    "prompt": "proposer_sampling.max_prompt_tokens",
    "responses": "proposer_sampling.max_tokens",
}


def place(
    settings: Settings,
    models: Mapping[str, PlannedModel],
    devices: Sequence[Any],
    capacity: int,
    *,
    trains: bool,
    hosts: int = 1,
    posing_as: str = "",
) -> Workload:
    """The run on a host's devices, each of which has `capacity` bytes free. 0 stands for a CPU.

    What the settings leave open is chosen. A model is split over as few devices as leave room for
    the learner and for a whole group in the cache, and the other devices hold more replicas. The
    caches also get half of what is then spare. SFT has no sampler, and splits the model all it can.
    """
    data, model = settings.devices.data, settings.devices.model
    if not capacity:  # A CPU's devices share its cores, so that more of them gain nothing.
        return Workload(settings, make_mesh(data or 1, model or 1, devices), models, trains)
    each = max(len(devices) // (data or 1), 1)
    sizes = [model] if model else [size for size in range(1, each + 1) if each % size == 0]
    meshes = [make_mesh(data or max(len(devices) // size, 1), size, devices) for size in sizes]
    options = [
        _with_a_groups_cache(Workload(settings, mesh, models, trains, posing_as=posing_as))
        for mesh in meshes
    ]
    usable = _USABLE * capacity
    roomy = [work for work in options if work.samplers and estimated_bytes(work) <= usable]
    busy = [work for work in roomy if _is_kept_busy(work, hosts)]
    chosen = (busy or roomy)[0] if roomy else min(options, key=estimated_bytes)
    spare = usable - estimated_bytes(chosen)
    return _resized(chosen, spare / 2 if spare > 0 else spare)


def free_bytes(devices: Sequence[Any]) -> int:
    """The least that any of the devices can still allocate. 0 on a CPU, which does not say."""
    memory = [device.memory_stats() or {} for device in devices]
    return min(each.get("bytes_limit", 0) - each.get("bytes_in_use", 0) for each in memory)


def _is_kept_busy(work: Workload, hosts: int) -> bool:
    """Whether each replica would have a group to sample, with whole heads on each of its chips.

    It is asked only of TPUs, whose links are always fast enough to split a model further.
    """
    if not (work.trains and work.platform == "tpu"):
        return True
    heads, groups = work.policy.model.config.num_kv_heads, math.ceil(work.settings.contexts / hosts)
    return work.mesh.shape["data"] <= groups and heads % work.mesh.shape["model"] == 0


def _with_a_groups_cache(work: Workload) -> Workload:
    prompt, response = work.lengths if work.trains else (0, 0)
    tokens = max(prompt + work.group_size * response, work.longest_request)
    return replace(work, cache_tokens=tokens)


def _resized(work: Workload, extra_bytes: float) -> Workload:
    """The run with larger caches, or smaller ones, but none that no batch could fill."""
    if not (cache_bytes := resident(work)["kv_cache"]):
        return work
    tokens = work.cache_tokens * (1 + extra_bytes / cache_bytes)
    context = max(model.config.max_positions for model in work.models.values())
    tokens = min(tokens, work.settings.sampler.max_batch * context)
    rounded = int(tokens) // 4096 * 4096  # So that the next start finds its compilations.
    return replace(work, cache_tokens=max(rounded, work.longest_request))


def describe(work: Workload, available: int) -> str:
    """The devices that a run uses, with the fields that would change that."""
    (data, model), kind = work.mesh.devices.shape, work.mesh.devices.flat[0].device_kind
    fields = f"devices.data={data}, devices.model={model}"
    if work.samplers:
        fields += f", sampler.cache_tokens={work.sampler_settings.cache_tokens}"
    copies = "one copy" if data == 1 else f"{data} replicas"
    return f"{data * model} of {available} devices ({kind}), as {copies}: {fields}"


def make_mesh(data: int = 1, model: int = 1, devices: Sequence[Any] = ()) -> Mesh:
    """A `data` x `model` mesh over the first devices of a host, by default this one."""
    devices = devices or jax.local_devices()
    if data * model > len(devices):
        raise InputError(
            f"A {data} x {model} mesh needs {data * model} devices, and this host has "
            f"{len(devices)}. Lower devices.data or devices.model."
        )
    grid = np.reshape(in_rings(devices, model)[: data * model], (data, model))
    return Mesh(grid, ("data", "model"), (AxisType.Auto,) * 2)


def in_rings(devices: Sequence[Any], size: int) -> list[Any]:
    """A host's devices, so ordered that each run of `size` TPU chips is a ring of neighbours.

    A host's chips are two columns, and a ring goes up one and down the other. JAX's own order is a
    ring only on the host at a slice's origin.
    """
    if not hasattr(devices[0], "coords"):
        return list(devices)
    chips, rings = sorted(devices, key=lambda chip: chip.coords[::-1]), []
    for start in range(0, len(chips), size):
        rings += chips[start : start + size : 2] + chips[start + 1 : start + size : 2][::-1]
    return rings


def chip_bytes(tree: Any) -> int:
    """One chip's share of some arrays. One without a sharding is whole on every chip."""
    total = 0
    for array in jax.tree.leaves(tree):
        where = getattr(array, "sharding", None)
        shape = where.shard_shape(array.shape) if where else array.shape
        total += math.prod(shape) * array.dtype.itemsize
    return total


def resident(work: Workload) -> dict[str, int]:
    """The bytes that stay on each chip throughout a run, by their use."""
    adapter = chip_bytes(work.policy.adapter) if work.trains else 0
    samplers = [*work.samplers.values()]
    pools = [work.shapes(each).pool(each.mesh, each.dtype) for each in samplers]
    # Each role has its adapter, and a sampler reads a copy in which they lie side by side.
    adapters = 2 * chip_bytes([each.adapter for each in samplers]) or adapter
    return {
        "weights": chip_bytes([each.params for each in samplers or [work.policy]]),
        "kv_cache": chip_bytes([pool.kv for pool in pools]),
        "recurrent_state": chip_bytes([(pool.windows, pool.states) for pool in pools]),
        "adapters": adapters,
        "reference": adapter,  # The adapter that training started from, with or without a KL term.
        "optimiser": 2 * adapter,
    }


def least_bytes(work: Workload) -> dict[str, int]:
    """What stays resident, and what the backward pass keeps at the limits that the config states.

    SFT's lengths are those of its examples, which may be far below any limit, and are left out.
    """
    needs, settings = resident(work) | {"prompt": 0, "responses": 0}, work.settings
    adapter = needs.pop("reference")
    # Even one prompt with one micro-batch has two gradients: the responses' and the prompt's.
    needs["adapters"] += needs.pop("optimiser") + 3 * adapter
    if work.trains and settings.method != "sft":
        prompt, needs["responses"] = _kept(work)
        needs["prompt"] = prompt if settings.proposer_sampling.max_prompt_tokens else 0
    return needs


def estimated_bytes(work: Workload) -> float:
    """A chip's peak, with a rough figure for the temporaries, which only the compiler knows."""
    if not work.trains:
        return sum(resident(work).values()) + _SAMPLER_TEMPORARIES
    config = work.policy.model.config
    # Going by the TPU compiler's figures for Qwen3-4B and Qwen3.5-4B, the backward pass holds
    # this many times the outputs of a layer's projections.
    times = 20 if config.recurrent else 10
    layer = max(work.lengths) * projected_numbers(config) / config.num_layers * work.dtype.itemsize
    temporaries = max(times * layer / _parts(work, config.mlp_size), _SAMPLER_TEMPORARIES)
    return sum(resident(work).values()) + gradient_bytes(work) + sum(_kept(work)) + temporaries


def gradient_bytes(work: Workload) -> int:
    """The bytes of three gradients: the update's sum, the last prompt's, and this prompt's.

    Adam's step later holds five, which is less than these with a micro-batch's own two.
    """
    return 3 * chip_bytes(work.policy.adapter)


def _kept(work: Workload) -> tuple[int, int]:
    """What the backward pass keeps of a prompt, and of a response, at their limits."""
    (prompt, response), c = work.lengths, work.policy.model.config
    inputs = c.num_layers * c.hidden_size / _parts(work, c.hidden_size)
    prefix = 2 * c.count("full_attention") * c.num_kv_heads * c.head_dim
    prefix //= _parts(work, c.num_kv_heads)
    size, shards = work.dtype.itemsize, work.mesh.shape["data"]
    return int(prompt * (inputs / shards + 2 * prefix) * size), int(response * inputs * size)


def _parts(work: Workload, units: int) -> int:
    """How many devices share an axis. One that does not divide is whole on each."""
    return 1 if units % work.mesh.shape["model"] else work.mesh.shape["model"]


def check_fits(work: Workload, capacity: int) -> None:
    """Refuses a run that cannot fit in `capacity` bytes on each device.

    Temporaries are left out, so a run that passes may still not fit.
    """
    needs = least_bytes(work)
    if (total := sum(needs.values())) <= capacity:
        return
    levers = sorted((name for name in _LEVERS if needs[name]), key=lambda name: -needs[name])
    fix = "Lower " + " or ".join(f"{_LEVERS[n]} ({needs[n] / GIB:.1f} GiB)" for n in levers[:3])
    if needs["weights"] >= capacity:
        fix = f"Weights alone take {needs['weights'] / GIB:.1f} GiB. Use a smaller model"
    if work.platform == "gpu":
        fix += ", raise XLA_CLIENT_MEM_FRACTION (the share of a GPU that JAX may use)"
    raise InputError(
        f"This run needs at least {total / GIB:.1f} GiB on each device, which has "
        f"{capacity / GIB:.1f} free.\n{fix}, or split it over more devices with devices.model."
    )
