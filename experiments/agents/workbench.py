"""A short real run at the workbench: `starter#1` may test one revision before it submits."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import base_config


def get_config() -> ConfigDict:
    config = base_config("quickstart")
    config.environment = "workbench"
    config.workbench.turns = 2
    config.tasks = ("gym:products", "gym:gcd", "gym:spell_backward", "gym:simple_equations")
    config.agent.heldout = config.questions.heldout = 8
    config.steps = 4
    config.contexts = 2
    config.group_size = 4
    config.sampler.cache_tokens = 16_384
    return config
