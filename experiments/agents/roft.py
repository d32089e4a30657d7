"""A short real run of ROFT: SmolLM2-135M at the guessing game, on two CPU cores."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "method": "roft",
            "environment": "examples/guessing_game.py:GuessingGame",
            "proposer": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "proposer_sampling": {"temperature": 1.0, "max_tokens": 16},
            "agent": {"turns": 4, "heldout": 32},
            "steps": 8,
            "contexts": 4,
            "group_size": 1,
            "lora_rank": 8,
            "roft": {"retrospections": 2, "max_tokens": 160, "guard_median": 20},
            "learner": {"learning_rate": 2e-4, "beta2": 0.98, "weight_decay": 0.1},
        }
    )
