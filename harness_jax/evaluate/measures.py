"""An evaluation's measures within and across families.

docs/training.md defines each measure. The paper's figures, which stand beside ours, are in
`paper.toml`.
"""

import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Literal, TypeVar

from harness_jax.evaluate.leads import Lead, find_comparisons, find_leads, task_error
from harness_jax.evaluate.results import FAILED, Family, Heldout, Results
from harness_jax.stats import oracle
from harness_jax.tasks.gym.families import HEADLINE

CREDIT = "Zhang et al., arXiv:2609.35738 (CC BY 4.0)"
BASELINES = ""  # In place of a proposer's label.

_PAPER = tomllib.loads(Path(__file__).with_name("paper.toml").read_text(encoding="utf-8"))
TABLE_9: dict[str, list[int]] = _PAPER["table_9"]
_COLUMNS = {"base": 1, "sft": 3, "rl": 5, "teacher": 7}  # Of each proposer's mean in Table 9.
_GAINS = {"mean": "gain", "final": "final_gain"}
_SPREADS = {"mean": "spread", "final": "final_spread"}

K = TypeVar("K")

Measures = dict[str, float | None]
CurveKind = Literal["round", "search_calls", "oracle"]


@dataclass(frozen=True)
class MeanAcrossFamilies:
    """One measure's mean, with its standard error and the paper's figure if there are any."""

    value: float
    error: float | None  # One standard error across families. One family has none.
    paper: float | None


Means = Mapping[str, MeanAcrossFamilies]  # By measure.


@dataclass(frozen=True)
class Summary:
    """The measures of one family, or of a group in which each family weighs the same."""

    name: str
    families: Sequence[Family]
    baselines: Means
    proposers: Mapping[str, Means]  # By label.
    leads: Sequence[Lead] = ()  # These two are only for a group.
    comparisons: Sequence[Lead] = ()

    @property
    def tasks(self) -> int:
        """How many tasks it has, if twins count once."""
        return len({family.source for family in self.families})

    def curve(self, label: str, kind: CurveKind) -> list[tuple[float, MeanAcrossFamilies]]:
        """An arm's scores by round, by its solver calls up to each round, or by Oracle@m's m."""
        own = self.proposers[label]
        suffixes = (name.removeprefix(f"{kind}_") for name in own)
        numbers = [int(suffix) for suffix in suffixes if suffix.isdigit()]
        if kind == "search_calls":
            return [(own[f"search_calls_{n}"].value, own[f"round_{n}"]) for n in numbers]
        return [(n, own[f"{kind}_{n}"]) for n in numbers]


@dataclass(frozen=True)
class Summaries:
    """An evaluation's results, with the summaries of each family and of each group of them."""

    results: Results
    families: Sequence[Summary]
    groups: Sequence[Summary]  # Every family is in at least one, if only by itself.

    @property
    def means(self) -> list[Summary]:
        """The groups of more than one family."""
        return [group for group in self.groups if len(group.families) > 1]


def summarise(results: Results) -> Summaries:
    plan = results.plan
    measured = {family: _measures(results, family) for family in plan.families}

    def summary(name: str, families: Sequence[Family]) -> Summary:
        means = {
            label: _across({family: measured[family][label] for family in families}, label)
            for label in (BASELINES, *plan.proposers)
        }
        return Summary(name, families, means.pop(BASELINES), means)

    groups = []
    for name, families in _groups(plan.families):
        leads = find_leads(results, families)
        comparisons = find_comparisons(results, families, leads)
        groups.append(replace(summary(name, families), leads=leads, comparisons=comparisons))
    return Summaries(results, [summary(each.name, [each]) for each in plan.families], groups)


def _across(measured: Mapping[Family, Measures], label: str) -> Means:
    """Each measure's mean beside the paper's figure, and the spread of the seeds if several."""
    papers = paper_figures(list(measured), label)
    means = {
        name: MeanAcrossFamilies(fmean(values.values()), task_error(values), papers.get(name))
        for name, values in _by_measure(measured).items()
        if values
    }
    for measure, spread in _SPREADS.items():
        if seeds := [x.value for name, x in means.items() if name.startswith(f"{measure}_seed_")]:
            means[spread] = MeanAcrossFamilies(stdev(seeds), None, None)
    return means


def _by_measure(measured: Mapping[K, Measures]) -> dict[str, dict[K, float]]:
    """Each measure's values. None is left out, and a missing kind has a share of 0."""
    return {
        name: {key: x for key, own in measured.items() if (x := own.get(name, 0.0)) is not None}
        for name in dict.fromkeys(name for own in measured.values() for name in own)
    }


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


def _measures(results: Results, family: Family) -> dict[str, Measures]:
    """The measures by label. Gains are within the family, so their standard errors are paired."""
    measured = {label: _of_label(results, family, label) for label in results.plan.proposers}
    first, *others = measured.values()
    for each in others:
        for name, gain in _GAINS.items():
            if (new := each.get(name)) is not None and (old := first[name]) is not None:
                each[gain] = new - old
    return measured | {BASELINES: _baselines(results, family)}


def _of_label(results: Results, family: Family, label: str) -> Measures:
    """The mean of each measure over a label's seeds, and each seed's own score."""
    seeds = {
        number: (_independent(results, family, key) if results.plan.reports else {})
        | (_sequential(results, family, key) if results.plan.runs else {})
        for number, key in enumerate(results.plan.keys(label), 1)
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


def _independent(results: Results, family: Family, key: str) -> Measures:
    proposals = list(results.proposals(family, key))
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
        "search_calls": fmean(results.report_calls(family, key)),
        **_kinds(counted, ""),
        **{
            f"oracle_{m}": oracle(scores, min(m, count))
            for m in range(1, results.plan.proposals + 1)
        },
    }


def _sequential(results: Results, family: Family, key: str) -> Measures:
    kept, runs = results.kept(family, key), results.runs(family, key)
    curve = [fmean(each.score for each in harnesses) for harnesses in kept]
    rounds = [each for run in runs for each in run]
    calls = [fmean(run[number].search_calls for run in runs) for number in range(len(kept))]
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


def paper_figures(families: Sequence[Family], label: str) -> dict[str, float]:
    """The paper's means over these families, for the measures that it gives for all of them."""
    role = label.casefold()
    figures = [_of_family(family, role) for family in families]
    names = [name for name in figures[0] if all(name in own for own in figures)]
    means = {name: fmean(own[name] for own in figures) for name in names}
    wordings = {family.wording for family in families}
    if len(families) > 1 and len(wordings) == 1 and all(f.gym in TABLE_9 for f in families):
        after_five = _PAPER["round_5"][wordings.pop()]
        means |= {"round_5": after_five[role]} if role in after_five else {}
    return means


def _of_family(family: Family, role: str) -> dict[str, float]:
    if family.gym in TABLE_9 and family.wording == "varied":
        row = [hundredths / 100 for hundredths in TABLE_9[family.gym]]
        if role == BASELINES:
            return {"tool_loop": row[0]}
        if role in _COLUMNS:
            return {"mean": row[_COLUMNS[role]], "oracle_8": row[_COLUMNS[role] + 1]}
    data_set = family.spec.partition(":")[0]
    if role == BASELINES:
        return {"seed": _PAPER["qa_seed"][data_set]} if data_set in _PAPER["qa_seed"] else {}
    return _PAPER["qa"].get(role, {}).get(data_set, {})
