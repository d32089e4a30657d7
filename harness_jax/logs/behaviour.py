"""How an agent behaves: each call's flags, an episode's features, and how those predict a pass."""

import functools
import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from harness_jax.credit.repetition import jaccard, repeats
from harness_jax.logs import Log, ToolCall
from harness_jax.logs.calls import error_line, reads_as_error, shows_nothing
from harness_jax.stats import FOLDS, auc, fold_aucs

_Progress = Literal["improved", "kept", "regressed"]

FLAGS = ("error", "empty", "unchanged", "repeat", "loop", "stall", "useful")
LOOP = 2  # Repeats in a row.
STALL = 5  # Calls in a row without progress.
_SIMILAR = 0.8  # The Jaccard similarity from which two commands count as the same.
_LOOK_BACK = 1000  # A call is compared with at least so many before it.

# RIVER (arXiv:2608.22631) names these behaviours. Its rules are not public, so these are ours.
FEATURES = {
    "reads_first": "The first call only reads",
    "before_first_write": "Share of calls before the first write",
    "recovers": "Share of errors followed by another command",
    "checks_last_write": "A read or a run follows the last write",
    "repetition": "Share of calls that repeat a command",
}
_FEWEST = 10  # Passes, and failures, that an AUC needs.


@dataclass(frozen=True)
class Effect:
    """How a call changed the verifier's score and checks."""

    progress: _Progress | None = None
    best: float | None = None  # Before this call.
    made_pass: tuple[str, ...] = ()
    broke: tuple[str, ...] = ()
    causes: tuple[int, ...] = ()  # Of a change, by number: this call, or unscored ones before it.
    gained: bool = False  # It improved, or broke nothing and made a check pass for the first time.


@dataclass(frozen=True)
class CallRow:
    """One tool call with its flags. A flag is None where the log cannot tell."""

    number: int  # From 1.
    call: ToolCall
    effect: Effect
    error: bool | None  # As logged, or else as the result reads.
    empty: bool | None
    unchanged: bool | None
    repeat: bool | None
    useful: bool | None  # It caused a gain, in an episode that failed.
    loop: bool = False
    stall: bool = False

    @functools.cached_property
    def error_line(self) -> str:
        return error_line(self.call)

    @property
    def flags(self) -> list[str]:
        return [name for name in FLAGS if getattr(self, name)]

    @property
    def went_wrong(self) -> bool:
        return bool(self.error or self.loop or self.stall or self.effect.progress == "regressed")

    @property
    def advanced(self) -> bool:
        """Whether it made progress. Without a score, a new or unlogged result counts."""
        if self.effect.progress:
            return self.effect.gained
        return not (self.error or self.empty or self.unchanged or self.repeat)


def rows_of(log: Log) -> list[CallRow]:
    """Each call with its flags. A thought neither begins nor ends a loop or a stall."""
    rows = list(_rows(log))
    acts = [row for row in rows if row.call.kind != "think"]
    loops = _in_runs([bool(row.repeat) for row in acts], LOOP)
    stalls = _in_runs([not row.advanced for row in acts], STALL)
    for row, loop, stall in zip(acts, loops, stalls, strict=True):
        rows[row.number - 1] = replace(row, loop=loop, stall=stall)
    return rows


def _recent_repeats(actions: Sequence[str], results: Sequence[str], similar: float) -> list[bool]:
    """RIVER's `repeats`, in linear time: a long episode is taken in overlapping stretches."""
    found: list[bool] = []
    for start in range(0, len(actions), _LOOK_BACK):
        stretch = slice(max(start - _LOOK_BACK, 0), start + _LOOK_BACK)
        found += repeats(actions[stretch], results[stretch], similar)[start - stretch.start :]
    return found


def _rows(log: Log) -> Iterator[CallRow]:
    answered = [call for call in log.calls if call.result is not None]
    actions, results = [c.action for c in answered], [c.result or "" for c in answered]
    repeated = iter(_recent_repeats(actions, results, _SIMILAR))
    last_results: dict[str, str] = {}
    effects = list(_effects(log))
    gainful = {number for effect in effects if effect.gained for number in effect.causes}
    measured = log.passed is False and any(effect.progress for effect in effects)
    for number, (call, effect) in enumerate(zip(log.calls, effects, strict=True), 1):
        useful = False if log.passed else (number in gainful) if measured else None
        if call.result is None:
            yield CallRow(number, call, effect, call.error, None, None, None, useful)
            continue
        if (error := call.error) is None:
            error = reads_as_error(call.result, call.kind, call.tool)
        as_before = last_results.get(call.action) == call.result
        unchanged = (call.in_vain or as_before) and not effect.causes
        last_results[call.action] = call.result
        empty = shows_nothing(call)
        yield CallRow(number, call, effect, error, empty, unchanged, next(repeated), useful)


def _effects(log: Log) -> Iterator[Effect]:
    """Each call's effect. Without a verdict of the start, the first verdict shows no change."""
    best, checks = (log.start.score, dict(log.start.checks)) if log.start else (None, {})
    seen_at = dict.fromkeys(checks, 0)
    ever_held = {name for name in checks if checks[name]}
    score, scored_at = best, 0
    for number, call in enumerate(log.calls, 1):
        if (verdict := call.verdict) is None:
            yield Effect(best=best)
            continue
        flipped = [name for name, held in verdict.checks.items() if checks.get(name, held) != held]
        since = 1 + min([scored_at, *(seen_at[name] for name in flipped)])
        changed = flipped or score not in (None, verdict.score)
        causes = _suspects(log.calls, range(since, number + 1)) if changed else ()
        made_pass = tuple(name for name in flipped if verdict.checks[name])
        broke = tuple(name for name in flipped if not verdict.checks[name])
        progress = _progress(best, verdict.score)
        gained = progress == "improved" or (not broke and not ever_held.issuperset(made_pass))
        yield Effect(progress, best, made_pass, broke, causes, gained)
        ever_held |= {name for name, held in verdict.checks.items() if held}
        best, score, scored_at = max(best or 0, verdict.score), verdict.score, number
        checks |= verdict.checks
        seen_at |= dict.fromkeys(verdict.checks, number)


def _suspects(calls: Sequence[ToolCall], numbers: range) -> tuple[int, ...]:
    """The calls that may have caused a change. A test after an edit only shows what it did."""
    writes = tuple(n for n in numbers if calls[n - 1].kind in ("write", "unknown"))
    return writes or tuple(n for n in numbers if calls[n - 1].kind != "read") or tuple(numbers)


def _progress(best: float | None, score: float) -> _Progress | None:
    if best is None:
        return None
    return "improved" if score > best else "kept" if score == best else "regressed"


def _in_runs(flags: Sequence[bool], fewest: int) -> list[bool]:
    """Which flags lie in a run of at least `fewest` true ones."""
    runs = (list(run) for _, run in itertools.groupby(flags))
    return [flag and len(run) >= fewest for run in runs for flag in run]


@dataclass(frozen=True)
class FeatureStats:
    """How one feature differs between passes and failures, over the episodes that have it."""

    episodes: int
    in_passes: float | None  # Its mean.
    in_failures: float | None
    auc: float | None


@dataclass(frozen=True)
class Behaviour:
    """How well the features predict a pass."""

    features: Mapping[str, FeatureStats]
    auc: float | None = None  # Of all the features together, on held-out tasks.
    folds: Sequence[float] = ()
    why_not: str = ""


def features_of(rows: Sequence[CallRow]) -> dict[str, float | None]:
    """An episode's features. One is None if it never applies, or the kinds are unknown."""
    if not (rows := [row for row in rows if row.call.kind != "think"]):
        return dict.fromkeys(FEATURES)
    kinds, actions = [row.call.kind for row in rows], [row.call.action for row in rows]
    writes = [n for n, kind in enumerate(kinds) if kind == "write"]
    recoveries = [
        jaccard(row.call.action, following.call.action) < _SIMILAR
        for row, following in itertools.pairwise(rows)
        if row.error and following.call.step > row.call.step
    ]
    repeated = _recent_repeats(actions, [""] * len(actions), math.nextafter(_SIMILAR, 0))
    checked = float(bool({"read", "run"} & set(kinds[writes[-1] :]))) if writes else None
    unwritten = None if "unknown" in kinds else 1.0
    return {
        "reads_first": None if kinds[0] == "unknown" else float(kinds[0] == "read"),
        "before_first_write": writes[0] / len(rows) if writes else unwritten,
        "recovers": _mean(recoveries),
        "checks_last_write": checked,
        "repetition": _mean(repeated),
    }


def behaviour(episodes: Sequence[tuple[Log, Mapping[str, float | None]]], seed: int) -> Behaviour:
    """Relates the episodes' features to their outcomes."""
    known = [(log, own) for log, own in episodes if log.calls and log.passed is not None]
    table = np.array([[own[name] for name in FEATURES] for _, own in known], float)
    table = table.reshape(len(known), len(FEATURES))
    passed = np.array([log.passed for log, _ in known], bool)
    tasks = [log.problem.name for log, _ in known]
    features = {name: _feature_stats(table[:, n], passed) for n, name in enumerate(FEATURES)}
    if not _enough(passed) or len(set(tasks)) < FOLDS:
        why_not = (
            f"Too little data for an AUC. It takes {_FEWEST} passes, {_FEWEST} failures and "
            f"{FOLDS} tasks, and there are {passed.sum():,}, {(~passed).sum():,} and "
            f"{len(set(tasks)):,}."
        )
        return Behaviour(features, why_not=why_not)
    if not (folds := fold_aucs(table, passed, tasks, seed)):
        why_not = "Too little data for an AUC: no fold of tasks has both a pass and a failure."
        return Behaviour(features, why_not=why_not)
    aucs, pairs = zip(*folds, strict=True)
    return Behaviour(features, statistics.fmean(aucs, pairs), aucs)


def _feature_stats(values: np.ndarray, passed: np.ndarray) -> FeatureStats:
    values, passed = values[~np.isnan(values)], passed[~np.isnan(values)]
    alone = auc(values, passed) if _enough(passed) else None
    in_passes, in_failures = _mean(list(values[passed])), _mean(list(values[~passed]))
    return FeatureStats(len(values), in_passes, in_failures, alone)


def _enough(passed: np.ndarray) -> bool:
    return min(passed.sum(), (~passed).sum()) >= _FEWEST


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None
