"""The methods whose teacher is a model that is shown more than the policy saw.

A student's tokens are scored again, and not read from the sampler, so that a gap holds the effect
of the context alone. A pass that does not fit is no evidence either way.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from harness_jax.agents.environment import Problem
from harness_jax.credit import adrs
from harness_jax.credit.agentopsd import agentopsd
from harness_jax.credit.arrays import Array, step_returns
from harness_jax.credit.gigpo import gigpo
from harness_jax.credit.grpo import grpo
from harness_jax.credit.pcsd import pcsd
from harness_jax.credit.trace import trace
from harness_jax.credit.turnsight import turnsight
from harness_jax.episode import Group
from harness_jax.settings.credit import CreditSettings
from harness_jax.signals.means import Credit, Credits, Means, by_turn
from harness_jax.signals.outcomes import by_grpo, rewards, states, success_rate
from harness_jax.signals.passes import gold_answer, replies, score, with_hindsight, with_skills


async def by_trace(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    tool_turns = [len(episode.steps) - (episode.ending == "done") for episode in group]
    passes = [
        gold_answer(problem, episode.steps[:k])
        for episode, count in zip(group, tool_turns, strict=True)
        for k in range(count + 1)
    ]
    scored, rows = await score(means.reference, passes, means), []
    for a, episode, count in zip(grpo(rewards(group)), group, tool_turns, strict=True):
        levels = [0.0]
        for logprobs in islice(scored, count + 1):
            levels.append(levels[-1] if logprobs is None else logprobs.mean())
        answer = [settings.trace.outcome_weight * a] * (len(episode.steps) - count)
        rows.append([*trace(a, levels[1:], settings.trace), *answer])
    return by_turn(rows)


async def by_pcsd(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    teacher = await score(means.reference, replies(with_skills(problem), group), means)
    student = await score(means.policy, replies(problem, group), means)
    weights = (
        0.0 if gaps is None else pcsd(gaps, settings.pcsd) for gaps in _gaps(teacher, student)
    )
    credits = await by_grpo(problem, group, means, settings)
    return [[replace(credit, likelihood=next(weights)) for credit in row] for row in credits]


async def by_turnsight(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    if not _differ(group):
        return await by_grpo(problem, group, means, settings)
    depth = settings.turnsight.depth
    passes = [
        with_hindsight(problem, episode, k, d + 1, settings.excerpt_chars)
        for episode in group
        for k in range(len(episode.turns))
        for d in range(depth)
    ]
    teacher = await score(means.reference, passes, means)
    student = await score(means.policy, replies(problem, group), means)
    gaps = _gaps(teacher, (turn for turn in student for _ in range(depth)))
    by_depth = [
        [[g.mean() for g in islice(gaps, depth) if g is not None] or [0.0] for _ in episode.turns]
        for episode in group
    ]
    return by_turn(turnsight(rewards(group), by_depth, settings.turnsight))


async def by_agentopsd(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    if not _differ(group):
        return await by_grpo(problem, group, means, settings)
    teacher = await score(means.policy, replies(with_skills(problem), group), means)
    student = await score(means.policy, replies(problem, group), means)
    evidence = (0.0 if gaps is None else gaps.sum() for gaps in _gaps(teacher, student))
    rate = success_rate(group)
    return by_turn(
        agentopsd(a, rate, [next(evidence) for _ in episode.turns], settings.agentopsd)
        for a, episode in zip(grpo(rewards(group)), group, strict=True)
    )


async def by_adrs(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    own, outcomes = settings.adrs, np.array(rewards(group), float)
    acts = own.first_update <= means.update <= own.last_update and _differ(group)
    paid: dict[tuple[int, int], Array] = {}
    if acts or own.level == "token":
        paid = await _teacher_rewards(problem, group, means, settings)
    if own.level == "token":  # Under the other gates, a turn's rewards add up to 0.
        for (i, _), tokens in paid.items():
            outcomes[i] += tokens.sum()
    base = [np.full(len(each.turns), a) for a, each in zip(grpo(outcomes), group, strict=True)]
    if own.level == "anchor":
        base = gigpo(outcomes, states(group), settings.gigpo)
    credits = by_turn(base)
    if acts and paid:
        for (i, k), bonus in zip(paid, adrs.adrs(list(paid.values()), own), strict=True):
            credits[i][k] = Credit(base[i][k] + bonus)
    return credits


async def _teacher_rewards(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> dict[tuple[int, int], Array]:
    """ADRS's, by episode and turn."""
    own = settings.adrs
    turns = [(i, k) for i, episode in enumerate(group) for k in range(len(episode.turns))]
    scored = await score(means.policy, replies(with_skills(problem), group), means)
    teacher = {at: lT for at, lT in zip(turns, scored, strict=True) if lT is not None}
    logprobs = list(teacher.values())
    gates: list[Array] | Array
    if own.level == "token":
        plain = await score(means.reference, replies(problem, group), means)
        gaps = _gaps(map(teacher.get, turns), plain)  # What fits with skills fits without.
        gates = adrs.token_gates([turn for turn in gaps if turn is not None], own)
    else:
        anchored = own.level == "anchor"
        discount = settings.gigpo.discount if anchored else 1.0
        returns = step_returns(rewards(group), states(group), discount)
        keys = [group[i].steps[k].state if anchored else "" for i, k in teacher]
        gates = adrs.turn_gates(logprobs, [returns[i][k] for i, k in teacher], keys, own)
    return dict(zip(teacher, adrs.teacher_rewards(logprobs, gates, own), strict=True))


def _differ(group: Group) -> bool:
    """If not, every A_i is 0, and a method that only rescales it need not pay for a pass."""
    return len(set(rewards(group))) > 1


def _gaps(
    teacher: Iterator[Array | None], student: Iterator[Array | None]
) -> Iterator[Array | None]:
    for more, less in zip(teacher, student, strict=True):
        yield None if more is None or less is None else more - less
