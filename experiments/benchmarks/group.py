"""Times one GRPO update, the `group` workload. The last line is JSON.

SmolLM2-135M in float32, one 512-token prompt, 8 responses of exactly 64 tokens at temperature 1,
random rewards, LoRA rank 32 on every projection, no KL, one optimiser step. Sampling is included.
The first update compiles and is reported apart; each later one has a prompt of its own.
"""

import json
import resource
import statistics
import time

import numpy as np
from absl import app, flags

from harness_jax.chat import Sampling, address
from harness_jax.episode import Turn
from harness_jax.learner import group_advantages
from harness_jax.learner.batches import Target
from harness_jax.learner.update import Learner, State
from harness_jax.models import devices, lora
from harness_jax.models.checkpoint import find_checkpoint
from harness_jax.models.weights import load_params
from harness_jax.sampler.engine import Engine
from harness_jax.sampler.sequence import Request
from harness_jax.settings import LearnerSettings, SamplerSettings

MODEL = flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "Hub id or folder.")
PROMPT_TOKENS = flags.DEFINE_integer("prompt_tokens", 512, "The prompt's length.", lower_bound=1)
REPEATS = flags.DEFINE_integer("repeats", 3, "Timed updates; the median counts.", lower_bound=1)
GROUP_SIZE, NEW_TOKENS, RANK = 8, 64, 32


def main(_: list[str]) -> None:
    mesh = devices.make_mesh()
    params = load_params(find_checkpoint(MODEL.value), mesh, np.float32)
    fresh = lora.fresh_tensors(params.config, RANK, seed=0)
    state = State.start(lora.to_mesh(fresh, params.config, mesh))
    learner = Learner(params, mesh, LearnerSettings())
    cache_tokens = 2 * (PROMPT_TOKENS.value + GROUP_SIZE * NEW_TOKENS)
    sizes = SamplerSettings(max_batch=GROUP_SIZE, cache_tokens=cache_tokens)
    engine = Engine(params, mesh, sizes, adapters={"policy": state.adapter})  # No stop ids.

    rng, timings = np.random.default_rng(0), []
    for step in range(1 + REPEATS.value):
        prompt = tuple(rng.integers(params.config.vocab_size, size=PROMPT_TOKENS.value).tolist())
        started = time.perf_counter()
        responses = engine.generate(
            Request(prompt, Sampling(max_tokens=NEW_TOKENS, key=address(step, index)), "policy")
            for index in range(GROUP_SIZE)
        )
        sampled = time.perf_counter()
        advantages = group_advantages(rng.random((1, GROUP_SIZE)))[0].tolist()
        group = [
            Target(Turn(prompt, tuple(response.drawn), tuple(response.logprobs)), advantage)
            for response, advantage in zip(responses, advantages, strict=True)
        ]
        state, metrics = learner.update(state, [group], learning_rate=1e-5)
        engine.set_adapter("policy", state.adapter)
        timings.append((sampled - started, time.perf_counter() - sampled))
        assert metrics["tokens"] == GROUP_SIZE * NEW_TOKENS and metrics["grad_norm"] > 0

    first, *timed = timings
    result = {
        "peer": "harness-jax",
        "first_step_s": round(sum(first), 1),
        "step_s": round(statistics.median(map(sum, timed)), 1),
        "sampling_s": round(statistics.median(sampling for sampling, _ in timed), 1),
        "learning_s": round(statistics.median(learning for _, learning in timed), 1),
        "logprob_gap": metrics["logprob_gap"],
        "peak_rss_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 1),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    app.run(main)
