"""The report of `evaluate`: which proposer's harnesses score best on held-out questions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from operator import itemgetter
from statistics import fmean

from harness_jax.evaluate.leads import ArmScores, Lead, find_leads, paired_gain
from harness_jax.evaluate.measures import CurveKind, Summaries, Summary, summarise
from harness_jax.evaluate.results import (
    Family,
    JournalIndex,
    Plan,
    Results,
    scoring_sample,
)
from harness_jax.harness.trial import at_least
from harness_jax.report import data
from harness_jax.report import evaluation_tables as tables
from harness_jax.report.data import (
    Chart,
    ChartSeries,
    Conclusion,
    Figure,
    Gain,
    Lineage,
    ReportData,
    RevisionNode,
    count,
    short_name,
)
from harness_jax.report.evaluation_files import describe_lead, measure_in_words, problems, warnings
from harness_jax.report.snapshot import Batch, Snapshot, paired
from harness_jax.report.tables import ReportTable, confusion_tables, trial_costs
from harness_jax.runs.journal import Record

_ERRORS = "± is one standard error across families."

_MOST_TREES = 500


class _TaskTrees:
    """One task's revisions and trials. A program has one batch on a sample, whoever proposed it."""

    def __init__(self, run: Snapshot, journal: JournalIndex, spec: str, name: str, seed: str):
        self._run, self._journal = run, journal
        self._spec, self._name, self._seed = spec, short_name(name), seed
        self._names = {seed: "seed"}  # Of programs, after the first revision that gave each.
        self._batches: dict[tuple[object, ...], Batch] = {}
        proposals, runs = defaultdict[str, list[Record]](list), defaultdict(list)
        for record in sorted(self._own("proposals"), key=itemgetter("report")):
            proposals[record["proposer"]] += record["candidates"]
        for record in sorted(self._own("round"), key=itemgetter("run", "number")):
            runs[record["proposer"], record["run"]].append(record)
        self.lineages = [self._sequential(label, n, rounds) for (label, n), rounds in runs.items()]
        self.lineages += [self._independent(label, each) for label, each in proposals.items()]
        for record in self._own("heldout"):  # Trials that are in no tree are listed too.
            self._heldout(record["harness"])
        for record in self._own("trials"):
            self._trials(*(record[name] for name in ("harness", "split", "index", "again")))
        self.batches = sorted(self._batches.values(), key=lambda batch: batch.split != "heldout")

    def pooled(self, title: str, harnesses: Iterable[str | None]) -> Batch:
        """The held-out trials of all these programs."""
        batches = filter(None, map(self._heldout, harnesses))
        return Batch(title, "heldout", [trial for batch in batches for trial in batch.trials])

    def _independent(self, label: str, candidates: Sequence[Record]) -> Lineage:
        nodes = [data.start_node("Seed", self._run.harness(self._seed), self._heldout(self._seed))]
        for number, each in enumerate(candidates, 1):
            nodes.append(self._revision(f"Proposal {number}", label, self._seed, each, None))
        return Lineage(f"{self._name}, {label}: independent proposals", nodes)

    def _sequential(self, label: str, run: int, rounds: Sequence[Record]) -> Lineage:
        rules, parent = self._run.config["evaluate"]["rules"], self._seed
        first = self._trials(parent, "scoring", scoring_sample(rules, 1))
        nodes = [data.start_node("Seed", self._run.harness(parent), first, self._heldout(parent))]
        for record in rounds:
            number, sample = record["number"], scoring_sample(rules, record["number"])
            played = [
                self._revision(f"Revision {number}.{n}", label, parent, each, sample)
                for n, each in enumerate(record["candidates"], 1)
            ]
            nodes, parent = nodes + data.kept_last(played, record, parent), record["kept"]
        return Lineage(f"{self._name}, {label}: run {run}", nodes)

    def _revision(
        self, name: str, label: str, parent: str, candidate: Record, sample: int | None
    ) -> RevisionNode:
        """A node that is scored on a scoring sample, or without one on the held-out questions."""
        harness, facts = candidate["harness"], {}
        self._names.setdefault(harness, f"{label}'s {name.lower()}")
        heldout = self._heldout(harness)
        before, after = (
            self._heldout(each) if sample is None else self._trials(each, "scoring", sample)
            for each in (parent, harness)
        )
        changes = paired(f"{self._name}, {label}: {name.lower()} against its parent", before, after)
        if heldout and heldout is not after and heldout.score is not None:
            facts["Held-out score"] = f"{heldout.score:.2f}"
        batches = [*dict.fromkeys([after, heldout])]
        return data.revision_node(self._run, name, parent, candidate, batches, changes, facts)

    def _heldout(self, harness: str | None) -> Batch | None:
        key, record = (harness,), self._journal.get("heldout", self._spec, harness)
        if record and key not in self._batches:
            asked = self._journal.get("questions", self._spec).get("heldout") or [
                {"question": f"Held-out question {n + 1}"} for n in range(len(record["trials"]))
            ]
            trials = [trial | row for trial, row in zip(record["trials"], asked, strict=False)]
            self._batches[key] = Batch(self._title(record, "held-out"), "heldout", trials)
        return self._batches.get(key)

    def _trials(self, harness: str, split: str, index: int, again: int = 0) -> Batch | None:
        key = harness, split, index, again
        if key not in self._batches and (record := self._journal.get("trials", self._spec, *key)):
            self._batches[key] = Batch(self._title(record, split), split, record["trials"])
        return self._batches.get(key)

    def _title(self, record: Record, split: str) -> str:
        return f"{self._name}, {self._names.get(record['harness'], record['harness'])}, {split}"

    def _own(self, kind: str) -> list[Record]:
        return [record for record in self._journal.all(kind) if record["task"] == self._spec]


def _task_trees(run: Snapshot, records: JournalIndex) -> dict[str, _TaskTrees]:
    """The trees by task. Until there is a plan, a task's seed is the first program run on it."""
    planned = records.get("plan").get("families", ())
    known = {each["spec"]: (each["name"], each["seed"]) for each in planned}
    if len(known) < len(set(run.config["tasks"])):
        for record in run.journal.read("trials"):
            known.setdefault(record["task"], (record["task"], record["harness"]))
    return {spec: _TaskTrees(run, records, spec, *each) for spec, each in known.items()}


def read_report(run: Snapshot) -> ReportData:
    records, config = JournalIndex(run), run.config
    trees = _task_trees(run, records)
    lineages = [each for task in trees.values() for each in task.lineages]
    batches = [each for task in trees.values() for each in task.batches]
    done = f"{count(len(records.all('reply')), 'response')} so far"
    unfinished = ReportData(
        data.task_names(config["tasks"]),
        {"Solver": short_name(config["solver"])}
        | {f"Proposer {r['label']}": short_name(r["model"]) for r in records.all("proposer")},
        False,
        Conclusion(f"The comparison is under way, with {done}", "Held-out questions are run last."),
        lineages=lineages[:_MOST_TREES],
        batches=batches,
        cost=[*_proposer_costs(records), *trial_costs(batches)],
        limits=[f"The first {_MOST_TREES} trees are shown."] * (len(lineages) > _MOST_TREES),
    )
    try:
        return _with_results(unfinished, Results.read(records), trees, config)
    except KeyError:  # There is no plan yet, or a record that it counts on was lost.
        return unfinished


def _with_results(
    report: ReportData, results: Results, trees: Mapping[str, _TaskTrees], config: Record
) -> ReportData:
    plan, summaries = results.plan, summarise(results)
    compared = summaries.means[0].families if summaries.means else plan.families
    leads = find_leads(results, compared)
    best = ArmScores(results, plan.measures[0], leads[0].leader if leads else plan.proposers[0])
    fields = []
    for family in (each for each in plan.families if not each.gym):
        pooled = trees[family.spec].pooled
        both = pooled("Seed", [family.seed]), pooled(best.label, best.harnesses(family))
        fields += confusion_tables(both, short_name(family.name))
    # A resume that adds rounds or arms has the old plan until it ends.
    listed = sum(1 if label in plan.controls else len(plan.keys(label)) for label in plan.proposers)
    current = plan.rounds == config["rounds"] and listed == len(config["proposers"])
    return replace(
        report,
        finished=current and not plan.left_out,
        conclusion=_conclusion(results, compared, best.label, leads),
        problems=list(problems(results)),
        warnings=[*map(data.without_address, warnings(results))],
        charts=list(_charts(plan, summaries)),
        scores=list(_score_tables(plan, summaries, leads)),
        fields=fields,
    )


def _conclusion(
    results: Results, families: Sequence[Family], best: str, leads: Sequence[Lead]
) -> Conclusion:
    """The conclusion, by the last round or else by the mean proposal."""
    plan = results.plan
    measure, start = plan.measures[0], ArmScores(results, plan.measures[0])
    arms = {label: ArmScores(results, measure, label) for label in plan.proposers}
    seed, scores = start.mean(families), {label: arm.mean(families) for label, arm in arms.items()}
    constant = fmean(results.constant(family)["score"] for family in families)
    gains = {
        label: Gain(
            f"{label} over the seed",
            **asdict(paired_gain(arm, start, families)),
            above_constant=not at_least(constant, scores[label]),
        )
        for label, arm in arms.items()
    }
    figures = [
        Figure("Seed", f"{seed:.2f}", f"held-out, on {count(len(families), 'task')}"),
        *(Figure(k, f"{x:.2f}", measure_in_words(plan, measure)) for k, x in scores.items()),
        Figure("Constant", f"{constant:.2f}", "the best fixed answer"),
    ]
    headline = f"{best} scores {scores[best]:.2f}, against the seed's {seed:.2f}"
    verdict, tone, drawn = gains[best].verdict, gains[best].tone, [*gains.values()]
    if leads:
        lead = leads[0]
        headline = _lead_headline(lead, scores, seed)
        over_seed = f"{best}'s gain over the seed is {gains[best].value:+z.2f}."
        verdict = f"{describe_lead(plan, lead)} {over_seed} {verdict}"
        drawn.append(Gain(f"{best} over {lead.runner_up}", **asdict(lead.gain)))
        if tone == "good" and lead.verdict != "better":
            tone = "plain"
    return Conclusion(headline, verdict, tone, figures, drawn)


def _lead_headline(lead: Lead, scores: Mapping[str, float], seed: float) -> str:
    first, second = lead.leader, lead.runner_up
    if at_least(seed, scores[first]):
        return f"No proposer beat the seed's {seed:.2f}"
    both = f"{scores[first]:.2f} against {scores[second]:.2f}"
    return {
        "better": f"{first} beats {second}, {both}",
        "better_harnesses": f"{first} wrote better harnesses than {second} this time",
        "noise": f"{first} and {second} are too close to call, {both}",
        "tied": f"{first} and {second} are tied at {scores[first]:.2f}",
    }[lead.verdict]


def _charts(plan: Plan, summaries: Summaries) -> Iterator[Chart]:
    for group in summaries.groups:
        where = _where(summaries, group)
        if plan.runs:
            title = f"{where}Held-out score of the kept harness"
            yield Chart(title, "Round", _curves(group, "round"), wide=True)
            title = f"{where}Held-out score by the solver calls of the search"
            note = "Each point is a round. Calls are for one task, and cached replies count."
            yield Chart(title, "Solver calls", _curves(group, "search_calls"), note, wide=True)
        if plan.reports:
            title = f"{where}Best of m proposals (Oracle@m)"
            note = "It chooses by held-out score, so no deployment could reach it."
            yield Chart(title, "m", _curves(group, "oracle"), note, wide=True)


def _curves(group: Summary, kind: CurveKind) -> list[ChartSeries]:
    """Each arm's curve, and a level line for the seed."""
    curves = [
        ChartSeries(label, [(x, score.value) for x, score in group.curve(label, kind)])
        for label in group.proposers
    ]
    places = [x for curve in curves for x, _ in curve.points]
    ends = 0 if kind == "search_calls" else min(places), max(places)
    seed = group.baselines["seed"].value
    return [*curves, ChartSeries("Seed", [(x, seed) for x in ends], "baseline")]


def _score_tables(plan: Plan, summaries: Summaries, leads: Sequence[Lead]) -> Iterator[ReportTable]:
    """Scores by family, without the paper's figures, which report.md gives with their caveats."""
    errors = _ERRORS * bool(summaries.means)
    if plan.runs:
        table = tables.by_family(summaries, {f"round_{plan.rounds}": ""}, paper=False)
        yield replace(table, title=f"After round {plan.rounds}", note=errors)
    if plan.reports:
        table = tables.by_family(summaries, {"mean": ""}, paper=False)
        note = " ".join([*(describe_lead(plan, lead) for lead in leads[1:]), errors])
        yield replace(table, title=f"Mean of {plan.proposals} proposals", note=note)
    for group in summaries.groups:
        own = [tables.by_measure(group, tables.main_titles(plan), paper=False)]
        own += [tables.by_comparison(plan, group)] * (len(plan.proposers) > 2)
        yield from (replace(each, title=_where(summaries, group) + each.title) for each in own)


def _where(summaries: Summaries, group: Summary) -> str:
    """The start of a title, which names the group if there are several."""
    return f"{short_name(group.name)}: " * (len(summaries.groups) > 1)


def _proposer_costs(records: JournalIndex) -> Iterator[ReportTable]:
    units = ("calls", "prompt_tokens", "completion_tokens")
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for reply in records.all("reply"):
        used[reply["proposer"]].update({unit: reply["completion"].get(unit, 1) for unit in units})
    named = [*used.items(), ("Total", sum(used.values(), Counter()))]
    rows = [[name, *(n[unit] for unit in units)] for name, n in named]
    header = ["Proposer", "Calls", "Prompt tokens", "Completion tokens"]
    if used:
        yield ReportTable("Proposing", [header, *rows])
