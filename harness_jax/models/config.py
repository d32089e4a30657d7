"""The shape of a decoder. Families differ here, and nowhere else."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness_jax.errors import InputError

_FAMILIES = ("llama", "qwen2", "qwen3")


@dataclass(frozen=True)
class ModelConfig:
    vocab_size: int
    hidden_size: int
    mlp_size: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    max_positions: int
    norm_eps: float = 1e-6
    rope_theta: float = 10_000.0
    tied_embeddings: bool = False
    qk_norm: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False


def parse_config(raw: Mapping[str, Any], name: str) -> ModelConfig:
    """Reads a transformers `config.json`, and refuses whatever the decoder would get wrong."""
    family = raw.get("model_type")
    if family not in _FAMILIES:
        raise InputError(
            f"{name}: the architecture {family!r} is not implemented. "
            f"Use a checkpoint of one of: {', '.join(_FAMILIES)}."
        )
    rope = raw.get("rope_scaling") or raw.get("rope_parameters") or {}
    if missing := _unimplemented_feature(raw, rope):
        raise InputError(f"{name}: {missing} is not implemented. Use a checkpoint without it.")
    attention_bias = family != "qwen2" and raw.get("attention_bias", False)

    def size(field: str, default: int | None = None) -> int:
        value = default if raw.get(field) is None else raw[field]
        if not isinstance(value, int) or value < 1:
            raise InputError(f"{name}: config.json has no valid {field}. Download it again.")
        return value

    hidden_size, heads = size("hidden_size"), size("num_attention_heads")
    return ModelConfig(
        vocab_size=size("vocab_size"),
        hidden_size=hidden_size,
        mlp_size=size("intermediate_size"),
        num_layers=size("num_hidden_layers"),
        num_heads=heads,
        num_kv_heads=size("num_key_value_heads", heads),
        head_dim=size("head_dim", 128 if family == "qwen3" else hidden_size // heads),
        max_positions=size("max_position_embeddings", 2048 if family == "llama" else 32768),
        norm_eps=raw.get("rms_norm_eps", 1e-6),
        rope_theta=float(rope.get("rope_theta") or raw.get("rope_theta") or 10_000),
        tied_embeddings=raw.get("tie_word_embeddings", False),
        qk_norm=family == "qwen3",
        qkv_bias=family == "qwen2" or attention_bias,
        output_bias=attention_bias,
        mlp_bias=family == "llama" and raw.get("mlp_bias", False),
    )


def _unimplemented_feature(raw: Mapping[str, Any], rope: Mapping[str, Any]) -> str | None:
    if (variant := rope.get("rope_type") or rope.get("type") or "default") != "default":
        return f"the RoPE variant {variant!r}"
    if (rope.get("partial_rotary_factor") or raw.get("partial_rotary_factor") or 1) != 1:
        return "partial RoPE (partial_rotary_factor)"
    if raw.get("use_sliding_window") or "sliding_attention" in (raw.get("layer_types") or ()):
        return "sliding-window attention (use_sliding_window)"
    if (activation := raw.get("hidden_act", "silu")) not in ("silu", "swish"):
        return f"the activation {activation!r}"
    if quantization := raw.get("quantization_config"):
        return f"quantization ({quantization.get('quant_method')})"
    if heads := [a for a in raw.get("architectures") or () if not a.endswith("ForCausalLM")]:
        return f"the architecture {heads[0]!r}"
    return None
