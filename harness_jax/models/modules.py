"""The parts of a layer: declared weights, projections with LoRA, norms, and fast CPU products."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.ad_checkpoint import checkpoint_name


def precision_of(*operands: jax.Array) -> jax.lax.Precision:
    """The precision for a product, which its gradient inherits. Every product must be given one.

    By default a TPU rounds float32 operands to bfloat16, and a GPU to TF32.
    """
    exact = all(each.dtype == jnp.float32 for each in operands)
    return jax.lax.Precision.HIGHEST if exact else jax.lax.Precision.DEFAULT


def einsum32(formula: str, *operands: jax.Array) -> jax.Array:
    """`jnp.einsum` with a float32 result, which does not round float32 operands."""
    precision = precision_of(*operands)
    return jnp.einsum(formula, *operands, precision=precision, preferred_element_type=jnp.float32)


def inner(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`jnp.inner`, for x [..., in] and weight [out, in], with a faster path for bfloat16 on a CPU.

    There XLA would widen both operands, which takes twice as long with AVX-512 BF16.
    """
    device = jax.typeof(weight).sharding.mesh.abstract_device
    if x.dtype == jnp.bfloat16 and device and device.platform == "cpu":
        return _narrow(x, weight)
    return _inner(x, weight)


def _inner(x: jax.Array, weight: jax.Array) -> jax.Array:
    return jnp.inner(x, weight, precision=precision_of(x, weight))


def _product(formula: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return einsum32(formula, a, b).astype(a.dtype)


@jax.custom_vjp
def _narrow(x: jax.Array, weight: jax.Array) -> jax.Array:
    """The bfloat16 product. Autodiff would give its backward products a float32 operand."""
    return _product("...i,oi->...o", x, weight)


_narrow.defvjp(
    lambda x, weight: (_narrow(x, weight), (x, weight)),
    lambda kept, dy: (
        _product("...o,oi->...i", dy, kept[1]),
        _product("...o,...i->oi", dy, kept[0]),
    ),
)


Product = Callable[[jax.Array], jax.Array]

PACKED = np.dtype(np.uint16)
"""Holds a stack's bfloat16 bits. To take one layer of real bfloat16, a CPU widens all of them."""


def _unpacked(weight: jax.Array, dtype: jnp.dtype) -> jax.Array:
    if weight.dtype != PACKED:
        return weight
    return jax.lax.bitcast_convert_type(weight, jnp.bfloat16).astype(dtype)


def embed(table: jax.Array, tokens: jax.Array, dtype: jnp.dtype) -> jax.Array:
    """The tokens' rows. A narrower table is read as bits, or a CPU would widen all of it."""
    if table.dtype != dtype:
        table = jax.lax.bitcast_convert_type(table, PACKED)
    return _unpacked(table[tokens], dtype)


@jax.jit  # Traced once for all branches.
def left_product(weight: jax.Array, rows: jax.Array) -> jax.Array:
    """`inner(weight, rows)` in float32, on a CPU. The weight may be narrower than the rows."""
    if weight.dtype == rows.dtype:
        return einsum32("oi,ri->or", weight, rows)
    # XLA makes one product of this, which widens as it reads. It needs two rows for that.
    padded = jnp.pad(rows, [(0, int(len(rows) == 1)), (0, 0)])
    result = (weight.astype(jnp.float32)[:, None] * padded).sum(axis=-1)
    return jax.lax.optimization_barrier(result)[:, : len(rows)]


def make_views(layers: dict[str, Any]) -> dict[str, Any] | None:
    """For each projection, a view of every layer's weight. None unless they are on one CPU device.

    XLA copies a layer out of its stack, and then repacks a product's right operand. A view shares
    the stack's memory, and `products` picks it by a branch and puts it on the left.
    """
    flat = traverse_util.flatten_dict(layers)
    device, *others = next(iter(flat.values())).devices()
    if others or device.platform != "cpu":
        return None
    views = {}
    for path, stack in flat.items():
        if "_proj" in path[-2] and path[-1] == "weight":
            dtype = jnp.bfloat16 if stack.dtype == PACKED else stack.dtype
            views[path] = tuple(jax.device_put(list(np.asarray(stack).view(dtype)), device))
    return traverse_util.unflatten_dict(views)


def products(views: dict[str, Any], period: jax.Array) -> dict[str, Any]:
    """`views`, with each tuple replaced by a function that multiplies by this period's weight."""

    def product(weights: tuple[jax.Array, ...]) -> Product:
        branches = [functools.partial(left_product, weight) for weight in weights]
        return functools.partial(on_the_left, lambda x: jax.lax.switch(period, branches, x))

    return jax.tree.map(product, views, is_leaf=lambda each: isinstance(each, tuple))


def on_the_left(multiply: Product, x: jax.Array) -> jax.Array:
    """`inner(x, weight)` for x [..., in], where `multiply` gives `inner(weight, rows)`."""
    y = jax.lax.optimization_barrier(multiply(x.reshape(-1, x.shape[-1])))  # Or XLA swaps back.
    return y.T.reshape(*x.shape[:-1], -1)


Axes = tuple[str | None, ...]
Filled = Any
"""An array that is filled in with NumPy, and is JAX's inside the step that takes it."""
COSTLY = "costly"
"""Names the results that the backward pass would rather keep than compute again."""


def weight(module: nn.Module, name: str, shape: tuple[int, ...], axes: Axes) -> jax.Array:
    """Declares a module's weight, with a logical name for each axis that may be sharded.

    Its value always comes from a checkpoint. `module.param` would trace an initialiser at each use.
    """
    declared = nn.with_partitioning(jnp.zeros, axes)
    value: Any = module.variable("params", name, declared, shape).value
    chex.assert_shape(value, shape)
    return value


class Projection(nn.Module):
    """A linear layer, with the adapter's low-rank term if it has one."""

    features: int
    axes: Axes
    bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, gate: jax.Array | None) -> jax.Array:
        if self.has_variable("views", "weight"):  # The same product, from `products`.
            y = self.variables["views"]["weight"](x).astype(x.dtype)
        else:
            matrix = weight(self, "weight", (self.features, x.shape[-1]), self.axes)
            y = inner(x, _unpacked(matrix, x.dtype))
        if self.bias:
            y += weight(self, "bias", (self.features,), self.axes[:1])
        if self.has_variable("lora", "lora_A"):
            down, up = (self.variables["lora"][n].astype(x.dtype) for n in ("lora_A", "lora_B"))
            low_rank = checkpoint_name(_inner(x, down), COSTLY)
            y += _widen(low_rank if gate is None else low_rank * gate.astype(x.dtype), up)
        return checkpoint_name(y, COSTLY)


@jax.custom_vjp
def _widen(low_rank: jax.Array, up: jax.Array) -> jax.Array:
    """`low_rank @ up`. Autodiff's order of operands would make a CPU transpose the wide one."""
    return jnp.matmul(low_rank, up, precision=precision_of(low_rank, up))


_widen.defvjp(
    lambda low_rank, up: (_widen(low_rank, up), (low_rank, up)),
    lambda kept, dy: (
        _inner(dy, kept[1]),
        jnp.einsum("btr,bto->ro", kept[0], dy, precision=precision_of(dy)),
    ),
)


class RMSNorm(nn.Module):
    """Root-mean-square normalisation, computed in float32."""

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
