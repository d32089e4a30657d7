"""A variant: harder families under Eq. 9. Fourteen even updates make 700 contexts of its 694."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend
from harness_jax.tasks.gym import families


def get_config() -> ConfigDict:
    return extend(
        "gym_single_step",
        {
            "tasks": tuple(f"gym:{family}" for family in families.HARD),
            "pool": {"size": 0, "revised_share": 0.0},
            "reward": "gym_hard",
            "steps": 14,
            "contexts": 50,
        },
    )
