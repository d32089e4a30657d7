"""A chip's memory over a run: what is always there, and the step that needs the most besides."""

from dataclasses import dataclass, replace

from harness_jax.plan import memory
from harness_jax.plan.steps import Step, learner_steps, sampler_steps
from harness_jax.plan.workload import Workload


@dataclass(frozen=True)
class Budget:
    resident: dict[str, int]
    steps: list[Step]

    @property
    def peak(self) -> int:
        """One thread owns the devices, so no two steps run at once."""
        return sum(self.resident.values()) + max(step.held + step.working for step in self.steps)


def compile_budget(work: Workload) -> Budget:
    steps = [step for each in work.samplers for step in sampler_steps(each, work.settings.sampler)]
    # The first groups' gradient is summed while the last are still sampled.
    steps = [replace(step, held=memory.chip_bytes(work.policy.adapter)) for step in steps]
    steps += learner_steps(work, memory.gradients(work))
    return Budget(memory.resident(work) | {"programs": sum(step.code for step in steps)}, steps)
