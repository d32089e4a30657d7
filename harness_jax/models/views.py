"""Lets a CPU decode while reading each weight only once, which is most of a step's time.

XLA copies a layer out of its stack, and then repacks a product's right operand. So each layer's
weight is also given as a view of the stack's own memory. A branch picks it, and it goes first.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

Product = Callable[[jax.Array], jax.Array]

_inner = jax.jit(jnp.inner)  # Traced once for all branches.


def make_views(layers: dict[str, Any]) -> dict[str, Any] | None:
    """A tuple of views for each projection's stack. None unless they are on one CPU device."""
    flat = traverse_util.flatten_dict(layers)
    device, *others = next(iter(flat.values())).devices()
    if others or device.platform != "cpu":
        return None
    views = {
        path: tuple(jax.device_put(list(np.asarray(stack)), device))
        for path, stack in flat.items()
        if "_proj" in path[-2] and path[-1] == "weight"
    }
    return traverse_util.unflatten_dict(views)


def products(views: dict[str, Any], period: jax.Array) -> dict[str, Any]:
    """In place of each tuple, the function that multiplies by this period's weight."""

    def product(weights: tuple[jax.Array, ...]) -> Product:
        branches = [functools.partial(_inner, weight) for weight in weights]
        return functools.partial(on_the_left, lambda x: jax.lax.switch(period, branches, x))

    return jax.tree.map(product, views, is_leaf=lambda each: isinstance(each, tuple))


def on_the_left(multiply: Product, x: jax.Array) -> jax.Array:
    """`inner(x, weight)` for x [..., in], where `multiply` gives `inner(weight, rows)`."""
    y = jax.lax.optimization_barrier(multiply(x.reshape(-1, x.shape[-1])))  # Or XLA swaps back.
    return y.T.reshape(*x.shape[:-1], -1)
