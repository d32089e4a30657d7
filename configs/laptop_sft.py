"""`collect` and SFT on two CPU cores: SmolLM2-135M learns from the scripted teacher."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend

_FAMILIES = (  # experiments/laptop adds generated ones to these.
    "basic_arithmetic",
    "simple_equations",
    "gcd",
    "products",
    "spell_backward",
    "syllogism",
    "number_sequence",
)


def get_config() -> ConfigDict:
    return extend(
        "quickstart",
        {
            "proposer": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "teacher": "scripted",
            "tasks": tuple(f"gym:{family}" for family in _FAMILIES),
            "collect": {
                "contexts": 3,
                "min_score": 0.0,  # So small a solver seldom reaches the paper's 0.40.
            },
            "method": "sft",
            "examples": "runs/laptop_corpus",
            "steps": 120,
            "contexts": 2,
            "learner": {
                "learning_rate": 4e-3,
                "schedule": "cosine",
                "warmup": 0.05,
                "micro_batch_tokens": 128,  # One response at a time, so little is padding.
            },
        },
    )
