"""The tests of which arm leads, and of an arm's gain over the seed harness."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from statistics import fmean
from typing import Final, Literal

import numpy as np

from harness_jax.evaluate.results import Family, MainMeasure, Plan, Results
from harness_jax.stats import direction, gain_interval, gain_p_value, standard_error

BASELINES: Final = None  # In place of a proposer's label.

_RESAMPLES = 2**14

Verdict = Literal["better", "better_harnesses", "noise", "tied"]


@dataclass(frozen=True)
class PairedGain:
    """A gain in held-out score, with its 95% interval and its exact test, paired by question."""

    value: float
    low: float
    high: float
    questions: int
    p_value: float


@dataclass(frozen=True)
class Lead:
    """The better of two arms against the other.

    A lead may be luck in the questions, or in which harnesses the two happened to write. It is
    `better` if tests rule out both, and `better_harnesses` if they rule out only the first.
    """

    measure: MainMeasure
    leader: str
    runner_up: str
    gain: PairedGain
    sampling_p_value: float
    verdict: Verdict
    task_error: float | None  # The gain's standard error across tasks.


def _task_error(values: Mapping[Family, float]) -> float | None:
    """The standard error of the mean, clustered by task, so that twins count once."""
    mean, residuals = fmean(values.values()), defaultdict[str, float](float)
    for family, value in values.items():
        residuals[family.source] += value - mean
    return standard_error([each * len(residuals) / len(values) for each in residuals.values()])


def counted_harnesses(results: Results, family: Family, label: str | None) -> list[str | None]:
    """The programs whose mean is a proposer's score: the last round's, or else its proposals.

    A failed edit that scores 0 is None. The label `BASELINES` gives the seed.
    """
    if label is BASELINES:
        return [family.seed]
    if results.plan.runs:
        return [run[-1].kept for run in results.runs(family, label)]
    failed = None if results.plan.rules == "qa" else family.seed
    return [failed if p.failed else p.harness for p in results.proposals(family, label)]


def _scores(results: Results, family: Family, label: str | None) -> list[float]:
    harnesses = counted_harnesses(results, family, label)
    return [results.heldout(family, each).score if each else 0.0 for each in harnesses]


def mean_heldout(results: Results, families: Sequence[Family], label: str | None) -> float:
    """The held-out score by which arms are ranked."""
    return fmean(fmean(_scores(results, family, label)) for family in families)


def _gain(results: Results, families: Sequence[Family], label: str, over: str | None) -> float:
    return mean_heldout(results, families, label) - mean_heldout(results, families, over)


def paired_gain(
    results: Results, families: Sequence[Family], label: str, over: str | None = BASELINES
) -> PairedGain:
    """An arm's gain over another, or over the seed. The tasks' margins add in squares."""
    below, above, changes = [], [], []
    for twins in _sharing_questions(results, families):
        before, after = _question_scores(results, twins, over, label)
        weight = len(twins) / max(len(before), 1)  # Outages may leave no question to pair.
        changes += [(new - old) * weight for old, new in zip(before, after, strict=True)]
        programs = (
            {*counted_harnesses(results, f, over), *counted_harnesses(results, f, label)}
            for f in twins
        )
        # If both arms have one and the same program, their gain is exactly 0.
        low, high = gain_interval(before, after) if max(map(len, programs)) > 1 else (0, 0)
        value = _gain(results, twins, label, over)
        below.append((value - low) * len(twins))
        above.append((high - value) * len(twins))
    mean = _gain(results, families, label, over)
    low, high = mean - math.hypot(*below) / len(families), mean + math.hypot(*above) / len(families)
    return PairedGain(mean, low, high, len(changes), gain_p_value(changes))


def _sharing_questions(results: Results, families: Sequence[Family]) -> list[list[Family]]:
    """The families in sets that ask the same questions, each of which is evidence only once."""
    sets = defaultdict(list)
    for family in families:
        sets[family.source, str(results.questions(family))].append(family)
    return list(sets.values())


def _question_scores(
    results: Results, twins: Sequence[Family], *labels: str | None
) -> list[list[float]]:
    """Each arm's mean score on each question that counts for all of them."""

    def scores(family: Family, label: str | None) -> np.ndarray:
        rows = []
        for harness in counted_harnesses(results, family, label):
            trials = results.journal.get("heldout", family.spec, harness or family.seed)["trials"]
            rows.append([trial["score"] if harness else 0.0 for trial in trials])
        return np.array(rows, float).mean(axis=0)  # None is NaN.

    means = np.array([[scores(each, label) for each in twins] for label in labels]).mean(axis=1)
    means = np.delete(means, [n for family in twins for n in results.refused(family)], axis=1)
    return list(means[:, ~np.isnan(means).any(axis=0)].tolist())


def _protocols(results: Results) -> Iterator[Results]:
    """The results of each protocol that was run, the sequential first."""
    if results.plan.runs:
        yield results
    if results.plan.reports:
        yield results.with_plan(runs=0)


def find_leads(results: Results, families: Sequence[Family]) -> list[Lead]:
    """The best arm against the second best, under each protocol. One arm has no lead."""
    labels = results.plan.proposers
    return [_lead(each, families, labels) for each in _protocols(results) if len(labels) > 1]


def _compared_pairs(plan: Plan) -> list[tuple[str, str]]:
    """Each control with its own arm, and each other arm with the one before it."""
    arms = [label for label in plan.proposers if label not in plan.controls]
    return [*pairwise(arms), *((base, label) for label, base in plan.controls.items())]


def _comparisons(
    results: Results, families: Sequence[Family], leads: Sequence[Lead]
) -> Iterator[Lead]:
    """The test of each compared pair under each protocol. Those in `leads` are not run again."""
    known = {(lead.measure, frozenset([lead.leader, lead.runner_up])): lead for lead in leads}
    for protocol, pair in product(_protocols(results), _compared_pairs(results.plan)):
        yield known.get((protocol.plan.measure, frozenset(pair))) or _lead(protocol, families, pair)


def _lead(results: Results, families: Sequence[Family], labels: Sequence[str]) -> Lead:
    """The best of `labels` against the second best. The lead must hold for each pair of seeds."""
    plan = results.plan
    first, second, *_ = sorted(labels, key=lambda x: -round(mean_heldout(results, families, x), 9))
    gain = paired_gain(results, families, first, second)
    same_seeds = plan.controls.get(first) == second or plan.controls.get(second) == first
    pairs = (zip if same_seeds else product)(plan.keys(first), plan.keys(second))
    views = (results.with_plan(seeds={first: [ours], second: [theirs]}) for ours, theirs in pairs)
    p_value = max(_sampling_p_value(view, families, first, second) for view in views)
    verdict: Verdict = "tied" if abs(gain.value) < 1e-9 else "noise"
    if direction(interval := (gain.low, gain.high), gain.p_value) == "better":
        verdict = "better" if direction(interval, p_value) == "better" else "better_harnesses"
    task_error = _task_error({f: _gain(results, [f], first, second) for f in families})
    return Lead(plan.measure, first, second, gain, p_value, verdict, task_error)


def _sampling_p_value(
    results: Results, families: Sequence[Family], first: str, second: str
) -> float:
    """The two-sided chance of such a lead, if each task's harnesses were dealt out at random.

    Twins are dealt together, since the same random seeds write their harnesses. An arm without a
    model has no such luck, and enters as copies of its mean. No lead gives 1.
    """
    plan, lead = results.plan, _gain(results, families, first, second)
    if lead < 1e-9:
        return 1.0
    if first in plan.unsampled and second in plan.unsampled:
        return 0.0
    size = plan.runs or plan.proposals

    def scores(family: Family, label: str) -> list[float]:
        own = _scores(results, family, label)
        return [fmean(own)] * size if label in plan.unsampled else own

    random, totals = np.random.default_rng(0), np.zeros(_RESAMPLES)
    for twins in _sharing_questions(results, families):
        both = np.sum([scores(each, first) + scores(each, second) for each in twins], axis=0)
        dealt = random.permuted(np.tile(both, (_RESAMPLES, 1)), axis=1)
        totals += dealt[:, :size].mean(axis=1) - dealt[:, size:].mean(axis=1)
    as_large = abs(totals) >= lead * len(families) - 1e-9
    return (1 + int(as_large.sum())) / (1 + _RESAMPLES)
