"""An evaluation's tables: of its measures for people to read, and of its data as CSV files."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import product

from harness_jax.evaluate.measures import MeanAcrossFamilies, Summaries, Summary
from harness_jax.evaluate.results import Family, Plan, Results
from harness_jax.formats.delimited import to_csv
from harness_jax.harness.report import excerpt
from harness_jax.report.tables import ReportTable, one_line
from harness_jax.runs.journal import Record

BASELINE_TITLES = {"seed": "Seed", "constant": "Constant", "tool_loop": "Tool loop"}
COMPARED = (
    "Each control is compared with its own arm, and each other arm with the one before it. The "
    "interval is paired by question, and ± is one standard error across tasks."
)

_VERDICTS = {"better_harnesses": "better this time", "noise": "within noise"}
_ERROR_CHARS = 1000


def by_family(summaries: Summaries, columns: Mapping[str, str], paper: bool) -> ReportTable:
    """A row for each family, as in Table 9. `columns` maps a measure to its heading's suffix."""
    shown = [*summaries.families, *summaries.means]
    fixed = [name for name in BASELINE_TITLES if any(name in each.baselines for each in shown)]
    own = list(product(summaries.results.plan.proposers, columns))
    titles = [*map(BASELINE_TITLES.get, fixed), *(label + columns[name] for label, name in own)]
    rows = [["Family", *titles]]
    for each in shown:
        cells = [each.baselines.get(name) for name in fixed]
        cells += [each.proposers[label].get(name) for label, name in own]
        rows.append([each.name, *(cell(mean, paper, digits=2) for mean in cells)])
    return ReportTable("Scores by family", rows)


def by_measure(
    group: Summary, titles: Mapping[str, str], paper: bool, corner: str = "Measure"
) -> ReportTable:
    """A row for each measure that some proposer has."""
    rows = [[corner, *group.proposers]]
    for name, title in titles.items():
        absent = MeanAcrossFamilies(0, None, None) if "kind: " in name else None
        if any(name in own for own in group.proposers.values()):
            cells = (own.get(name, absent) for own in group.proposers.values())
            digits = 0 if "search_calls" in name else 2 if "calls" in name else 3
            rows.append([title, *(cell(x, paper, digits, name.endswith("gain")) for x in cells)])
    return ReportTable("Scores and costs", rows)


def by_comparison(plan: Plan, group: Summary) -> ReportTable:
    """A row for each test of two arms, of which the better comes first."""
    rows = [["Ahead", "Behind", "Measure", "Lead", "95% interval", "Verdict"]]
    for each in group.comparisons:
        gain, measure = each.gain, f"Round {plan.rounds}" if each.measure == "final" else "Mean"
        lead = cell(MeanAcrossFamilies(gain.value, each.task_error, None))
        interval = f"{gain.low:+z.3f} to {gain.high:+z.3f}"
        verdict = _VERDICTS.get(each.verdict, each.verdict)
        rows.append([each.leader, each.runner_up, measure, lead, interval, verdict])
    return ReportTable("Comparisons", rows, COMPARED, labels=3)


def main_titles(plan: Plan) -> dict[str, str]:
    """The titles of the few measures that sum up both protocols."""
    return {
        "mean": f"Mean of {plan.proposals}",
        "spread": "Spread of seeds (SD)",
        "gain": "Paired gain",
        f"oracle_{plan.best_of}": f"Oracle@{plan.best_of} (diagnostic)",
        "failed": "Failed edits",
        "search_calls": "Solver calls to propose",
        "calls": "Calls per question",
        "final": f"After round {plan.rounds}",
        "final_spread": "Spread of seeds (SD)",
        "final_gain": "Paired gain",
        "final_search_calls": "Solver calls to search",
        "final_calls": "Calls per question",
    }


def _seed_titles(plan: Plan, measure: str, spread: str) -> dict[str, str]:
    numbers = range(1, max(map(len, plan.seeds.values()), default=0) + 1)
    titles = {f"{measure}_seed_{number}": f"With seed {number} alone" for number in numbers}
    return titles | {spread: "Spread of seeds (SD)"}


def independent_titles(plan: Plan, group: Summary) -> dict[str, str]:
    """The titles of the independent protocol's measures, in the order of their rows."""
    return {
        "mean": f"Mean of {plan.proposals}",
        **_seed_titles(plan, "mean", "spread"),
        "gain": f"Gain over {plan.proposers[0]}, paired",
        "strict": "Strict",
        **({"mean_failed_as_zero": "Mean, failed edits as 0"} if plan.rules == "gym" else {}),
        "mean_failed_left_out": "Mean, failed edits left out",
        **{f"oracle_{m}": f"Oracle@{m} (diagnostic)" for m in (plan.best_of, plan.proposals)},
        "above_seed": "Share above the seed",
        "unchanged": "Share that change nothing",
        "failed": "Share of failed edits",
        "zero": "Share that load and score 0",
        "search_calls": "Solver calls to propose",
        "calls": "Solver calls per question",
        **_kind_titles(group, "", "Share"),
    }


def sequential_titles(plan: Plan, group: Summary) -> dict[str, str]:
    """The same for the sequential protocol."""
    return {
        **{f"round_{number}": f"Round {number}" for number in range(1, plan.rounds + 1)},
        **_seed_titles(plan, "final", "final_spread"),
        "final_gain": f"Last round's gain over {plan.proposers[0]}, paired",
        "final_strict": "Last round, strict",
        "final_search_calls": "Solver calls to search",
        "final_calls": "Last harness: solver calls per question",
        "candidates_failed": "Candidates: failed edits",
        "candidates_zero": "Candidates: 0 on the scoring questions",
        **_kind_titles(group, "final_", "Last harness"),
    }


def _kind_titles(group: Summary, prefix: str, whose: str) -> dict[str, str]:
    names = {name for own in group.proposers.values() for name in own}
    kinds = sorted(name for name in names if name.startswith(f"{prefix}kind: "))
    titles = {name: f"{whose}: {name.partition(': ')[2]}" for name in kinds}
    if not any(family.corpus for family in group.families):
        titles |= {
            prefix + way: f"{whose}: {way} composition" for way in ("structural", "functional")
        }
    return titles


def cell(
    mean: MeanAcrossFamilies | None, paper: bool = False, digits: int = 3, signed: bool = False
) -> str:
    """Our value and its standard error. The paper's figure belongs only beside its caveats."""
    if mean is None:
        return "-"
    text = f"{mean.value:{'+' if signed else ''}z.{digits}f}"
    if mean.error is not None:
        text += f" ± {mean.error:.{digits}f}"
    return f"{text} ({mean.paper:.{digits}f})" if paper and mean.paper is not None else text


def sheets(summaries: Summaries) -> dict[str, str]:
    """The text of each CSV file, by name. A protocol that was not run has none."""
    files = {
        "proposals.csv": _proposals(summaries.results),
        "rounds.csv": _rounds(summaries.results),
        "families.csv": _families(summaries),
        "means.csv": _means(summaries),
    }
    return {name: to_csv(rows) for name, each in files.items() if (rows := [*map(_row, each)])}


def _row(row: Record) -> Record:
    """The row with truth values as 0 or 1, and each text on one line."""
    numbers = {name: int(value) for name, value in row.items() if isinstance(value, bool)}
    return row | numbers | {name: one_line(x) for name, x in row.items() if isinstance(x, str)}


def _arms(plan: Plan) -> Iterator[tuple[Family, str, Record]]:
    """Each family with each arm's key, and the columns that name the two."""
    for family, label in product(plan.families, plan.proposers):
        for seed, key in enumerate(plan.keys(label), 1):
            numbered = {"proposer_seed": seed} if plan.seeds else {}
            yield family, key, {"family": family.name, "proposer": label, **numbered}


def _proposals(results: Results) -> Iterator[Record]:
    for family, key, names in _arms(results.plan):
        for proposal in results.proposals(family, key):
            row = names | asdict(proposal)
            error = excerpt(row.pop("error"), _ERROR_CHARS)
            yield row | asdict(results.counted(family, proposal)) | {"error": error}


def _rounds(results: Results) -> Iterator[Record]:
    for family, key, names in _arms(results.plan):
        for run, rounds in enumerate(results.runs(family, key), 1):
            for number, each in enumerate(rounds):
                yield names | {
                    "run": run,
                    "round": number,
                    "failed_candidates": sum(each.failed),
                    "parent_scoring": each.parent_score,
                    "kept_scoring": each.kept_score,
                    "harness": each.kept,
                    **asdict(results.heldout(family, each.kept)),
                    "search_calls": each.search_calls,
                }


def _families(summaries: Summaries) -> Iterator[Record]:
    for summary in summaries.families:
        for label, own in summary.proposers.items():
            estimates = {**summary.baselines, **own}
            ours = {name: each.value for name, each in estimates.items()}
            paper = {f"paper_{k}": e.paper for k, e in estimates.items() if e.paper is not None}
            yield {"family": summary.name, "proposer": label, **ours, **paper}


def _means(summaries: Summaries) -> Iterator[Record]:
    for group in summaries.groups:
        for label, estimates in [("", group.baselines), *group.proposers.items()]:
            for name, estimate in estimates.items():
                yield {"group": group.name, "proposer": label, "measure": name, **asdict(estimate)}
