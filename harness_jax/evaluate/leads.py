"""The tests of which arm leads, and of an arm's gain over the seed harness."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from statistics import fmean
from typing import Literal

import numpy as np

from harness_jax.evaluate.results import Family, MainMeasure, Results
from harness_jax.stats import direction, gain_interval, gain_p_value, standard_error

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


@dataclass(frozen=True)
class ArmScores:
    """The held-out scores that rank an arm. Without a label, they are the seed harness's."""

    results: Results
    measure: MainMeasure
    label: str = ""
    key: str = ""  # One of the label's seeds, to the exclusion of the others.

    def harnesses(self, family: Family) -> list[str | None]:
        """The last round's programs, or the proposals. A failed edit that scores 0 is None."""
        if not self.label:
            return [family.seed]
        results = self.results
        keys = [self.key] if self.key else results.plan.keys(self.label)
        if self.measure == "final":
            return [run[-1].kept for key in keys for run in results.runs(family, key)]
        failed = None if results.plan.rules == "qa" else family.seed
        proposals = (each for key in keys for each in results.proposals(family, key))
        return [failed if each.failed else each.harness for each in proposals]

    def scores(self, family: Family) -> list[float]:
        return [self.results.heldout(family, h).score if h else 0.0 for h in self.harnesses(family)]

    def mean(self, families: Sequence[Family]) -> float:
        return fmean(fmean(self.scores(family)) for family in families)

    def by_question(self, family: Family) -> np.ndarray:
        """The mean score on each question, which is NaN if the question was lost or refused."""
        rows = []
        for harness in self.harnesses(family):
            record = self.results.journal.get("heldout", family.spec, harness or family.seed)
            rows.append([trial["score"] if harness else 0.0 for trial in record["trials"]])
        means = np.array(rows, float).mean(axis=0)
        means[list(self.results.refused(family))] = np.nan
        return means


def paired_gain(ours: ArmScores, theirs: ArmScores, families: Sequence[Family]) -> PairedGain:
    """One arm's gain over another. The tasks' margins add in squares."""
    below, above, changes = [], [], []
    for twins in _sharing_questions(ours.results, families):
        means = np.mean([[*map(arm.by_question, twins)] for arm in (theirs, ours)], axis=1)
        before, after = means[:, ~np.isnan(means).any(axis=0)].tolist()
        weight = len(twins) / max(len(before), 1)  # Outages may leave no question to pair.
        changes += [(new - old) * weight for old, new in zip(before, after, strict=True)]
        # If both arms have one and the same program, their gain is exactly 0.
        differ = any(len({*ours.harnesses(f), *theirs.harnesses(f)}) > 1 for f in twins)
        low, high = gain_interval(before, after) if differ else (0, 0)
        value = ours.mean(twins) - theirs.mean(twins)
        below.append((value - low) * len(twins))
        above.append((high - value) * len(twins))
    mean = ours.mean(families) - theirs.mean(families)
    low, high = mean - math.hypot(*below) / len(families), mean + math.hypot(*above) / len(families)
    return PairedGain(mean, low, high, len(changes), gain_p_value(changes))


def find_leads(results: Results, families: Sequence[Family]) -> list[Lead]:
    """The best arm against the second best, under each protocol. One arm has no lead."""
    labels = results.plan.proposers
    if len(labels) < 2:
        return []
    return [_lead(results, each, families, labels) for each in results.plan.measures]


def find_comparisons(
    results: Results, families: Sequence[Family], known: Sequence[Lead]
) -> list[Lead]:
    """Each control against its own arm, and each other arm against the one before it.

    The tests in `known` are not run again.
    """
    plan = results.plan
    arms = [label for label in plan.proposers if label not in plan.controls]
    pairs = [*pairwise(arms), *((base, label) for label, base in plan.controls.items())]
    tested = {(lead.measure, frozenset([lead.leader, lead.runner_up])): lead for lead in known}
    return [
        tested.get((measure, frozenset(pair))) or _lead(results, measure, families, pair)
        for measure, pair in product(plan.measures, pairs)
    ]


def _lead(
    results: Results, measure: MainMeasure, families: Sequence[Family], labels: Sequence[str]
) -> Lead:
    """The best of `labels` against the second best. The lead must hold for each pair of seeds."""
    plan, arms = results.plan, (ArmScores(results, measure, label) for label in labels)
    ours, theirs, *_ = sorted(arms, key=lambda arm: -round(arm.mean(families), 9))
    first, second, gain = ours.label, theirs.label, paired_gain(ours, theirs, families)
    same_seeds = plan.controls.get(first) == second or plan.controls.get(second) == first
    p_value = max(
        _sampling_p_value(replace(ours, key=one), replace(theirs, key=other), families)
        for one, other in (zip if same_seeds else product)(plan.keys(first), plan.keys(second))
    )
    verdict: Verdict = "tied" if abs(gain.value) < 1e-9 else "noise"
    if direction(interval := (gain.low, gain.high), gain.p_value) == "better":
        verdict = "better" if direction(interval, p_value) == "better" else "better_harnesses"
    error = task_error({f: ours.mean([f]) - theirs.mean([f]) for f in families})
    return Lead(measure, first, second, gain, p_value, verdict, error)


def _sampling_p_value(ours: ArmScores, theirs: ArmScores, families: Sequence[Family]) -> float:
    """The two-sided chance of such a lead, if each task's harnesses were dealt out at random.

    Twins are dealt together, since the same random seeds write their harnesses. An arm without a
    model has no such luck, and enters as copies of its mean. No lead gives 1.
    """
    plan, lead = ours.results.plan, ours.mean(families) - theirs.mean(families)
    if lead < 1e-9:
        return 1.0
    if ours.label in plan.unsampled and theirs.label in plan.unsampled:
        return 0.0
    size = plan.runs if ours.measure == "final" else plan.proposals

    def scores(arm: ArmScores, family: Family) -> list[float]:
        return [arm.mean([family])] * size if arm.label in plan.unsampled else arm.scores(family)

    random, totals = np.random.default_rng(0), np.zeros(_RESAMPLES)
    for twins in _sharing_questions(ours.results, families):
        both = np.sum([scores(ours, each) + scores(theirs, each) for each in twins], axis=0)
        dealt = random.permuted(np.tile(both, (_RESAMPLES, 1)), axis=1)
        totals += dealt[:, :size].mean(axis=1) - dealt[:, size:].mean(axis=1)
    as_large = abs(totals) >= lead * len(families) - 1e-9
    return (1 + int(as_large.sum())) / (1 + _RESAMPLES)


def _sharing_questions(results: Results, families: Sequence[Family]) -> list[list[Family]]:
    """The families in sets that ask the same questions, each of which is evidence only once."""
    sets = defaultdict(list)
    for family in families:
        sets[family.source, str(results.questions(family))].append(family)
    return list(sets.values())


def task_error(values: Mapping[Family, float]) -> float | None:
    """The standard error of the mean, clustered by task, so that twins count once."""
    mean, residuals = fmean(values.values()), defaultdict[str, float](float)
    for family, value in values.items():
        residuals[family.source] += value - mean
    return standard_error([each * len(residuals) / len(values) for each in residuals.values()])
