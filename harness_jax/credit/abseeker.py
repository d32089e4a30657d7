"""ABSeeker (arXiv 2608.05102): steps are scored against clues that lead to the gold answer."""

from collections.abc import Mapping

import numpy as np

from harness_jax.credit.arrays import Array, Numbers, Rows, discounted, sigmoid, z_across
from harness_jax.credit.grpo import grpo

_VALUES = {
    "found": 0.8,
    "ruled_out": 0.4,
    "dismissed": -0.8,
    "ignored": -0.2,  # In the released form alone.
    "right_answer": 1.0,
    "wrong_answer": -1.0,
}


def step_score(events: Mapping[str, int]) -> float:
    """r = clip(1 + the values of a step's events, 0, 2), from the count of each."""
    return float(np.clip(1 + sum(_VALUES[name] * count for name, count in events.items()), 0, 2))


def abseeker(scores: Rows, discount: float) -> list[Array]:
    """The paper's form: A_it = sum_{k >= t} gamma^(k - t) z(r_ik), with z over all steps."""
    return [discounted(z, discount) for z in z_across(scores)]


def abseeker_released(rewards: Numbers, scores: Rows, discount: float) -> list[Array]:
    """The released code's form: the same sum, of (s z(r_i1), ..., s z(r_i,T-1), A_i).

        s = min(10, max(0.3, mean |A|) / (mean |z| + 1e-6))

    Args:
        scores: Of all steps but each episode's last.
    """
    outcomes, steps = grpo(rewards), z_across(scores)
    sizes = np.abs(np.concatenate(steps))
    scale = min(10, max(0.3, np.abs(outcomes).mean()) / (sizes.sum() / max(len(sizes), 1) + 1e-6))
    return [
        discounted(np.append(scale * z, a), discount) for a, z in zip(outcomes, steps, strict=True)
    ]


def sft_weights(scores: Numbers) -> Array:
    """w(r) = 2 sigmoid(2 (r - 1)), a step's weight in a likelihood loss."""
    return 2 * sigmoid(2 * (np.asarray(scores, float) - 1))
