"""A variant: the prompt asks for helper tools. The other directives are specific and guarded."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend


def get_config() -> ConfigDict:
    return extend(
        "gym_single_step",
        {
            "revision": {"directive": "plain"},
            "steps": 30,
            "contexts": 20,
        },
    )
