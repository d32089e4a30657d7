"""The gated delta rule, a token at a time and a chunk at a time, all in float32.

Each head keeps a state S [key, value]. A token decays it, corrects what it returns for the
token's key, and reads it:

    S <- exp(g) S        S <- S + beta k (v - S^T k)^T        o = S^T q

Shapes: T tokens, C tokens of a chunk, H heads, K key width, V value width, after any leading axes.
"""

import functools
import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

_CHUNK = 64
# Accelerators round float32 products by default, and the state would gather those errors.
_matmul = functools.partial(jnp.matmul, precision="highest")


class Writes(NamedTuple):
    """The rule's inputs for each token. One whose `g` and `beta` are 0 leaves the state alone."""

    q: jax.Array  # [T, H, K]
    k: jax.Array  # [T, H, K]
    v: jax.Array  # [T, H, V]
    g: jax.Array  # [T, H]
    beta: jax.Array  # [T, H]

    def first(self, count: jax.Array) -> "Writes":
        """Makes padding of every token after the first `count`."""
        real = (jnp.arange(self.g.shape[-2]) < count[..., None])[..., None]
        return self._replace(g=jnp.where(real, self.g, 0), beta=jnp.where(real, self.beta, 0))


class Chunk(NamedTuple):
    """All of a chunk's work that needs no state, and so is done for many chunks at once."""

    values: jax.Array  # [H, C, V] The corrections that an empty state would get,
    probes: jax.Array  # [H, C, K] less what the real state returns for these.
    queries: jax.Array  # [H, C, K] Decayed from the chunk's start.
    keys: jax.Array  # [H, C, K] Decayed to its end.
    scores: jax.Array  # [H, C, C] How much of each correction each token reads.
    decay: jax.Array  # [H] Over the whole chunk.


def step(state: jax.Array, token: Writes) -> tuple[jax.Array, jax.Array]:
    """The recurrent form, for `Writes` without the axis T. Returns the new state and o [H, V]."""
    q, k, v, g, beta = token
    state *= jnp.exp(g)[..., None, None]
    correction = beta[..., None] * (v - (state * k[..., None]).sum(axis=-2))
    state += k[..., None] * correction[..., None, :]
    return state, (state * q[..., None]).sum(axis=-2)


def chunked(state: jax.Array, writes: Writes) -> tuple[jax.Array, jax.Array]:
    """The chunked form, for rows [B, T, ...]. Returns the new states and o [B, T, H, V]."""
    rows, tokens, heads, width = writes.v.shape
    chex.assert_shape(state, (rows, heads, writes.k.shape[-1], width))
    count = math.ceil(tokens / _CHUNK)
    size = math.ceil(tokens / count)

    def cut(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, 0), (0, count * size - tokens)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(rows, count, size, *x.shape[2:]).swapaxes(0, 1)

    state, outputs = jax.lax.scan(advance, state, prepare(jax.tree.map(cut, writes)))
    return state, outputs.swapaxes(0, 1).reshape(rows, -1, heads, width)[:, :tokens]


def prepare(writes: Writes) -> Chunk:
    """The chunk's work that needs no state.

    Each correction depends on the chunk's earlier ones: a unit lower triangular system.
    """
    q, k, v = (x.swapaxes(-2, -3) for x in writes[:3])
    g, beta = (x.swapaxes(-1, -2)[..., None] for x in writes[3:])
    size = g.shape[-2]
    # The decay from token j to token i sums the g between them. As a ratio of two decays from the
    # start it would be 0 / 0, and as a difference of two long sums it would lose its digits.
    spans = _matmul(jnp.tri(size), g * jnp.tri(size, k=-1))
    between, from_start = jnp.tril(jnp.exp(spans)), jnp.exp(jnp.cumsum(g, axis=-2))

    inverse = _inverse(jnp.tril(beta * between * _matmul(k, k.mT), k=-1))
    return Chunk(
        values=_matmul(inverse, beta * v),
        probes=_matmul(inverse, beta * from_start * k),
        queries=from_start * q,
        keys=between[..., -1, :, None] * k,
        scores=between * _matmul(q, k.mT),
        decay=from_start[..., -1, 0],
    )


def advance(state: jax.Array, chunk: Chunk) -> tuple[jax.Array, jax.Array]:
    """Takes the state through one chunk. Returns the new state and o [C, H, V]."""
    corrections = chunk.values - _matmul(chunk.probes, state)
    outputs = _matmul(chunk.queries, state) + _matmul(chunk.scores, corrections)
    written = _matmul(chunk.keys.mT, corrections)
    return chunk.decay[..., None, None] * state + written, outputs.swapaxes(-2, -3)


@jax.custom_jvp
def _inverse(lower: jax.Array) -> jax.Array:
    """(I + lower)^-1 for a strictly lower triangle, in diagonal blocks that double in size.

    `solve_triangular` would do, but on a mesh of CPU devices its gradient hung.
    """
    size = lower.shape[-1]
    apart = jnp.arange(size)[:, None] ^ jnp.arange(size)

    def double(level: jax.Array, inverse: jax.Array) -> jax.Array:
        corners = jnp.where(apart >> level == 1, lower, 0)
        return inverse - _matmul(_matmul(inverse, corners), inverse)

    identity = jnp.broadcast_to(jnp.eye(size), lower.shape)
    return jax.lax.fori_loop(0, (size - 1).bit_length(), double, identity)


_inverse.defjvps(lambda tangent, inverse, _: -_matmul(_matmul(inverse, tangent), inverse))
