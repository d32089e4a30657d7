"""The slow, obvious decoder that the fast paths are tested against.

Whole sequences, whole logits, no cache and no scan, straight from a checkpoint's own tensors.
It knows only the default tiny Llama, on which test_parity.py holds it to transformers.
"""

import jax
import jax.numpy as jnp
import numpy as np

LAYERS, HEADS, KV_HEADS, HEAD_DIM = 2, 4, 2, 8


def logits(weights, lora, tokens):
    """[T, vocabulary] from tokens [T]. `lora` is under PEFT's names, and may be empty."""

    def project(name, x):
        weight, stem = weights[f"{name}.weight"], f"base_model.model.{name}"
        if f"{stem}.lora_A.weight" in lora:
            weight = weight + lora[f"{stem}.lora_B.weight"] @ lora[f"{stem}.lora_A.weight"]
        return x @ weight.T

    def norm(name, x):
        return x / jnp.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

    def rope(x):
        angles = np.outer(np.arange(len(x)), 10_000 ** -(np.arange(0, HEAD_DIM, 2) / HEAD_DIM))
        angles = np.tile(angles, 2)[:, None]
        turned = jnp.concatenate([-x[..., HEAD_DIM // 2 :], x[..., : HEAD_DIM // 2]], axis=-1)
        return x * np.cos(angles) + turned * np.sin(angles)

    x = jnp.asarray(weights["model.embed_tokens.weight"])[tokens]
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        h = norm(f"{layer}.input_layernorm", x)
        q, k, v = (
            project(f"{layer}.self_attn.{name}_proj", h).reshape(len(x), -1, HEAD_DIM)
            for name in "qkv"
        )
        k, v = (jnp.repeat(each, HEADS // KV_HEADS, axis=1) for each in (k, v))
        scores = jnp.einsum("thd,shd->hts", rope(q), rope(k)) / HEAD_DIM**0.5
        attention = jax.nn.softmax(jnp.where(jnp.tri(len(x), dtype=bool), scores, -jnp.inf))
        mixed = jnp.einsum("hts,shd->thd", attention, v).reshape(len(x), -1)
        x += project(f"{layer}.self_attn.o_proj", mixed)
        h = norm(f"{layer}.post_attention_layernorm", x)
        h = jax.nn.silu(project(f"{layer}.mlp.gate_proj", h)) * project(f"{layer}.mlp.up_proj", h)
        x += project(f"{layer}.mlp.down_proj", h)
    return project("lm_head", norm("model.norm", x))


@jax.jit
def distributions(weights, lora, tokens, temperature=1.0):
    return jax.nn.log_softmax(logits(weights, lora, tokens) / temperature)


def padded(tokens, length):
    """One length means one compilation, and causality keeps the padding out of the rest."""
    return np.pad(np.asarray(tokens, np.int32), (0, length - len(tokens)))
