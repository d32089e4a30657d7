"""A short real run at the workbench: `starter` may test one revision before it submits."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend


def get_config() -> ConfigDict:
    return extend(
        "quickstart",
        {
            "environment": "workbench",
            "workbench": {"turns": 2},
            "tasks": ("gym:products", "gym:gcd", "gym:spell_backward", "gym:simple_equations"),
            "agent": {"heldout": 8},
            "questions": {"heldout": 8},
            "steps": 4,
            "contexts": 2,
            "group_size": 4,
            "sampler": {"cache_tokens": 16_384},
        },
    )
