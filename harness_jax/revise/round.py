"""One round of revision (Eq. 4): candidates are written, and scored beside their parent."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace

from harness_jax.chat import Completion
from harness_jax.concurrency import map_concurrently
from harness_jax.episode import Step
from harness_jax.errors import UnavailableError
from harness_jax.revise import recipes
from harness_jax.revise.candidate import FREE, Candidate, History, best, history_entry
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import CostSettings


@dataclass(frozen=True)
class Draft:
    """A candidate before it is scored, and what it took to write it."""

    candidate: Candidate
    completions: Sequence[Completion] = ()
    steps: Sequence[Step] = ()  # If it was written at the workbench.
    name: str = ""  # Its recipe's name, if it comes from the portfolio.
    parent: str = ""  # The program that it revises.
    attempts: int = 1


@dataclass(frozen=True)
class Round:
    """A parent and its candidates, scored on the same questions."""

    context: Context
    parent: Candidate
    candidates: Sequence[Candidate]
    always_move: bool = False  # QA's rule: keep the best that loads, even below the parent.
    cost: CostSettings = FREE
    winner: Candidate | None = None  # Set by a scorer with its own rule, such as halving.
    exceeded: str = ""  # The measure of a budget that cut it short.
    drafts: Sequence[Draft] = ()

    @property
    def kept(self) -> Candidate:
        """The scorer's `winner`, or else by Eq. 7 the best candidate, if it beats the parent."""
        rivals = self.candidates if self.always_move else [self.parent, *self.candidates]
        return self.winner or best(rivals, self.cost) or self.parent

    @property
    def history(self) -> History:
        """The context's history, and then this round's best candidate or its first failure."""
        failed = next((each for each in self.candidates if each.error), None)
        shown = best(self.candidates, self.cost) or failed
        if shown is None:
            return self.context.history
        return (*self.context.history, history_entry(self.parent, shown, kept=shown is self.kept))

    def require_scored(self) -> None:
        """Raises if an outage left nothing to compare, since it must not use up a round."""
        parent = self.parent
        revised = [each for each in self.candidates if each.loads and each.source != parent.source]
        if parent.unavailable or (revised and all(each.unavailable for each in revised)):
            lost = next(t for each in (parent, *revised) for t in each.trials if t.score is None)
            raise UnavailableError(f"A round could not be scored: {lost.detail}")

    def record(self, folder: RunFolder) -> Record:
        """Its journal record. The programs are saved in `folder`, and named by their digests."""
        parent = self.parent.source or self.context.parent
        return {
            "parent": folder.save_harness(parent),
            "parent_scores": [trial.score for trial in self.parent.trials],
            "feedback": [asdict(trial) for trial in self.context.feedback],
            "candidates": [candidate.record(folder) for candidate in self.candidates],
            "kept": folder.save_harness(self.kept.source or parent),
            "kept_scores": [trial.score for trial in self.kept.trials],
            "history": [asdict(each) for each in self.history],
        }


Drafter = Callable[[Reviser, Context, int, range], Awaitable[list[Draft]]]
"""Writes drafts for one context, given the round's index and the range of candidates to write."""

Scorer = Callable[[Context, Sequence[Candidate]], Awaitable[Round]]
"""Scores candidates, and the harness that they have to beat."""


async def single_revisions(
    reviser: Reviser, context: Context, index: int, members: range
) -> list[Draft]:
    """A `Drafter` that takes one response of the proposer for each member."""
    proposals = await reviser.propose(context, len(members), index, first=members.start)
    applied = await asyncio.gather(*(reviser.apply(context, p.completion) for p in proposals))
    return [
        Draft(candidate, [proposal.completion], attempts=proposal.attempts)
        for candidate, proposal in zip(applied, proposals, strict=True)
    ]


async def portfolio(reviser: Reviser, context: Context, index: int, members: range) -> list[Draft]:
    """A `Drafter` that gives every recipe which suits the task, whatever the `members`."""
    written = recipes.portfolio_responses(context, reviser.settings.description)
    return await _named(reviser, context, written)


async def scripted(reviser: Reviser, context: Context, index: int, members: range) -> list[Draft]:
    """A `Drafter` that gives every response of the scripted teacher, whatever the `members`."""
    context = replace(context, examples=reviser.runner.examples(context.task))
    return await _named(reviser, context, recipes.scripted_responses(context, reviser.settings))


async def _named(reviser: Reviser, context: Context, written: dict[str, str]) -> list[Draft]:
    applied = await asyncio.gather(*(reviser.apply(context, each) for each in written.values()))
    return [Draft(each, name=name) for name, each in zip(written, applied, strict=True)]


def score_in_full(reviser: Reviser, index: int = 0, always_move: bool = False) -> Scorer:
    """A `Scorer` that runs every harness on all the scoring questions of sample `index`."""

    async def score(context: Context, candidates: Sequence[Candidate]) -> Round:
        every = [await reviser.apply(context, "NO CHANGE"), *candidates]
        parent, *scored = await asyncio.gather(*(reviser.run(context, c, index) for c in every))
        return Round(context, parent, scored, always_move)

    return score


async def run_round(
    reviser: Reviser,
    contexts: Sequence[Context],
    index: int,
    score: Scorer,
    draft: Drafter = single_revisions,
) -> Round:
    """Drafts a round's candidates and scores them.

    The candidates are divided evenly among the `contexts`, and none gets more than the first.
    """
    count = reviser.settings.candidates
    ends = [math.ceil(count * n / len(contexts)) for n in range(len(contexts) + 1)]

    async def write(share: tuple[Context, tuple[int, int]]) -> list[Draft]:
        context, members = share
        drafts = await draft(reviser, context, index, range(*members))
        return [replace(each, parent=context.parent) for each in drafts]

    shares = zip(contexts, itertools.pairwise(ends), strict=True)
    drafts = [*itertools.chain(*await map_concurrently(len(contexts), write, shares))]
    scored = await score(contexts[0], [each.candidate for each in drafts])
    if not scored.exceeded:
        scored.require_scored()
    return replace(scored, drafts=drafts)
