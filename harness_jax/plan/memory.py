"""A chip's memory over a run, as the compiler finds it: the step that needs the most."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from harness_jax.learner.batches import MicroBatch, Prompt, PromptBatch
from harness_jax.learner.gradient import (
    LossSettings,
    Prefix,
    linearise_prompt,
    micro_batch_gradient,
    remat_policy,
)
from harness_jax.models.decoder import Adapter, Params
from harness_jax.plan import PlacedModel, Workload
from harness_jax.plan.placement import chip_bytes, gradient_bytes, resident
from harness_jax.sampler.runner import SamplerShapes, largest_programs

_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
    r".*channel_id=(\d+)"
)
_TOO_LARGE = re.compile(r"(hbm\. Used |HLO temporaries \()([\d.]+)([MGT])")


@dataclass(frozen=True)
class CompiledStep:
    """The memory of one compiled program, in bytes on each chip."""

    name: str
    working: int  # Its temporaries and results, and the padding of its arguments' layouts.
    code: int
    collectives: dict[str, int]  # Operations in the program. One in a loop counts once.
    held: int = 0  # What the learner keeps alive meanwhile, besides what is always resident.


def sampler_steps(placed: PlacedModel, shapes: SamplerShapes) -> list[CompiledStep]:
    """A sampler's prefill and decode programs, at their largest, and with the same fallback."""
    programs = largest_programs(placed.params, placed.adapter, placed.mesh, shapes)
    try:
        return [
            _compile(f"{name} {placed.model.base}", each.function, *each.arrays, **each.static)[0]
            for name, each in programs.items()
        ]
    except Exception as error:  # Pallas, Mosaic and XLA each raise their own kinds.
        if shapes.attention != "ragged":
            raise
        return sampler_steps(placed, shapes.without_kernel(error))


def learner_steps(work: Workload) -> list[CompiledStep]:
    """The three programs of `prompt_batch_gradient`, with what it holds while each runs."""
    (prompt, micro), (prompt_tokens, response_tokens) = _largest(work), work.lengths
    params, adapter = work.policy.params, work.policy.adapter
    settings, gradients = work.settings.learner, gradient_bytes(work)
    remat = remat_policy(params, PromptBatch(prompt, [micro]), settings)

    def linearise(params: Params, adapter: Adapter, prompt: Prompt) -> tuple[Prefix, Any, Any]:
        """The prefix, the residuals that pass between the halves of `jax.vjp`, and the second."""
        prefix, pull_back = linearise_prompt(params, adapter, prompt, remat)
        given = {id(leaf) for leaf in jax.tree.leaves((params, adapter, prompt))}
        leaves = jax.tree.leaves(pull_back)
        return prefix, {at: x for at, x in enumerate(leaves) if id(x) not in given}, pull_back

    @jax.jit
    def forwards(*inputs: Any) -> tuple[Prefix, Any]:
        return linearise(*inputs)[:2]

    @jax.jit
    def backwards(cotangent: Prefix, kept: Any, *inputs: Any) -> Adapter:
        leaves, structure = jax.tree.flatten(linearise(*inputs)[2])  # Unused, so not computed.
        leaves = [kept.get(at, leaf) for at, leaf in enumerate(leaves)]
        return jax.tree.unflatten(structure, leaves)(cotangent)

    inputs = params, adapter, prompt
    first, (prefix, kept) = _compile(f"prompt of {prompt_tokens}, forwards", forwards, *inputs)
    last, _ = _compile(f"prompt of {prompt_tokens}, backwards", backwards, prefix, kept, *inputs)
    arrays = params, adapter, prefix, prompt.length, micro, _array(work.mesh, (), "f4")
    name, loss = f"responses of {response_tokens}", LossSettings.of(settings)
    between, _ = _compile(name, micro_batch_gradient, *arrays, settings=loss, remat=remat)
    # The prefix and the sum of its cotangents.
    held = gradients + chip_bytes(kept) + 2 * chip_bytes(prefix)
    return [replace(first, held=gradients), replace(between, held=held), replace(last, held=held)]


def _largest(work: Workload) -> tuple[Prompt, MicroBatch]:
    """What `make_prompt_batches` makes of a group at the token limits."""
    (prompt, response), budget = work.lengths, work.settings.learner.micro_batch_tokens
    shape = work.widths.micro_batch(work.group_size, response, work.mesh, budget)
    ids, mask, numbers = (_array(work.mesh, shape, kind, "data") for kind in ("i4", "?", "f4"))
    share, copies = _array(work.mesh, (), "f4"), _array(work.mesh, (shape[0], 1), "f4", "data")
    batch = MicroBatch(ids, ids, mask, numbers, numbers, numbers, share, copies)
    if work.settings.learner.kl_weight:
        batch = batch.replace(reference_logprobs=numbers)
    width, prefix_width = work.widths.prompt(prompt, work.mesh)
    tokens = _array(work.mesh, (1, width), "i4", None, "data")
    return Prompt(tokens, _array(work.mesh, (), "i4"), prefix_width), batch


def _compile(name: str, function: Any, *arrays: Any, **static: Any) -> tuple[CompiledStep, Any]:
    """The step, and the shapes and shardings of its results."""
    lowered = function.lower(*arrays, **static)
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if not (used := _TOO_LARGE.search(str(error))):
            raise
        size = int(float(used[2]) * 1024 ** (2 + "MGT".index(used[3])))
        arguments = chip_bytes(arrays) if "Used" in used[1] else 0
        return CompiledStep(name, max(size - arguments, 0), 0, {}), lowered.out_info
    sizes = compiled.memory_analysis()
    padding = max(sizes.argument_size_in_bytes - chip_bytes(arrays), 0)
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    working = sizes.temp_size_in_bytes + results + padding
    # One that overlaps with other work is printed several times, on the same channel.
    channels = sorted(set(_COLLECTIVE.findall(compiled.as_text())))
    collectives = dict(Counter(kind for kind, _ in channels))
    shapes = jax.tree.map(
        lambda x, where: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where),
        lowered.out_info,
        compiled.output_shardings,
    )
    return CompiledStep(name, working, sizes.generated_code_size_in_bytes, collectives), shapes


def _array(mesh: Mesh, shape: tuple[int, ...], kind: str, *axes: str | None) -> Any:
    where = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.ShapeDtypeStruct(shape, jnp.dtype(kind), sharding=where)


@dataclass(frozen=True)
class MemoryPlan:
    """Each chip's memory: what is always resident, and the steps that run beside it."""

    resident: dict[str, int]
    steps: list[CompiledStep]

    @property
    def peak(self) -> int:
        """The most bytes at any time. The steps on one chip never overlap."""
        return sum(self.resident.values()) + max(step.held + step.working for step in self.steps)


def plan_memory(work: Workload) -> MemoryPlan:
    """Compiles every step of the workload, without weights, and returns their sizes."""
    samplers = work.samplers.values()
    steps = [step for each in samplers for step in sampler_steps(each, work.shapes(each))]
    # The first groups' gradient is summed while the last are still sampled.
    steps = [replace(step, held=chip_bytes(work.policy.adapter)) for step in steps]
    steps += learner_steps(work)
    return MemoryPlan(resident(work) | {"programs": sum(step.code for step in steps)}, steps)
