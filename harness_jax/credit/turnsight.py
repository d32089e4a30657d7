"""TurnSight (arXiv 2608.04007): would a model that knew what came next have taken this turn?"""

from collections.abc import Sequence

import numpy as np

from harness_jax.credit.arrays import Array, Numbers, Rows, z_across
from harness_jax.credit.grpo import grpo
from harness_jax.settings.credit import TurnsightSettings


def turnsight(rewards: Numbers, gaps: Sequence[Rows], settings: TurnsightSettings) -> list[Array]:
    """A_ik = A_i (1 - lambda + lambda w_ik), with w_ik = 1 + eps_w tanh(sign(A_i) z(g*_ik)).

    Args:
        gaps: [episode][turn][depth], the turn's mean of log teacher - log student.
    """
    hindsight = z_across([[consensus(depths) for depths in episode] for episode in gaps])
    return [
        a * (1 + settings.weight * settings.bound * np.tanh(np.sign(a) * z))
        for a, z in zip(grpo(rewards), hindsight, strict=True)
    ]


def consensus(gaps: Numbers) -> float:
    """g*, the largest gap among those with the majority's sign. 0, and a tie, count as positive."""
    return float(max(gaps) if 2 * sum(gap >= 0 for gap in gaps) >= len(gaps) else min(gaps))
