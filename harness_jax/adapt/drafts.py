"""A round's candidates before they are scored, and what it took to write them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass

from harness_jax.chat import Completion
from harness_jax.episode import Step
from harness_jax.revise.candidate import Candidate
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.journal import Record


@dataclass(frozen=True)
class Draft:
    candidate: Candidate
    completions: Sequence[Completion]
    steps: Sequence[Step] = ()  # If it was written at the workbench.

    def record(self) -> Record:
        """What it adds to its candidate's journal entry."""
        record: Record = {
            "prompt_tokens": sum(each.prompt_tokens for each in self.completions),
            "completion_tokens": sum(each.completion_tokens for each in self.completions),
        }
        if self.steps:
            record["steps"] = [asdict(step) for step in self.steps]
        return record


Drafter = Callable[[Reviser, Context, int], Awaitable[list[Draft]]]
"""Gives the drafts of the round with that number."""


async def single_revisions(reviser: Reviser, context: Context, number: int) -> list[Draft]:
    proposals = await reviser.propose(context, reviser.settings.candidates, number)
    said = [proposal.completion for proposal in proposals]
    applied = await asyncio.gather(*(reviser.apply(context, each) for each in said))
    return [Draft(candidate, [each]) for candidate, each in zip(applied, said, strict=True)]
