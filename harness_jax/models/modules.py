"""The modules that every part of a layer is made of, and how a weight is declared."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from harness_jax.models.products import inner

Axes = tuple[str | None, ...]
Filled = Any
"""An array that is filled in with NumPy, and is JAX's inside the step that takes it."""
COSTLY = "costly"
"""Names the results that the backward pass would rather keep than compute again."""


def weight(module: nn.Module, name: str, shape: tuple[int, ...], axes: Axes) -> jax.Array:
    initializer = nn.initializers.ones if len(shape) == 1 else nn.initializers.normal(0.02)
    return nn.meta.unbox(module.param(name, nn.with_partitioning(initializer, axes), shape))


class Projection(nn.Module):
    features: int
    axes: Axes
    bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, gate: jax.Array | None) -> jax.Array:
        if self.has_variable("views", "weight"):  # The same product, as views.py takes it.
            y = self.variables["views"]["weight"](x)
        else:
            y = inner(x, weight(self, "weight", (self.features, x.shape[-1]), self.axes))
        if self.bias:
            y += weight(self, "bias", (self.features,), self.axes[:1])
        if self.has_variable("lora", "lora_A"):
            down, up = (self.variables["lora"][n].astype(x.dtype) for n in ("lora_A", "lora_B"))
            low_rank = checkpoint_name(jnp.inner(x, down), COSTLY)
            y += _widen(low_rank if gate is None else low_rank * gate.astype(x.dtype), up)
        return checkpoint_name(y, COSTLY)


@jax.custom_vjp
def _widen(low_rank: jax.Array, up: jax.Array) -> jax.Array:
    """A plain product. Autodiff's order of operands would make a CPU transpose the wide one."""
    return low_rank @ up


_widen.defvjp(
    lambda low_rank, up: (low_rank @ up, (low_rank, up)),
    lambda kept, dy: (jnp.inner(dy, kept[1]), jnp.einsum("btr,bto->ro", kept[0], dy)),
)


class RMSNorm(nn.Module):
    eps: float
    centred: bool = False  # The scale is 1 + weight.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = weight(self, "weight", x.shape[-1:], (None,))
        exact = x.astype(jnp.float32)
        exact *= jax.lax.rsqrt(jnp.mean(exact**2, axis=-1, keepdims=True) + self.eps)
        if self.centred:  # In bfloat16, adding 1 would round most of a small weight away.
            return (exact * (1 + scale.astype(jnp.float32))).astype(x.dtype)
        return exact.astype(x.dtype) * scale
