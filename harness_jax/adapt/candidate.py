"""A proposer's response, applied and scored."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from harness_jax.harness.edits import Status
from harness_jax.harness.trial import Trial, mean_score, read_trial
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record


@dataclass(frozen=True)
class Candidate:
    """A user's reward function gets one of these, so its fields are public."""

    response: str
    status: Status
    parses: bool
    source: str | None  # None if the edit did not apply.
    error: str = ""  # Why it did not apply, or does not load.
    trials: Sequence[Trial] = ()  # On the scoring questions. Empty unless it loads.

    @classmethod
    def from_json(cls, fields: Record) -> Self:
        trials: Record = {"trials": [read_trial(each) for each in fields["trials"]]}
        return cls(**fields | trials)

    @property
    def loads(self) -> bool:
        return bool(self.trials)

    @property
    def score(self) -> float:
        """Eq. 3 on the scoring questions; 0 for a candidate that does not load."""
        return mean_score(self.trials) or 0.0

    @property
    def unavailable(self) -> bool:
        """A fault of ours cost it a trial, so its score cannot be compared with another's."""
        return any(trial.outcome == "unavailable" for trial in self.trials)

    def record(self, folder: RunFolder) -> dict[str, Any]:
        """Its journal entry, which names the program that it stores in `folder`."""
        fields = asdict(self)
        source = fields.pop("source")
        return fields | {
            "harness": None if source is None else folder.save_harness(source),
            "score": None if self.unavailable else self.score,
        }


def best(candidates: Sequence[Candidate]) -> Candidate | None:
    """The first with the highest score, among those that load and lost no trial to an outage."""
    comparable = [each for each in candidates if each.loads and not each.unavailable]
    return max(comparable, key=lambda candidate: candidate.score, default=None)
