"""GRPO on two CPU cores. Give the run of laptop_sft as --proposer to go on from your own SFT."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend


def get_config() -> ConfigDict:
    return extend(
        "laptop_sft",
        {
            "method": "grpo",
            "proposer": "starter",
            "steps": 50,
            "contexts": 2,
            "group_size": 8,
            "fixed_scoring": True,  # So a program that is written again is not run again.
            "sampler": {"cache_tokens": 16_384},
            "learner": {"learning_rate": 4e-4, "schedule": "constant", "warmup": 0.0},
        },
    )
