"""Reasoning Gym, offline multistep RL: 9 updates on stored parents, then 15 after they advance."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend
from harness_jax.tasks.gym import families


def get_config() -> ConfigDict:
    return extend(
        "gym_single_step",
        {
            "proposer": "runs/gym_single_step#10",
            "tasks": tuple(f"gym:{family}" for family in families.RL),
            "steps": 24,
            "keep_steps": (9,),
            "candidates": 8,  # In the revision runs that make the parents.
            "pool": {
                "advance": "offline",
                "size": 62,
                "revised_tasks": (),
                "revised_share": 1.0,
                "rounds": 4,
                "refresh_step": 9,
                "refresh_size": 246,
                "min_gain": 0.01,
                "min_headroom": 0.10,
            },
        },
    )
