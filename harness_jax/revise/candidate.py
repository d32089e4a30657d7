"""Candidates: a proposer's responses, applied and scored, and what later prompts say of them."""

import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal, Self

from harness_jax.harness.edits import Status
from harness_jax.harness.report import excerpt
from harness_jax.harness.source import diff
from harness_jax.harness.trial import Trial, mean_score, read_trial
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import CostSettings

FREE = CostSettings()  # No penalty for calls or tokens.

_MANIFEST = re.compile(r"^[ \t*-]*(FIXES|RISKS)\**:\**[ \t]*(.*)$", re.MULTILINE)
_MAX_CHARS = 1200

EarlyEnding = Literal["", "dropped", "budget"]
"""Why `adapt` stopped scoring a candidate: it could no longer win, or the budget ran out."""


@dataclass(frozen=True)
class Candidate:
    """A response applied to its parent, with its trials. A user's reward function gets one."""

    response: str
    status: Status
    parses: bool
    source: str | None  # None if the edit did not apply.
    error: str = ""  # Why it did not apply, or does not load.
    trials: Sequence[Trial] = ()  # On the scoring questions. Empty unless it loads.
    ended_early: EarlyEnding = ""

    @classmethod
    def from_json(cls, fields: Record) -> Self:
        trials: Record = {"trials": [read_trial(each) for each in fields["trials"]]}
        return cls(**fields | trials)

    @property
    def loads(self) -> bool:
        """Whether its program loaded. It is False until scoring, so before that read `error`."""
        return bool(self.trials or self.ended_early)

    @property
    def score(self) -> float:
        """Eq. 3 on the scoring questions; 0 for a candidate that does not load."""
        return mean_score(self.trials) or 0.0

    @property
    def unavailable(self) -> bool:
        """Whether a fault of ours cost it a trial, so that its score cannot be compared."""
        return any(trial.outcome == "unavailable" for trial in self.trials)

    @property
    def comparable(self) -> bool:
        """Whether it has a score on every scoring question."""
        return self.loads and not (self.unavailable or self.ended_early)

    def objective(self, cost: CostSettings) -> float:
        """The score, less the penalties for its calls and tokens."""
        return statistics.fmean(cost_adjusted_score(trial, cost) for trial in self.trials)

    def record(self, folder: RunFolder) -> Record:
        """Its journal record. The program is saved in `folder`, and named by its digest."""
        fields = asdict(self)
        source = fields.pop("source")
        if not self.ended_early:
            del fields["ended_early"]
        return fields | {
            "harness": None if source is None else folder.save_harness(source),
            "score": None if self.unavailable or self.ended_early else self.score,
        }


def unchanged(source: str, response: str = "NO CHANGE") -> Candidate:
    """A harness as the candidate that leaves it as it is."""
    return Candidate(response, "no_change", True, source)


def cost_adjusted_score(trial: Trial, cost: CostSettings) -> float:
    """A trial's score less its cost. A cached reply costs as much as any, as in deployment."""
    return (trial.score or 0.0) - cost.per_call * trial.model_calls - cost.per_token * trial.tokens


def best(candidates: Sequence[Candidate], cost: CostSettings = FREE) -> Candidate | None:
    """The first comparable candidate with the highest objective."""
    comparable = [each for each in candidates if each.comparable]
    return max(comparable, key=lambda candidate: candidate.objective(cost), default=None)


@dataclass(frozen=True)
class Standing:
    """A candidate of a search, with its result on the scoring questions that it has run."""

    name: str
    source: str  # Empty if its edit did not apply.
    diagnosis: str
    score: float | None
    rows: int
    calls: float  # Per question, as `tokens` is.
    tokens: float
    error: str
    on_front: bool  # Whether it is among those that the next round may revise.

    def line(self) -> str:
        """Its line in the full prompt."""
        result = f"{self.score or 0:.2f} on {self.rows} rows, {self.calls:.2g} calls each"
        about = excerpt(" ".join(self.diagnosis.split()), 300)
        failure = f" Failed: {excerpt(self.error, 200)}" * bool(self.error)
        return f"- {self.name}: {result if self.rows else 'not run'}. {about}".strip() + failure


@dataclass(frozen=True)
class HistoryEntry:
    """One earlier revision. It holds counts from the scoring questions, never their text."""

    change: str  # A diff, or why there is none.
    manifest: str  # What the proposer said that it would fix, and might break.
    result: str


History = tuple[HistoryEntry, ...]


def history_entry(parent: Candidate, revision: Candidate, kept: bool) -> HistoryEntry:
    """The entry for a revision which, if it loads, ran on its parent's questions in order."""
    manifest = "\n".join(f"{name}: {text}" for name, text in _MANIFEST.findall(revision.response))
    if not revision.loads:
        return HistoryEntry(excerpt(revision.error, _MAX_CHARS), manifest, "It did not load.")
    assert parent.source is not None and revision.source is not None
    pairs = zip(parent.trials, revision.trials, strict=False)
    gains = [(new.score or 0) - (old.score or 0) for old, new in pairs]
    result = (
        f"Score {parent.score:.2f} -> {revision.score:.2f}: {sum(gain > 0 for gain in gains)} "
        f"better, {sum(gain < 0 for gain in gains)} worse. {'Kept' if kept else 'Discarded'}."
    )
    change = diff(parent.source, revision.source).split("\n", 2)[-1].rstrip() or "No change."
    return HistoryEntry(excerpt(change, _MAX_CHARS), excerpt(manifest, _MAX_CHARS), result)


def read_history(entries: Iterable[Record]) -> History:
    return tuple(HistoryEntry(**fields) for fields in entries)


def describe_history(history: Sequence[HistoryEntry], shown: int) -> str:
    """The last `shown` entries as text for a prompt, oldest first."""
    numbered = list(enumerate(history, 1))[max(len(history) - shown, 0) :]
    return "\n\n".join(
        "\n".join(filter(None, [f"Revision {number}. {each.result}", each.manifest, each.change]))
        for number, each in numbered
    )
