"""A table with its Markdown and text forms, and the tables of costs and of mistakes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from harness_jax.harness.report import excerpt
from harness_jax.report.snapshot import Batch
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import printable
from harness_jax.tasks.graders.fields import FieldTally, tally

_Tallies = Sequence[dict[str, FieldTally]]  # For each batch, by the field's name.

_ALWAYS = {"trials": "Trials", "model": "Solver calls", "tokens": "Solver tokens"}
_IF_USED = {"python": "Python runs", "retrieve": "Retrievals", "tool": "Tool calls"}
_SPLITS = {"feedback": "Feedback", "scoring": "Scoring", "heldout": "Held-out"}
_METERED = (
    "As each trial was metered. A reply that trials shared, or that came from the cache, counts "
    "for each of them, though it was paid for once. Calls that the journal lacks are left out."
)

_TRAINING_COSTS = {
    "updates": "Updates",
    "attempts": "Finished attempts",
    "lost_attempts": "Attempts lost to outages",
    "discarded_groups": "Discarded groups",
    "retrospections": "Retrospections",
    "sampled_tokens": "Tokens written in attempts",
    "prompt_tokens": "Tokens in their prompts",
    "learnt_tokens": "Tokens learnt from",
}
_RENAMED = {"tokens": "solver_tokens", "model_calls": "solver_calls"}

_MOST_FIELDS = 50
_MOST_CONFUSIONS = 15
_CHARS = 80
_TERMINAL_CHARS = 30
_MARKUP = re.compile(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class ReportTable:
    """A table with a title and a note. web/parts.html gives its HTML."""

    title: str
    rows: Sequence[Sequence[object]]  # Of text and whole numbers. The header comes first.
    note: str = ""
    labels: int = 1  # Columns of text, which come before those of figures.

    def markdown(self) -> str:
        header, *body = self._aligned(escape)
        rule = [(":" * (n >= self.labels)).rjust(len(text), "-") for n, text in enumerate(header)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))

    def text(self) -> str:
        """The rows, for a terminal."""
        rows = self._aligned(lambda cell: shortened(cell, _TERMINAL_CHARS))
        return "\n".join("  ".join(row) for row in rows)

    def _aligned(self, show: Callable[[str], str]) -> list[tuple[str, ...]]:
        columns = []
        for place, column in enumerate(zip(*self.rows, strict=True)):
            cells = [show(str(cell)) for cell in column]
            pad, width = str.ljust if place < self.labels else str.rjust, max(3, *map(len, cells))
            columns.append([pad(cell, width) for cell in cells])
        return list(zip(*columns, strict=True))


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def shortened(text: str, limit: int) -> str:
    """One line of at most `limit` characters. The middle goes, since names differ at the ends."""
    line = one_line(text)
    return line if len(line) <= limit else f"{line[: (limit - 1) // 2]}…{line[-(limit // 2) :]}"


def escape(text: str) -> str:
    """One line that Markdown shows as it is."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def trial_costs(batches: Sequence[Batch], title: str = "Trials on record") -> list[ReportTable]:
    """A table of the calls and tokens of trials by split, or none without batches."""
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for batch in batches:
        used[batch.split] += batch.used
    rows = {name: used[split] for split, name in _SPLITS.items() if split in used}
    total = rows["Total"] = sum(rows.values(), Counter())
    units = _ALWAYS | {unit: name for unit, name in _IF_USED.items() if total[unit]}
    lines = [[name, *(counts[unit] for unit in units)] for name, counts in rows.items()]
    return [ReportTable(title, [["Questions", *units.values()], *lines], _METERED)] * bool(batches)


def totals(updates: Sequence[Mapping[str, float]], evaluations: Iterable[Record] = ()) -> Record:
    """A training run's costs, from each update's metrics. They include all that is under cost/."""
    counts: Counter[str] = Counter(dict.fromkeys(_TRAINING_COSTS, 0))
    seconds: dict[str, float] = {}
    for metrics in updates:
        spent = {_RENAMED.get(name, name): x for name, x in _under("cost/", metrics).items()}
        begun, lost = spent.pop("responses", 0), metrics.get("missing_rewards", 0)
        spent |= {"updates": 1, "attempts": begun - lost, "lost_attempts": lost}
        spent["sampled_tokens"] = begun * metrics.get("response_tokens", 0)
        spent["learnt_tokens"] = metrics.get("tokens", 0)
        counts.update({name: round(x) for name, x in spent.items()})
        seconds |= {name: seconds.get(name, 0) + x for name, x in _under("time/", metrics).items()}
    for evaluation in evaluations:
        tokens = [each["tokens"] for each in evaluation["problems"]]
        counts.update(evaluation_attempts=len(tokens), evaluation_tokens=sum(tokens))
        seconds["evaluation"] = seconds.get("evaluation", 0) + evaluation["seconds"]
    return {**counts, "seconds": seconds}


def training_costs_table(costs: Record) -> ReportTable:
    titles = {name: name.replace("_", " ").capitalize() for name in costs} | _TRAINING_COSTS
    rows = [["What", "In all"], *([titles[k], n] for k, n in costs.items() if k != "seconds")]
    rows += [[f"Time: {phase}", duration(x)] for phase, x in costs["seconds"].items()]
    note = "Attempts include those of discarded groups. Groups run side by side, so times overlap."
    return ReportTable("Ledger", rows, note)


def _under(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {name.removeprefix(prefix): x for name, x in metrics.items() if name.startswith(prefix)}


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def confusion_tables(batches: Sequence[Batch], task: str = "") -> list[ReportTable]:
    """Accuracy by field and the commonest confusions, with a column for each batch."""
    scored = [[t for t in batch.trials if t["score"] is not None] for batch in batches]
    by_field = any(trial.get("fields") for trials in scored for trial in trials)
    if not (by_field or (scored and _are_labels(scored[-1]))):
        return []
    marks = (lambda trial: trial.get("fields", ())) if by_field else _as_one_field
    tallies = [{field.name: field for field in tally(map(marks, trials))} for trials in scored]
    titles = [batch.title for batch in batches]
    if len(set(map(len, scored))) > 1:  # Their counts do not compare without their sizes.
        titles = [f"{t} ({len(trials):,} trials)" for t, trials in zip(titles, scored, strict=True)]
    tables = [_accuracy(titles, tallies)] if by_field else []
    tables += _confusions(titles, tallies, by_field)
    return [replace(table, title=f"{table.title}: {task}") for table in tables] if task else tables


def _are_labels(trials: Sequence[Record]) -> bool:
    """Whether the gold answers recur, without which confusions say nothing."""
    expected = [*{trial["question"]: trial["expected"] for trial in trials}.values()]
    return None not in expected and 1 < len(set(expected)) <= len(expected) / 3


def _as_one_field(trial: Record) -> list[tuple[str, str, str, bool]]:
    given = (trial["answer"] or "").strip() if trial["outcome"] == "ok" else f"({trial['outcome']})"
    return [("answer", trial["expected"] or "", given, trial["score"] >= 1)]


def _accuracy(titles: Sequence[str], tallies: _Tallies) -> ReportTable:
    names = [*dict.fromkeys(name for each in reversed(tallies) for name in each)]
    rows = [
        [excerpt(name, _CHARS), *(f"{t[name].accuracy:.2f}" if name in t else "" for t in tallies)]
        for name in names[:_MOST_FIELDS]
    ]
    note = f"The first {len(rows)} of {len(names):,} fields." * (len(rows) < len(names))
    return ReportTable("Accuracy by field", [["Field", *titles], *rows], note)


def _confusions(titles: Sequence[str], tallies: _Tallies, by_field: bool) -> Iterator[ReportTable]:
    counts = [
        Counter({(f.name, *pair): n for f in each.values() for *pair, n in f.confusions})
        for each in tallies
    ]
    recurring = {key for each in counts for key, times in each.items() if times > 1}
    keys = sorted({*counts[-1], *recurring}, key=lambda k: ([-c[k] for c in reversed(counts)], k))
    shown, first = keys[:_MOST_CONFUSIONS], 0 if by_field else 1
    labels = ["Field", "Expected", "Given"][first:]
    rows = [
        [*(excerpt(text, _CHARS) or "(nothing)" for text in key[first:]), *(c[key] for c in counts)]
        for key in shown
    ]
    note = f"The {len(shown)} commonest of {len(keys):,}." * (len(shown) < len(keys))
    if rows:
        yield ReportTable("Confusions", [[*labels, *titles], *rows], note, len(labels))
