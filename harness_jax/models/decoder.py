"""One decoder for every family, and one forward function for prefill, decoding and training.

Modules and weights carry the names and the [out, in] layout of transformers' checkpoints.
Layers repeat in periods: one layer in most families, and in Qwen3.5 three delta layers and one of
attention. Weights, adapters and caches hold a tree for each place in the period, "0", "1", ...,
whose leaves are stacked over the periods.

Shapes: B rows, T tokens, E hidden size, D head width.
"""

import functools
from collections.abc import Callable
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from harness_jax.models.config import DeltaConfig, Mixer, ModelConfig, RopeConfig
from harness_jax.models.delta_rule import Writes
from harness_jax.models.kv_cache import CacheT
from harness_jax.models.modules import (
    Projection,
    RMSNorm,
    einsum32,
    embed,
    left_product,
    on_the_left,
    products,
    weight,
)


class Attention(nn.Module):
    """Grouped-query attention with RoPE. `gate` is the adapter's, here and in every module."""

    config: ModelConfig
    index: jax.Array | int  # The layer's.

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None, cache: CacheT
    ) -> tuple[jax.Array, CacheT]:
        c, (rows, tokens, _) = self.config, x.shape

        def heads(name: str, count: int, axis: str, width: int = c.head_dim) -> jax.Array:
            y = Projection(count * width, (axis, None), c.qkv_bias, name=name)(x, gate)
            return y.reshape(rows, tokens, count, width)

        q = heads("q_proj", c.num_heads, "heads", c.head_dim * (2 if c.gated_attention else 1))
        q, switch = q[..., : c.head_dim], q[..., c.head_dim :]
        k = heads("k_proj", c.num_kv_heads, "kv_heads")
        v = heads("v_proj", c.num_kv_heads, "kv_heads")
        if c.qk_norm:
            q = RMSNorm(c.norm_eps, c.centred_norms, name="q_norm")(q)
            k = RMSNorm(c.norm_eps, c.centred_norms, name="k_norm")(k)
        positions = cache.positions(tokens)
        q, k = (rotate(each, positions, c.rope, self.index) for each in (q, k))
        q = q.reshape(rows, tokens, c.num_kv_heads, -1, c.head_dim) * c.head_dim**-0.5
        mixed, cache = cache.attend(q, k, v)
        if c.gated_attention:
            mixed *= nn.sigmoid(switch).reshape(mixed.shape)
        output = Projection(c.hidden_size, (None, "heads"), c.output_bias, name="o_proj")
        return output(mixed.reshape(rows, tokens, -1), gate), cache


def rotate(
    x: jax.Array, positions: jax.Array, rope: RopeConfig, layer: jax.Array | int
) -> jax.Array:
    """RoPE on the first channels of [B, T, heads, D]. Their two halves pair channel by channel."""
    width = int(x.shape[-1] * rope.share)
    frequencies = 1 / rope.theta ** (jnp.arange(0, width, 2, dtype=jnp.float32) / width)
    angles = positions[..., None, None] * (frequencies * jnp.array(rope.scales))
    cos, sin = rope.gain * jnp.cos(angles), rope.gain * jnp.sin(angles)
    if rope.skipped:  # Chosen here, so that one compiled layer serves both kinds.
        skips = jnp.any(jnp.array(rope.skipped) == layer)
        cos, sin = jnp.where(skips, 1, cos), jnp.where(skips, 0, sin)
    first, second, rest = jnp.split(x.astype(jnp.float32), [width // 2, width], axis=-1)
    rotated = [first * cos - second * sin, second * cos + first * sin, rest]
    return jnp.concatenate(rotated, axis=-1).astype(x.dtype)


class GatedDelta(nn.Module):
    """Qwen3.5's linear attention: a short convolution, and then the gated delta rule."""

    config: DeltaConfig
    eps: float

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None, cache: CacheT
    ) -> tuple[jax.Array, CacheT]:
        c, (rows, tokens, hidden_size) = self.config, x.shape

        def project(name: str, features: int) -> jax.Array:
            return Projection(features, ("delta_heads", None), name=name)(x, gate)

        def heads(y: jax.Array, count: int) -> jax.Array:
            return y.reshape(rows, tokens, count, -1).astype(jnp.float32)

        def unit_heads(y: jax.Array) -> jax.Array:
            y = heads(y, c.key_heads)
            y *= jax.lax.rsqrt((y**2).sum(axis=-1, keepdims=True) + 1e-6)
            return jnp.repeat(y, c.value_heads // c.key_heads, axis=2)

        qkv, cache = Convolution(c.taps, name="conv1d")(project("in_proj_qkv", c.channels), cache)
        q, k, v = jnp.split(nn.silu(qkv), [c.key_size, 2 * c.key_size], axis=-1)
        a, b = (project(f"in_proj_{name}", c.value_heads).astype(jnp.float32) for name in "ab")
        log_rate = weight(self, "A_log", (c.value_heads,), ("delta_heads",))
        bias = weight(self, "dt_bias", (c.value_heads,), ("delta_heads",))
        writes = Writes(
            q=unit_heads(q) * c.key_dim**-0.5,
            k=unit_heads(k),
            v=heads(v, c.value_heads),
            g=-jnp.exp(log_rate) * nn.softplus(a + bias),
            beta=nn.sigmoid(b),
        )
        mixed, cache = cache.recur(writes)
        switch = heads(project("in_proj_z", c.value_size), c.value_heads)
        mixed = (RMSNorm(self.eps, name="norm")(mixed) * nn.silu(switch)).astype(x.dtype)
        output = Projection(hidden_size, (None, "delta_heads"), name="out_proj")
        return output(mixed.reshape(rows, tokens, -1), gate), cache


class Convolution(nn.Module):
    """A causal depthwise convolution. The last tap is the token's own."""

    taps: int

    @nn.compact
    def __call__(self, x: jax.Array, cache: CacheT) -> tuple[jax.Array, CacheT]:
        _, tokens, channels = x.shape
        kernel = weight(self, "weight", (channels, 1, self.taps), ("delta_heads", None, None))
        x, cache = cache.look_back(x, self.taps - 1)
        x = x.astype(jnp.float32)
        terms = [x[:, tap : tap + tokens] * kernel[:, 0, tap] for tap in range(self.taps)]
        return sum(terms[1:], terms[0]), cache


Tree = dict[str, Any]

_COLDEST = 1e-4  # As good as greedy. Divided by much less, the logits' rounding overflows `exp`.


class Params(struct.PyTreeNode):
    """The frozen weights."""

    config: ModelConfig = struct.field(pytree_node=False)
    weights: Tree
    views: Tree | None = None  # Of the same weights, for decoding on a CPU.

    @property
    def dtype(self) -> jnp.dtype:
        return self.weights["norm"]["weight"].dtype

    @property
    def mesh(self) -> AbstractMesh:
        """The mesh that the weights are on, which is known also while tracing."""
        return jax.typeof(self.weights["norm"]["weight"]).sharding.mesh


class Adapter(struct.PyTreeNode):
    """A LoRA adapter: each projection adds `(gate * lora_A @ x) @ lora_B` to its output.

    Several adapters laid side by side along the rank are one adapter, and a gate of shape
    [B, 1, rank] then lets each row use its own.
    """

    layers: Tree
    prefix: str = struct.field(pytree_node=False)  # The base's, which its saved names need.
    gate: jax.Array | None = None


class MLP(nn.Module):
    """The SwiGLU feed-forward block."""

    config: ModelConfig

    @nn.compact
    def __call__(self, x: jax.Array, gate: jax.Array | None) -> jax.Array:
        c = self.config
        switch = Projection(c.mlp_size, ("mlp", None), c.mlp_bias, name="gate_proj")(x, gate)
        value = Projection(c.mlp_size, ("mlp", None), c.mlp_bias, name="up_proj")(x, gate)
        down = Projection(c.hidden_size, (None, "mlp"), c.mlp_bias, name="down_proj")
        return down(nn.silu(switch) * value, gate)


class Layer(nn.Module):
    """One pre-norm decoder layer: a token mixer, and then the MLP."""

    config: ModelConfig
    mixer: Mixer
    index: jax.Array | int = 0

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None, cache: CacheT
    ) -> tuple[jax.Array, CacheT]:
        c = self.config
        norm = functools.partial(RMSNorm, c.norm_eps, c.centred_norms)
        mixer = (
            GatedDelta(c.delta, c.norm_eps, name="linear_attn")
            if self.mixer == "linear_attention"
            else Attention(c, self.index, name="self_attn")
        )
        mixed, cache = mixer(norm(name="input_layernorm")(x), gate, cache)
        x += mixed
        x += MLP(c, name="mlp")(norm(name="post_attention_layernorm")(x), gate)
        return x, cache


def forward(
    params: Params,
    adapter: Adapter | None,
    tokens: jax.Array,
    cache: CacheT,
    remat: Callable[..., bool] | None = None,
) -> tuple[jax.Array, CacheT]:
    """The hidden states [B, T, E] of tokens [B, T] that follow `cache`, and the new cache.

    `remat` is a `jax.checkpoint` policy: what each layer may keep for the backward pass.
    """
    chex.assert_rank(tokens, 2)
    config, weights = params.config, params.weights
    lora, gate = (adapter.layers, adapter.gate) if adapter else ({}, None)

    def lay_out(x: jax.Array, axis: str | None) -> jax.Array:
        """Shards a layer's input, so that each device keeps only a slice for the backward pass."""
        devices = params.mesh.shape.get("model", 1)
        if not remat or devices == 1 or config.hidden_size % devices:
            return x
        free = PartitionSpec.UNCONSTRAINED
        where = NamedSharding(params.mesh, PartitionSpec(free, free, axis))
        return jax.lax.with_sharding_constraint(x, where)

    def run_layer(
        mixer: Mixer, index: jax.Array, variables: Tree, x: jax.Array, cache: CacheT
    ) -> Any:
        x, cache = Layer(config, mixer, index).bind(variables)(lay_out(x, None), gate, cache)
        return lay_out(x, "model"), cache

    if remat:
        run_layer = jax.checkpoint(run_layer, policy=remat, prevent_cse=False, static_argnums=0)

    def run_period(carry: tuple[jax.Array, CacheT], sliced: Any) -> tuple[Any, Any]:
        (x, cache), (period, frozen, trained, own), left = carry, sliced, {}
        trees = {"params": frozen, "lora": trained, "views": products(params.views or {}, period)}
        for place, mixer in config.places.items():
            variables = {name: tree.get(place, {}) for name, tree in trees.items()}
            index = period * len(config.period) + int(place)
            x, cache = run_layer(mixer, index, variables, x, cache.replace(layers=own.get(place)))
            left[place] = cache.layers
        return (x, cache.replace(layers=None)), left

    embedded = embed(weights["embed_tokens"]["weight"], tokens, params.dtype)
    (x, carried), layers = jax.lax.scan(
        run_period,
        (lay_out(embedded, "model"), cache.replace(layers=None)),
        (jnp.arange(config.periods), weights["layers"], lora, cache.layers or {}),
    )
    norm = RMSNorm(config.norm_eps, config.centred_norms).bind({"params": weights["norm"]})
    return norm(lay_out(x, None)), carried.replace(layers=layers)


def log_probabilities(params: Params, hidden: jax.Array, temperature: jax.Array) -> jax.Array:
    """The next token's distribution, in float32, from hidden states [..., E].

    The sampler draws from this and the learner scores with it, so that they cannot disagree.
    Temperature 0, which is greedy, gives the model's own distribution.
    """
    head = params.weights["embed_tokens" if params.config.tied_embeddings else "lm_head"]
    if params.views:
        logits = on_the_left(functools.partial(left_product, head["weight"]), hidden)
    else:
        logits = einsum32("...e,ve->...v", hidden, head["weight"].astype(hidden.dtype))
        # For the sampler, which is slower if a CPU fuses this product with the softmax. The
        # learner runs as fast without the barrier.
        logits = jax.lax.optimization_barrier(logits)
    divisor = jnp.where(temperature > 0, jnp.maximum(temperature, _COLDEST), 1)
    return jax.nn.log_softmax(logits / divisor)
