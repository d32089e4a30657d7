"""Token mixers: the only parts of a layer that see other tokens, all through `past`.

Shapes: B rows, T tokens, D head width.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from harness_jax.models.config import DeltaConfig, ModelConfig
from harness_jax.models.delta_rule import Writes
from harness_jax.models.modules import Projection, RMSNorm, weight
from harness_jax.models.past import PastT


class Attention(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None, past: PastT
    ) -> tuple[jax.Array, PastT]:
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
        positions = past.positions(tokens)
        q, k = (rotate(each, positions, c.rope_theta, c.rope_share) for each in (q, k))
        q = q.reshape(rows, tokens, c.num_kv_heads, -1, c.head_dim) * c.head_dim**-0.5
        mixed, past = past.attend(q, k, v)
        if c.gated_attention:
            mixed *= nn.sigmoid(switch).reshape(mixed.shape)
        output = Projection(c.hidden_size, (None, "heads"), c.output_bias, name="o_proj")
        return output(mixed.reshape(rows, tokens, -1), gate), past


def rotate(x: jax.Array, positions: jax.Array, theta: float, share: float) -> jax.Array:
    """RoPE on the first `share` of [B, T, heads, D]. Its two halves pair channel by channel."""
    width = int(x.shape[-1] * share)
    frequencies = 1 / theta ** (jnp.arange(0, width, 2, dtype=jnp.float32) / width)
    angles = positions[..., None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(x.astype(jnp.float32), [width // 2, width], axis=-1)
    rotated = [first * cos - second * sin, second * cos + first * sin, rest]
    return jnp.concatenate(rotated, axis=-1).astype(x.dtype)


class GatedDelta(nn.Module):
    """Qwen3.5's linear attention: a short convolution, and then the gated delta rule."""

    config: DeltaConfig
    eps: float

    @nn.compact
    def __call__(
        self, x: jax.Array, gate: jax.Array | None, past: PastT
    ) -> tuple[jax.Array, PastT]:
        c, (rows, tokens, hidden_size) = self.config, x.shape

        def project(name: str, features: int) -> jax.Array:
            return Projection(features, ("delta_heads", None), name=name)(x, gate)

        def heads(y: jax.Array, count: int) -> jax.Array:
            return y.reshape(rows, tokens, count, -1).astype(jnp.float32)

        def unit_heads(y: jax.Array) -> jax.Array:
            y = heads(y, c.key_heads)
            y *= jax.lax.rsqrt((y**2).sum(axis=-1, keepdims=True) + 1e-6)
            return jnp.repeat(y, c.value_heads // c.key_heads, axis=2)

        qkv, past = Convolution(c.taps, name="conv1d")(project("in_proj_qkv", c.channels), past)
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
        mixed, past = past.recur(writes)
        switch = heads(project("in_proj_z", c.value_size), c.value_heads)
        mixed = (RMSNorm(self.eps, name="norm")(mixed) * nn.silu(switch)).astype(x.dtype)
        output = Projection(hidden_size, (None, "delta_heads"), name="out_proj")
        return output(mixed.reshape(rows, tokens, -1), gate), past


class Convolution(nn.Module):
    """Causal, and of each channel by itself. The last tap is the token's own."""

    taps: int

    @nn.compact
    def __call__(self, x: jax.Array, past: PastT) -> tuple[jax.Array, PastT]:
        _, tokens, channels = x.shape
        kernel = weight(self, "weight", (channels, 1, self.taps), ("delta_heads", None, None))
        x, past = past.look_back(x, self.taps - 1)
        x = x.astype(jnp.float32)
        terms = [x[:, tap : tap + tokens] * kernel[:, 0, tap] for tap in range(self.taps)]
        return sum(terms[1:], terms[0]), past
