"""One run of the benchmark. Its learning rate is not tuned."""

from ml_collections import ConfigDict

from experiments.agents.sets import FOLDER
from experiments.agents.vault import TURNS


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "environment": "experiments/agents/sets.py:sound",
            "proposer": str(FOLDER / "policy"),
            "proposer_sampling": {"temperature": 1.0, "max_tokens": 5},
            "steps": 30,
            "contexts": 4,
            "group_size": 8,
            "lora_rank": 8,
            "agent": {"turns": TURNS, "heldout": 64, "evaluate_every": 10},
            "learner": {"learning_rate": 2e-3},
            "sampler": {"cache_tokens": 16_384},
            "credit": {"adrs": {"first_update": 1}},  # The authors' 21 would leave it ten updates.
        }
    )
