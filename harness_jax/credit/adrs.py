"""ADRS (arXiv 2608.03223): tokens are rewarded by a teacher's confidence, where that foretells
the outcome. The teacher is the policy with skills in view, and lT its log-probability of a token.

Turns are in one flat list here, each an array with a number for each token.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from harness_jax.credit.arrays import Array, Numbers, places, sigmoid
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
    for visits in places([keys]):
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
