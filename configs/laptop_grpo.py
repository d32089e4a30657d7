"""GRPO on two CPU cores. Give the run of laptop_sft as --proposer to go on from your own SFT."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import base_config


def get_config() -> ConfigDict:
    config = base_config("laptop_sft")
    config.method = "grpo"
    config.proposer = "starter#1"
    config.steps = 40
    config.contexts = 4
    config.group_size = 8
    config.fixed_scoring = True  # So a program that is written again is not run again.
    config.sampler.cache_tokens = 16_384
    # At a constant 4e-4 with two contexts, one recipe soon took over most families.
    config.learner.learning_rate = 2e-4
    config.learner.schedule = "cosine"
    config.learner.warmup = 0.15
    return config
