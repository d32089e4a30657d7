"""Five features of how an agent behaves, and how well they predict a pass."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness_jax.credit.repetition import jaccard
from harness_jax.logs import Log
from harness_jax.logs.calls import SIMILAR, CallRow, recent_repeats
from harness_jax.stats import FOLDS, auc, fold_aucs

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
        jaccard(row.call.action, following.call.action) < SIMILAR
        for row, following in itertools.pairwise(rows)
        if row.error and following.call.step > row.call.step
    ]
    repeated = recent_repeats(actions, [""] * len(actions), math.nextafter(SIMILAR, 0))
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
