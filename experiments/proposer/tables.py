"""Writes the gates and the tests into README.md: `python -m experiments.proposer.tables`."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev

from scipy import stats

from experiments import pages
from experiments.proposer import protocol
from experiments.proposer.bench import read_results
from harness_jax.runs.journal import Record

PAGE = Path(__file__).with_name("README.md")

ByTask = dict[str, float]
Measure = Callable[[Record], float]

ARMS = {  # Each with its seeds' results. The numbers 1 and 2 are the attempts.
    "Base": ("base",),
    "SFT, first corpus": ("first",),
    "SFT 1": ("sft",),
    "Greedy SFT 1": ("greedy_sft",),
    "RL 1": ("rl1", "rl2"),
    "RL 1, first seed": ("rl1",),
    "RL 1, second seed": ("rl2",),
    "SFT 2": ("sft2",),
    "Greedy SFT 2": ("greedy_sft2",),
    "RL 2": ("rl3", "rl4"),
    "RL 2, first seed": ("rl3",),
    "RL 2, second seed": ("rl4",),
}


def by_task(rows: Iterable[Record], measure: Measure) -> ByTask:
    values = defaultdict(list)
    for row in rows:
        values[row["task"]].append(measure(row))
    return {task: fmean(each) for task, each in values.items()}


def lead(ours: ByTask, theirs: ByTask) -> tuple[float, float, float]:
    """The mean difference, and the ends of Student's 95% interval over tasks."""
    gaps = [ours[task] - theirs[task] for task in ours]
    half = stats.t.ppf(0.975, len(gaps) - 1) * stdev(gaps) / math.sqrt(len(gaps))
    return fmean(gaps), fmean(gaps) - half, fmean(gaps) + half


def mean_revision(row: Record) -> float:
    return fmean(row["scores"])


def chosen(row: Record) -> float:
    """The held-out score of the revision that is best on the scoring rows. Ties are averaged."""
    pairs = zip(row["scoring"], row["scores"], strict=True)
    return fmean(score for on_scoring, score in pairs if on_scoring == max(row["scoring"]))


def repaired(row: Record) -> float:
    bar = protocol.REPAIRED * row["intact"]
    return fmean(score > row["parent"] and score >= bar for score in row["scores"])


def left_alone(row: Record) -> float:
    return fmean(status == "no_change" for status in row["statuses"])


def tables(split: str) -> dict[str, str]:
    """Each table by its name, in Markdown. An arm without results is left out."""
    rows = {
        arm: [row for seed in seeds for row in read_results(f"{split}/{seed}")]
        for arm, seeds in ARMS.items()
        if all(read_results(f"{split}/{seed}") for seed in seeds)
    }
    whole = {arm: each for arm, each in rows.items() if not arm.startswith(("Base", "Greedy"))}
    made = {
        "gate": _gate(),
        "twins": _twins(whole),
        "repairs": _repairs(whole, "broken"),
        "fresh": _repairs(whole, "fresh"),
        "training": _training(rows),
        "rounds": _rounds(split),
    }
    return {name: _markdown(list(lines)) for name, lines in made.items()}


def page_tables() -> dict[str, str]:
    """Those that README.md has a place for, named as in `test_twins`."""
    made = {f"{split}_{k}": x for split in ("validation", "test") for k, x in tables(split).items()}
    return {name: table for name, table in made.items() if f"<!-- {name} -->" in PAGE.read_text()}


def _gate() -> Iterator[Sequence[object]]:
    """Gate 1, on the training cases whose solver is a real model."""
    real = [row for row in read_results("corpus/first") if " ideal/" not in row["case"]]
    yield "Cases", "Count", "Teacher", "Against", "Its score", "Lead"
    for name, kinds in ("Model twins", ("seed", "plain")), ("Format twins", ("format",)):
        own = [row for row in real if row["kind"] in kinds and row["swapped"] is not None]
        ours, theirs = (fmean(row[key] for row in own) for key in ("score", "swapped"))
        yield name, len(own), ours, "The twin's revision", theirs, f"{ours - theirs:+.2f}"
    recipes = {row["case"].split()[0]: row["recipes"] for row in read_results("recipes")}
    for name, labels in ("Format twins, labels", True), ("Format twins, text", False):
        scores = {task: x for task, x in recipes.items() if ("classifier" in x) == labels}
        own = [x for x in real if x["kind"] == "format" and x["case"].split()[0] in scores]
        tasks = [scores[row["case"].split()[0]] for row in own]
        means = {recipe: fmean(x.get(recipe, 0) for x in tasks) for recipe in tasks[0]}
        ours, best = fmean(row["score"] for row in own), max(means, key=means.__getitem__)
        yield name, len(own), ours, f"`{best}`", means[best], f"{ours - means[best]:+.2f}"


def _twins(arms: dict[str, list[Record]]) -> Iterator[Sequence[object]]:
    yield "Twins", "Proposer", "Parent", "Own traces", "Twin's traces", "Lead (95%)"
    for name, kind in ("Format", "format"), ("Model", "seed"):
        for arm, rows in arms.items():
            if not (own := [row for row in rows if row["kind"] == kind and "twin" in row]):
                continue
            ours, theirs = by_task(own, mean_revision), by_task(own, lambda x: fmean(x["twin"]))
            parent = by_task(own, lambda row: row["parent"])
            yield name, arm, parent, ours, theirs, _interval(ours, theirs)


def _repairs(arms: dict[str, list[Record]], group: str) -> Iterator[Sequence[object]]:
    kinds = {row["kind"]: None for rows in arms.values() for row in rows}
    faults = [kind for kind in kinds if kind.startswith(group)]
    names = (kind.removeprefix(f"{group}: ").capitalize() for kind in faults)
    yield "Proposer", *names, "All", *["Perfect ones left alone"] * (group == "broken")
    for arm, rows in arms.items():
        if any(row["kind"] in faults for row in rows):
            shares = [fmean(repaired(x) for x in rows if x["kind"] == kind) for kind in faults]
            shares.append(fmean(shares))
            if group == "broken":
                shares.append(fmean(left_alone(row) for row in rows if row["kind"] == "perfect"))
            yield arm, *(f"{share:.0%}" for share in shares)


def _training(arms: dict[str, list[Record]]) -> Iterator[Sequence[object]]:
    yield "Proposer", "Failed edits", "One revision", "Best of 8", "Compared with", "Lead (95%)"
    cases = {
        arm: [row for row in rows if "scoring" in row and row["solver"] != "135m"]
        for arm, rows in arms.items()
        if any(row["kind"] == "seed" for row in rows)
    }
    means = {arm: by_task(rows, mean_revision) for arm, rows in cases.items()}
    for arm, rows in cases.items():
        failed = fmean(status == "failed" for row in rows for status in row["statuses"])
        attempt = re.match(r"(?:RL|Greedy SFT) (\d)", arm)
        before = f"SFT {attempt[1]}" if attempt else "Base"
        before = before if before in means and before != arm else "The parent"
        theirs = means.get(before) or by_task(rows, lambda row: row["parent"])
        best = by_task(rows, chosen)
        yield arm, f"{failed:.0%}", means[arm], best, before, _interval(means[arm], theirs)


def _rounds(split: str) -> Iterator[Sequence[object]]:
    numbers = range(1, protocol.ROUNDS + 1)
    yield "Proposer", *(name for n in numbers for name in (f"Round {n}", "Calls"))
    for arm, seeds in {"SmolLM3-3B": ("3b",), **ARMS}.items():
        rows = [row for row in read_results(f"{split}/rounds") if row["arm"] in seeds]
        if {row["arm"] for row in rows} == {*seeds}:
            scores = [f"{fmean(row[f'round_{n}'] for row in rows):.3f}" for n in numbers]
            calls = [round(fmean(row[f"search_calls_{n}"] for row in rows)) for n in numbers]
            yield arm, *(cell for pair in zip(scores, calls, strict=True) for cell in pair)


def _interval(ours: ByTask, theirs: ByTask) -> str:
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*lead(ours, theirs))


def _markdown(rows: Sequence[Sequence[object]]) -> str:
    """A cell that has a value for each task shows their mean."""
    cells = ([fmean(x.values()) if isinstance(x, dict) else x for x in row] for row in rows[1:])
    return pages.table([*map(str, rows[0])], cells)


if __name__ == "__main__":
    PAGE.write_text(pages.fill(PAGE.read_text(), page_tables()))
