"""Multi-hop QA, online multistep RL: 32 revision runs, each visited 10 times in turn."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend


def get_config() -> ConfigDict:
    return extend("qa_single_step", {"pool": {"advance": "online", "size": 32}})
