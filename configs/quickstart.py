"""Reasoning Gym on two CPU cores: SmolLM2-135M is the solver, and the proposer's base."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.proposer = "starter#1"  # `starter` would leave GRPO nothing to learn here.
    config.solver = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.use_examples = config.portfolio = config.halving = False
    config.revision.prompt = "brief"
    config.proposer_sampling.temperature = 0.8
    config.proposer_sampling.max_tokens = 256
    config.solver_sampling.temperature = 0.0
    config.solver_sampling.max_tokens = 48
    config.questions.feedback = 3
    config.questions.scoring = 8
    config.questions.heldout = 32
    config.report.failures = 2
    config.report.question_chars = 200
    config.report.excerpt_chars = 40
    config.sampler.cache_tokens = 8192

    # `train`
    config.tasks = ("gym:products", "gym:gcd")
    config.steps = 1
    config.contexts = 1
    config.group_size = 8
    config.lora_rank = 8
    config.learner.learning_rate = 1e-4

    # `adapt`
    config.task = "gym:chain_sum"
    config.rounds = 1
    config.candidates = 8
    return config
