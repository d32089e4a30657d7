"""What a page says. Each command's journal is read into this one form, as plain text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harness_jax.adapt.findings import FEWEST
from harness_jax.report.batches import Batch, Comparison
from harness_jax.report.charts import Chart
from harness_jax.report.revisions import Lineage

Tone = Literal["good", "bad", "plain"]


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Gain:
    """In held-out score, with its 95% interval."""

    label: str
    value: float
    low: float
    high: float
    questions: int

    @property
    def tone(self) -> Tone:
        if self.questions < FEWEST or self.low <= 0 <= self.high:
            return "plain"
        return "good" if self.low > 0 else "bad"

    @property
    def verdict(self) -> str:
        if self.questions < FEWEST:
            return f"With {count(self.questions, 'question')}, no gain can be told from noise."
        return {
            "good": "The gain is more than noise: its 95% interval is above zero.",
            "bad": "The loss is more than noise: its 95% interval is below zero.",
            "plain": "That is within noise: the 95% interval of the gain includes zero.",
        }[self.tone]

    @property
    def interval(self) -> str:
        return f"{self.low:+z.2f} to {self.high:+z.2f}"


@dataclass(frozen=True)
class Answer:
    """The top of the page."""

    headline: str
    verdict: str
    tone: Tone = "plain"
    figures: Sequence[Figure] = ()
    gains: Sequence[Gain] = ()


@dataclass(frozen=True)
class Change:
    """From the first harness to the last."""

    reasons: Sequence[tuple[str, str]]  # Each kept revision's name and diagnosis.
    diff: str


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Sequence[str | int]]  # The header comes first.
    note: str = ""
    labels: int = 1  # Columns of text, which come before those of figures.


@dataclass(frozen=True)
class Exchange:
    thought: str
    reply: str
    observation: str
    error: bool


@dataclass(frozen=True)
class Transcript:
    title: str
    outcome: str
    problem: str
    instruction: str
    steps: Sequence[Exchange]
    verifier: str  # What it printed.


@dataclass(frozen=True)
class Story:
    title: str
    facts: Mapping[str, object]  # Those that are empty are not shown.
    finished: bool
    answer: Answer
    warnings: Sequence[str] = ()
    change: Change | None = None
    charts: Sequence[Chart] = ()
    scores: Sequence[Table] = ()
    fields: Sequence[Table] = ()
    lineages: Sequence[Lineage] = ()
    transcripts: Sequence[Transcript] = ()
    comparisons: Sequence[Comparison] = ()  # Beside those of the revisions.
    batches: Sequence[Batch] = ()
    cost: Sequence[Table] = ()
    limits: Sequence[str] = ()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def movement(before: float, after: float, digits: int = 2) -> str:
    old, new = f"{before:z.{digits}f}", f"{after:z.{digits}f}"
    if old == new:
        return f"stayed at {old}"
    return f"{'rose' if after > before else 'fell'} from {old} to {new}"


def short_name(spec: str) -> str:
    """Of a task or a model, without folders or an address: a page is for showing to others."""
    name, mark, options = re.sub("@https?://.*", "", spec).partition("?")
    kind, colon, path = name.rpartition(":")
    return f"{kind}{colon}{path.rstrip('/').rpartition('/')[2]}{mark}{options}"
