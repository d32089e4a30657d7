"""GRPO on two CPU cores. Give the run of laptop_sft as --proposer to go on from your own SFT."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend


def get_config() -> ConfigDict:
    return extend(
        "laptop_sft",
        {
            "method": "grpo",
            "proposer": "starter",
            "steps": 16,
            "contexts": 2,
            "group_size": 8,
            "learner": {"learning_rate": 1e-4, "schedule": "constant", "warmup": 0.0},
        },
    )
