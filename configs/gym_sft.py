"""Reasoning Gym, stage 1: `collect` builds the teacher corpus, and `train` learns it.

Every gym config builds on this one. Values are the paper's, but for those marked as ours.
"""

from ml_collections import ConfigDict

from harness_jax.tasks.gym import families


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "proposer": "Qwen/Qwen3.5-4B",
            "use_examples": False,
            "portfolio": False,
            "halving": False,
            "solver": "Qwen/Qwen3.5-4B",
            "teacher": "Qwen/Qwen3.6-35B-A3B@http://localhost:8000/v1",
            "tasks": tuple(f"gym:{family}" for family in families.SFT),
            "proposer_sampling": {
                "temperature": 0.6,
                "max_tokens": 16_384,
                "max_prompt_tokens": 12_288,
                "thinking": True,  # Ours.
            },
            "teacher_sampling": {
                "temperature": 0.6,
                "max_tokens": 16_384,
                "thinking": True,
            },  # Ours.
            "solver_sampling": {"temperature": 0.7, "max_tokens": 32_768},
            "questions": {"scoring": 25, "heldout": 75, "feedback": 25},  # Feedback is ours.
            "report": {"failures": 8},
            "revision": {
                "prompt": "brief",
                "form": "edits",
                "manifest": True,
                "history": 4,
            },  # The 4 is ours.
            "trial": {
                "seconds": 300,
                "python_seconds": 30,  # Ours, like the next.
                "model_tokens": 8 * 32_768,
            },
            # Ours: an hour, so that the longest reply is no outage.
            **{f"{role}_endpoint": {"timeout": 3600} for role in ("solver", "proposer", "teacher")},
            "sampler": {"max_batch": 64, "cache_tokens": 262_144},  # Ours.
            # `collect`
            "collect": {
                "revisions": 8,
                "keep": 6,
                "min_gain": 0.08,
                "min_score": 0.40,
                "contexts": 8,  # Ours. The paper ends with 432 examples.
            },
            # `train`
            "method": "sft",
            "examples": "runs/gym_corpus",
            "lora_rank": 32,
            "contexts": 4,
            "steps": 10_000,  # The folds choose fewer.
            "sft": {
                "folds": 4,
                "max_tokens": 32_768,
                "share_prompts": False,
                "epochs": 5,  # Ours: the most that they may choose. The paper's chose about 2.9.
            },
            "learner": {
                "learning_rate": 1e-4,
                "schedule": "cosine",
                "warmup": 0.1,
                "average": "token",
            },
        }
    )
