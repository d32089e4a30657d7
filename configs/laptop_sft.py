"""`collect` and SFT on two CPU cores: SmolLM2-135M learns from the scripted teacher."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import base_config

_FAMILIES = (
    "basic_arithmetic",
    "simple_equations",
    "gcd",
    "products",
    "spell_backward",
    "syllogism",
    "number_sequence",
)


def get_config() -> ConfigDict:
    config = base_config("quickstart")
    config.proposer = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.teacher = "scripted"
    config.tasks = tuple(f"gym:{family}" for family in _FAMILIES)
    config.collect.contexts = 3
    config.collect.min_score = 0.0  # So small a solver seldom reaches the paper's 0.40.
    config.method = "sft"
    config.examples = "runs/laptop_corpus"
    config.steps = 120
    config.contexts = 2
    config.learner.learning_rate = 4e-3
    config.learner.schedule = "cosine"
    config.learner.warmup = 0.05
    config.learner.micro_batch_tokens = 128  # One response at a time, so little is padding.
    return config
