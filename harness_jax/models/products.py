"""A projection's product. A CPU multiplies in bfloat16 only if it is asked for float32 sums.

Otherwise XLA widens both operands, which takes twice as long on a CPU with AVX-512 BF16.
"""

import jax
import jax.numpy as jnp


def inner(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`jnp.inner`, for x [..., in] and weight [out, in]."""
    device = jax.typeof(weight).sharding.mesh.abstract_device
    if x.dtype == jnp.bfloat16 and device and device.platform == "cpu":
        return _narrow(x, weight)
    return jnp.inner(x, weight)


def _product(formula: str, a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.einsum(formula, a, b, preferred_element_type=jnp.float32).astype(a.dtype)


@jax.custom_vjp
def _narrow(x: jax.Array, weight: jax.Array) -> jax.Array:
    """Autodiff would give the backward products a float32 operand."""
    return _product("...i,oi->...o", x, weight)


_narrow.defvjp(
    lambda x, weight: (_narrow(x, weight), (x, weight)),
    lambda kept, dy: (
        _product("...o,oi->...i", dy, kept[1]),
        _product("...o,...i->oi", dy, kept[0]),
    ),
)
