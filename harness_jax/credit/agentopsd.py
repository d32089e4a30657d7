"""AgentOPSD (arXiv 2608.05987): turns count by how far they move a belief in success."""

import numpy as np

from harness_jax.credit.arrays import Array, Numbers, discounted, sigmoid, z_score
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
