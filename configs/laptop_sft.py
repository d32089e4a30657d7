"""`collect` and SFT on two CPU cores: SmolLM2-135M learns from the scripted teacher."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend

_FAMILIES = (
    "products",
    "basic_arithmetic",
    "gcd",
    "lcm",
    "count_bits",
    "letter_counting",
    "syllogism",
)


def get_config() -> ConfigDict:
    return extend(
        "quickstart",
        {
            "proposer": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "teacher": "scripted",
            "tasks": tuple(f"gym:{family}" for family in _FAMILIES),
            "questions": {"scoring": 12},
            "collect": {
                "contexts": 4,
                "min_score": 0.0,  # So small a solver seldom reaches the paper's 0.40.
            },
            "method": "sft",
            "examples": "runs/laptop_corpus",
            "steps": 96,
            "learner": {"learning_rate": 4e-3, "schedule": "cosine", "warmup": 0.05},
        },
    )
