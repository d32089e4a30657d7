"""An evaluation in words: report.md, the terminal's summary and `--json`."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import product

from harness_jax.adapt.findings import count
from harness_jax.evaluate.leads import Lead
from harness_jax.evaluate.measures import BASELINES, CREDIT, Summaries, Summary
from harness_jax.evaluate.results import MainMeasure, Plan, Results
from harness_jax.report import evaluation_tables as tables
from harness_jax.report.tables import ReportTable, escape, one_line, shortened
from harness_jax.runs.journal import Record

_FAILED_EDITS = {"gym": "gets the seed's score", "qa": "scores 0"}
_SELECTION = {
    "gym": "The development questions are both feedback and scoring, and stay fixed. A candidate "
    "is kept only if it beats its parent on them (Eq. 7).",
    "qa": "Each round has new scoring questions, the same for all runs and proposers. A run moves "
    "to its best candidate even below the parent, and stays only if every candidate fails.",
}
_CAVEATS = {
    "always": "They are matched by task and label alone. The prompts and the seed harness are "
    "ours, and the models and sizes may differ.",
    "gym": "The paper publishes no wordings or generator settings. The rewrites are ours, and the "
    "settings are the package's defaults unless a task sets them. A group's figure is the mean of "
    "Table 9's rounded ones.",
    "puzzle24": "Our grader for puzzle24 checks the numbers used. The package's does not, and "
    "`?grader=package` selects it.",
    "round_5": "The paper's figures after 5 rounds are means over 24 families, partly chosen by "
    "earlier results, and not over the ones here.",
    "qa": "The paper's QA questions are another sample of each data set, over the full corpora.",
    "musique": "For MuSiQue after 10 rounds, the paper gives only about 0.27.",
}


def write_outputs(summaries: Summaries) -> dict[str, str]:
    """Writes report.md, the CSV files and the plots. Returns each file's path, by its name."""
    from harness_jax.report.plots import plots  # matplotlib takes a second to import.

    folder = summaries.results.journal.folder
    texts = {"report.md": markdown_report(summaries)} | tables.sheets(summaries)
    files = texts | plots(summaries)
    for name, content in files.items():
        folder.write(name, content)
    return {name: str(folder.path / name) for name in files}


def as_json(summaries: Summaries) -> Record:
    """The measures as `--json` gives them."""

    def measures(label: str) -> Record:
        families, groups = (
            {each.name: {BASELINES: each.baselines, **each.proposers}[label] for each in level}
            for level in (summaries.families, summaries.groups)
        )
        return {
            "families": {k: {name: e.value for name, e in v.items()} for k, v in families.items()},
            "groups": {k: {name: asdict(e) for name, e in v.items()} for k, v in groups.items()},
        }

    results, groups = summaries.results, summaries.groups
    return {
        "proposers": {label: measures(label) for label in results.plan.proposers},
        "baselines": measures(BASELINES),
        "leads": {group.name: [*map(asdict, group.leads)] for group in groups},
        "comparisons": {group.name: [*map(asdict, group.comparisons)] for group in groups},
        "left_out": list(results.plan.left_out),
        **results.faults(),
    }


def markdown_report(summaries: Summaries) -> str:
    """The text of report.md."""
    results, plan, groups = summaries.results, summaries.results.plan, summaries.groups
    models = [[key, results.journal.get("proposer", key)["model"]] for key in plan.all_keys]
    sizes = [len(results.questions(family)) for family in plan.families]
    size = f"{min(sizes)} to {max(sizes)}" if len(set(sizes)) > 1 else sizes[0]
    parts = [
        "# Evaluation",
        f"Scores are on {size} held-out questions a family, which reached no prompt of a proposer "
        "and no selection. Strict scores give no partial credit. Constant is the best constant "
        "answer found.",
        ReportTable("Models", [["Proposer", "Model"], *models]).markdown(),
        *(f"**Warning.** {escape(each)}" for each in (*problems(results), *warnings(results))),
        *(escape(f"{g.name}: {describe_lead(plan, lead)}") for g in groups for lead in g.leads),
    ]
    if len(plan.proposers) > 2:  # The leads are the only comparisons of two.
        parts += ["## Comparisons", tables.COMPARED]
        for group in groups:
            parts += [f"### {escape(group.name)}", tables.by_comparison(plan, group).markdown()]
        parts.append("## Families")
    if caveats := list(_caveats(summaries)):
        parts.append(f"Figures in brackets are from {CREDIT}, and not strictly comparable:")
        parts.append("\n".join(f"- {caveat}" for caveat in caveats))
    parts.append("![Each family's scores](families.png)")
    if plan.reports:
        parts += _independent(plan, summaries)
    if plan.runs:
        parts += _sequential(plan, summaries)
    return "\n\n".join(parts) + "\n"


def brief_report(summaries: Summaries) -> str:
    """The main measures of each group, for a terminal."""
    results, plan, blocks = summaries.results, summaries.results.plan, []
    for group in summaries.groups:
        table = tables.by_measure(group, tables.main_titles(plan), paper=False, corner=group.name)
        blocks.append("\n".join([table.text(), *_notes(group, paper=False)]))
        if len(plan.proposers) > 2:
            blocks.append(tables.by_comparison(plan, group).text())
        blocks += [one_line(describe_lead(plan, lead)) for lead in group.leads]
    blocks += [f"Warning: {one_line(each)}" for each in (*problems(results), *warnings(results))]
    return "\n\n".join(blocks)


def measure_in_words(plan: Plan, measure: MainMeasure) -> str:
    """The measure, as it ends a sentence."""
    if measure == "final":
        return f"after round {plan.rounds}"
    return f"on the mean of {count(plan.proposals, 'proposal')}"


def describe_lead(plan: Plan, lead: Lead) -> str:
    """Sentences on whether the best proposer really beats the second best."""
    gain, when = lead.gain, measure_in_words(plan, lead.measure)
    if lead.verdict == "tied":
        return f"{lead.leader} and {lead.runner_up} are tied {when}."
    more = "evaluate.runs" if lead.measure == "final" else "evaluate.proposals"
    advice = f"A new evaluation with more {more} would tell."
    if plan.seeds.keys() & {lead.leader, lead.runner_up}:
        advice = "The lead was not shown for every seed."
    verdict = {
        "noise": "That is within noise.",
        "better": "That is more than noise, both in the questions and in the proposers' sampling.",
        "better_harnesses": "Its harnesses are better, but the two proposers might swap places if "
        f"they tried again. {advice}",
    }[lead.verdict]
    p_value = "p < 0.001" if gain.p_value < 0.001 else f"p = {gain.p_value:.3f}"
    return (
        f"{lead.leader} is {gain.value:.3f} ahead of {lead.runner_up} {when} (95% interval "
        f"{gain.low:+z.2f} to {gain.high:+z.2f}, {p_value}). {verdict}"
    )


def problems(results: Results) -> Iterator[str]:
    """A sentence on each fault that may make the whole comparison misleading."""
    plan = results.plan
    if plan.left_out:
        names = ", ".join(plan.left_out)
        yield f"An outage left these unfinished, and so out of every table: {names}."
    for label in plan.proposers:
        failed = []
        for family, key in product(plan.families, plan.keys(label)):
            failed += [each.failed for each in results.proposals(family, key)]
            failed += [x for run in results.runs(family, key) for each in run for x in each.failed]
        if 2 * sum(failed) > len(failed):
            yield (
                f"Of {label}'s {count(len(failed), 'edit')}, {sum(failed)} failed to apply or to "
                "load, so its score says little about how well it revises."
            )
    if not any(results.heldout(f, h).score for f in plan.families for h in results.harnesses(f)):
        yield "Every harness scored 0 on every held-out question. Check the task and its grader."


def warnings(results: Results) -> Iterator[str]:
    """A sentence on each kind of work that an outage, a refusal or a grader's fault cost."""
    faults = results.faults()
    if faults["unavailable"]:
        yield f"An outage cost {faults['unavailable']} held-out trials. Run it again for them."
    for family in results.plan.families:
        for place, detail in results.refused(family).items():
            question = shortened(results.questions(family)[place]["question"], 80)
            yield f"Refused, and left out of {family.name}: {question!r}. {detail}"
    if faults["grader_faults"]:
        yield f"The grader failed on {faults['grader_faults']} held-out answers, which score 0."


def _independent(plan: Plan, summaries: Summaries) -> Iterator[str]:
    yield "## Independent proposals"
    yield (
        f"Each proposer revises the seed {count(plan.proposals, 'time')} a family, from "
        f"{count(plan.reports, 'report')}. Every proposal counts, and a failed edit "
        f"{_FAILED_EDITS[plan.rules]}. Oracle@m is the expected best of m, chosen by held-out "
        "score: a diagnostic, which no deployment could reach."
    )
    if plan.unsampled:
        yield "A fixed harness, the portfolio's winner and a scripted recipe are each one proposal."
    columns = {"mean": "", f"oracle_{plan.best_of}": f" Oracle@{plan.best_of}"}
    yield tables.by_family(summaries, columns, paper=True).markdown()
    for group in summaries.groups:
        yield from _group(group, tables.independent_titles(plan, group))
    yield "![Oracle@m](oracle.png)"


def _sequential(plan: Plan, summaries: Summaries) -> Iterator[str]:
    yield "## Sequential revision"
    yield (
        f"Each proposer has {count(plan.runs, 'run')} a family, of {count(plan.rounds, 'round')} "
        f"with {count(plan.candidates, 'candidate')}. {_SELECTION[plan.rules]} Scores are the "
        "kept harness's, averaged over runs. The first table is after the last round."
    )
    yield tables.by_family(summaries, {f"round_{plan.rounds}": ""}, paper=True).markdown()
    for group in summaries.groups:
        yield from _group(group, tables.sequential_titles(plan, group))
    yield "![Scores by round](rounds.png)"
    yield "![Scores by solver calls](calls.png)"


def _group(group: Summary, titles: Mapping[str, str]) -> Iterator[str]:
    yield f"### {escape(group.name)}"
    yield " ".join(_notes(group, paper=True))
    yield tables.by_measure(group, titles, paper=True).markdown()


def _notes(group: Summary, paper: bool) -> Iterator[str]:
    """A line of the group's baselines, and one on its standard errors."""
    known = group.baselines
    yield " ".join(
        f"{title} {tables.cell(known[name], paper)}, strict {known[f'{name}_strict'].value:.3f}."
        for name, title in tables.BASELINE_TITLES.items()
        if name in known
    )
    if group.tasks == 1:
        yield "With one task there is no standard error across families."
    else:
        twins = ", where the entries of one task count once" * (group.tasks < len(group.families))
        yield f"± is one standard error across {group.tasks} families{twins}."


def _caveats(summaries: Summaries) -> Iterator[str]:
    """Why the paper's figures that are shown do not strictly compare."""

    def compared(summary: Summary) -> set[str]:
        columns = summary.baselines, *summary.proposers.values()
        return {name for own in columns for name, each in own.items() if each.paper is not None}

    families = [summary.families[0] for summary in summaries.families if compared(summary)]
    applies = {
        "gym": any(family.gym for family in families),
        "puzzle24": any(f.gym == "puzzle24" and "grader=package" not in f.spec for f in families),
        "round_5": any("round_5" in compared(group) for group in summaries.groups),
        "qa": any(not family.gym for family in families),
        "musique": any(family.spec.startswith("musique:") for family in families),
    }
    applies["always"] = any(applies.values())
    return (text for name, text in _CAVEATS.items() if applies[name])
