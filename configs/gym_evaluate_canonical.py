"""The same evaluation, in the generators' own wording."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend
from harness_jax.tasks.gym import families


def get_config() -> ConfigDict:
    return extend("gym_evaluate", {"tasks": tuple(f"gym:{family}" for family in families.UNSEEN)})
