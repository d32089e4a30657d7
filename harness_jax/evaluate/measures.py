"""An evaluation's measures within and across families, and the test of which proposer leads.

docs/training.md defines each measure. The paper's figures, which stand beside ours, are in
`paper.toml`.
"""

import math
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean, stdev
from typing import Final, Literal, TypeVar

import numpy as np

from harness_jax.evaluate.results import FAILED, Family, Heldout, MainMeasure, Plan, Results
from harness_jax.stats import direction, gain_interval, gain_p_value, oracle, standard_error
from harness_jax.tasks.gym.families import HEADLINE

CREDIT = "Zhang et al., arXiv:2609.35738 (CC BY 4.0)"
BASELINES: Final = None  # In place of a proposer's label.

_PAPER = tomllib.loads(Path(__file__).with_name("paper.toml").read_text(encoding="utf-8"))
TABLE_9: dict[str, list[int]] = _PAPER["table_9"]
_COLUMNS = {"base": 1, "sft": 3, "rl": 5, "teacher": 7}  # Of each proposer's mean in Table 9.
_GAINS = {"mean": "gain", "final": "final_gain"}
_SPREADS = {"mean": "spread", "final": "final_spread"}
_RESAMPLES = 2**14

K = TypeVar("K")

Measures = dict[str, float | None]
CurveKind = Literal["round", "search_calls", "oracle"]
Verdict = Literal["better", "better_harnesses", "noise", "tied"]


@dataclass(frozen=True)
class MeanAcrossFamilies:
    """One measure's mean, with its standard error and the paper's figure if there are any."""

    value: float
    error: float | None  # One standard error across families. One family has none.
    paper: float | None


_Means = dict[str, MeanAcrossFamilies]


@dataclass(frozen=True)
class Summary:
    """The measures of one family, or of a group in which each family weighs the same."""

    name: str
    families: Sequence[Family]
    baselines: Mapping[str, MeanAcrossFamilies]
    proposers: Mapping[str, Mapping[str, MeanAcrossFamilies]]  # By label, then by measure.

    def curve(self, label: str, kind: CurveKind) -> list[tuple[float, MeanAcrossFamilies]]:
        """An arm's scores by round, by its solver calls up to each round, or by Oracle@m's m."""
        own = self.proposers[label]
        suffixes = (name.removeprefix(f"{kind}_") for name in own)
        numbers = [int(suffix) for suffix in suffixes if suffix.isdigit()]
        if kind == "search_calls":
            return [(own[f"search_calls_{n}"].value, own[f"round_{n}"]) for n in numbers]
        return [(n, own[f"{kind}_{n}"]) for n in numbers]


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
class Summaries:
    """The summaries of each family, and of each group of families."""

    families: Sequence[Summary]
    groups: Sequence[Summary]  # Every family is in at least one, if only by itself.
    leads: Mapping[str, Sequence[Lead]]  # By group: the best arm against the second best.
    comparisons: Mapping[str, Sequence[Lead]]  # By group: see `_compared_pairs`.

    @property
    def means(self) -> list[Summary]:
        """The groups of more than one family."""
        return [group for group in self.groups if len(group.families) > 1]


def summarise(results: Results) -> Summaries:
    plan, groups = results.plan, list(_groups(results.plan.families))
    of_baselines = {family: _baselines(results, family) for family in plan.families}
    of_proposers = {family: _proposers(results, family) for family in plan.families}

    def summary(name: str, families: Sequence[Family]) -> Summary:
        proposers = {
            label: _with_spread(_across({f: of_proposers[f][label] for f in families}, label))
            for label in plan.proposers
        }
        baselines = _across({f: of_baselines[f] for f in families}, BASELINES)
        return Summary(name, families, baselines, proposers)

    leads = {name: find_leads(results, families) for name, families in groups}
    return Summaries(
        [summary(family.name, [family]) for family in plan.families],
        [summary(name, families) for name, families in groups],
        leads,
        {name: [*_comparisons(results, families, leads[name])] for name, families in groups},
    )


def _across(measured: Mapping[Family, Measures], label: str | None) -> _Means:
    """Each measure's mean across families, beside the paper's figure for this label."""
    papers = paper_figures(list(measured), label)
    return {
        name: MeanAcrossFamilies(fmean(values.values()), _task_error(values), papers.get(name))
        for name, values in _by_measure(measured).items()
        if values
    }


def _by_measure(measured: Mapping[K, Measures]) -> dict[str, dict[K, float]]:
    """Each measure's values. None is left out, and a missing kind has a share of 0."""
    return {
        name: {key: x for key, own in measured.items() if (x := own.get(name, 0.0)) is not None}
        for name in dict.fromkeys(name for own in measured.values() for name in own)
    }


def _task_error(values: Mapping[Family, float]) -> float | None:
    """The standard error of the mean, clustered by task, so that twins count once."""
    mean, residuals = fmean(values.values()), defaultdict[str, float](float)
    for family, value in values.items():
        residuals[family.source] += value - mean
    return standard_error([each * len(residuals) / len(values) for each in residuals.values()])


def _with_spread(means: _Means) -> _Means:
    """Adds the standard deviation between a proposer's seeds, if it has several."""
    for measure, spread in _SPREADS.items():
        if seeds := [x.value for name, x in means.items() if name.startswith(f"{measure}_seed_")]:
            means[spread] = MeanAcrossFamilies(stdev(seeds), None, None)
    return means


def _groups(families: Sequence[Family]) -> Iterator[tuple[str, Sequence[Family]]]:
    """The groups by name. Each wording is averaged apart, and a task with a corpus stands alone."""
    wordings: dict[str, list[Family]] = {}
    for family in families:
        if not family.corpus:
            wordings.setdefault(family.wording, []).append(family)
    for wording, group in wordings.items():
        which = f", {wording}" if len(wordings) > 1 else ""
        if headline := _headline(group):
            yield f"Headline ({len(headline)}{which})", headline
        if len(group) > len(headline):
            yield f"All ({len(group)}{which})" if len(group) > 1 else group[0].name, group
    yield from ((family.name, [family]) for family in families if family.corpus)


def _headline(families: Sequence[Family]) -> list[Family]:
    """The paper's 21 headline families with any twins, if each has exactly one task."""
    chosen = [family for family in families if family.gym in HEADLINE]
    by_task = {family.source: str(family.gym) for family in chosen}
    return chosen if sorted(by_task.values()) == sorted(HEADLINE) else []


def _baselines(results: Results, family: Family) -> Measures:
    seed, constant = results.heldout(family, family.seed), results.constant(family)
    measures: Measures = {"seed": seed.score, "seed_strict": seed.strict}
    measures |= {"constant": constant["score"], "constant_strict": constant["strict"]}
    if family.tool_loop:
        loop = results.heldout(family, family.tool_loop)
        measures |= {"tool_loop": loop.score, "tool_loop_strict": loop.strict}
    return measures


def _proposers(results: Results, family: Family) -> dict[str, Measures]:
    """The measures by label. Gains are within the family, so their standard errors are paired."""
    measured = {label: _of_label(results, family, label) for label in results.plan.proposers}
    first, *others = measured.values()
    for each in others:
        for name, gain in _GAINS.items():
            if (new := each.get(name)) is not None and (old := first[name]) is not None:
                each[gain] = new - old
    return measured


def _of_label(results: Results, family: Family, label: str) -> Measures:
    """The mean of each measure over a label's seeds, and each seed's own score."""
    seeds = {
        number: (_independent(own, family, label) if results.plan.reports else {})
        | (_sequential(own, family, label) if results.plan.runs else {})
        for number, own in enumerate(results.by_seed(label), 1)
    }
    if len(seeds) == 1:
        return seeds[1]
    measures: Measures = {
        name: fmean(values.values()) if values else None
        for name, values in _by_measure(seeds).items()
    }
    for number, alone in seeds.items():
        measures |= {f"{name}_seed_{number}": alone[name] for name in _SPREADS if name in alone}
    return measures


def _independent(results: Results, family: Family, label: str) -> Measures:
    proposals = list(results.proposals(family, label))
    counted = [results.counted(family, each) for each in proposals]
    scores, count = [each.score for each in counted], len(counted)
    loaded = [each.score for each in counted if each.kind != FAILED]
    seed = results.heldout(family, family.seed).score
    return {
        "mean": fmean(scores),
        "strict": fmean(each.strict for each in counted),
        "mean_failed_as_zero": sum(loaded) / count,
        "mean_failed_left_out": fmean(loaded) if loaded else None,
        "above_seed": sum(score > seed for score in scores) / count,
        "failed": (count - len(loaded)) / count,
        "zero": loaded.count(0) / count,
        "unchanged": sum(each.harness == family.seed for each in proposals) / count,
        "calls": fmean(each.calls for each in counted),
        "search_calls": fmean(results.report_calls(family, label)),
        **_kinds(counted, ""),
        **{
            f"oracle_{m}": oracle(scores, min(m, count))
            for m in range(1, results.plan.proposals + 1)
        },
    }


def _sequential(results: Results, family: Family, label: str) -> Measures:
    kept = results.kept(family, label)
    curve = [fmean(each.score for each in runs) for runs in kept]
    rounds = [each for run in results.runs(family, label) for each in run]
    calls = [*map(fmean, zip(*results.round_calls(family, label), strict=True))]
    return {
        "final": curve[-1],
        "final_strict": fmean(each.strict for each in kept[-1]),
        "final_calls": fmean(each.calls for each in kept[-1]),
        "final_search_calls": calls[-1],
        "candidates_failed": fmean(failed for each in rounds for failed in each.failed),
        "candidates_zero": fmean(score == 0 for each in rounds for score in each.scores),
        **_kinds(kept[-1], "final_"),
        **{f"round_{number}": score for number, score in enumerate(curve)},
        **{f"search_calls_{number}": each for number, each in enumerate(calls) if number},
    }


def _kinds(harnesses: Sequence[Heldout], prefix: str) -> Measures:
    """The shares of harnesses that compose helpers, and that are of each kind."""
    kinds = Counter(each.kind for each in harnesses if each.kind != FAILED)
    return {
        f"{prefix}structural": fmean(each.structural for each in harnesses),
        f"{prefix}functional": fmean(each.functional > 0 for each in harnesses),
        **{f"{prefix}kind: {kind}": n / len(harnesses) for kind, n in sorted(kinds.items())},
    }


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


def paper_figures(families: Sequence[Family], label: str | None) -> dict[str, float]:
    """The paper's means over these families, for the measures that it gives for all of them."""
    role = label and label.casefold()
    figures = [_of_family(family, role) for family in families]
    names = [name for name in figures[0] if all(name in own for own in figures)]
    means = {name: fmean(own[name] for own in figures) for name in names}
    wordings = {family.wording for family in families}
    if len(families) > 1 and len(wordings) == 1 and all(f.gym in TABLE_9 for f in families):
        after_five = _PAPER["round_5"][wordings.pop()]
        means |= {"round_5": after_five[role]} if role in after_five else {}
    return means


def _of_family(family: Family, role: str | None) -> dict[str, float]:
    if family.gym in TABLE_9 and family.wording == "varied":
        row = [hundredths / 100 for hundredths in TABLE_9[family.gym]]
        if role is BASELINES:
            return {"tool_loop": row[0]}
        if role in _COLUMNS:
            return {"mean": row[_COLUMNS[role]], "oracle_8": row[_COLUMNS[role] + 1]}
    data_set = family.spec.partition(":")[0]
    if role is BASELINES:
        return {"seed": _PAPER["qa_seed"][data_set]} if data_set in _PAPER["qa_seed"] else {}
    return _PAPER["qa"].get(role, {}).get(data_set, {})
