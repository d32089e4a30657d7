"""Grading in the sandbox: what passes in and out of it, and the `regex` grader.

A pattern can take for ever on a model's text, and a user's function may execute it.
"""

import base64
import math
import pickle
import re
from dataclasses import dataclass
from typing import Any

from harness_jax.errors import InputError
from harness_jax.sandbox.limits import Limits
from harness_jax.sandbox.pool import Sandbox
from harness_jax.sandbox.process import Result
from harness_jax.tasks.graders.text import same_text
from harness_jax.tasks.task import Grade, Question

LIMITS = Limits(seconds=10)
PATTERN_LIMITS = Limits(seconds=2)


def pack(item: Any) -> str:
    """An item as a pickle, for a sandbox to load. JSON would lose tuples and SymPy objects."""
    return base64.b64encode(pickle.dumps(item)).decode()


def to_grade(result: Result) -> Grade:
    """Reads the `[score, feedback]` of a confined grader, which an answer may have subverted."""
    match result.value:
        case [float(score), str(feedback)] if not math.isnan(score):
            return Grade(min(max(score, 0.0), 1.0), feedback)
    return Grade(0.0, f"The grader failed: {result.detail or 'it gave no number'}", fault=True)


@dataclass(frozen=True)
class Pattern:
    """Grades by a regular expression."""

    pattern: str = ""  # Finds the answer in a reply. Without it, each gold answer is a pattern.

    def __post_init__(self) -> None:
        try:
            _compile(self.pattern)
        except ValueError as error:
            raise InputError(f"The grader's pattern: {error}") from None

    @property
    def rule(self) -> str:
        if self.pattern:
            return f"What the regular expression {self.pattern} last finds must match exactly."
        return "The whole answer must match the expected regular expression."

    def check(self, gold: str) -> None:
        if not self.pattern:
            _compile(gold.strip())

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        case = self.pattern, answer, question.item["answers"]
        return to_grade(await sandbox.call(f"{__name__}:match", *case, limits=PATTERN_LIMITS))


def match(pattern: str, answer: str, golds: list[str]) -> tuple[float, str]:
    """Runs in the sandbox: the score and the feedback of `Pattern`."""
    if not pattern:
        flags = re.IGNORECASE | re.DOTALL
        return float(any(re.fullmatch(g.strip(), answer.strip(), flags) for g in golds)), ""
    if not (matches := list(re.finditer(pattern, answer))):
        return 0.0, "The pattern finds nothing in the answer."
    found = next((group for group in matches[-1].groups() if group is not None), matches[-1][0])
    if any(same_text(found, gold) for gold in golds):
        return 1.0, ""
    return 0.0, f"The pattern finds {found!r:.200}."


def _compile(pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r:.60} is no regular expression ({error}). Fix it.") from None
