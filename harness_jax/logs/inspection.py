"""Inspects logs: gathers each call's flags and credit, and what holds of the episodes as a set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness_jax.chat import stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.credit.base import CreditContext
from harness_jax.credit.methods import METHODS, credit_by_method
from harness_jax.credit.signals import JsonJudge
from harness_jax.logs import Log, Logs
from harness_jax.logs.behaviour import FLAGS, Behaviour, CallRow, behaviour, features_of, rows_of
from harness_jax.logs.judging import Agreement, agreement, with_verdicts
from harness_jax.runs.progress import progress
from harness_jax.settings import Settings

MAX_RULED_TURNS = 1000  # At every turn, a rule of TRCA reads all the turns before it.


@dataclass(frozen=True)
class Inspected:
    """One episode with what was found out about it."""

    log: Log
    rows: Sequence[CallRow]
    features: Mapping[str, float | None]
    credits: Mapping[str, Sequence[float]]  # By method, for each step.

    def credit(self, method: str, row: CallRow) -> float | None:
        return self.credits[method][row.call.step] if method in self.credits else None


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`."""

    episodes: Sequence[Inspected]
    methods: Sequence[str]  # Those that credit any episode.
    inapplicable: Mapping[str, str]  # Why each of the others does not.
    agreement: Agreement | None
    behaviour: Behaviour
    remarks: Sequence[str]
    left_out: Mapping[str, str]

    @property
    def calls(self) -> int:
        return sum(len(each.rows) for each in self.episodes)

    @property
    def outcomes(self) -> Counter[bool | None]:
        return Counter(each.log.passed for each in self.episodes)

    @property
    def formats(self) -> Counter[str]:
        return Counter(each.log.format for each in self.episodes)


def tally(episodes: Sequence[Inspected]) -> dict[str, int]:
    """How many calls have each progress, and each flag."""
    rows = [row for each in episodes for row in each.rows]
    counts = Counter(name for row in rows for name in (row.effect.progress, *row.flags))
    return {name: counts[name] for name in ("improved", "kept", "regressed", *FLAGS)}


async def inspect(logs: Logs, context: CreditContext, settings: Settings) -> Inspection:
    """Analyses every call, and gives it the credit of each method that the logs can feed."""
    groups, remarks = logs.groups, logs.remarks.copy()
    reasons: dict[str, str] = {}
    with progress("Groups", total=len(groups)) as bar:

        async def work(group: Sequence[Log]) -> list[Inspected]:
            found = await _inspect_group(group, context, settings, reasons)
            bar.advance()
            return found

        inspected = await map_concurrently(settings.at_once, work, groups)
    episodes = [each for group in inspected for each in group]
    methods = [name for name in METHODS if any(name in each.credits for each in episodes)]
    unjudged = sum(each.log.judged is None for each in episodes) if context.judge else 0
    remarks["Episodes on which the judge gave no verdict: {}."] = unjudged
    for name in methods:
        if name in reasons:
            lacking = sum(name not in each.credits for each in episodes)
            remarks[f"Episodes without credit by {name}: {{}}. {reasons[name]}"] = lacking
    remarks["Episodes without an outcome: {}."] = sum(e.log.passed is None for e in episodes)
    guessed = sum(bool(row.error) and row.call.error is None for e in episodes for row in e.rows)
    remarks["Errors read from a result's words, for want of a flag or an exit code: {}."] = guessed
    alone = sum(len(group) == 1 for group in groups) if methods else 0
    remarks["Episodes alone in their group, to which most methods give 0: {}."] = alone
    return Inspection(
        episodes,
        methods,
        {name: reasons[name] for name in METHODS if name not in methods},
        agreement([each.log for each in episodes]),
        behaviour([(each.log, each.features) for each in episodes], settings.seed),
        [remark.replace("{}", f"{count:,}", 1) for remark, count in remarks.items() if count],
        logs.left_out,
    )


async def _inspect_group(
    logs: Sequence[Log], context: CreditContext, settings: Settings, reasons: dict[str, str]
) -> list[Inspected]:
    """Inspects the attempts at one problem. `reasons` gets why a method gave them no credit."""
    context = replace(context, key=stable_hash(settings.seed, "inspect", logs[0].group))
    if context.offers.rules and any(len(log.episode.steps) > MAX_RULED_TURNS for log in logs):
        context = replace(context, offers=replace(context.offers, rules=()))
        reasons["trca"] = f"It takes episodes of at most {MAX_RULED_TURNS:,} turns."
    if context.judge:
        judge = JsonJudge(context.judge, context.judge_sampling, context)
        logs = await with_verdicts(logs, judge, settings.credit.excerpt_chars)
    episodes = tuple(log.episode for log in logs)
    found = await credit_by_method(logs[0].problem, episodes, context, settings.credit)
    given = {}
    for method, advantages in found.items():
        if isinstance(advantages, str):
            reasons.setdefault(method, advantages)
        elif any(advantages):
            given[method] = advantages
        else:
            reasons.setdefault(method, "It needs a reply.")
    inspected = []
    for n, log in enumerate(logs):
        credits = {method: each[n] for method, each in given.items() if each[n]}
        inspected.append(Inspected(log, rows := rows_of(log), features_of(rows), credits))
    return inspected
