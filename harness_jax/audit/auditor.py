"""An audit from end to end: the probes, the judge, and then the oracle.

keep(item) = (its verdict is CLEAN) and (one of two attempts of the oracle passes)
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness_jax.audit import (
    Check,
    Finding,
    Judge,
    Label,
    OracleAttempt,
    Subject,
    check_each,
    one_line,
    quoted,
    rank,
    verdict_of,
)
from harness_jax.errors import UnavailableError

ATTEMPTS = 2
_WEAK_ORACLE = (
    "The oracle fails most questions, so it is not trusted to dispute a gold answer. Either it is "
    "too weak, or it lacks a --description of the job, or the answers' column is wrong."
)
_PATIENCE = 16  # Outages in a row, after which a model is asked no more.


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
        whole = [n for n in names if verdict_of(found[n]) != Label.OTHER and n not in unchecked]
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
        verdict = verdict_of(own) if own or name not in undecided else None
        kept = not own and name not in unchecked
        reasons = tuple(finding.detail for finding in own)
        items.append(Item(name, verdict, kept, passed.get(name), reasons, unchecked.get(name, "")))
    failure, gravest = next(filter(None, failures), ""), verdict_of(findings)
    overall = None if failure and gravest == Label.CLEAN else gravest
    return Audit(overall, merge_findings(findings, names), items, notes, failure, probed.cannot_run)


def merge_findings(findings: Sequence[Finding], names: Sequence[str]) -> list[Finding]:
    """One finding for each probe and verdict, the gravest first."""
    place = {name: number for number, name in enumerate(names)}
    groups = defaultdict(list)
    for each in sorted(findings, key=lambda f: place[f.items[0]] if f.items else -1):
        groups[rank(each.verdict), each.probe].append(each)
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
    for finding in sorted(findings, key=lambda finding: rank(finding.verdict)):
        for name in finding.items or names:
            found[name].append(finding)
    return found
