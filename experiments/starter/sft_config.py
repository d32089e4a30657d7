"""SFT of the `starter` adapter. `build.py` supplies the examples."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "method": "sft",
            "proposer": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "lora_rank": 8,
            "steps": 96,
            "contexts": 1,
            "learner": {"learning_rate": 4e-3, "schedule": "cosine", "warmup": 0.05},
        }
    )
