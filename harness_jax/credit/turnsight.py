"""TurnSight (arXiv 2608.04007): would a model that knew what came next have taken this turn?"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from harness_jax.advantages import Array, Numbers, Rows, group_advantages, z_across
from harness_jax.agents.environment import Problem
from harness_jax.agents.runner import conversation
from harness_jax.chat import with_request
from harness_jax.credit.base import CreditGroup, Credits, by_grpo, by_turn
from harness_jax.credit.signals import ScoringPass, logprob_gaps, run_passes, score_turns
from harness_jax.episode import Episode
from harness_jax.harness.report import excerpt
from harness_jax.settings.credit import TurnsightSettings


def turnsight(rewards: Numbers, gaps: Sequence[Rows], settings: TurnsightSettings) -> list[Array]:
    """A_ik = A_i (1 - lambda + lambda w_ik), with w_ik = 1 + eps_w tanh(sign(A_i) z(g*_ik)).

    Args:
        gaps: [episode][turn][depth], the turn's mean of log teacher - log student.
    """
    hindsight = z_across([[consensus(depths) for depths in episode] for episode in gaps])
    return [
        a * (1 + settings.weight * settings.bound * np.tanh(np.sign(a) * z))
        for a, z in zip(group_advantages(rewards), hindsight, strict=True)
    ]


def consensus(gaps: Numbers) -> float:
    """g*, the largest gap among those with the majority's sign. 0, and a tie, count as positive."""
    return float(max(gaps) if 2 * sum(gap >= 0 for gap in gaps) >= len(gaps) else min(gaps))


def with_hindsight(
    problem: Problem, episode: Episode, turn: int, depth: int, chars: int
) -> ScoringPass:
    """The pass that scores a turn, after showing `depth` calls and results from that turn on."""
    ahead = "\n".join(
        f"Call: {excerpt(step.action, chars)}\nResult: {excerpt(step.observation, chars)}"
        for step in episode.steps[turn : turn + depth]
    )
    note = f"In hindsight, an attempt went on from here like this:\n{ahead}\nNow take your turn."
    messages = with_request(conversation(problem, episode.steps[:turn]), note)
    return ScoringPass(messages, episode.turns[turn].token_ids)


async def by_turnsight(group: CreditGroup) -> Credits:
    """Scores each turn with the reference model at every depth of hindsight."""
    if not group.rewards_differ:
        return await by_grpo(group)
    depth = group.settings.turnsight.depth
    passes = [
        with_hindsight(group.problem, episode, k, d + 1, group.settings.excerpt_chars)
        for episode in group.episodes
        for k in range(len(episode.turns))
        for d in range(depth)
    ]
    teacher = await run_passes(group.context.reference, passes, group.context)
    student = await score_turns(group.context.policy, group)
    gaps = logprob_gaps(teacher, (turn for turn in student for _ in range(depth)))
    by_depth = [
        [[g.mean() for g in islice(gaps, depth) if g is not None] or [0.0] for _ in episode.turns]
        for episode in group.episodes
    ]
    return by_turn(turnsight(group.rewards, by_depth, group.settings.turnsight))
