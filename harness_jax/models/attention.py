"""The learner's attention: by blocks in plain JAX, or by an accelerator's fused kernel.

On a CPU the plain path skips blocks that no query sees, so the causal half and a prefix's padding
cost nothing. Autodiff cannot reverse a loop of no fixed length, so its gradient is written out. A
GPU would wait for the host in each turn of such a loop, so accelerators visit every block.

Shapes: B rows, R rows of queries that share their keys, T new tokens, P prefix tokens, S keys,
H heads, K key-value heads, Q queries to each, D head width.
"""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

# The public `dot_product_attention` rounds the softmax's denominator to bfloat16.
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import NamedSharding, PartitionSpec

from harness_jax.models.modules import COSTLY, einsum32

logger = logging.getLogger(__name__)

MASKED = -1e30  # Finite, so that a row with nothing to see gives no NaN.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 256, 1024


class Attended(NamedTuple):
    """The result of attending to some keys, which can be joined with that for other keys."""

    mixed: jax.Array  # [..., R, T, D]
    log_total: jax.Array  # [..., R, T, 1] Of the softmax's denominator.

    def join(self, other: "Attended") -> jax.Array:
        """The result of attending to the keys of both."""
        share = jax.nn.sigmoid(self.log_total - other.log_total)
        return (share * self.mixed + (1 - share) * other.mixed).astype(self.mixed.dtype)


class Softmax(NamedTuple):
    """An online softmax: sums over the keys so far, relative to each query's highest score."""

    peak: jax.Array  # [..., 1]
    total: jax.Array  # [..., 1]
    mixed: jax.Array  # [..., D]

    @classmethod
    def start(cls, q: jax.Array) -> "Softmax":
        """The empty state. The first real peak erases whatever was added for masked keys."""
        column = *q.shape[:-1], 1
        return cls(jnp.full(column, MASKED), jnp.zeros(column), jnp.zeros(q.shape))

    def add(self, peak: jax.Array, total: jax.Array, mixed: jax.Array) -> "Softmax":
        """Adds sums that are relative to a new peak, which is no lower than the old one."""
        decay = jnp.exp(self.peak - peak)
        return Softmax(peak, self.total * decay + total, self.mixed * decay + mixed)


PrefixKV = tuple[jax.Array, jax.Array] | None
"""The keys and values [1, P, K, D] that every row continues. Only the first `length` are real."""


def attend(
    mesh: Any, q: jax.Array, k: jax.Array, v: jax.Array, prefix: PrefixKV, length: jax.Array | int
) -> jax.Array:
    """Causal attention of scaled q [B, T, K, Q, D] to the prefix and to k, v [B, T, K, D].

    The devices of the abstract `mesh` decide the path. None stands for a CPU.
    """
    platform = mesh.abstract_device.platform if mesh and mesh.abstract_device else "cpu"
    if kernel := choose_kernel(platform, q):
        mixed = attend_fused(kernel, platform, mesh, q, k, v, prefix, length)
        if mixed is not None:
            return mixed
    return attend_plain(q, k, v, prefix, length, skips=platform == "cpu")


def attend_plain(
    q: jax.Array, k: jax.Array, v: jax.Array, prefix: PrefixKV, length: Any, *, skips: bool
) -> jax.Array:
    """`attend` by blocks. All rows' queries meet the prefix together, so it is not copied."""
    _, tokens, kv_heads, _, width = q.shape
    q, k, v = jnp.einsum("btkqd->kbqtd", q), *(jnp.moveaxis(x, 2, 0) for x in (k, v))
    own = _by_blocks(skips, q, k, v, 1 + jnp.arange(tokens))
    mixed = own.mixed
    if prefix is not None:
        chex.assert_shape(prefix, (1, None, kv_heads, width))
        keys, values = (x[0].swapaxes(0, 1) for x in prefix)
        together, seen = q.reshape(kv_heads, -1, tokens, width), jnp.full(tokens, length)
        shared = _by_blocks(skips, together, keys, values, seen)
        mixed = own.join(jax.tree.map(lambda x, like: x.reshape(like.shape), shared, own))
    return jnp.einsum("kbqtd->btkqd", mixed)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _by_blocks(skips: bool, q: jax.Array, k: jax.Array, v: jax.Array, seen: jax.Array) -> Attended:
    """Attention of scaled q [..., R, T, D] to k, v [..., S, D]. Query t sees `seen[t]` keys."""
    chex.assert_shape([k, v], (*q.shape[:-3], None, q.shape[-1]))
    chex.assert_shape(seen, q.shape[-2:-1])
    split = functools.partial(_split, skips)
    keys, values = split(k), split(v)

    def some_queries(block: tuple[jax.Array, jax.Array]) -> Attended:
        q, seen = block

        def add(at: jax.Array, state: Softmax) -> Softmax:
            scores = _scores(q, keys, at, seen)
            peak = jnp.maximum(state.peak, scores.max(axis=-1, keepdims=True))
            weights = jnp.exp(scores - peak)
            mixed = einsum32("...rts,...sd->...rtd", weights.astype(v.dtype), values[at])
            return state.add(peak, weights.sum(axis=-1, keepdims=True), mixed)

        state = jax.lax.fori_loop(0, _turns(skips, keys, seen), add, Softmax.start(q))
        total = jnp.maximum(state.total, 1)  # It is less only where no key is seen.
        return Attended((state.mixed / total).astype(q.dtype), state.peak + jnp.log(total))

    return jax.tree.map(_join, jax.lax.map(some_queries, (split(q), split(seen[:, None]))))


def _forwards(skips: bool, *inputs: jax.Array) -> tuple[Attended, Any]:
    result = checkpoint_name(_by_blocks(skips, *inputs), COSTLY)
    return result, (*inputs, result)


def _backwards(skips: bool, kept: Any, cotangent: Attended) -> tuple[Any, ...]:
    """The gradient. With weights p, d_score = p * (d_mixed . (v - mixed) + d_log_total)."""
    q, k, v, seen, (mixed, log_total) = kept
    split = functools.partial(_split, skips)
    keys, values = split(k), split(v)
    offset = cotangent.log_total - einsum32("...d,...d->...", cotangent.mixed, mixed)[..., None]

    def some_queries(sums: Any, block: Any) -> tuple[Any, jax.Array]:
        q, seen, log_total, d_mixed, offset = block

        def add(at: jax.Array, sums: Any) -> Any:
            dq, dk, dv = sums
            weights = jnp.exp(_scores(q, keys, at, seen) - log_total)
            d_weights = einsum32("...rtd,...sd->...rts", d_mixed, values[at])
            d_scores = (weights * (d_weights + offset)).astype(q.dtype)
            dq += einsum32("...rts,...sd->...rtd", d_scores, keys[at])
            # As [D, S], since for [S, D] the CPU would first transpose the scores.
            dk = dk.at[at].add(einsum32("...rtd,...rts->...ds", q, d_scores))
            dv = dv.at[at].add(einsum32("...rtd,...rts->...ds", d_mixed, weights.astype(q.dtype)))
            return dq, dk, dv

        turns = _turns(skips, keys, seen)
        dq, *sums = jax.lax.fori_loop(0, turns, add, (jnp.zeros(q.shape), *sums))
        return sums, dq.astype(q.dtype)

    zeros = jnp.zeros(keys.mT.shape)
    blocks = jax.tree.map(split, (q, seen[:, None], log_total, cotangent.mixed, offset))
    (dk, dv), dq = jax.lax.scan(some_queries, [zeros, zeros], blocks)
    return _join(dq), _join(dk.mT).astype(k.dtype), _join(dv.mT).astype(v.dtype), None


_by_blocks.defvjp(_forwards, _backwards)


def _scores(q: jax.Array, keys: jax.Array, at: jax.Array, seen: jax.Array) -> jax.Array:
    visible = at * keys.shape[-2] + jnp.arange(keys.shape[-2]) < seen
    return jnp.where(visible, einsum32("...rtd,...sd->...rts", q, keys[at]), MASKED)


def _turns(skips: bool, keys: jax.Array, seen: jax.Array) -> jax.Array | int:
    return -(-seen.max() // keys.shape[-2]) if skips else len(keys)


def _split(skips: bool, x: jax.Array) -> jax.Array:
    """From [..., tokens, D] to [blocks, ..., tokens of one, D]."""
    *rest, tokens, width = x.shape
    most = _CPU_BLOCK if skips else _ACCELERATOR_BLOCK
    size = tokens if tokens <= most else math.gcd(tokens, most)
    return jnp.moveaxis(x.reshape(*rest, -1, size, width), -3, 0)


def _join(blocks: jax.Array) -> jax.Array:
    return jnp.moveaxis(blocks, 0, -3).reshape(*blocks.shape[1:-2], -1, blocks.shape[-1])


Kernel = Callable[[jax.Array, jax.Array, jax.Array, PrefixKV, jax.Array], jax.Array]
"""`attend` on one device, with q and the result as [B, T, H, D]."""

_LANES = 128
_SPLASH_BLOCK = 512
_REFUSED: set[str] = set()


def kernel_compiles(name: str, platform: str, kernel: Callable[..., Any], *inputs: Any) -> bool:
    """Whether a fused kernel compiles for arrays like `inputs`, which are one device's shards.

    Ask while tracing, outside any `shard_map`. A kernel that fails is reported once, and is not
    tried again. One that is only being lowered for an absent platform is taken on trust.
    """
    if name not in _REFUSED and jax.default_backend() == platform.replace("cuda", "gpu"):
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs)
        try:
            jax.jit(kernel).lower(*shapes).compile()
        except Exception as error:  # JAX, Mosaic and cuDNN each raise their own kinds.
            _REFUSED.add(name)
            cause = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
            logger.warning(f"{name} did not compile, so slower plain JAX is used. {cause}")
    return name not in _REFUSED


def choose_kernel(platform: str, q: jax.Array) -> Kernel | None:
    """The fused kernel to try for q. None on a CPU, for few tokens, and in float32."""
    tokens, width = q.shape[1], q.shape[-1]
    if tokens < _LANES or q.dtype != jnp.bfloat16:
        return None
    if platform == "tpu":
        return None if width % _LANES else splash
    return flash if platform in ("gpu", "cuda") else None


def attend_fused(
    kernel: Kernel,
    platform: str,
    mesh: Any,
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    prefix: PrefixKV,
    length: jax.Array | int,
) -> jax.Array | None:
    """`attend` by a kernel on each device's own rows and heads. None if it does not compile.

    A prompt is a single row, so there the `data` axis splits the heads further.
    """
    queries = q.reshape(*q.shape[:2], -1, q.shape[-1])
    rows = "data" if len(q) % mesh.shape["data"] == 0 else None
    heads: list[str] = []
    parts = 1
    for axis in ("model",) if rows else ("model", "data"):
        if queries.shape[2] % (parts * mesh.shape[axis]) == 0:
            heads, parts = [*heads, axis], parts * mesh.shape[axis]
    # With more devices than key-value heads, several need the same one.
    copies = math.lcm(k.shape[2], parts) // k.shape[2]
    k, v, prefix = jax.tree.map(lambda x: jnp.repeat(x, copies, axis=2), (k, v, prefix))
    inputs = queries, k, v, prefix, jnp.asarray(length, jnp.int32)
    own, shared = (PartitionSpec(each, None, tuple(heads) or None) for each in (rows, None))
    specs = own, own, own, prefix and (shared, shared), PartitionSpec()

    def shard(x: jax.Array, spec: PartitionSpec) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(NamedSharding(mesh, spec).shard_shape(x.shape), x.dtype)

    both_ways = jax.value_and_grad(lambda *inputs: kernel(*inputs).sum(), argnums=(0, 1, 2, 3))
    library = "splash" if platform == "tpu" else "cuDNN"
    name = f"The learner's {library} kernel at width {q.shape[-1]}"
    if not kernel_compiles(name, platform, both_ways, *jax.tree.map(shard, inputs, specs)):
        return None
    local = jax.shard_map(kernel, mesh=mesh, in_specs=specs, out_specs=own, check_vma=False)
    return local(*inputs).reshape(q.shape)


def splash(
    q: jax.Array, k: jax.Array, v: jax.Array, prefix: PrefixKV, length: Any, interpret: bool = False
) -> jax.Array:
    """Splash attention, for TPUs. It skips the blocks above the diagonal."""
    from jax.experimental.pallas.ops.tpu import splash_attention as library  # Slow to import.

    rows, tokens = q.shape[:2]
    if prefix:
        k, v = (jnp.hstack([x.repeat(rows, 0), y]) for x, y in zip(prefix, (k, v), strict=True))
    offset, places = k.shape[1] - tokens, jnp.arange(k.shape[1])[None]
    real = (places < length) | (places >= offset)
    size = min(_SPLASH_BLOCK, math.ceil(tokens / _LANES) * _LANES)
    q, k, v, real = (_whole_blocks(x, size) for x in (q, k, v, real))
    causal = library.CausalMask((q.shape[1], k.shape[1]), offset=offset)
    kernel = library.make_splash_mha_single_device(
        library.MultiHeadMask([causal] * q.shape[2]),
        block_sizes=library.BlockSizes(size, size, size, size, size, size, size, size),
        interpret=interpret,
    )
    segments = library.SegmentIds(q=jnp.ones(q.shape[1], jnp.int32), kv=real[0].astype(jnp.int32))
    each_row = jax.vmap(functools.partial(kernel, segment_ids=segments))
    return each_row(*(x.swapaxes(1, 2) for x in (q, k, v))).swapaxes(1, 2)[:, :tokens]


def _whole_blocks(x: jax.Array, size: int) -> jax.Array:
    return jnp.pad(x, [(0, 0), (0, -x.shape[1] % size)] + [(0, 0)] * (x.ndim - 2))


@jax.custom_vjp
def flash(
    q: jax.Array, k: jax.Array, v: jax.Array, prefix: PrefixKV, length: jax.Array
) -> jax.Array:
    """cuDNN's flash attention, for GPUs: one call for the rows' own keys, and one for the prefix.

    Neither needs a mask, so both skip what no query sees. As in ring attention, a call's backward
    pass gives its part of the gradient when it is told the joined result and denominator.
    """
    return _flash_forwards(q, k, v, prefix, length)[0]


def _flash_forwards(
    q: jax.Array, k: jax.Array, v: jax.Array, prefix: PrefixKV, length: jax.Array
) -> tuple[jax.Array, Any]:
    whole = _cudnn_forwards(q, k, v)
    if prefix:
        shared = _cudnn_forwards(_one_row(q), *prefix, length)
        shared = jax.tree.map(lambda x, like: x.reshape(like.shape), shared, whole)
        shared = shared._replace(log_total=jnp.where(length > 0, shared.log_total, MASKED))
        whole = Attended(whole.join(shared), jnp.logaddexp(whole.log_total, shared.log_total))
    whole = checkpoint_name(whole, COSTLY)
    return whole.mixed, (q, k, v, prefix, length, whole)


def _flash_backwards(kept: Any, cotangent: jax.Array) -> tuple[Any, ...]:
    q, k, v, prefix, length, whole = kept
    dq, dk, dv = _cudnn_backwards(whole, cotangent, q, k, v)
    if not prefix:
        return dq, dk, dv, None, None
    whole, cotangent, queries = jax.tree.map(_one_row, (whole, cotangent, q))
    more, *d_prefix = _cudnn_backwards(whole, cotangent, queries, prefix[0], prefix[1], length)
    dq += jnp.where(length > 0, more.reshape(q.shape), 0)
    real = jnp.arange(prefix[0].shape[1])[:, None, None] < length  # cuDNN may not write the rest.
    return dq, dk, dv, tuple(jnp.where(real, x, 0) for x in d_prefix), None


flash.defvjp(_flash_forwards, _flash_backwards)


def _cudnn_forwards(q: jax.Array, k: jax.Array, v: jax.Array, length: Any = None) -> Attended:
    mixed, log_total = _cudnn(q, k, v, length)
    return Attended(mixed, log_total.mT[..., None])


def _cudnn_backwards(
    result: Attended, dy: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array, length: Any = None
) -> tuple[jax.Array, ...]:
    """The gradients of q, k and v in `_cudnn_forwards`, had it given `result`.

    That takes the place of the call's own results among its residuals, so they are not computed.
    """
    own, pull_back = jax.vjp(functools.partial(_cudnn, length=length), q, k, v)
    told = {id(own[0]): result.mixed, id(own[1]): result.log_total[..., 0].mT}
    residuals, structure = jax.tree.flatten(pull_back)
    if not told.keys() <= set(map(id, residuals)):
        raise NotImplementedError("This version of JAX hides the residuals of cuDNN's attention.")
    pull_back = jax.tree.unflatten(structure, [told.get(id(each), each) for each in residuals])
    return pull_back((dy, jnp.zeros_like(own[1])))


def _cudnn(q: jax.Array, k: jax.Array, v: jax.Array, length: Any) -> Any:
    """Causal attention, or attention to the first `length` keys, and its log total [B, H, T]."""
    call = functools.partial(cudnn.dot_product_attention, q, k, v, return_residual=True)
    if length is None:
        return call(mask_type=cudnn.MaskType.CAUSAL)
    queries, keys = jnp.full(1, q.shape[1], jnp.int32), jnp.maximum(length, 1)[None]
    return call(mask_type=cudnn.MaskType.PADDING, q_seqlen=queries, kv_seqlen=keys)


def _one_row(x: jax.Array) -> jax.Array:
    return x.reshape(1, -1, *x.shape[2:])
