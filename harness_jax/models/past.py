"""What earlier tokens left behind, and the learner's dense, differentiable form of it.

Shapes: B rows, T new tokens, P prefix tokens, K key-value heads, Q queries to each, D head width.
"""

import math
from typing import Any, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
from flax import struct

from harness_jax.models import delta_rule, fused_attention
from harness_jax.models.delta_rule import Writes

MASKED = -1e30  # Finite, so that a row with nothing to see gives no NaN.
_QUERY_BLOCK = 256


class Past(Protocol):
    """A pytree. The decoder gives each mixer its own part of `layers`, and carries the rest."""

    @property
    def layers(self) -> Any: ...

    def replace(self, **fields: Any) -> Self: ...

    def positions(self, tokens: int) -> jax.Array:
        """Where the new tokens stand: [B or 1, T]."""
        ...

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array) -> tuple[jax.Array, Self]:
        """Causal attention of scaled q [B, T, K, Q, D] to the past and to k, v [B, T, K, D]."""
        ...

    def look_back(self, x: jax.Array, size: int) -> tuple[jax.Array, Self]:
        """Puts the window, the last `size` inputs, in front of x [B, T, channels]."""
        ...

    def recur(self, writes: Writes) -> tuple[jax.Array, Self]:
        """The outputs of the gated delta rule, from the state that the past left."""
        ...


PastT = TypeVar("PastT", bound=Past)


class DensePast(struct.PyTreeNode):
    """One right-padded prefix that every row continues.

    Each mixer replaces its part of the prefix by what the new tokens leave, so reading a prompt
    after `DensePast(count=...)` gives the past for its responses.
    """

    layers: Any = None  # For each layer, keys and values [1, P, K, D], or a window and a state.
    length: jax.Array | int = 0
    count: jax.Array | None = None  # The new tokens before the padding, if it must leave no trace.
    mesh: Any = struct.field(pytree_node=False, default=None)  # Without one, no kernel is used.

    def positions(self, tokens: int) -> jax.Array:
        return self.length + jnp.arange(tokens)[None]

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array) -> tuple[jax.Array, Self]:
        rows, tokens = q.shape[:2]
        if kernel := fused_attention.choose_kernel(self.mesh, q):
            return self._attend_fused(kernel, q, k, v), self.replace(layers=(k, v))
        if tokens <= _QUERY_BLOCK:
            return self._attend_block(q, 0, k, v), self.replace(layers=(k, v))
        # One block's scores at a time, recomputed for the gradient: memory is linear in T.
        size = math.gcd(tokens, _QUERY_BLOCK)
        blocks = q.reshape(rows, -1, size, *q.shape[2:]).swapaxes(0, 1)
        mixed = jax.lax.map(
            jax.checkpoint(lambda block: self._attend_block(block[0], block[1], k, v)),
            (blocks, jnp.arange(0, tokens, size)),
        )
        return mixed.swapaxes(0, 1).reshape(q.shape), self.replace(layers=(k, v))

    def look_back(self, x: jax.Array, size: int) -> tuple[jax.Array, Self]:
        window, state = self.layers or (0, 0)
        window = jnp.full((len(x), size, x.shape[-1]), window, x.dtype)
        x = jnp.concatenate([window, x], axis=1)
        start = x.shape[1] - size if self.count is None else self.count
        window = jax.lax.dynamic_slice_in_dim(x, start, size, axis=1)
        return x, self.replace(layers=(window, state))

    def recur(self, writes: Writes) -> tuple[jax.Array, Self]:
        (window, state), (rows, _, heads, width) = self.layers, writes.k.shape
        state = jnp.full((rows, heads, width, writes.v.shape[-1]), state, jnp.float32)
        if self.count is not None:
            writes = writes.first(self.count)
        state, outputs = delta_rule.chunked(state, writes)
        return outputs, self.replace(layers=(window, state))

    def _attend_fused(
        self, kernel: fused_attention.Kernel, q: jax.Array, k: jax.Array, v: jax.Array
    ) -> jax.Array:
        rows, tokens, _, _, width = q.shape
        real = jnp.ones(tokens, bool)
        if self.layers is not None:
            keys, values = (jnp.repeat(x, rows, axis=0) for x in self.layers)
            k, v = jnp.concatenate([keys, k], axis=1), jnp.concatenate([values, v], axis=1)
            real = jnp.concatenate([jnp.arange(keys.shape[1]) < self.length, real])
        heads = q.reshape(rows, tokens, -1, width)
        return fused_attention.attend(kernel, self.mesh, heads, k, v, real).reshape(q.shape)

    def _attend_block(
        self, q: jax.Array, start: jax.Array | int, k: jax.Array, v: jax.Array
    ) -> jax.Array:
        causal = jnp.arange(k.shape[1]) <= start + jnp.arange(q.shape[1])[:, None]
        own = jnp.einsum("btkqd,bskd->kbqts", q, k, preferred_element_type=jnp.float32)
        own = jnp.where(causal, own, MASKED)
        if self.layers is None:
            return jnp.einsum("kbqts,bskd->btkqd", jax.nn.softmax(own).astype(v.dtype), v)
        keys, values = self.layers[0][0], self.layers[1][0]
        shared = jnp.einsum("btkqd,pkd->kbqtp", q, keys, preferred_element_type=jnp.float32)
        shared = jnp.where(jnp.arange(len(keys)) < self.length, shared, MASKED)
        weights = jax.nn.softmax(jnp.concatenate([shared, own], axis=-1)).astype(v.dtype)
        from_prefix = jnp.einsum("kbqtp,pkd->btkqd", weights[..., : len(keys)], values)
        return from_prefix + jnp.einsum("kbqts,bskd->btkqd", weights[..., len(keys) :], v)
