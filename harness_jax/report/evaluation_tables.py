"""An evaluation's tables, as rows of text and as CSV files."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product

from harness_jax.evaluate.leads import Lead
from harness_jax.evaluate.measures import MeanAcrossFamilies, Summaries, Summary
from harness_jax.evaluate.results import Family, Plan, Results
from harness_jax.formats.delimited import to_csv
from harness_jax.harness.report import excerpt
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import printable

Table = list[list[str]]

BASELINES = {"seed": "Seed", "constant": "Constant", "tool_loop": "Tool loop"}
VERDICTS = {
    "better": "better",
    "better_harnesses": "better this time",
    "noise": "within noise",
    "tied": "tied",
}
_MARKUP = re.compile(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])")
_ERROR_CHARS = 1000


def by_family(summaries: Summaries, columns: Mapping[str, str]) -> Table:
    """A row for each family, as in Table 9. `columns` maps a measure to its heading's suffix."""
    rows = [*summaries.families, *summaries.means]
    fixed = [name for name in BASELINES if any(name in row.baselines for row in rows)]
    own = [(label, name) for label in rows[0].proposers for name in columns]
    header = ["Family", *map(BASELINES.__getitem__, fixed)]
    table = [header + [f"{label}{columns[name]}" for label, name in own]]
    for row in rows:
        cells = [row.baselines.get(name) for name in fixed]
        cells += [row.proposers[label].get(name) for label, name in own]
        table.append([row.name, *(cell(each, digits=2) for each in cells)])
    return table


def by_measure(group: Summary, titles: Mapping[str, str]) -> Table:
    """A row for each measure that some proposer has."""
    table = [["Measure", *group.proposers]]
    for name, title in titles.items():
        absent = MeanAcrossFamilies(0, None, None) if "kind: " in name else None
        if any(name in own for own in group.proposers.values()):
            cells = (own.get(name, absent) for own in group.proposers.values())
            digits = 0 if "search_calls" in name else 2 if "calls" in name else 3
            table.append([title, *(cell(each, digits, name.endswith("gain")) for each in cells)])
    return table


def by_comparison(plan: Plan, comparisons: Sequence[Lead]) -> Table:
    """A row for each test of two arms, of which the better comes first."""
    table = [["Ahead", "Behind", "Measure", "Lead", "95% interval", "Verdict"]]
    for each in comparisons:
        gain, measure = each.gain, f"Round {plan.rounds}" if each.measure == "final" else "Mean"
        lead = cell(MeanAcrossFamilies(gain.value, each.task_error, None))
        interval = f"{gain.low:+z.3f} to {gain.high:+z.3f}"
        table.append([each.leader, each.runner_up, measure, lead, interval, VERDICTS[each.verdict]])
    return table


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


def cell(estimate: MeanAcrossFamilies | None, digits: int = 3, signed: bool = False) -> str:
    """Our value, its standard error if it has one, and in brackets the paper's."""
    if estimate is None:
        return "-"
    text = f"{estimate.value:{'+' if signed else ''}z.{digits}f}"
    if estimate.error is not None:
        text += f" ± {estimate.error:.{digits}f}"
    return text if estimate.paper is None else f"{text} ({estimate.paper:.{digits}f})"


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def shortened(text: str, limit: int) -> str:
    """One line of at most `limit` characters. The middle goes, since names differ at the ends."""
    line = one_line(text)
    return line if len(line) <= limit else f"{line[: (limit - 1) // 2]}…{line[-(limit // 2) :]}"


def escape(text: str) -> str:
    """One line that Markdown shows as it is."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def markdown(table: Table) -> str:
    header, *body = _padded([[escape(text) for text in row] for row in table])
    rule = ["-" * len(header[0]), *("-" * (len(text) - 1) + ":" for text in header[1:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def plain(table: Table) -> str:
    """The table as aligned text, for a terminal."""
    rows = _padded([[shortened(text, 30) for text in row] for row in table])
    return "\n".join("  ".join(row) for row in rows)


def _padded(table: Sequence[Sequence[str]]) -> Table:
    first, *widths = (max(3, *map(len, column)) for column in zip(*table, strict=True))
    return [[name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in table]


def sheets(results: Results, summaries: Summaries) -> dict[str, str]:
    """The text of each CSV file, by name. A protocol that was not run has none."""
    rows = {
        "proposals.csv": list(_proposals(results)),
        "rounds.csv": list(_rounds(results)),
        "families.csv": list(_families(summaries)),
        "means.csv": list(_means(summaries)),
    }
    return {name: _csv(each) for name, each in rows.items() if each}


def _by_seed(results: Results) -> Iterator[tuple[Family, str, Results, Record]]:
    """Each family, label and seed: its results, and the columns that name it."""
    for family, label in product(results.plan.families, results.plan.proposers):
        for seed, own in enumerate(results.by_seed(label), 1):
            names: Record = {"family": family.name, "proposer": label}
            if results.plan.seeds:
                names["proposer_seed"] = seed
            yield family, label, own, names


def _proposals(results: Results) -> Iterator[Record]:
    for family, label, own, names in _by_seed(results):
        for proposal in own.proposals(family, label):
            row = names | asdict(proposal)
            error = excerpt(row.pop("error"), _ERROR_CHARS)
            yield row | asdict(own.counted(family, proposal)) | {"error": error}


def _rounds(results: Results) -> Iterator[Record]:
    for family, label, own, names in _by_seed(results):
        calls = own.round_calls(family, label)
        for run, rounds in enumerate(own.runs(family, label)):
            for number, each in enumerate(rounds):
                yield names | {
                    "run": run + 1,
                    "round": number,
                    "failed_candidates": sum(each.failed),
                    "parent_scoring": each.parent_score,
                    "kept_scoring": each.kept_score,
                    "harness": each.kept,
                    **asdict(own.heldout(family, each.kept)),
                    "search_calls": calls[run][number],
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


def _csv(rows: Iterable[Record]) -> str:
    return to_csv([{name: _cell(value) for name, value in row.items()} for row in rows])


def _cell(value: object) -> object:
    """A truth value is 0 or 1, and text stays on one line."""
    if isinstance(value, bool):
        return int(value)
    return one_line(value) if isinstance(value, str) else value
