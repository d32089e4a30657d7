"""The slow, obvious Qwen3.5: NumPy in float64, one token's state at a time, and no cache.

It knows only the default tiny checkpoint, on which test_qwen3_5.py holds it to transformers.
"""

import numpy as np
from scipy.special import expit, log_softmax, softmax

PREFIX = "model.language_model."


def logprobs(weights, lora, tokens):
    """Of each token but the first. `lora` is under PEFT's names, and may be empty."""
    merged = {}
    for name, value in weights.items():
        stem = f"base_model.model.{name.removesuffix('.weight')}"
        if f"{stem}.lora_A.weight" in lora:
            value = value + lora[f"{stem}.lora_B.weight"] @ lora[f"{stem}.lora_A.weight"]
        merged[name.removeprefix(PREFIX).removesuffix(".weight")] = value.astype(np.float64)

    x = merged["embed_tokens"][list(tokens)]
    for index, mixer in enumerate([delta, attention] * 2):
        layer = f"layers.{index}."
        w = {name.split(".")[-1]: v for name, v in merged.items() if name.startswith(layer)}
        x = x + mixer(w, rms(x) * (1 + w["input_layernorm"]))
        h = rms(x) * (1 + w["post_attention_layernorm"])
        x = x + (silu(h @ w["gate_proj"].T) * (h @ w["up_proj"].T)) @ w["down_proj"].T
    logits = rms(x) * (1 + merged["norm"]) @ merged["lm_head"].T
    return log_softmax(logits, axis=1)[np.arange(len(x) - 1), list(tokens[1:])]


def attention(w, x):
    def rope(y):
        turns = np.exp(1j * np.outer(np.arange(len(x)), [1, 0.01]))[:, None]
        turned = (y[..., :2] + 1j * y[..., 2:4]) * turns
        return np.concatenate([turned.real, turned.imag, y[..., 4:]], axis=-1)

    q, gate = np.split((x @ w["q_proj"].T).reshape(-1, 4, 32), 2, axis=-1)
    k, v = ((x @ w[f"{name}_proj"].T).reshape(-1, 2, 16).repeat(2, axis=1) for name in "kv")
    q, k = rope(rms(q) * (1 + w["q_norm"])), rope(rms(k) * (1 + w["k_norm"]))
    scores = np.where(np.tri(len(x)), np.einsum("thd,shd->hts", q, k) / 4, -np.inf)
    mixed = np.einsum("hts,shd->thd", softmax(scores, axis=-1), v) * expit(gate)
    return mixed.reshape(len(x), -1) @ w["o_proj"].T


def delta(w, x):
    inputs = np.pad(x @ w["in_proj_qkv"].T, [(3, 0), (0, 0)])
    state, outputs = np.zeros((4, 8, 6)), []
    for t, h in enumerate(x):
        q, k, v = np.split(silu((inputs[t : t + 4] * w["conv1d"][:, 0].T).sum(axis=0)), [16, 32])
        q, k = (y.reshape(2, 8).repeat(2, axis=0) for y in (q, k))
        q, k = (y / np.sqrt((y**2).sum(axis=1, keepdims=True) + 1e-6) for y in (q, k))
        g = -np.exp(w["A_log"]) * np.logaddexp(0, w["in_proj_a"] @ h + w["dt_bias"])
        state = np.exp(g)[:, None, None] * state
        error = v.reshape(4, 6) - np.einsum("hkv,hk->hv", state, k)
        state = state + np.einsum("h,hk,hv->hkv", expit(w["in_proj_b"] @ h), k, error)
        output = rms(np.einsum("hkv,hk->hv", state, q) / 8**0.5) * w["norm"]
        outputs.append(w["out_proj"] @ (output.ravel() * silu(w["in_proj_z"] @ h)))
    return np.array(outputs)


def rms(x):
    return x / np.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-6)


def silu(x):
    return x * expit(x)
