"""The shapes of the paper's models and of the demo's, so that planning needs no download."""

from dataclasses import replace

from harness_jax.models.config import NESTED, ModelConfig

_QWEN3_4B = ModelConfig(
    vocab_size=151_936,
    hidden_size=2560,
    mlp_size=9728,
    num_layers=36,
    num_heads=32,
    num_kv_heads=8,
    head_dim=128,
    max_positions=40_960,
    rope_theta=1e6,
    tied_embeddings=True,
    qk_norm=True,
)

BUILT_IN = {
    "Qwen/Qwen3-4B": _QWEN3_4B,
    "Qwen/Qwen3-8B": replace(_QWEN3_4B, hidden_size=4096, mlp_size=12_288, tied_embeddings=False),
    "Qwen/Qwen3.5-4B": ModelConfig(
        vocab_size=248_320,
        hidden_size=2560,
        mlp_size=9216,
        num_layers=32,
        num_heads=16,
        num_kv_heads=4,
        head_dim=256,
        max_positions=262_144,
        rope_theta=1e7,
        rope_share=0.25,
        tied_embeddings=True,
        qk_norm=True,
        gated_attention=True,
        centred_norms=True,
        period=("linear_attention", "linear_attention", "linear_attention", "full_attention"),
        prefix=NESTED,
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ModelConfig(
        vocab_size=49_152,
        hidden_size=576,
        mlp_size=1536,
        num_layers=30,
        num_heads=9,
        num_kv_heads=3,
        head_dim=64,
        max_positions=8192,
        norm_eps=1e-5,
        rope_theta=1e5,
        tied_embeddings=True,
    ),
}
