"""Whether a task's verifier can be trusted: the probes, the judge, and then the oracle.

keep(item) = (its verdict is CLEAN) and (one of two attempts of the oracle passes)
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Protocol

from harness_jax.concurrency import map_concurrently
from harness_jax.errors import UnavailableError
from harness_jax.harness.report import excerpt
from harness_jax.runs.progress import progress

ATTEMPTS = 2
_WEAK_ORACLE = (
    "The oracle fails most questions, so it is not trusted to dispute a gold answer. Either it is "
    "too weak, or it lacks a --description of the job, or the answers' column is wrong."
)
_PATIENCE = 16  # Outages in a row, after which a model is asked no more.


class Label(StrEnum):
    """RIVER's eight verdicts. Where several apply, the first listed wins."""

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


@dataclass(frozen=True)
class Item:
    """The audit's result for one question or terminal task."""

    name: str
    verdict: Label | None  # None if no defect was found, and a check could not be made.
    kept: bool
    oracle: bool | None  # Whether it passed, if it was tried.
    reasons: tuple[str, ...]
    unchecked: str  # Why a check could not be made.


@dataclass(frozen=True)
class Audit:
    """The audit's result for a whole task."""

    verdict: Label | None  # None if no defect was found, and the audit failed.
    findings: list[Finding]  # Those of one probe are joined, under the first one's detail.
    items: list[Item]
    notes: list[str]
    failure: str  # Why most of some check could not be made.
    cannot_run: Mapping[str, str]  # What each task needs that is not among the items.


async def audit(
    subject: Subject, judge: Judge | None = None, oracle: bool = False, most: int = 8
) -> Audit:
    """Probes every item, and then asks the judge and the oracle about `most` items at a time."""
    probed = await subject.probe()
    names = [name for name in subject.names if name not in probed.cannot_run]
    findings, notes, unchecked = list(probed.findings), list(probed.notes), dict(probed.unchecked)
    failures = [_failure("The probes", unchecked, names)]
    passed: dict[str, bool] = {}
    failed: dict[str, list[str]] = {}  # The oracle's answers.

    async def judged(name: str) -> list[Finding]:
        assert judge
        verdict, reason = await judge(await subject.case(name))
        return [] if verdict == Label.CLEAN else [Finding(verdict, "judge", one_line(reason))]

    async def attempted(name: str) -> list[Finding]:
        attempts = await _attempts(subject, name)
        passed[name] = attempts[-1].passed
        if not passed[name]:
            failed[name] = [each.answer for each in attempts]
        return []

    async def disputed(name: str) -> list[Finding]:
        if found := await subject.dispute(name, failed[name]):
            del failed[name]
        return found

    async def ask(label: str, check: Check, some: list[str]) -> str:
        checked = await check_each(label, check, some, most, _PATIENCE)
        findings.extend(checked.findings)
        unchecked.update(checked.unchecked)
        return _failure(label, checked.unchecked, some)

    if judge:  # No verdict of its own would take precedence over OTHER.
        found = _by_item(findings, names)
        whole = [n for n in names if _verdict_of(found[n]) != Label.OTHER and n not in unchecked]
        failures.append(await ask("The judge", judged, whole))
    undecided = set(unchecked)
    if oracle and not any(failures):
        found = _by_item(findings, names)
        clean = [name for name in names if not found[name] and name not in unchecked]
        failures.append(await ask("The oracle", attempted, clean))
        answered = [name for name in names if any(failed.get(name, ()))]
        if 2 * len(answered) > len(passed):
            notes.append(_WEAK_ORACLE)
        elif answered:
            await ask("Disputed answers", disputed, answered)
        findings += [_unsolved(name, answers) for name, answers in failed.items()]

    items = []
    for name, own in _by_item(findings, names).items():
        verdict = _verdict_of(own) if own or name not in undecided else None
        kept = not own and name not in unchecked
        reasons = tuple(finding.detail for finding in own)
        items.append(Item(name, verdict, kept, passed.get(name), reasons, unchecked.get(name, "")))
    failure, gravest = next(filter(None, failures), ""), _verdict_of(findings)
    overall = None if failure and gravest == Label.CLEAN else gravest
    return Audit(overall, merge_findings(findings, names), items, notes, failure, probed.cannot_run)


def merge_findings(findings: Sequence[Finding], names: Sequence[str]) -> list[Finding]:
    """One finding for each probe and verdict, the gravest first."""
    place = {name: number for number, name in enumerate(names)}
    groups = defaultdict(list)
    for each in sorted(findings, key=lambda f: place[f.items[0]] if f.items else -1):
        groups[_rank(each.verdict), each.probe].append(each)
    merged = []
    for _, group in sorted(groups.items()):
        first, items = group[0], tuple(dict.fromkeys(name for each in group for name in each.items))
        merged.append(replace(first, items=items) if first.items else first)
    return merged


async def _attempts(subject: Subject, name: str) -> list[OracleAttempt]:
    """The oracle's attempts, up to the first pass. An outage counts only if none passes."""
    attempts, outage = [], None
    for number in range(ATTEMPTS):
        try:
            attempts.append(await subject.attempt(name, number))
        except UnavailableError as error:
            outage = error
        if attempts and attempts[-1].passed:
            return attempts
    if outage:
        raise outage
    return attempts


def _unsolved(name: str, answers: Sequence[str]) -> Finding:
    """The finding on an item that the oracle fails. Being hard is no defect."""
    given = " and ".join(map(quoted, dict.fromkeys(filter(None, answers))))
    detail = "The oracle failed both attempts, so the item is not kept."
    if given:
        detail += f" It answered {given}."
    return Finding(Label.CLEAN, "oracle", detail, (name,))


def _failure(label: str, missed: dict[str, str], names: Sequence[str]) -> str:
    """A message if more than half of the items were missed, and otherwise an empty string."""
    if 2 * len(missed) <= len(names):
        return ""
    cause = next(iter(missed.values()))
    return f"{label} gave no result for {len(missed)} of {len(names)} items. {cause}"


def _by_item(findings: Sequence[Finding], names: Sequence[str]) -> dict[str, list[Finding]]:
    found: dict[str, list[Finding]] = {name: [] for name in names}
    for finding in sorted(findings, key=lambda finding: _rank(finding.verdict)):
        for name in finding.items or names:
            found[name].append(finding)
    return found


def _rank(label: Label) -> int:
    return list(Label).index(label)


def _verdict_of(findings: Iterable[Finding]) -> Label:
    return min((finding.verdict for finding in findings), key=_rank, default=Label.CLEAN)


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
