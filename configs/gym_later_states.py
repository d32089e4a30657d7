"""A variant: a fixed pool of 240 first-round and 225 later-round states of revision runs."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend
from harness_jax.tasks.gym import families


def get_config() -> ConfigDict:
    return extend(
        "gym_single_step",
        {
            "tasks": tuple(f"gym:{family}" for family in families.RL),
            "pool": {"size": 465, "revised_tasks": (), "revised_share": 225 / 465, "rounds": 4},
            "candidates": 1,
            "steps": 12,  # Ours: once through the pool.
        },
    )
