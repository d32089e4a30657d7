"""Multi-hop QA: single-step GRPO from the base model, on 320 contexts with the seed as parent.

Every QA config builds on this one. Values are the paper's, but for those marked as ours.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "proposer": "Qwen/Qwen3-4B",
            "use_examples": False,
            "portfolio": False,
            "halving": False,
            "solver": "Qwen/Qwen3-8B",
            "tasks": (
                "hotpotqa:data/hotpot_train_v1.1.json?part=train&corpus=data/abstracts.tar.bz2",
            ),
            "proposer_sampling": {
                "temperature": 1.0,
                "top_p": 1.0,
                "max_tokens": 8192,
                "max_prompt_tokens": 10_240,
                "thinking": True,
            },
            "solver_sampling": {
                "temperature": 0.6,
                "top_p": 0.95,
                "top_k": 20,
                "max_tokens": 2048,
                "max_prompt_tokens": 16_384 - 2048,
            },
            "solver_endpoint": {"timeout": 120},
            "questions": {"feedback": 6, "scoring": 64, "heldout": 300},
            "report": {"failures": 6, "successes": True},
            "revision": {"prompt": "brief", "form": "program", "max_lines": 200},
            "trial": {
                "seconds": 900,
                "model_calls": 12,
                "model_tokens": 12 * 16_384,
                "retrievals": 12,
                "passages": 20,
            },
            "sampler": {"max_batch": 64, "cache_tokens": 65_536},  # Ours: both models fit a v5e.
            "steps": 80,
            "contexts": 4,
            "group_size": 8,
            "reward": "qa",
            # The paper states a rate of 1e-6, and no adapter in RL. We train one, of the rank that
            # it uses in SFT, to keep optimiser state small. A LoRA wants about ten times the rate.
            "lora_rank": 32,
            "learner": {"learning_rate": 1e-5, "clip": 0.2, "kl_weight": 1e-3},
        }
    )
