"""Pretrains the benchmark's policy: a Llama of two layers, whose tokens are the game's words."""

import asyncio
import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
import tokenizers
from flax import traverse_util

from experiments.agents.demonstrations import demonstration
from harness_jax.chat import Message
from harness_jax.models.config import ModelConfig, parse_config
from harness_jax.models.decoder import Params, Tree, forward, log_probabilities
from harness_jax.models.kv_cache import DenseCache
from harness_jax.models.weights import Slot, nest, sharding, unstacked, weight_slots
from harness_jax.plan.placement import make_mesh

_EXAMPLES, _STEPS, _BATCH, _TOKENS = 20_000, 2500, 16, 112
_SPECIAL = _UNKNOWN, _USER, _ASSISTANT, _END = "<unk>", "<user>", "<assistant>", "<end>"
_WORD = r"<\w+>|[A-Za-z][A-Za-z+-]*:?"
_TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}> {{ message.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
_SHAPE = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
}


def pretrain(folder: Path) -> None:
    """Writes a checkpoint in transformers' format."""
    texts = asyncio.run(_texts())
    codec = _codec(texts)
    raw = _SHAPE | {"vocab_size": codec.get_vocab_size(), "eos_token_id": codec.token_to_id(_END)}
    config = parse_config(raw, "the small policy")
    codec.enable_truncation(_TOKENS + 1)
    codec.enable_padding(length=_TOKENS + 1)
    ids = np.array([each.ids for each in codec.encode_batch(texts)])
    codec.no_truncation()
    codec.no_padding()
    # A token is learnt if the last marker before it is the assistant's.
    marked = (ids > 0) & (ids < len(_SPECIAL))
    last = np.maximum.accumulate(marked * np.arange(ids.shape[1]), axis=1)
    learnt = (np.take_along_axis(ids, last, axis=1) == codec.token_to_id(_ASSISTANT))[:, :-1]
    weights = traverse_util.flatten_dict(_fit(config, ids, learnt), sep=".")

    folder.mkdir(parents=True, exist_ok=True)
    codec.save(str(folder / "tokenizer.json"))
    about = {"eos_token": _END, "chat_template": _TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(about))
    (folder / "config.json").write_text(json.dumps(raw))
    tensors: dict[str, np.ndarray] = {}
    for path, weight in jax.device_get(weights).items():
        stacked = path.startswith("layers.")
        names = unstacked(path, config.periods, 1) if stacked else [path]
        tensors |= dict(zip(names, weight if stacked else [weight], strict=True))
    named = {name if "lm_head" in name else f"model.{name}": x for name, x in tensors.items()}
    safetensors.numpy.save_file(named, folder / "model.safetensors")


async def _texts() -> list[str]:
    def text(messages: list[Message]) -> str:
        return "".join(f"<{each['role']}> {each['content']} {_END} " for each in messages)

    return [text(await demonstration(number)) for number in range(_EXAMPLES)]


def _codec(texts: list[str]) -> tokenizers.Tokenizer:
    """`amber+tin` is one token. Numbers and punctuation are not read."""
    found = {word for text in (*texts, "Nothing happens") for word in re.findall(_WORD, text)}
    words = [*_SPECIAL, *sorted(found - {*_SPECIAL})]
    vocabulary = {word: number for number, word in enumerate(words)}
    codec = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, _UNKNOWN))
    pattern = tokenizers.Regex(_WORD)
    codec.pre_tokenizer = tokenizers.pre_tokenizers.Split(pattern, "removed", invert=True)
    codec.add_special_tokens([*_SPECIAL])
    return codec


def _fit(config: ModelConfig, ids: np.ndarray, learnt: np.ndarray) -> Tree:
    rng, mesh = np.random.default_rng(0), make_mesh()

    def first(path: str, slot: Slot) -> jax.Array:
        values = np.ones(slot.shape) if "norm" in path else 0.08 * rng.standard_normal(slot.shape)
        return jax.device_put(values.astype(np.float32), sharding(mesh, config, slot.axes))

    def loss(weights: Tree, ids: jax.Array, learnt: jax.Array) -> jax.Array:
        params = Params(config, weights)
        hidden, _ = forward(params, None, ids[:, :-1], DenseCache())
        logprobs = log_probabilities(params, hidden, jnp.ones(()))
        return -jnp.take_along_axis(logprobs, ids[:, 1:, None], axis=2)[..., 0].mean(where=learnt)

    rate = optax.warmup_cosine_decay_schedule(0, 5e-3, 100, _STEPS)
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate, b2=0.98))

    @jax.jit
    def step(weights: Tree, state: Tree, ids: jax.Array, learnt: jax.Array) -> tuple[Tree, ...]:
        value, gradient = jax.value_and_grad(loss)(weights, ids, learnt)
        change, state = optimiser.update(gradient, state, weights)
        return optax.apply_updates(weights, change), state, {"loss": value}

    weights = nest({p: first(p, slot) for p, slot in weight_slots(config).items()})
    state, losses = optimiser.init(weights), []
    for number in range(1, _STEPS + 1):
        rows = rng.integers(len(ids), size=_BATCH)
        weights, state, metrics = step(weights, state, ids[rows], learnt[rows])
        losses.append(float(metrics["loss"]))
        if number % 250 == 0:
            print(f"Pretraining step {number}: loss {np.mean(losses[-250:]):.3f}", flush=True)
    return weights
