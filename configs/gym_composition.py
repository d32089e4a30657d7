"""A variant: Eq. 10 with (w_f, w_s) = (1, 0.15). The reward gym_functional has (0.3, 0)."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend


def get_config() -> ConfigDict:
    return extend("gym_directive", {"reward": "gym_composition"})
