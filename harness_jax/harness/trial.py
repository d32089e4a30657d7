"""The record of a harness answering one question."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harness_jax.errors import InputError
from harness_jax.sandbox.limits import Limits

Outcome = Literal["ok", "error", "timeout", "memory", "budget", "unavailable"]


@dataclass(frozen=True)
class TrialLimits:
    """What one trial may use. Memory, disk and output are per process, as in `Limits`."""

    seconds: float = 30.0
    python_seconds: float = 5.0  # Of each `model.python`.
    memory_mb: int = Limits.memory_mb
    disk_mb: int = Limits.disk_mb
    output_kb: int = Limits.output_kb
    model_calls: int = 32
    model_tokens: int = 65_536  # Prompts and completions together.
    python_calls: int = 32

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            may_be_zero = name.endswith("_calls")
            if not (0 < value < 2**31 or (may_be_zero and value == 0)):
                raise InputError(f"A trial's limit on {name} is {value}. Give a positive number.")

    def of_process(self, seconds: float) -> Limits:
        return Limits(seconds, self.memory_mb, self.disk_mb, self.output_kb)


@dataclass(frozen=True)
class Call:
    """One use of the solver or of its Python."""

    kind: Literal["model", "python"]
    request: str  # The last message and the prefill, or the code.
    reply: str
    cut_off: bool = False  # The solver ran into its token limit.
    tokens: int = 0  # Prompt and completion together.


@dataclass(frozen=True)
class Trial:
    question: str
    expected: str | None
    answer: str | None  # None unless the outcome is "ok".
    score: float | None  # None exactly when the outcome is "unavailable".
    outcome: Outcome
    detail: str = ""  # The cause of a bad outcome, or the grader's feedback.
    calls: tuple[Call, ...] = ()
    grader_fault: bool = False


def mean_score(trials: Sequence[Trial]) -> float | None:
    """Eq. 3, over the trials that have a score. None if there is no such trial."""
    scores = [trial.score for trial in trials if trial.score is not None]
    return statistics.fmean(scores) if scores else None
