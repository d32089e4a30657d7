"""One round of revision: a parent and its candidates, scored on the same questions (Eq. 4)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from harness_jax.errors import UnavailableError
from harness_jax.revise.candidate import FREE, Candidate, best
from harness_jax.revise.history import History, entry
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import CostSettings


@dataclass(frozen=True)
class Round:
    context: Context
    parent: Candidate
    candidates: Sequence[Candidate]
    always_move: bool = False  # QA's rule: to the best that loads, even below the parent.
    cost: CostSettings = FREE

    @property
    def kept(self) -> Candidate:
        """Eq. 7: the best candidate, if it beats the parent. A tie keeps the parent."""
        child = best(self.candidates, self.cost)
        if child and self.always_move:
            return child
        return best([self.parent, *self.candidates], self.cost) or self.parent

    @property
    def history(self) -> History:
        """The context's, and then this round's best candidate, or else its first failure."""
        failed = next((each for each in self.candidates if each.error), None)
        told = best(self.candidates, self.cost) or failed
        if told is None:
            return self.context.history
        return (*self.context.history, entry(self.parent, told, kept=told is self.kept))

    def require_scored(self) -> None:
        """An outage must not use up a round."""
        parent = self.parent
        revised = [each for each in self.candidates if each.loads and each.source != parent.source]
        if parent.unavailable or (revised and all(each.unavailable for each in revised)):
            lost = next(t for each in (parent, *revised) for t in each.trials if t.score is None)
            raise UnavailableError(f"A round could not be scored: {lost.detail}")

    def record(self, folder: RunFolder) -> Record:
        """Its journal entry, which names the programs that it stores in `folder`."""
        return {
            "parent": folder.save_harness(self.context.parent),
            "parent_scores": [trial.score for trial in self.parent.trials],
            "feedback": [asdict(trial) for trial in self.context.feedback],
            "candidates": [candidate.record(folder) for candidate in self.candidates],
            "kept": folder.save_harness(self.kept.source or self.context.parent),
            "kept_scores": [trial.score for trial in self.kept.trials],
            "history": [asdict(each) for each in self.history],
        }


async def play(
    reviser: Reviser,
    context: Context,
    count: int,
    index: int,
    scoring_index: int = 0,
    always_move: bool = False,
) -> Round:
    """Rounds with one `scoring_index` share their questions, so a harness is scored once."""
    proposals = await reviser.propose(context, count, index)
    said = [proposal.completion for proposal in proposals]
    parent, *candidates = await reviser.score(context, ["NO CHANGE", *said], scoring_index)
    played = Round(context, parent, candidates, always_move)
    played.require_scored()
    return played
