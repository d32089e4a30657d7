"""AgentOPSD (arXiv 2608.05987): turns count by how far they move a belief in success."""

import numpy as np

from harness_jax.advantages import Array, Numbers, discounted, sigmoid, z_score
from harness_jax.credit.base import CreditGroup, Credits, by_grpo, by_turn
from harness_jax.credit.signals import logprob_gaps, score_turns
from harness_jax.settings.credit import AgentopsdSettings


def agentopsd(
    advantage: float, success_rate: float, evidence: Numbers, settings: AgentopsdSettings
) -> Array:
    """The advantages of one episode's turns.

        m_k = clip(1 + b sign(A_i) z(B_k - B_{k-1}), 1 - b, 1 + b), with z over these turns
        A_ik = A_i (1 - lambda + lambda m_k)

    Args:
        evidence: e_k, the sum over turn k's tokens of log teacher - log student.
    """
    revisions = z_score(np.diff(beliefs(success_rate, evidence, settings.discount)))
    tilt = settings.bound * np.clip(np.sign(advantage) * revisions, -1, 1)
    return advantage * (1 + settings.weight * tilt)


def beliefs(success_rate: float, evidence: Numbers, discount: float) -> Array:
    """B_0, the group's success rate, and each B_k = sigmoid(logit B_0 + c_k).

    c_k = gamma c_{k-1} + e_k, from c_0 = 0.
    """
    prior = np.clip(success_rate, 1e-4, 1 - 1e-4)
    totals = np.append(0.0, discounted(evidence[::-1], discount)[::-1])
    return np.clip(sigmoid(np.log(prior / (1 - prior)) + totals), 1e-6, 1 - 1e-6)


async def by_agentopsd(group: CreditGroup) -> Credits:
    """Takes the evidence from the policy, which scores its turns with and without the skills."""
    if not group.rewards_differ:
        return await by_grpo(group)
    teacher = await score_turns(group.context.policy, group, skills=True)
    student = await score_turns(group.context.policy, group)
    evidence = (0.0 if gaps is None else gaps.sum() for gaps in logprob_gaps(teacher, student))
    rate, own = group.success_rate, group.settings.agentopsd
    return by_turn(
        agentopsd(a, rate, [next(evidence) for _ in episode.turns], own)
        for a, episode in zip(group.advantages, group.episodes, strict=True)
    )
