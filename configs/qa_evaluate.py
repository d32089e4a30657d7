"""Multi-hop QA's two protocols. MuSiQue and 2Wiki are never trained on."""

from ml_collections import ConfigDict

from harness_jax.cli.configs import extend


def get_config() -> ConfigDict:
    return extend(
        "qa_single_step",
        {
            "proposers": (
                "Base=Qwen/Qwen3-4B",
                "RL=runs/qa_single_step",
                "Multistep=runs/qa_multistep",
            ),
            "tasks": (
                "hotpotqa:data/hotpot_train_v1.1.json?corpus=data/abstracts.tar.bz2",
                "musique:data/musique_ans_v1.0_dev.jsonl",
                "2wiki:data/2wiki/dev.json",
            ),
            "proposer_sampling": {"max_tokens": 10_240},
            "trial": {"seconds": 600},
            "evaluate": {"rules": "qa", "reports": 4, "proposals": 20, "runs": 4},
            "rounds": 10,
            "candidates": 8,
        },
    )
