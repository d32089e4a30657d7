"""Runs a policy in an environment: reply, act and observe, until the episode ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness_jax.agents.environment import (
    Attempt,
    Environment,
    NeedsWholeReplies,
    Observation,
    Problem,
    default_state,
)
from harness_jax.chat import Completion, LanguageModel, Message, Sampling, stable_hash
from harness_jax.episode import Ending, Episode, Step, Turn
from harness_jax.errors import BadRequestError, InputError


@dataclass(frozen=True)
class EpisodeRunner:
    """A policy and an environment, with the limits of their episodes."""

    environment: Environment
    policy: LanguageModel
    sampling: Sampling
    turns: int  # The most that the policy takes.
    verify_turns: bool = False  # Every step gets a verdict, and not the last alone.

    async def rollout(self, problem: Problem, key: int, after: Sequence[Step] = ()) -> Episode:
        """Samples one episode, with `key` as its seed.

        The steps in `after` are replayed first, and count as no part of the episode or its turns.
        If they leave the policy no room for a reply, this raises `BadRequestError`.
        """
        turns: list[Turn] = []
        steps: list[Step] = []
        state = ""
        ending: Ending = "turns"
        async with self.environment.open(problem) as attempt:
            for step in after:
                state = _reached(await _act(attempt, step.reply, step.cut_off))
            while ending == "turns" and len(steps) < self.turns:
                sampling = replace(self.sampling, key=stable_hash(key, len(steps)))
                messages = conversation(problem, [*after, *steps])
                try:
                    reply = await self.policy.complete(messages, sampling)
                except BadRequestError as error:
                    if steps:
                        ending = "context"
                        break
                    if after:
                        raise
                    raise InputError(f"The policy refuses {problem.name}. {error}") from None
                seen = await _act(attempt, reply.text, reply.finish_reason == "length")
                verdict = await attempt.verify() if self.verify_turns else None
                turns += [reply.turn] if reply.turn else []
                steps.append(replace(step_of(reply, seen), state=state, verdict=verdict))
                state, ending = _reached(seen), "done" if seen.done else ending
            verdict = steps[-1].verdict or await attempt.verify()
        steps[-1] = replace(steps[-1], verdict=verdict)
        reward = verdict.score if verdict.reward is None else verdict.reward
        return Episode(tuple(turns), reward, tuple(steps), ending)


async def _act(attempt: Attempt, reply: str, cut_off: bool) -> Observation:
    """Gives a reply to an attempt, which may refuse one that ran into its token limit."""
    if cut_off and isinstance(attempt, NeedsWholeReplies):
        return await attempt.refuse_cut_off(reply)
    return await attempt.act(reply)


def step_of(reply: Completion, seen: Observation) -> Step:
    cut_off = reply.finish_reason == "length"
    return Step(reply.text, seen.action, seen.text, reply.reasoning, seen.error, cut_off=cut_off)


def conversation(problem: Problem, steps: Sequence[Step]) -> list[Message]:
    """The messages that the policy reads after those steps."""
    messages: list[Message] = []
    if problem.system:
        messages.append({"role": "system", "content": problem.system})
    messages.append({"role": "user", "content": problem.instruction})
    for step in steps:
        messages.append({"role": "assistant", "content": step.reply})
        messages.append({"role": "user", "content": step.observation})
    return messages


def _reached(seen: Observation) -> str:
    return default_state(seen.text) if seen.state is None else seen.state
