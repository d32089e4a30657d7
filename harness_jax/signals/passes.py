"""Scoring passes: how likely a model finds some tokens, with or without privileged context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness_jax.agents.environment import Problem
from harness_jax.agents.player import conversation
from harness_jax.at_once import at_once
from harness_jax.chat import Message, Scorer, address, with_wish
from harness_jax.credit.arrays import Array
from harness_jax.episode import Episode, Group, Step
from harness_jax.errors import BadRequestError, InputError
from harness_jax.harness.report import excerpt
from harness_jax.signals.means import Means


@dataclass(frozen=True)
class Pass:
    messages: Sequence[Message]
    continuation: str | Sequence[int]
    prefill: str = ""


async def score(
    scorer: Scorer | None, passes: Sequence[Pass], means: Means
) -> Iterator[Array | None]:
    """The log-probabilities of each in turn, or None for one that the model has no room for.

    Equal passes are made once, and all start together so that the scorer can batch them.
    """
    keys = [address(each.messages, each.continuation, each.prefill) for each in passes]
    distinct = dict(zip(keys, passes, strict=True))
    refusals = []

    async def make(each: Pass) -> Array | None:
        assert scorer
        try:
            logprobs = await scorer.score(each.messages, each.continuation, each.prefill)
        except BadRequestError as error:
            refusals.append(error)
            means.spent["overlong_passes"] += 1
            return None
        means.spent.update(scoring_passes=1, scored_tokens=len(logprobs))
        return np.array(logprobs, float)

    made = dict(zip(distinct, await at_once(len(distinct), make, distinct.values()), strict=True))
    if refusals and len(refusals) == len(distinct):
        raise InputError(
            f"No scoring pass fits the model, not even a first turn's. {refusals[0]} Shorten the "
            "problem's skills or gold answer, or lower credit.excerpt_chars."
        )
    return (made[key] for key in keys)


def replies(problem: Problem, group: Group) -> list[Pass]:
    """The sampled ids of each turn of each episode, after what led to them."""
    return [
        Pass(conversation(problem, episode.steps[:k]), turn.token_ids)
        for episode in group
        for k, turn in enumerate(episode.turns)
    ]


def with_skills(problem: Problem) -> Problem:
    advice = f"\n\nAdvice for tasks of this kind:\n{problem.skills}" if problem.skills else ""
    return replace(problem, instruction=problem.instruction + advice)


def with_hindsight(problem: Problem, episode: Episode, turn: int, depth: int, chars: int) -> Pass:
    """A turn's ids, where its own call and result, and those of `depth` - 1 more, are foretold."""
    ahead = "\n".join(
        f"Call: {excerpt(step.action, chars)}\nResult: {excerpt(step.observation, chars)}"
        for step in episode.steps[turn : turn + depth]
    )
    note = f"In hindsight, an attempt went on from here like this:\n{ahead}\nNow take your turn."
    messages = with_wish(conversation(problem, episode.steps[:turn]), note)
    return Pass(messages, episode.turns[turn].token_ids)


def gold_answer(problem: Problem, steps: Sequence[Step]) -> Pass:
    """The gold answer, as the next reply. A space goes with the word after it, as tokens do."""
    marker = problem.answer_marker.rstrip(" ")
    space = " " if problem.answer_marker.endswith((" ", ":")) else ""
    return Pass(conversation(problem, steps), space + problem.gold, marker)
