"""`make demo`: one GRPO update of `starter`, which then mends a harness that crashes."""

from harness_jax.cli.configs import base_config


def get_config():
    config = base_config("starter")
    config.solver = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.solver_sampling.temperature = 0.0
    config.solver_sampling.max_tokens = 16
    config.sampler.cache_tokens = 8192
    config.questions.feedback = 4
    config.questions.scoring = 12
    config.questions.heldout = 32

    # `train`
    config.tasks = ("gym:number_filtering",)  # It is new to `starter`, so the rewards differ.
    config.steps = config.contexts = 1
    config.learner.learning_rate = 1e-4

    # `adapt`, whose task is in the Makefile.
    config.portfolio = config.halving = False
    config.rounds = 1
    config.candidates = 4
    return config
