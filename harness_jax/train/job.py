"""What a GRPO run works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness_jax.adapt.reviser import Reviser
from harness_jax.adapt.rewards import Reward
from harness_jax.runs.folder import RunFolder
from harness_jax.tasks.task import Start


@dataclass(frozen=True)
class Job:
    reviser: Reviser
    starts: Mapping[str, Start]  # By the task's name in the config.
    parents: Mapping[str, Sequence[str]]  # A teacher's harnesses, likewise.
    reward: Reward
    folder: RunFolder
