"""One decoder for every family, and one forward function for prefill, decoding and training.

Modules and weights carry the names and the [out, in] layout of transformers' checkpoints.
Shapes: B rows, T tokens, E hidden size, H query heads, K key-value heads, D head width.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from harness_jax.models.config import ModelConfig
from harness_jax.models.past import Past

Tree = dict[str, Any]
Axes = tuple[str | None, ...]
PastT = TypeVar("PastT", bound=Past)

_COLDEST = 1e-4  # As good as greedy. Divided by much less, the logits' rounding overflows `exp`.


class Params(struct.PyTreeNode):
    """The frozen weights. Each leaf under "layers" is stacked over the layers."""

    config: ModelConfig = struct.field(pytree_node=False)
    weights: Tree


class Adapter(struct.PyTreeNode):
    """LoRA: each projection adds `lora_B @ (gate * lora_A @ x)` to its output.

    Several adapters laid side by side along the rank are one adapter, and a gate of shape
    [B, 1, rank] then lets each row use its own.
    """

    layers: Tree
    gate: jax.Array | None = None


def _weight(module: nn.Module, name: str, shape: tuple[int, ...], axes: Axes) -> jax.Array:
    initializer = nn.initializers.ones if len(shape) == 1 else nn.initializers.normal(0.02)
    return nn.meta.unbox(module.param(name, nn.with_partitioning(initializer, axes), shape))


class Projection(nn.Module):
    features: int
    axes: Axes
    bias: bool

    @nn.compact
    def __call__(self, x: jax.Array, gate: jax.Array | None) -> jax.Array:
        y = jnp.inner(x, _weight(self, "weight", (self.features, x.shape[-1]), self.axes))
        if self.bias:
            y += _weight(self, "bias", (self.features,), self.axes[:1])
        if self.has_variable("lora", "lora_A"):
            down, up = (self.variables["lora"][n].astype(x.dtype) for n in ("lora_A", "lora_B"))
            low_rank = jnp.inner(x, down)
            y += jnp.inner(low_rank if gate is None else low_rank * gate.astype(x.dtype), up)
        return y


class RMSNorm(nn.Module):
    eps: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        exact = x.astype(jnp.float32)
        exact *= jax.lax.rsqrt(jnp.mean(exact**2, axis=-1, keepdims=True) + self.eps)
        return exact.astype(x.dtype) * _weight(self, "weight", x.shape[-1:], (None,))


def rotate(x: jax.Array, positions: jax.Array, theta: float) -> jax.Array:
    """RoPE on [B, T, heads, D], where channel i pairs with channel i + D/2."""
    width = x.shape[-1]
    frequencies = 1 / theta ** (jnp.arange(0, width, 2, dtype=jnp.float32) / width)
    angles = positions[..., None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x.astype(jnp.float32), 2, axis=-1)
    rotated = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(rotated, axis=-1).astype(x.dtype)


class Attention(nn.Module):
    """A token mixer: the only part of a layer that sees other tokens, all through `past`."""

    config: ModelConfig

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None, past: PastT
    ) -> tuple[jax.Array, PastT]:
        c, (rows, tokens, _) = self.config, x.shape

        def heads(name: str, count: int, axis: str) -> jax.Array:
            y = Projection(count * c.head_dim, (axis, None), c.qkv_bias, name=name)(x, gate)
            return y.reshape(rows, tokens, count, c.head_dim)

        q = heads("q_proj", c.num_heads, "heads")
        k = heads("k_proj", c.num_kv_heads, "kv_heads")
        v = heads("v_proj", c.num_kv_heads, "kv_heads")
        if c.qk_norm:
            q, k = RMSNorm(c.norm_eps, name="q_norm")(q), RMSNorm(c.norm_eps, name="k_norm")(k)
        positions = past.positions(tokens)
        q, k = rotate(q, positions, c.rope_theta), rotate(k, positions, c.rope_theta)
        q = q.reshape(rows, tokens, c.num_kv_heads, -1, c.head_dim) * c.head_dim**-0.5
        mixed, past = past.attend(q, k, v)
        output = Projection(c.hidden_size, (None, "heads"), c.output_bias, name="o_proj")
        return output(mixed.reshape(rows, tokens, -1), gate), past


class MLP(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, x: jax.Array, gate: jax.Array | None) -> jax.Array:
        c = self.config
        switch = Projection(c.mlp_size, ("mlp", None), c.mlp_bias, name="gate_proj")(x, gate)
        value = Projection(c.mlp_size, ("mlp", None), c.mlp_bias, name="up_proj")(x, gate)
        down = Projection(c.hidden_size, (None, "mlp"), c.mlp_bias, name="down_proj")
        return down(nn.silu(switch) * value, gate)


class Layer(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None, past: PastT
    ) -> tuple[jax.Array, PastT]:
        c = self.config
        mixer = Attention(c, name="self_attn")
        mixed, past = mixer(RMSNorm(c.norm_eps, name="input_layernorm")(x), gate, past)
        x += mixed
        x += MLP(c, name="mlp")(RMSNorm(c.norm_eps, name="post_attention_layernorm")(x), gate)
        return x, past


def forward(
    params: Params,
    adapter: Adapter | None,
    tokens: jax.Array,
    past: PastT,
    remat: Callable[..., bool] | None = None,
) -> tuple[jax.Array, PastT]:
    """Reads tokens [B, T] after `past`. Returns hidden states [B, T, E] and the new past.

    `remat` is a `jax.checkpoint` policy: what each layer may keep for the backward pass.
    """
    config, weights = params.config, params.weights
    lora, gate = (adapter.layers, adapter.gate) if adapter else ({}, None)

    def run_layer(carry: tuple[jax.Array, PastT], sliced: Any) -> tuple[Any, Any]:
        (x, past), (frozen, trained, own) = carry, sliced
        variables = {"params": frozen, "lora": trained}
        x, past = Layer(config).bind(variables)(x, gate, past.replace(layers=own))
        return (x, past.replace(layers=None)), past.layers

    (x, carried), layers = jax.lax.scan(
        jax.checkpoint(run_layer, policy=remat, prevent_cse=False) if remat else run_layer,
        (weights["embed_tokens"]["weight"][tokens], past.replace(layers=None)),
        (weights["layers"], lora, past.layers),
    )
    hidden = RMSNorm(config.norm_eps).bind({"params": weights["norm"]})(x)
    return hidden, carried.replace(layers=layers)


def log_probabilities(params: Params, hidden: jax.Array, temperature: jax.Array) -> jax.Array:
    """The next token's distribution, in float32, from hidden states [..., E].

    The sampler draws from this and the learner scores with it, so that they cannot disagree.
    Temperature 0, which is greedy, gives the model's own distribution.
    """
    head = params.weights["embed_tokens" if params.config.tied_embeddings else "lm_head"]
    logits = jnp.inner(hidden, head["weight"], preferred_element_type=jnp.float32)
    divisor = jnp.where(temperature > 0, jnp.maximum(temperature, _COLDEST), 1)
    return jax.nn.log_softmax(logits / divisor)
