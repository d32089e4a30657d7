"""Reasoning Gym's two protocols, on the 26 unseen families with format-varied questions."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend
from harness_jax.tasks.gym import families


def get_config() -> ConfigDict:
    return extend(
        "gym_sft",
        {
            "proposers": ("Base=Qwen/Qwen3.5-4B", "SFT=runs/gym_sft", "RL=runs/gym_single_step#10"),
            "tasks": tuple(f"gym:{family}?wording=varied" for family in families.UNSEEN),
            "proposer_sampling": {"max_tokens": 32_768, "max_prompt_tokens": 0},
            "revision": {"branches": True, "attempts": 3},
            "evaluate": {
                "rules": "gym",
                "reports": 1,
                "proposals": 8,
                "runs": 1,
                "tool_loop": True,
            },
            "rounds": 5,
            "candidates": 1,
        },
    )
