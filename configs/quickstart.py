"""The demo, sized for two CPU cores: SmolLM2-135M is the solver, and the proposer's base."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "proposer": "starter",
            "use_examples": False,
            "portfolio": False,
            "halving": False,
            "revision": {"prompt": "brief"},
            "solver": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "proposer_sampling": {"temperature": 0.8, "max_tokens": 256},
            "solver_sampling": {"temperature": 0.0, "max_tokens": 48},
            "questions": {"feedback": 3, "scoring": 8, "heldout": 32},
            "report": {"failures": 2, "question_chars": 200, "excerpt_chars": 40},
            "sampler": {"cache_tokens": 8192},
            # `train`
            "tasks": ("gym:products", "gym:gcd"),
            "steps": 1,
            "contexts": 1,
            "group_size": 8,
            "lora_rank": 8,
            "learner": {"learning_rate": 1e-4},
            # `adapt`
            "task": "gym:chain_sum",
            "rounds": 1,
            "candidates": 8,
        }
    )
