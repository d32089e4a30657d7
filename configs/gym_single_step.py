"""Reasoning Gym, stage 2: single-step GRPO on 640 contexts. The paper reports update 10."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend

_STRONGER = ("gym:tower_of_hanoi", "gym:codeio")  # Half of their contexts have a stronger parent.
_SEED_ONLY = ("gym:rotten_oranges", "gym:simple_geometry")


def get_config() -> ConfigDict:
    return extend(
        "gym_sft",
        {
            "method": "grpo",
            "proposer": "runs/gym_sft",
            # Twenty turns through this list give 200, 200, 100, 100 and 40 contexts.
            "tasks": 5 * (*_STRONGER, *_SEED_ONLY, *_STRONGER) + 2 * ("gym:maze",),
            "pool": {
                "revised_tasks": _STRONGER,
                "revised_share": 0.5,
                "size": 160,  # Ours: 50 stronger parents, each met with four draws of questions.
            },
            "steps": 16,
            "keep_steps": (10,),
            "contexts": 40,
            "group_size": 8,
            "reward": "gym",
            # The paper states a rate of 1e-6, and no adapter in RL. We go on with SFT's, of rank
            # 32, so that the solver can share the base. A LoRA wants about ten times the rate.
            "learner": {
                "learning_rate": 1e-5,
                "schedule": "constant",
                "warmup": 0.0,
                "clip": 0.2,
                "kl_weight": 0.0,
                "average": "group",
            },
        },
    )
