"""One run of the benchmark. The learning rate was chosen for GRPO, on a seed of its own."""

from ml_collections import ConfigDict

from experiments.agents.sets import FOLDER
from experiments.agents.vault import TURNS


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "environment": "experiments/agents/sets.py:sound",
            "proposer": str(FOLDER / "policy"),
            "proposer_sampling": {"temperature": 1.0, "max_tokens": 5},
            "steps": 60,
            "contexts": 4,
            "group_size": 8,
            "lora_rank": 8,
            "agent": {"turns": TURNS, "heldout": 128, "evaluate_every": 10},
            "learner": {"learning_rate": 1e-2},
            "sampler": {"cache_tokens": 16_384},
        }
    )
