"""Accuracy by field, and what was confused with what, over many trials."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from harness_jax.tasks.task import Mark

_FIELDS_SHOWN, _CONFUSIONS_SHOWN = 20, 3


@dataclass(frozen=True)
class FieldTally:
    name: str
    right: int
    total: int
    confusions: list[tuple[str, str, int]]  # Expected, given and how often, the commonest first.

    @property
    def accuracy(self) -> float:
        return self.right / self.total


def tally(marks: Iterable[Sequence[Sequence[Any]]]) -> list[FieldTally]:
    """Takes the marks of each scored trial. One that gave no answer is wrong in every field."""
    trials = list(marks)
    by_field = defaultdict(list)
    for mark in (Mark(*each) for trial in trials for each in trial):
        by_field[mark.name].append(mark)
    unanswered = sum(not trial for trial in trials)
    return [_of_field(name, some, unanswered) for name, some in by_field.items()]


def describe(tallies: Sequence[FieldTally]) -> str:
    """For the proposer."""
    return "\n".join(
        f"Field {field.name}: {field.right} of {field.total} right."
        + "".join(
            f" Expected {expected!r:.60}, got {given!r:.60}: {count}."
            for expected, given, count in field.confusions[:_CONFUSIONS_SHOWN]
        )
        for field in tallies[:_FIELDS_SHOWN]
    )


def _of_field(name: str, marks: list[Mark], unanswered: int) -> FieldTally:
    wrong = Counter((m.expected.lower(), m.given.lower()) for m in marks if not m.right)
    confusions = [(expected, given, count) for (expected, given), count in wrong.most_common()]
    return FieldTally(name, len(marks) - wrong.total(), len(marks) + unanswered, confusions)
