"""GRPO: every turn of an episode shares its outcome."""

from harness_jax.credit.arrays import Array, Numbers, z_score


def grpo(rewards: Numbers) -> Array:
    """A_i = (R_i - mean R) / (std R + 1e-6), one for each episode."""
    return z_score(rewards)
