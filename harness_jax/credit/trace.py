"""TRACE (arXiv 2607.13988): a turn is good if it makes the gold answer more predictable."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from harness_jax.advantages import Array, Numbers
from harness_jax.agents.environment import Problem
from harness_jax.agents.runner import conversation
from harness_jax.credit.base import CreditGroup, Credits, by_turn
from harness_jax.credit.signals import ScoringPass, run_passes
from harness_jax.episode import Step
from harness_jax.settings.credit import TraceSettings


def trace(advantage: float, logprobs: Numbers, settings: TraceSettings) -> Array:
    """The advantages of one episode's T tool turns.

        h_k = min(k + K - 1, T - 1)
        c_k = the mean of delta_k .. delta_{h_k}, weighted by gamma^(u - k)
        r_k = c_k + [h_k = T - 1] lambda_term gamma^(T - k) A_i
        A_ik = alpha_out A_i + alpha_turn r_k

    Args:
        logprobs: [T + 1], the gold answer's mean log-probability l_k after k turns.
    """
    deltas = progress(logprobs, settings.offset)
    turns, rewards = len(deltas), np.zeros(len(deltas))
    for k in range(turns if settings.window else 0):
        ahead = deltas[k : k + settings.window]
        rewards[k] = np.average(ahead, weights=settings.discount ** np.arange(len(ahead)))
        if k + settings.window >= turns:
            rewards[k] += settings.terminal_weight * settings.discount ** (turns - k) * advantage
    return settings.outcome_weight * advantage + settings.weight * rewards


def progress(logprobs: Numbers, offset: float) -> Array:
    """delta_k = log(d_k / d_{k+1}), where d_k = eps - l_k is the distance left."""
    return -np.diff(np.log(offset - np.asarray(logprobs, float)))


def gold_answer(problem: Problem, steps: Sequence[Step]) -> ScoringPass:
    """The pass that scores the gold answer as the reply after `steps`.

    The space before the answer goes with its first word, as it does in tokens.
    """
    marker = problem.answer_marker.rstrip(" ")
    space = " " if problem.answer_marker.endswith((" ", ":")) else ""
    return ScoringPass(conversation(problem, steps), space + problem.gold, marker)


async def by_trace(group: CreditGroup) -> Credits:
    """Scores the gold answer after each tool turn. The final answer's turn gets alpha_out A_i."""
    tool_turns = [len(episode.steps) - (episode.ending == "done") for episode in group.episodes]
    passes = [
        gold_answer(group.problem, episode.steps[:k])
        for episode, count in zip(group.episodes, tool_turns, strict=True)
        for k in range(count + 1)
    ]
    scored, rows = await run_passes(group.context.reference, passes, group.context), []
    for a, episode, count in zip(group.advantages, group.episodes, tool_turns, strict=True):
        levels = [0.0]
        for logprobs in islice(scored, count + 1):
            levels.append(levels[-1] if logprobs is None else logprobs.mean())
        answer = [group.settings.trace.outcome_weight * a] * (len(episode.steps) - count)
        rows.append([*trace(a, levels[1:], group.settings.trace), *answer])
    return by_turn(rows)
