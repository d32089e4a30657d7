"""ADRS (arXiv 2608.03223): a teacher's confidence rewards tokens, where it predicts the outcome.

The teacher is the policy with skills in view, and lT is its log-probability of a token. The
formulas take a group's turns as one flat list, each an array with a number for each token.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from harness_jax.advantages import (
    Array,
    Numbers,
    group_advantages,
    sigmoid,
    step_returns,
    visits_by_key,
)
from harness_jax.credit.base import Credit, CreditGroup, Credits, by_turn
from harness_jax.credit.gigpo import gigpo
from harness_jax.credit.signals import logprob_gaps, score_turns
from harness_jax.settings.credit import AdrsSettings


def adrs(teacher_rewards: Sequence[Array], settings: AdrsSettings) -> list[Array]:
    """What is added to each token's advantage: clip(eta Z_j, -c, c).

    Z is rT, whitened over the group's tokens. That cancels a gate which all of them share, so our
    variant, without `whiten`, adds clip(rT_j, -c, c).
    """
    if settings.whiten:
        every = np.concatenate(teacher_rewards)
        scale = settings.weight / np.sqrt(every.var() + 1e-8)
        teacher_rewards = [scale * (turn - every.mean()) for turn in teacher_rewards]
    return [np.clip(turn, -settings.bound, settings.bound) for turn in teacher_rewards]


def teacher_rewards(
    teacher: Sequence[Array], gates: Sequence[Array] | Array, settings: AdrsSettings
) -> list[Array]:
    """rT_j = eta m q_j, where the gate m is one for each turn, or for each token."""
    return [settings.weight * m * calibrated(turn) for m, turn in zip(gates, teacher, strict=True)]


def calibrated(logprobs: Array) -> Array:
    """q_j = (lT_j - mean) / (std + 1e-8), within one turn."""
    shifted = logprobs - logprobs.max()
    return (shifted - shifted.mean()) / (shifted.std() + 1e-8)


def turn_gates(
    teacher: Sequence[Array], returns: Numbers, keys: Sequence[Hashable], settings: AdrsSettings
) -> Array:
    """m = sigmoid(tau d), shared by the turns of one key, with a_u = sigmoid((conf_u - mean) / T).

    conf_u is a turn's mean lT. Their mean is over turns, or over tokens at the `anchor` level.
    """
    confidence = np.array([turn.mean() for turn in teacher])
    centre = np.concatenate(teacher).mean() if settings.level == "anchor" else confidence.mean()
    trust = sigmoid((confidence - centre) / settings.temperature)
    gates = np.zeros(len(teacher))
    for visits in visits_by_key([keys]):
        peers = [turn for _, turn in visits]
        d = contrast(trust[peers], np.asarray(returns, float)[peers])
        gates[peers] = sigmoid(settings.sharpness * d)
    return gates


def contrast(trust: Array, returns: Array) -> float:
    """d = the mean return weighted by a, less the mean return weighted by 1 - a."""
    if not (trust.any() and (1 - trust).any()):
        return 0.0
    shifted = returns - returns.max()
    return float(np.average(shifted, weights=trust) - np.average(shifted, weights=1 - trust))


def token_gates(gaps: Sequence[Array], settings: AdrsSettings) -> list[Array]:
    """m_j = sigmoid(tau gap_j / std gap), where gap_j = lT_j - log reference."""
    spread = np.concatenate(gaps).std() + 1e-8
    return [sigmoid(settings.sharpness * turn / spread) for turn in gaps]


async def by_adrs(group: CreditGroup) -> Credits:
    """GRPO's or GiGPO's advantages, plus the teacher's term in the updates where it acts."""
    own, outcomes = group.settings.adrs, np.array(group.rewards, float)
    acts = own.first_update <= group.context.update <= own.last_update and group.rewards_differ
    token_rewards: dict[tuple[int, int], Array] = {}
    if acts or own.level == "token":
        token_rewards = await _teacher_rewards(group)
    if own.level == "token":  # Under the other gates, a turn's rewards add up to 0.
        for (i, _), tokens in token_rewards.items():
            outcomes[i] += tokens.sum()
    advantages = group_advantages(outcomes)
    base = [np.full(len(each.turns), a) for a, each in zip(advantages, group.episodes, strict=True)]
    if own.level == "anchor":
        base = gigpo(outcomes, group.states, group.settings.gigpo)
    credits = by_turn(base)
    if acts and token_rewards:
        bonuses = adrs(list(token_rewards.values()), own)
        for (i, k), bonus in zip(token_rewards, bonuses, strict=True):
            credits[i][k] = Credit(base[i][k] + bonus)
    return credits


async def _teacher_rewards(group: CreditGroup) -> dict[tuple[int, int], Array]:
    """rT by (episode, turn), for the turns whose scoring pass fits."""
    own = group.settings.adrs
    turns = [(i, k) for i, episode in enumerate(group.episodes) for k in range(len(episode.turns))]
    scored = await score_turns(group.context.policy, group, skills=True)
    teacher = {at: lT for at, lT in zip(turns, scored, strict=True) if lT is not None}
    logprobs = list(teacher.values())
    gates: list[Array] | Array
    if own.level == "token":
        plain = await score_turns(group.context.reference, group)
        gaps = logprob_gaps(map(teacher.get, turns), plain)  # What fits with skills fits without.
        gates = token_gates([turn for turn in gaps if turn is not None], own)
    else:
        anchored = own.level == "anchor"
        discount = group.settings.gigpo.discount if anchored else 1.0
        returns = step_returns(group.rewards, group.states, discount)
        keys = [group.episodes[i].steps[k].state if anchored else "" for i, k in teacher]
        gates = turn_gates(logprobs, [returns[i][k] for i, k in teacher], keys, own)
    return dict(zip(teacher, teacher_rewards(logprobs, gates, own), strict=True))
