"""What a page shows. Each command's journal is read into this one form."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from harness_jax.adapt.findings import count
from harness_jax.episode import Step
from harness_jax.harness import edits
from harness_jax.harness.report import excerpt
from harness_jax.harness.source import diff
from harness_jax.report.snapshot import Batch, PairedTrials, Snapshot
from harness_jax.report.tables import ReportTable
from harness_jax.runs.journal import Record
from harness_jax.stats import direction

_Point = tuple[float, float]

MAX_POINTS = 400
_CAUSE_CHARS = 300
_ADDRESS = re.compile(r"@https?://\S+", re.IGNORECASE)  # An error names its endpoint as NAME@URL.

_State = Literal["start", "kept", "scored", "dropped", "unchanged", "failed"]

_Tone = Literal["good", "bad", "plain"]

_TONES: dict[str, _Tone] = {"better": "good", "worse": "bad", "noise": "plain"}
_FEWEST_QUESTIONS = 6  # Five that all improve would still do so by chance once in 16 runs.


@dataclass(frozen=True)
class Figure:
    """One large number at the top of the page."""

    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Gain:
    """A gain in held-out score, with its 95% interval and the p-value of its paired test."""

    label: str
    value: float
    low: float
    high: float
    questions: int
    p_value: float
    above_constant: bool = True  # If not, a gain is no success.

    @property
    def tone(self) -> _Tone:
        tone = _TONES[direction((self.low, self.high), self.p_value)]
        return "plain" if tone == "good" and not self.above_constant else tone

    @property
    def verdict(self) -> str:
        if self.questions < _FEWEST_QUESTIONS:
            return f"With {count(self.questions, 'question')}, no gain can be told from noise."
        if self.tone == "plain" and direction((self.low, self.high), self.p_value) == "better":
            return "That is no success: a constant answer does as well or better."
        if self.tone == "plain" and not self.low <= 0 <= self.high:
            return (
                f"That is within noise: the exact paired test gives p = {self.p_value:.3f}. "
                "With so few changes, the interval is too narrow."
            )
        return {
            "good": "The gain is more than noise: its 95% interval is above zero.",
            "bad": "The loss is more than noise: its 95% interval is below zero.",
            "plain": "That is within noise: the 95% interval of the gain includes zero.",
        }[self.tone]

    @property
    def interval(self) -> str:
        return f"{self.low:+z.2f} to {self.high:+z.2f}"


@dataclass(frozen=True)
class Conclusion:
    """The top of the page: the run's result in words and figures."""

    headline: str
    verdict: str
    tone: _Tone = "plain"
    figures: Sequence[Figure] = ()
    gains: Sequence[Gain] = ()


@dataclass(frozen=True)
class FinalHarness:
    """The harness that a run gives its user."""

    title: str
    source: str
    note: str


@dataclass(frozen=True)
class Change:
    """The difference between the first harness and the last."""

    reasons: Sequence[tuple[str, str]]  # Each kept revision's name and diagnosis.
    diff: str


@dataclass(frozen=True)
class ChartSeries:
    """One line or set of dots in a chart."""

    name: str
    points: Sequence[_Point]
    style: Literal["line", "dots", "baseline", "numbered"] = "line"  # The last is one point.

    @functools.cached_property
    def drawn(self) -> Sequence[_Point]:
        """The points to draw. Neighbouring points of a long line are averaged."""
        stride = math.ceil(len(self.points) / MAX_POINTS)
        if stride < 2 or self.style == "dots":
            return self.points
        runs = (self.points[n : n + stride] for n in range(0, len(self.points), stride))
        return [(fmean(x for x, _ in run), fmean(y for _, y in run)) for run in runs]


@dataclass(frozen=True)
class Axis:
    """A chart's range of values in one direction."""

    low: float
    high: float
    ticks: Sequence[float]

    def percent(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Chart:
    """Some series on shared axes."""

    title: str
    across: str  # What the horizontal axis counts.
    series: Sequence[ChartSeries]
    note: str = ""
    wide: bool = False

    @property
    def points(self) -> list[_Point]:
        return [point for series in self.series for point in series.drawn]

    @functools.cached_property
    def x(self) -> Axis:
        values = [x for series in self.series for x, _ in series.points]
        low, high = min(values), max(values)
        ticks = [tick for tick in _ticks(low, high, 6, least=1) if low <= tick <= high]
        margin = 0.03 * (high - low) or 1
        return Axis(low - margin, high + margin, ticks)

    @functools.cached_property
    def y(self) -> Axis:
        return axis_through_zero([y for _, y in self.points])


def axis_through_zero(values: Sequence[float]) -> Axis:
    """An axis that includes zero, since a narrower one makes noise look like a change."""
    low, high = min(0, *values), max(0, *values)
    ticks = _ticks(low, high if high - low > 1e-30 else low + 1, 4)
    return Axis(ticks[0], ticks[-1], ticks)


def _ticks(low: float, high: float, most: int, least: float = 0) -> list[float]:
    """Round numbers that span the range, about `most` steps from first to last."""
    rough = max((high - low) / most, least)
    unit = 10.0 ** math.floor(math.log10(rough))
    steps = (1, 2, 5, 10) if least else (1, 2, 2.5, 5, 10)
    step = next(unit * each for each in steps if unit * each >= rough * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [n * step for n in range(first, last + 1)]


@dataclass(frozen=True)
class RevisionNode:
    """One harness in a tree of revisions."""

    name: str
    state: _State
    score: float | None
    source: str
    diff: str = ""
    diagnosis: str = ""
    response: str = ""
    error: str = ""
    batches: Sequence[Batch] = ()  # The first gave the score.
    comparison: PairedTrials | None = None
    facts: Mapping[str, str] = field(default_factory=dict)
    reward: float | None = None

    @property
    def cost(self) -> str:
        """The solver's calls and tokens for each question, in words."""
        if not self.batches:
            return ""
        if not self.batches[0].used["model"]:
            return "no solver calls"
        calls, tokens = self.batches[0].cost
        return f"{round(calls, 1):g} call{'s' * (round(calls, 1) != 1)}, {tokens:,.0f} tokens"


@dataclass(frozen=True)
class Lineage:
    """A tree of revisions. Each one's parent is the last start or kept revision before it."""

    title: str
    revisions: Sequence[RevisionNode]


def start_node(name: str, source: str, *batches: Batch | None) -> RevisionNode:
    known = [batch for batch in batches if batch]
    return RevisionNode(name, "start", known[0].score if known else None, source, batches=known)


def revision_node(
    run: Snapshot,
    name: str,
    parent: str,
    candidate: Record,
    batches: Sequence[Batch | None],
    comparison: PairedTrials | None,
    facts: Mapping[str, str],
) -> RevisionNode:
    """The node for what `Candidate.record` stored. `parent` is a harness's digest."""
    state: _State = "dropped" if candidate.get("ended_early") else "scored"
    if candidate["error"] or not candidate["harness"]:
        state = "failed"
    elif candidate["harness"] == parent:
        state = "unchanged"
    source = run.harness(candidate["harness"]) if candidate["harness"] else ""
    known = [batch for batch in batches if batch]
    return RevisionNode(
        name,
        state,
        known[0].score if known and state != "dropped" else None,
        source,
        source and diff_body(run.harness(parent), source),
        edits.apply("", candidate["response"]).diagnosis,
        candidate["response"],
        without_address(candidate["error"]),
        known,
        comparison,
        facts,
    )


def kept_last(nodes: Sequence[RevisionNode], record: Record, parent: str) -> list[RevisionNode]:
    """A stored round's nodes. The kept one is marked, and comes last, just above its children."""
    for place, each in enumerate(record["candidates"]):
        if each["score"] is not None and each["harness"] == record["kept"] != parent:
            return [*nodes[:place], *nodes[place + 1 :], replace(nodes[place], state="kept")]
    return list(nodes)


def diff_body(old: str, new: str) -> str:
    """A unified diff without its two lines of file names."""
    return diff(old, new).split("\n", 2)[-1].removesuffix("\n")


@dataclass(frozen=True)
class Transcript:
    """An episode as the page shows it."""

    title: str
    outcome: str
    problem: str
    instruction: str
    steps: Sequence[Step]
    verifier: str  # What it printed.


@dataclass(frozen=True)
class ReportData:
    """Everything on a page. Sections that are empty are left out."""

    title: str
    facts: Mapping[str, object]  # Those that are empty are not shown.
    finished: bool
    conclusion: Conclusion
    problems: Sequence[str] = ()  # What makes the run unhealthy. They stand above the figures.
    warnings: Sequence[str] = ()
    final: FinalHarness | None = None
    change: Change | None = None
    charts: Sequence[Chart] = ()
    scores: Sequence[ReportTable] = ()
    fields: Sequence[ReportTable] = ()  # Accuracy by field, and confusions.
    lineages: Sequence[Lineage] = ()
    transcripts: Sequence[Transcript] = ()
    comparisons: Sequence[PairedTrials] = ()  # Beside those of the revisions.
    batches: Sequence[Batch] = ()
    main_batch: Batch | None = None  # The list of trials opens on it, and shows all of it.
    cost: Sequence[ReportTable] = ()
    limits: Sequence[str] = ()  # What the page leaves out.


def commonest_failure(revisions: Iterable[RevisionNode]) -> str:
    """A sentence on why revisions failed, after a space, or nothing if none did."""
    causes = Counter(each.error.strip() for each in revisions if each.error)
    return "".join(
        f" The commonest cause: {excerpt(cause, _CAUSE_CHARS)}"
        for cause, _ in causes.most_common(1)
    )


def movement(before: float, after: float, digits: int = 2) -> str:
    old, new = f"{before:z.{digits}f}", f"{after:z.{digits}f}"
    if old == new:
        return f"stayed at {old}"
    return f"{'rose' if after > before else 'fell'} from {old} to {new}"


def without_address(error: str) -> str:
    return _ADDRESS.sub("", error)


def short_name(spec: str) -> str:
    """A task's or a model's name without folders or an address, since pages are shared."""
    name, mark, options = re.sub("@https?://.*", "", spec).partition("?")
    kind, colon, path = name.rpartition(":")
    return f"{kind}{colon}{path.rstrip('/').rpartition('/')[2]}{mark}{options}"


def task_names(specs: Iterable[str]) -> str:
    """The tasks' short names, or their number if they are many."""
    names = [*dict.fromkeys(map(short_name, specs))]
    return ", ".join(names) if len(names) < 4 else count(len(names), "task")
