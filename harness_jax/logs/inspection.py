"""Inspects logs: gathers each call's flags and credit, and what holds of the episodes as a set."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness_jax.chat import stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.credit.base import CreditContext
from harness_jax.credit.methods import METHODS, credit_by_method
from harness_jax.credit.signals import JsonJudge
from harness_jax.errors import UnavailableError
from harness_jax.logs import Log, Logs
from harness_jax.logs.behaviour import FLAGS, Behaviour, CallRow, behaviour, features_of, rows_of
from harness_jax.logs.judging import Agreement, agreement, judge_outcome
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


def tally(episodes: Sequence[Inspected]) -> dict[str, int]:
    """How many calls have each progress, and each flag."""
    rows = [row for each in episodes for row in each.rows]
    counts = Counter(name for row in rows for name in (row.effect.progress, *row.flags))
    return {name: counts[name] for name in ("improved", "kept", "regressed", *FLAGS)}


async def inspect(logs: Logs, context: CreditContext, settings: Settings) -> Inspection:
    """Analyses every call, and gives it the credit of each method that the logs can feed."""
    inspector, groups = _Inspector(context, settings, logs.remarks.copy(), {}), logs.groups
    with progress("Groups", total=len(groups)) as bar:

        async def work(group: Sequence[Log]) -> list[Inspected]:
            found = await inspector.group(group)
            bar.advance()
            return found

        inspected = await map_concurrently(settings.at_once, work, groups)
    episodes = [each for group in inspected for each in group]
    methods = [name for name in METHODS if any(name in each.credits for each in episodes)]
    remarks = inspector.remarks
    for name in methods:
        if name in inspector.reasons:
            lacking = sum(name not in each.credits for each in episodes)
            remarks[f"Episodes without credit by {name}: {{}}. {inspector.reasons[name]}"] = lacking
    remarks["Episodes without an outcome: {}."] = sum(e.log.passed is None for e in episodes)
    guessed = sum(bool(row.error) and row.call.error is None for e in episodes for row in e.rows)
    remarks["Errors read from a result's words, for want of a flag or an exit code: {}."] = guessed
    alone = sum(len(group) == 1 for group in groups) if methods else 0
    remarks["Episodes alone in their group, to which most methods give 0: {}."] = alone
    return Inspection(
        episodes,
        methods,
        {name: inspector.reasons[name] for name in METHODS if name not in methods},
        agreement([each.log for each in episodes]),
        behaviour([(each.log, each.features) for each in episodes], settings.seed),
        [remark.replace("{}", f"{count:,}", 1) for remark, count in remarks.items() if count],
        logs.left_out,
    )


@dataclass(frozen=True)
class _Inspector:
    context: CreditContext
    settings: Settings
    remarks: Counter[str]
    reasons: dict[str, str]  # Why a method gave some group no credit.

    async def group(self, logs: Sequence[Log]) -> list[Inspected]:
        key = stable_hash(self.settings.seed, "inspect", logs[0].group)
        context = replace(self.context, key=key)
        if context.offers.rules and any(len(log.episode.steps) > MAX_RULED_TURNS for log in logs):
            context = replace(context, offers=replace(context.offers, rules=()))
            self.reasons["trca"] = f"It takes episodes of at most {MAX_RULED_TURNS:,} turns."
        if context.judge:
            judge = JsonJudge(context.judge, context.judge_sampling, context)
            logs = await map_concurrently(len(logs), lambda log: self._judged(log, judge), logs)
        episodes = tuple(log.episode for log in logs)
        found = await credit_by_method(logs[0].problem, episodes, context, self.settings.credit)
        credits: list[dict[str, Sequence[float]]] = [{} for _ in logs]
        for method, advantages in found.items():
            if isinstance(advantages, str) or not any(advantages):
                reason = advantages if isinstance(advantages, str) else "It needs a reply."
                self.reasons.setdefault(method, reason)
                continue
            for own, steps in zip(credits, advantages, strict=True):
                if steps:
                    own[method] = steps
        return [
            Inspected(log, rows, features_of(rows), own)
            for log, rows, own in zip(logs, map(rows_of, logs), credits, strict=True)
        ]

    async def _judged(self, log: Log, judge: JsonJudge) -> Log:
        verdict = None
        with contextlib.suppress(UnavailableError):  # The command reports it, after the page.
            verdict = await judge_outcome(log, judge, self.settings.credit.excerpt_chars)
        self.remarks["Episodes on which the judge gave no verdict: {}."] += verdict is None
        return replace(log, judged=verdict)
