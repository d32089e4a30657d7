"""The report of `adapt`: whether the harness got better, how, and at what cost."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from harness_jax.adapt import findings
from harness_jax.adapt.findings import HeldoutRows, source_leak
from harness_jax.adapt.records import (
    Finalist,
    ResultRecord,
    RoundRecord,
    Spending,
    candidate_name,
    read_as,
)
from harness_jax.harness.examples import EXAMPLES_FILE, may_use_examples
from harness_jax.harness.trial import read_trial
from harness_jax.report import data
from harness_jax.report.data import (
    Change,
    Chart,
    ChartSeries,
    Conclusion,
    Figure,
    FinalHarness,
    Gain,
    Lineage,
    ReportData,
    RevisionNode,
    count,
    movement,
    short_name,
    without_address,
)
from harness_jax.report.snapshot import Batch, PairedTrials, Snapshot, paired, was_served
from harness_jax.report.tables import ReportTable, confusion_tables, duration, trial_costs
from harness_jax.runs import upgrade
from harness_jax.runs.journal import Record
from harness_jax.settings import BudgetSettings
from harness_jax.tasks.constant import Constant

_BASELINES = {
    "constant": ("Constant", "the best fixed answer"),
    "no_model": ("No model", "a linear classifier"),
}
_OUTCOMES = {
    "error": "crashed",
    "timeout": "ran out of time",
    "memory": "ran out of memory",
    "budget": "passed a trial's limit on calls or tokens",
}
_OVERLAP = 0.05, 0.12  # The shares of a chart's width and height that a numbered dot takes.


class _Rounds:
    """The revisions of all rounds. They share their scoring questions, so each has one batch."""

    def __init__(self, run: Snapshot, records: Sequence[Record]) -> None:
        self.batches: list[Batch] = []
        self.nodes: list[RevisionNode] = []
        self._scoring: dict[str, Batch] = {}  # By digest, as are the names.
        self._names: dict[str, str] = {}
        self._rounds: dict[int, list[RevisionNode]] = {}  # The portfolio is round 0.
        for record in records:
            if not self.nodes:  # It has no trials if the first round's record is lost.
                seed, trials = record["parent"], record.get("parent_trials", ())
                batch = self._batch("Seed", seed, trials)
                self.nodes.append(data.start_node("Seed", run.harness(seed), batch))
            self._add_round(run, record)
        self.kept = [node for node in self.nodes if node.state in ("start", "kept")]
        self.proposed = [node for n, played in self._rounds.items() if n for node in played]

    @property
    def change(self) -> Change | None:
        diff = self.kept and data.diff_body(self.kept[0].source, self.kept[-1].source)
        return Change([(r.name, r.diagnosis) for r in self.kept[1:]], diff) if diff else None

    @property
    def ends(self) -> list[Batch]:
        """The scoring trials of the seed and of the harness that was kept last."""
        return [*dict.fromkeys(b for end in self.kept[:1] + self.kept[-1:] for b in end.batches)]

    def charts(self) -> Iterator[Chart]:
        if not any(self._rounds):  # The portfolio alone makes no curve.
            return
        leader = self.kept[0]
        tried, kept = [], {0: leader}
        for number, played in self._rounds.items():
            tried += [(number, node) for node in played if node.score is not None]
            leader = kept[number] = next((node for node in played if node.state == "kept"), leader)
        across = "Round" + " (0 is the portfolio of standard harnesses)" * (0 in self._rounds)
        scores = [(n, node.score) for n, node in kept.items() if node.score is not None]
        series = [
            ChartSeries("Kept harness", scores),
            ChartSeries("Candidates", [(n, node.score or 0) for n, node in tried], "dots"),
        ]
        if (seed := self.kept[0].score) is not None:
            series.append(ChartSeries("Seed", [(n, seed) for n in kept], "baseline"))
        note = "These questions chose the harness, so they flatter it."
        if scores:
            yield Chart("Score on the scoring questions", across, series, note, wide=True)
        series = [
            ChartSeries("Kept harness", _tokens(kept.items())),
            ChartSeries("Candidates", _tokens(tried), "dots"),
        ]
        if any(tokens for _, tokens in series[0].points):
            yield Chart("Solver tokens for each question", across, series, wide=True)

    def _add_round(self, run: Snapshot, record: Record) -> None:
        number, played = record["number"] + 1, []
        if trials := record["feedback"]:
            self.batches.append(Batch(f"Round {number}, feedback", "feedback", trials))
        for place, candidate in enumerate(record["candidates"]):
            name, facts = candidate_name(record, place).capitalize(), _facts(candidate)
            parent = candidate.get("parent", record["parent"])
            revised = self._names.get(parent, "its parent")
            if parent != record["parent"]:
                facts["Revises"] = revised
            batch = self._batch(name, candidate["harness"], candidate["trials"])
            title = f"{name} against {revised.lower()}, scoring"
            changes = paired(title, self._scoring.get(parent), batch)
            played.append(data.revision_node(run, name, parent, candidate, [batch], changes, facts))
        self._rounds[number] = data.kept_last(played, record, record["parent"])
        self.nodes += self._rounds[number]

    def _batch(self, name: str, harness: str, trials: Sequence[Record]) -> Batch | None:
        """A harness's longest run of scoring trials so far. Its first name stays its own."""
        self._names.setdefault(harness, name)
        if not trials:
            return None
        known = self._scoring.get(harness)
        if not (known and len(known.trials) >= len(trials)):
            known = self._scoring[harness] = Batch(f"{name}, scoring", "scoring", trials)
            self.batches.append(known)
        return known


def _tokens(numbered: Iterable[tuple[int, RevisionNode]]) -> list[tuple[float, float]]:
    return [(n, node.batches[0].cost[1]) for n, node in numbered if node.batches]


def _facts(candidate: Record) -> dict[str, str]:
    facts = {}
    if (objective := candidate.get("objective")) not in (None, candidate["score"]):
        facts["Less its cost"] = f"{objective:.3f}"
    if tokens := candidate.get("prompt_tokens", 0) + candidate.get("completion_tokens", 0):
        facts["Proposing it"] = count(tokens, "token")
    if why := candidate.get("ended_early"):
        cause = "it could not catch up" if why == "dropped" else "the budget ran out"
        facts["Ended early"] = f"after {count(len(candidate['trials']), 'trial')}: {cause}"
    return facts


def read_report(run: Snapshot) -> ReportData:
    config, records, stored = run.config, *_rounds_and_result(run)
    rounds = _Rounds(run, records)
    changed = bool(records) and records[0]["parent"] != records[-1]["kept"]
    result, trials = _read_result(run, stored, records)
    heldout = _heldout_batches(trials, changed)
    compared = [PairedTrials("Final against seed, held-out", *heldout)] if heldout[1:] else []
    batches = [*reversed(heldout), *rounds.batches]
    played = sum(record["number"] >= 0 for record in records)
    finalists = result.finalists if result and len(result.finalists) > 1 else []
    ended = result and (result.stopped or result.ended in ("perfect", "plateau"))
    ends = heldout or rounds.ends
    main = ends[-1] if ends else None
    final = result.final if result else records[-1]["kept"] if records else ""
    warnings = [*_none_kept(rounds.proposed), *(_warnings(result) if result else ())]
    return ReportData(
        short_name(config["task"]),
        {
            "Solver": short_name(config["solver"]),
            "Proposer": short_name(config["proposer"]),
            "Grader": short_name(config.get("grader", "")),
            "Rounds": config["proposer"] and f"{played} of {config['rounds']}",
            "Candidates a round": config["proposer"] and config["candidates"],
        },
        bool(ended or (result and played >= config["rounds"] * bool(config["proposer"]))),
        _conclusion(result, compared, changed) if result else _so_far(rounds.kept),
        problems=[*_failed_revisions(rounds.proposed), *(_failed_trials(main) if main else ())],
        warnings=[*map(without_address, warnings)],
        final=_final_harness(run.harness(final), main, bool(result), changed) if final else None,
        change=rounds.change,
        charts=[*_score_against_cost(finalists), *rounds.charts()],
        scores=[_finalists(finalists)] if finalists else (),
        fields=confusion_tables(ends),
        lineages=[Lineage("By round and candidate", rounds.nodes)] if records else (),
        comparisons=compared,
        batches=batches,
        main_batch=main,
        cost=[*_paid_calls(run, records), *trial_costs(batches)],
    )


def _rounds_and_result(run: Snapshot) -> tuple[list[Record], Record]:
    """The rounds, and the result unless further rounds have outdated it."""
    rounds, stop = list(run.journal.read("round")), run.journal.last("stop")
    result = run.journal.last("result")
    current = result.get("rounds") == len(rounds)
    stopped = stop.get("rounds") == len(rounds) and (result.get("stopped") or not current)
    if stopped and stop["round"]:  # The budget cut this one short.
        rounds.append(stop["round"])
    if (first := run.journal.last("portfolio")) and not (rounds and rounds[0]["number"] < 0):
        rounds.insert(0, first)
    if rounds and result.get("final", rounds[-1]["kept"]) != rounds[-1]["kept"]:
        current = False
    return rounds, result if current else {}


def _read_result(
    run: Snapshot, stored: Record, records: list[Record]
) -> tuple[ResultRecord | None, Record]:
    """The result by today's rules, and the record of the held-out trials that count in it."""
    trials = run.journal.last("heldout") if stored and not stored.get("heldout_void") else {}
    if stored and not upgrade.is_released_result(stored):
        return ResultRecord.from_json(stored), trials
    return _judged_again(run, stored, trials, records) if trials else (None, {})


def _judged_again(
    run: Snapshot, stored: Record, trials: Record, records: list[Record]
) -> tuple[ResultRecord, Record]:
    """As `_read_result`, for a result that the release judged by its own rules."""
    played = [*map(RoundRecord.from_json, records)]
    ends = (played[0].parent, played[-1].kept) if played else (stored["final"],) * 2
    seed, final = map(run.harness, ends)
    rows = HeldoutRows.of_journal(played, map(read_trial, trials["seed"]))
    result = ResultRecord(
        **{key: stored[key] for key in ("rounds", "final", "stopped")},
        budget=read_as(BudgetSettings, stored["budget"]),
        spent=read_as(Spending, stored["spent"]),
        scoring=findings.scoring_findings(played, rows),
        copying=findings.copying_findings(final, rows, played),
        heldout=None,
        heldout_void=source_leak(rows, seed, final),
        heldout_duplicates=rows.duplicates,
        heldout_looks=1,
    )
    if result.heldout_void:
        return result, {}
    rows = rows.without_quoted(seed, final)
    pairs = findings.stored_pairs(trials, rows)
    same_rows = not (rows.duplicates or rows.quoted)
    constant = read_as(Constant | None, stored["constant"]) if same_rows else None
    found = findings.heldout_findings(pairs, rows, ends[0] != ends[1], constant)
    found = replace(found, heldout_unaffordable=stored["heldout_unaffordable"])
    looks = len(findings.looks(run.journal.read("result")))
    return replace(result, heldout=found, heldout_looks=looks), findings.pairs_record(pairs)


def _heldout_batches(record: Record, changed: bool) -> list[Batch]:
    """The seed's and the final harness's trials. A row that either lost has no score in both."""
    pairs = zip(record.get("seed", ()), record.get("final", ()), strict=True)
    rows = [p if all(map(was_served, p)) else [t | {"score": None} for t in p] for p in pairs]
    sides = zip(("Seed", "Final") if changed else ("Seed",), zip(*rows, strict=True), strict=False)
    return [Batch(f"{name}, held-out", "heldout", trials) for name, trials in sides]


def _conclusion(result: ResultRecord, compared: list[PairedTrials], changed: bool) -> Conclusion:
    if leak := result.heldout_void:
        return Conclusion("There is no held-out score", findings.why_void(leak), "bad")
    found = result.heldout
    assert found is not None
    before, after = found.seed_heldout, found.final_heldout
    questions = f"on {count(found.heldout_questions, 'held-out question')}"
    low, high = found.final_heldout_interval
    figures = [
        Figure("Seed", f"{before:.2f}", questions),
        Figure("Final harness", f"{after:.2f}", f"95% interval {low:.2f} to {high:.2f}"),
    ]
    baselines = [
        Figure(_BASELINES[key][0], f"{score:.2f}", _BASELINES[key][1])
        for key, score in found.baselines.items()
        if score is not None
    ]
    remarks = "".join(f" {remark}" for remark in findings.remarks(result))
    if not changed:
        verdict = "No candidate was kept."
        if ahead := [each for each in result.finalists if each.score > result.finalists[0].score]:
            verdict += (
                f" One, {ahead[0].name!r}, scored more on the scoring questions that it ran, but "
                "it ended early or its lead was too small."
            )
        headline = f"The harness is unchanged, at {after:.2f}"
        return Conclusion(headline, verdict + remarks, figures=figures + baselines)
    low, high = found.gain_interval
    asked, p_value = found.heldout_questions, found.gain_p_value
    above_constant = found.verdict != "no_better_than_constant"
    gain = Gain("Gain", after - before, low, high, asked, p_value, above_constant)
    figures.append(Figure("Gain", f"{gain.value:+z.2f}", "paired by question"))
    for each in compared:
        figures.append(Figure("Fixed / broken", f"{each.fixed:,} / {each.broken:,}", "questions"))
        calls, tokens = zip(each.before.cost, each.after.cost, strict=True)
        value = " → ".join(f"{round(n, 1 + (n < 1)):g}" for n in calls)
        note = " → ".join(f"{n:,.0f}" for n in tokens)
        figures.append(Figure("Solver calls", value, f"and {note} tokens, per question"))
    headline = f"The held-out score {movement(before, after)}"
    if not above_constant:
        headline = f"At {after:.2f}, the harness does no better than a constant answer"
    return Conclusion(headline, gain.verdict + remarks, gain.tone, figures + baselines, [gain])


def _so_far(kept: Sequence[RevisionNode]) -> Conclusion:
    pending = "Held-out questions run after the last round."
    if not kept or (before := kept[0].score) is None:
        return Conclusion("No round has finished yet", pending)
    after, questions = kept[-1].score or 0, "on the scoring questions"
    seed = Figure("Seed", f"{before:.2f}", questions)
    return Conclusion(
        f"So far, the score {questions} {movement(before, after)}",
        f"They chose the harness, so they flatter it. {pending}",
        figures=[seed, Figure("Best so far", f"{after:.2f}", kept[-1].name)],
    )


def _final_harness(
    source: str, trials: Batch | None, finished: bool, changed: bool
) -> FinalHarness | None:
    note = "This is harness.py in the workdir."
    if not changed:
        note += " It is the seed, unchanged."
    if trials and not trials.used["model"]:
        note += f" It never called the model in its {count(len(trials.trials), 'trial')}."
    if may_use_examples(source):
        note += f" It reads your labelled rows, so keep the workdir's {EXAMPLES_FILE} beside it."
    title = "Final harness" if finished else "Best harness so far"
    return FinalHarness(title, source, note) if source else None


def _failed_revisions(proposed: Sequence[RevisionNode]) -> Iterator[str]:
    failed = sum(each.state == "failed" for each in proposed)
    if 2 * failed > len(proposed):
        yield (
            f"Of the proposer's {count(len(proposed), 'revision')}, {failed} failed to apply or to "
            f"load.{data.commonest_failure(proposed)}"
        )


def _failed_trials(kept: Batch) -> Iterator[str]:
    """Sentences on a kept harness that often gives no answer, or never a right one."""
    asked = count(len(kept.trials), f"{kept.split.replace('heldout', 'held-out')} question")
    for outcome, times in Counter(trial["outcome"] for trial in kept.trials).most_common():
        if outcome in _OUTCOMES and 10 * times >= len(kept.trials):
            yield (
                f"The kept harness {_OUTCOMES[outcome]} on {times:,} of {asked}, which score 0. "
                'Under Trials, "Did not finish" shows why.'
            )
    if kept.score == 0:
        yield (
            f"The kept harness scored 0 on every one of {asked}. Compare its answers with the "
            "expected ones under Trials: the grader or the answer columns may be wrong."
        )


def _none_kept(proposed: Sequence[RevisionNode]) -> Iterator[str]:
    if not proposed or any(each.state == "kept" for each in proposed):
        return
    words = f"The proposer wrote {count(len(proposed), 'revision')}, and none was kept."
    if early := [each.comparison for each in proposed if each.state == "dropped"]:
        words += f" {len(early)} ended early"
        if all(each and each.only_failures for each in early):
            words += ", having run only on questions that the parent failed"
        words += ". They have no score, and may break questions that they never ran on."
    yield words


def _warnings(result: ResultRecord) -> Iterator[str]:
    if result.heldout and result.heldout.too_small:
        yield "There are too few held-out questions to tell a modest gain from noise. Add rows."
    if result.stopped:
        yield result.stopped
    yield from findings.caveats(result)
    if copied := findings.copied(result.copying):
        yield f"The harness holds text from {copied}. Read it before sharing."
    if result.copying.lookup_table:
        yield "The harness looks some rows' answers up in a table, so trust only a held-out score."


def _score_against_cost(finalists: Sequence[Finalist]) -> Iterator[Chart]:
    def overlap(one: Finalist, other: Finalist) -> bool:
        width = _OVERLAP[0] * max(each.tokens for each in finalists)
        height = _OVERLAP[1] * max(each.score for each in finalists)
        return abs(one.tokens - other.tokens) <= width and abs(one.score - other.score) <= height

    shown: list[Finalist] = []
    for each in finalists:
        if not any(overlap(each, other) for other in shown):
            shown.append(each)
    dots = [
        ChartSeries(f"{number}. {each.name}", [(each.tokens, each.score)], "numbered")
        for number, each in enumerate(shown, 1)
    ]
    note = "On the scoring rows that each has run. The first was kept."
    note += " Finalists that would overlap these are left out." * (len(shown) < len(finalists))
    if dots:
        yield Chart("Score against cost", "Solver tokens for each question", dots, note, wide=True)


def _finalists(finalists: Sequence[Finalist]) -> ReportTable:
    header = ["Harness", "Score", "Scoring rows", "Calls", "Tokens", "File in the workdir"]
    rows = [
        [x.name, f"{x.score:.2f}", x.rows, f"{x.calls:.2f}", round(x.tokens), x.file]
        for x in finalists
    ]
    note = "The first was kept. Any of these files can be run or loaded. Costs are per question."
    return ReportTable("Finalists", [header, *rows], note)


def _paid_calls(run: Snapshot, rounds: list[Record]) -> Iterator[ReportTable]:
    try:
        spent = json.loads((run.path / "spent.json").read_bytes())
    except (OSError, ValueError):
        spent = rounds[-1].get("spent") if rounds else None
    if not spent:
        return
    units = ("calls", "cached", "prompt_tokens", "completion_tokens")
    roles = spent["roles"]
    rows = [
        ["Role", "Model", "Paid calls", "From the cache", "Prompt tokens", "Completion tokens"],
        *([k.title(), short_name(v["model"]), *(v[u] for u in units)] for k, v in roles.items()),
        ["Total", "", *(sum(each[unit] for each in roles.values()) for unit in units)],
    ]
    yield ReportTable("Paid for", rows, f"In {duration(spent['seconds'])}, over all starts.", 2)
