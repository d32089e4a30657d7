"""One decoder for every family, and one forward function for prefill, decoding and training.

Modules and weights carry the names and the [out, in] layout of transformers' checkpoints.
Layers repeat in periods: one layer in most families, and in Qwen3.5 three delta layers and one of
attention. Weights, adapters and pasts hold a tree for each place in the period, "0", "1", ...,
whose leaves are stacked over the periods.

Shapes: B rows, T tokens, E hidden size.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from harness_jax.models.config import Mixer, ModelConfig
from harness_jax.models.mixers import Attention, GatedDelta
from harness_jax.models.modules import Projection, RMSNorm
from harness_jax.models.past import PastT
from harness_jax.models.views import on_the_left, products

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
        """Known also while tracing."""
        return jax.typeof(self.weights["norm"]["weight"]).sharding.mesh


class Adapter(struct.PyTreeNode):
    """LoRA: each projection adds `(gate * lora_A @ x) @ lora_B` to its output.

    Several adapters laid side by side along the rank are one adapter, and a gate of shape
    [B, 1, rank] then lets each row use its own.
    """

    layers: Tree
    prefix: str = struct.field(pytree_node=False)  # The base's, which its saved names need.
    gate: jax.Array | None = None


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
    mixer: Mixer

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None, past: PastT
    ) -> tuple[jax.Array, PastT]:
        c = self.config
        norm = functools.partial(RMSNorm, c.norm_eps, c.centred_norms)
        mixer = (
            GatedDelta(c.delta, c.norm_eps, name="linear_attn")
            if self.mixer == "linear_attention"
            else Attention(c, name="self_attn")
        )
        mixed, past = mixer(norm(name="input_layernorm")(x), gate, past)
        x += mixed
        x += MLP(c, name="mlp")(norm(name="post_attention_layernorm")(x), gate)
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

    def lay_out(x: jax.Array, axis: str | None) -> jax.Array:
        """Layers' inputs are kept for the backward pass, so each device keeps only a slice."""
        devices = params.mesh.shape.get("model", 1)
        if not remat or devices == 1 or config.hidden_size % devices:
            return x
        free = PartitionSpec.UNCONSTRAINED
        where = NamedSharding(params.mesh, PartitionSpec(free, free, axis))
        return jax.lax.with_sharding_constraint(x, where)

    def run_layer(mixer: Mixer, variables: Tree, x: jax.Array, past: PastT) -> Any:
        x, past = Layer(config, mixer).bind(variables)(lay_out(x, None), gate, past)
        return lay_out(x, "model"), past

    if remat:
        run_layer = jax.checkpoint(run_layer, policy=remat, prevent_cse=False, static_argnums=0)

    def run_period(carry: tuple[jax.Array, PastT], sliced: Any) -> tuple[Any, Any]:
        (x, past), (period, frozen, trained, own), left = carry, sliced, {}
        trees = {"params": frozen, "lora": trained, "views": products(params.views or {}, period)}
        for place, mixer in config.places.items():
            variables = {name: tree.get(place, {}) for name, tree in trees.items()}
            x, past = run_layer(mixer, variables, x, past.replace(layers=own.get(place)))
            left[place] = past.layers
        return (x, past.replace(layers=None)), left

    (x, carried), layers = jax.lax.scan(
        run_period,
        (lay_out(weights["embed_tokens"]["weight"][tokens], "model"), past.replace(layers=None)),
        (jnp.arange(config.periods), weights["layers"], lora, past.layers or {}),
    )
    norm = RMSNorm(config.norm_eps, config.centred_norms).bind({"params": weights["norm"]})
    return norm(lay_out(x, None)), carried.replace(layers=layers)


def log_probabilities(params: Params, hidden: jax.Array, temperature: jax.Array) -> jax.Array:
    """The next token's distribution, in float32, from hidden states [..., E].

    The sampler draws from this and the learner scores with it, so that they cannot disagree.
    Temperature 0, which is greedy, gives the model's own distribution.
    """
    head = params.weights["embed_tokens" if params.config.tied_embeddings else "lm_head"]
    inner = functools.partial(jnp.inner, preferred_element_type=jnp.float32)
    if params.views:
        logits = on_the_left(functools.partial(inner, head["weight"]), hidden)
    else:  # The barrier keeps a CPU from fusing it with the softmax, which is slower.
        logits = jax.lax.optimization_barrier(inner(hidden, head["weight"]))
    divisor = jnp.where(temperature > 0, jnp.maximum(temperature, _COLDEST), 1)
    return jax.nn.log_softmax(logits / divisor)
