"""GRPO on two CPU cores. Give the run of laptop_sft as --proposer to go on from your own SFT."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend


def get_config() -> ConfigDict:
    return extend(
        "laptop_sft",
        {
            "method": "grpo",
            "proposer": "starter",
            "steps": 40,
            "contexts": 4,
            "group_size": 8,
            "fixed_scoring": True,  # So a program that is written again is not run again.
            "sampler": {"cache_tokens": 16_384},
            # At a constant 4e-4 with two contexts, one recipe soon took over most families.
            "learner": {"learning_rate": 2e-4, "schedule": "cosine", "warmup": 0.15},
        },
    )
