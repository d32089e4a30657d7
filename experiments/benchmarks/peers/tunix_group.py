"""`group` in Tunix, for a model of Llama's family in float32."""

import importlib.metadata
import itertools
import json
import os
import random
import resource
import sys
import time
from typing import Any

# Under the CPU's default scheduler, recomputing unrolled layers saves nothing.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_enable_concurrency_optimized_scheduler=false")

import jax
import numpy as np
import optax
import qwix
from flax import nnx
from tunix.models.llama3.model import DecoderLayer, Llama3, ModelConfig
from tunix.rl.grpo.grpo_learner import GRPOConfig, GRPOLearner
from tunix.rl.rl_cluster import ClusterConfig, RLCluster, RLTrainingConfig, Role
from tunix.rl.rollout.base_rollout import RolloutConfig

from words import random_prompt, word_tokenizer

WARM_UPS = 2  # Rewards are asked for in the middle of an update, so a lap spans two.


def recomputed(layer: Any, x: Any, positions: Any, cache: Any, mask: Any) -> Any:
    """Its own switch for this breaks its sampler, and without it the update needs over 24 GB."""
    block = nnx.remat(DecoderLayer.block) if cache is None else DecoderLayer.block
    return block(layer, x, positions, cache, mask)


def shape(c: dict[str, Any]) -> Any:
    if c["model_type"] != "llama":
        sys.exit(f"This script builds no {c['model_type']} in Tunix.")
    return ModelConfig(
        vocab_size=c["vocab_size"],
        embed_dim=c["hidden_size"],
        hidden_dim=c["intermediate_size"],
        num_layers=c["num_hidden_layers"],
        num_heads=c["num_attention_heads"],
        num_kv_heads=c.get("num_key_value_heads", c["num_attention_heads"]),
        head_dim=c.get("head_dim") or c["hidden_size"] // c["num_attention_heads"],
        weight_tying=c.get("tie_word_embeddings", False),
        rope_theta=c.get("rope_theta", 10_000),
        norm_eps=c.get("rms_norm_eps", 1e-6),
    )


def main(work: dict[str, Any]) -> None:
    DecoderLayer.__call__ = recomputed
    prompt, new, rank = work["prompt_tokens"], work["new_tokens"], work["rank"]
    steps, laps = WARM_UPS + work["repeats"], []

    def reward(completions: list[str], **_: Any) -> list[float]:
        laps.append(time.perf_counter())
        return [random.random() for _ in completions]

    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1])[None], ("fsdp", "tp"))
    config = ClusterConfig(
        role_to_mesh=dict.fromkeys((Role.ACTOR, Role.REFERENCE, Role.ROLLOUT), mesh),
        rollout_config=RolloutConfig(
            temperature=1.0,
            max_prompt_length=prompt,
            max_tokens_to_generate=new,
            kv_cache_size=prompt + new + 1,
        ),
        training_config=RLTrainingConfig(
            max_steps=steps,
            eval_every_n_steps=steps + 1,
            actor_optimizer=optax.adam(1e-5),
            mini_batch_size=1,
            train_micro_batch_size=1,
        ),
    )
    with mesh:
        base = Llama3(shape(work["config"]), rngs=nnx.Rngs(0))
        lora = qwix.LoraProvider(module_path=".*_proj", rank=rank, alpha=rank)
        actor = qwix.apply_lora_to_model(base, lora, rngs=nnx.Rngs(1), **base.get_model_input())
        cluster = RLCluster(
            actor=actor, reference=base, tokenizer=word_tokenizer(work), cluster_config=config
        )
        method = GRPOConfig(num_generations=work["group_size"], num_iterations=1, beta=0.0)
        batches = [{"prompts": np.array([random_prompt(work, prompt - 1)])} for _ in range(steps)]
        GRPOLearner(rl_cluster=cluster, algo_config=method, reward_fns=reward).train(batches)
    result = {
        "peer": f"Tunix {importlib.metadata.version('google-tunix')}",
        "on": [jax.default_backend(), "float32"],
        "seconds": [end - start for start, end in itertools.pairwise(laps[WARM_UPS - 1 :])],
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
