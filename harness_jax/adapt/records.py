"""The rounds and the result of `adapt` as typed records, and their form in the journal.

Fields have the names of their keys in the journal and in `--json`. There, the parts of a result
are flattened into one object.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Self, TypedDict, TypeVar

from harness_jax.harness.trial import Trial, read_trial
from harness_jax.revise.candidate import EarlyEnding, History, read_history
from harness_jax.runs.journal import Record

T = TypeVar("T")


@dataclass(frozen=True)
class CandidateRecord:
    """One candidate of a stored round."""

    name: str
    harness: str | None  # A digest. None if its edit did not apply.
    status: str
    error: str
    diagnosis: str
    ended_early: EarlyEnding
    trials: Sequence[Trial]


@dataclass(frozen=True)
class RoundRecord:
    """A stored round, whose harnesses are named by digest. The portfolio's number is -1."""

    number: int
    parent: str
    kept: str
    parent_scores: Sequence[float]
    kept_scores: Sequence[float | None]
    parent_trials: Sequence[Trial]  # Without halving, only the first round has them.
    feedback: Sequence[Trial]
    candidates: Sequence[CandidateRecord]
    history: History
    of_rounds: int | None  # How many rounds the run was to have at that time.
    search_calls: int  # The solver calls of the search so far, cached or not.
    json: Record = field(repr=False)  # The whole record, with what only the report reads.

    @classmethod
    def from_json(cls, record: Record) -> Self:
        def candidate(place: int, each: Record) -> CandidateRecord:
            name, trials = candidate_name(record, place), [*map(read_trial, each["trials"])]
            return _read(CandidateRecord, each | {"name": name, "trials": trials})

        return cls(
            **{k: record[k] for k in ("number", "parent", "kept", "parent_scores", "kept_scores")},
            parent_trials=[*map(read_trial, record.get("parent_trials", ()))],
            feedback=[*map(read_trial, record["feedback"])],
            candidates=[candidate(*each) for each in enumerate(record["candidates"])],
            history=read_history(record["history"]),
            of_rounds=record.get("of_rounds"),
            search_calls=record.get("search_calls", 0),
            json=record,
        )

    @property
    def kept_parent(self) -> bool:
        return self.kept == self.parent

    @property
    def scoring_trials(self) -> list[tuple[str, Sequence[Trial]]]:
        """The parent and each candidate, by digest, with its trials."""
        tried = [(each.harness, each.trials) for each in self.candidates if each.harness]
        return [(self.parent, self.parent_trials), *tried]


def candidate_name(record: Record, place: int) -> str:
    """The name of a candidate in a round's JSON: its recipe's, or else "revision 1.2"."""
    name = record["candidates"][place].get("name")
    return str(name or f"revision {record['number'] + 1}.{place + 1}")


class NamedRow(TypedDict):
    """A row of the task, for a message."""

    row: str | None  # Its place in the user's file.
    question: str


class Leak(TypedDict):
    """Why the held-out score is void."""

    cause: str  # "duplicates", or what holds the rows: "seed", "final", "tools" or "corpus".
    rows: list[NamedRow]


class RefusedRow(NamedRow):
    """A row that the provider refused."""

    harnesses: list[str]  # For which of "seed" and "final".
    left_out: bool
    detail: str


@dataclass(frozen=True)
class Finalist:
    """One of the search's best harnesses. Its calls and tokens are per question."""

    name: str
    score: float
    rows: int
    calls: float
    tokens: float
    file: str  # Within the workdir.


@dataclass(frozen=True)
class ScoringFindings:
    """The starting and the final harness on the scoring rows. None if no round has run."""

    seed_scoring: float | None = None
    final_scoring: float | None = None
    final_scoring_interval: Sequence[float] | None = None
    scoring_refused: Sequence[RefusedRow] = ()


@dataclass(frozen=True)
class CopyFindings:
    """The rows whose text is in the final harness."""

    copied_rows: Sequence[str]
    copied_counts: Mapping[str, int]  # By split.
    lookup_table: bool


@dataclass(frozen=True)
class HeldoutFindings:
    """The starting and the final harness on the held-out rows. Intervals are 95%."""

    verdict: str  # "better", "worse", "noise", "unchanged" or "no_better_than_constant".
    too_small: bool
    heldout_questions: int  # Those that count.
    heldout_quoted: Sequence[NamedRow]  # Left out, since a harness has their wording.
    heldout_unavailable: int  # Questions lost to an outage.
    heldout_unaffordable: int  # Questions that the budget left out.
    heldout_refused: Sequence[RefusedRow]
    heldout_grader_faults: int
    heldout_cut_off: int  # Trials with a reply that reached `max_tokens`.
    final_cut_off: int  # Those of the final harness.
    seed_heldout: float
    final_heldout: float
    seed_strict: float
    final_strict: float
    final_heldout_interval: Sequence[float]
    gain_interval: Sequence[float]
    gain_p_value: float
    constant: Record | None  # The best constant `answer`, with its `score` and `strict`.
    solver_share: float  # Of questions, those on which the final harness called the model.
    seed_cost: Mapping[str, float]  # `calls` and `tokens` per question.
    final_cost: Mapping[str, float]
    baselines: Mapping[str, float | None] = field(default_factory=dict)
    outside_labels: int | None = None  # Answers that are none of the task's labels.
    all_heldout: Record | None = None  # The `score` on more `questions`, if they cost no call.


@dataclass(frozen=True, kw_only=True)
class ResultRecord:
    """The result of a run. It has either `heldout` or `heldout_void`."""

    rounds: int
    final: str  # A digest.
    stopped: str  # A sentence, if the budget ended the search.
    ended: str = ""  # "rounds", "portfolio", "perfect", "plateau" or "budget".
    still_rising: bool = False
    finalists: Sequence[Finalist] = ()
    scoring: ScoringFindings
    copying: CopyFindings
    heldout: HeldoutFindings | None
    heldout_void: Leak | None
    heldout_duplicates: int  # Rows left out for having a near-duplicate in another split.
    heldout_looks: int  # At how many stages of the run the held-out rows were scored.
    budget: Record
    spent: Record  # As `BudgetTracker.record` gives it.
    comparison_calls: int = 0  # Paid for by all of the run's held-out comparisons.

    @classmethod
    def from_json(cls, record: Record) -> Self:
        parts = {
            "finalists": [Finalist(**each) for each in record["finalists"]],
            "scoring": _read(ScoringFindings, record),
            "copying": _read(CopyFindings, record),
            "heldout": None if record["heldout_void"] else _read(HeldoutFindings, record),
        }
        return _read(cls, record | parts)

    def to_json(self) -> Record:
        record = asdict(self)
        heldout = record.pop("heldout") or _void_json()
        parts = record.pop("scoring") | record.pop("copying") | heldout
        return record | parts


def _void_json() -> Record:
    """The keys of `HeldoutFindings` for a result without a score. Its figures are None."""
    keys = (each.name for each in fields(HeldoutFindings) if each.name != "final_cut_off")
    counts = ("questions", "unavailable", "unaffordable", "grader_faults", "cut_off")
    return {
        **dict.fromkeys(keys),
        **{f"heldout_{name}": 0 for name in counts},
        "verdict": "void",
        "too_small": False,
        "heldout_quoted": [],
        "heldout_refused": [],
        "final_heldout_interval": [None, None],
        "gain_interval": [None, None],
        "baselines": {"constant": None},
    }


def _read(kind: type[T], record: Record) -> T:
    """A dataclass from those keys of a record that are its fields."""
    names = inspect.signature(kind).parameters
    return kind(**{name: record[name] for name in names if name in record})
