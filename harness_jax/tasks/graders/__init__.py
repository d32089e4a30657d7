"""The `Grader` protocol, and the kind of grader that compares two texts."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Protocol

from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.task import Grade, Question


class Grader(Protocol):
    """Scores answers to a user's rows."""

    @property
    def rule(self) -> str:
        """A sentence that tells the proposer how answers are scored."""
        ...

    def check(self, gold: str) -> object:
        """Raises a `ValueError` with the cause and the fix, if this cannot be a gold answer."""
        ...

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade: ...


@dataclass(frozen=True)
class Comparison:
    """A grader that compares texts. It runs in our process, so it must be fast on any answer."""

    rule: str  # As `Grader.rule`.
    compare: Callable[[str, str], Grade]  # Called with the answer and one gold answer.
    check: Callable[[str], object] = str  # As `Grader.check`. The default accepts any gold answer.
    key: Callable[[str], Hashable] = str.casefold  # Equal for golds that mean the same answer.
    short: Callable[[str], str] = str  # The part of a gold answer that an answer has to give.

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        """The best grade against any of the question's accepted answers."""
        golds = question.item["answers"]
        best = max((self.compare(answer, gold) for gold in golds), key=lambda grade: grade.score)
        if best.score < 1 and (others := list(golds[1:])):
            return replace(best, feedback=f"{best.feedback} Also accepted: {others}".strip())
        return best
