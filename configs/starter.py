"""The prompt and the sizes that `starter` was trained with, for `adapt` and `evaluate`."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.proposer = "starter"
    config.revision.prompt = "brief"
    config.revision.examples = True
    config.report.failures = 1
    config.report.question_chars = 200
    config.report.excerpt_chars = 110
    config.questions.feedback = 8
    config.proposer_sampling.temperature = 0.8
    config.proposer_sampling.max_tokens = 256
    return config
