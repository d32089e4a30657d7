"""The rounds, spending and result of `adapt` as typed records, and their form in the journal.

Fields have the names of their keys in the journal and in `--json`. There, the parts of a result
are flattened into one object.
"""

import functools
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from statistics import fmean
from typing import Any, Self

from harness_jax.harness.trial import Trial, read_trial
from harness_jax.revise.candidate import EarlyEnding, History
from harness_jax.runs.journal import Record
from harness_jax.settings import BudgetSettings
from harness_jax.tasks.constant import Constant

_field_types = functools.cache(typing.get_type_hints)


def read_as(kind: Any, value: Any) -> Any:
    """A JSON value as the type `kind`. Keys that a dataclass lacks are ignored."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # With None.
        return None if value is None else read_as(arguments[0], value)
    if origin in (Sequence, tuple):
        items = [read_as(arguments[0], each) for each in value]
        return tuple(items) if origin is tuple else items
    if origin is Mapping:
        return {key: read_as(arguments[1], each) for key, each in value.items()}
    if kind is Trial:
        return read_trial(value)
    if isinstance(kind, type) and is_dataclass(kind):
        kinds = _field_types(kind).items()
        return kind(**{name: read_as(own, value[name]) for name, own in kinds if name in value})
    return value


@dataclass
class Account:
    """What one role's model has used over all of a run's starts."""

    model: str
    calls: int = 0  # Paid for.
    cached: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0  # During which a call was under way.

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def add(self, calls: int, prompt_tokens: int, completion_tokens: int) -> None:
        self.calls += calls
        self.prompt_tokens += prompt_tokens
        self.completion_tokens += completion_tokens


@dataclass(frozen=True)
class Spending:
    """What a run has spent over all of its starts."""

    seconds: float
    roles: Mapping[str, Account]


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


@dataclass(frozen=True, kw_only=True)
class RoundRecord:
    """A stored round, whose harnesses are named by digest. The portfolio's number is -1."""

    number: int
    parent: str
    kept: str
    parent_scores: Sequence[float]
    kept_scores: Sequence[float | None]
    parent_trials: Sequence[Trial] = ()  # Without halving, only the first round has them.
    feedback: Sequence[Trial]
    candidates: Sequence[CandidateRecord]
    history: History
    budget: BudgetSettings | None = None
    of_rounds: int | None = None  # How many rounds the run was to have at that time.
    search_calls: int = 0  # The solver calls of the search so far, cached or not.
    json: Record = field(repr=False)  # The whole record, with what only the report reads.

    @classmethod
    def from_json(cls, record: Record) -> Self:
        numbered = enumerate(record["candidates"])
        named = [each | {"name": candidate_name(record, place)} for place, each in numbered]
        return read_as(cls, record | {"candidates": named, "json": record})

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


@dataclass(frozen=True)
class StopRecord:
    """A stop of the search, for lack of budget."""

    rounds: int  # How many were finished.
    budget: BudgetSettings
    reason: str
    round: RoundRecord | None  # The one that was cut short, if any of it is worth keeping.
    number: int  # That round's.
    of_rounds: int | None = None

    @classmethod
    def from_json(cls, record: Record) -> Self:
        stop = read_as(cls, {"number": record["rounds"]} | record | {"round": None})
        return replace(stop, round=record["round"] and RoundRecord.from_json(record["round"]))

    def to_json(self) -> Record:
        return asdict(replace(self, round=None)) | {"round": self.round and self.round.json}


@dataclass(frozen=True)
class NamedRow:
    """A row of the task, for a message."""

    row: str | None  # Its place in the user's file.
    question: str


@dataclass(frozen=True)
class Leak:
    """Why the held-out score is void."""

    cause: str  # "duplicates", or what holds the rows: "seed", "final", "tools" or "corpus".
    rows: Sequence[NamedRow]


@dataclass(frozen=True)
class RefusedRow(NamedRow):
    """A row that the provider refused."""

    harnesses: Sequence[str]  # For which of "seed" and "final".
    left_out: bool
    detail: str


@dataclass(frozen=True)
class MeanCost:
    """A harness's solver calls and tokens per question."""

    calls: float
    tokens: float

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Self:
        calls, tokens = [t.model_calls for t in trials], [t.tokens for t in trials]
        return cls(fmean(calls or [0]), fmean(tokens or [0]))


@dataclass(frozen=True)
class WiderScore:
    """A score on more held-out questions than the comparison took."""

    score: float
    questions: int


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
    constant: Constant | None
    solver_share: float  # Of questions, those on which the final harness called the model.
    seed_cost: MeanCost
    final_cost: MeanCost
    baselines: Mapping[str, float | None] = field(default_factory=dict)
    outside_labels: int | None = None  # Answers that are none of the task's labels.
    all_heldout: WiderScore | None = None  # If the final harness makes no call.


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
    budget: BudgetSettings
    spent: Spending
    comparison_calls: int = 0  # Paid for by all of the run's held-out comparisons.

    @classmethod
    def from_json(cls, record: Record) -> Self:
        heldout = None if record["heldout_void"] else record
        return read_as(cls, record | {"scoring": record, "copying": record, "heldout": heldout})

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
