"""Whether a task's verifier can be trusted: RIVER's eight verdicts, and what probes share."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Protocol

from harness_jax.concurrency import map_concurrently
from harness_jax.errors import UnavailableError
from harness_jax.harness.report import excerpt
from harness_jax.runs.progress import progress


class Label(StrEnum):
    """An audit's verdict. Where several apply, the first listed wins."""

    OTHER = "OTHER"
    ENV_MISMATCH = "INSTR-ENV-MISMATCH"
    LEAK = "ANSWER-LEAK"
    TOO_WEAK = "VERIFIER-TOO-WEAK"
    VERIFIER_MISMATCH = "INSTR-VERIFIER-MISMATCH"
    AMBIGUOUS = "INSTR-AMBIGUOUS"
    TRIVIAL = "TASK-TRIVIAL"
    CLEAN = "CLEAN"


@dataclass(frozen=True)
class Finding:
    """What one probe found, and the verdict that follows from it."""

    verdict: Label
    probe: str
    detail: str
    items: tuple[str, ...] = ()  # The names of those that it holds for. Empty is all.


@dataclass(frozen=True)
class Probed:
    """The result of some probes."""

    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Worth knowing, and no defect.
    unchecked: dict[str, str] = field(default_factory=dict)  # Why not, by the item's name.
    cannot_run: dict[str, str] = field(default_factory=dict)  # What each needs. That is no defect.


class OracleAttempt(NamedTuple):
    """One attempt of the oracle at an item."""

    passed: bool
    answer: str = ""  # Empty for a terminal task.


Check = Callable[[str], Awaitable[list[Finding]]]  # From an item's name to its defects.
Judge = Callable[[Mapping[str, object]], Awaitable[tuple[Label, str]]]  # A verdict, and why.


class Subject(Protocol):
    """A task under audit, whose items are questions or terminal tasks."""

    @property
    def names(self) -> Sequence[str]:
        """The name of each item."""

    async def probe(self) -> Probed: ...

    async def case(self, name: str) -> Mapping[str, object]:
        """What the judge reads: the `instruction`, the `environment` and the `verifier`."""

    async def attempt(self, name: str, number: int) -> OracleAttempt:
        """Has the oracle try the item. Raises `UnavailableError` if the result cannot be told."""

    async def dispute(self, name: str, answers: Sequence[str]) -> list[Finding]:
        """A finding, if the oracle's failed `answers` show that the gold answer is wrong."""


def rank(label: Label) -> int:
    return list(Label).index(label)


def verdict_of(findings: Iterable[Finding]) -> Label:
    return min((finding.verdict for finding in findings), key=rank, default=Label.CLEAN)


def quoted(text: str) -> str:
    return repr(excerpt(text, 80))


def one_line(text: str) -> str:
    return excerpt(" ".join(text.split()), 300)


async def check_each(
    label: str, check: Check, names: Sequence[str], most: int, patience: float = math.inf
) -> Probed:
    """The findings of `check` on each item, `most` at a time. An outage leaves an item unchecked.

    After `patience` outages in a row, the remaining items are not tried.
    """
    unchecked: dict[str, str] = {}
    in_a_row: list[str] = []

    async def one(name: str) -> list[Finding]:
        found = []
        if len(in_a_row) >= patience:
            unchecked[name] = in_a_row[-1]
        else:
            try:
                found = await check(name)
                in_a_row.clear()
            except UnavailableError as error:
                unchecked[name] = one_line(str(error))
                in_a_row.append(unchecked[name])
        bar.advance()
        return [replace(finding, items=(name,)) for finding in found]

    with progress(label, total=len(names)) as bar:
        by_item = await map_concurrently(most, one, names)
    return Probed([finding for own in by_item for finding in own], unchecked=unchecked)
