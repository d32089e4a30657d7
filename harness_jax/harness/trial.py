"""The record of a harness answering one question."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["ok", "error", "timeout", "memory", "budget", "unavailable"]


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
