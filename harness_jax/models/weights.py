"""The frozen weights: their shapes and sharding, as the modules declare them, and their loading."""

import functools
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from harness_jax.errors import InputError
from harness_jax.models.checkpoint import Checkpoint
from harness_jax.models.config import FLAT, NESTED, ModelConfig
from harness_jax.models.decoder import Layer, Params, Tree
from harness_jax.models.kv_cache import DenseCache
from harness_jax.models.modules import PACKED, Axes

PEFT = "base_model.model."  # What PEFT puts before a tensor's name.
_ALWAYS_FLOAT32 = ("A_log", "dt_bias", "linear_attn.norm.weight")  # They act on float32 values.
_EMBEDDINGS = ("embed_tokens.weight", "lm_head.weight")
_WIDENED_SHARE = 0.25  # The most of a CPU's memory that widening a checkpoint may fill.


@dataclass(frozen=True)
class Slot:
    """Where one weight goes: its shape, and a logical name for each axis that may be split."""

    shape: tuple[int, ...]
    axes: Axes


def sharding(mesh: Mesh, config: ModelConfig, axes: Axes) -> NamedSharding:
    """Maps logical axes to the mesh's `model` axis. One that does not divide is replicated."""
    units = {
        "heads": config.num_heads,
        "kv_heads": config.num_kv_heads,
        "delta_heads": config.delta.key_heads,
        "mlp": config.mlp_size,
        "vocab": config.vocab_size,
    }
    split = [axis and units[axis] % mesh.shape["model"] == 0 for axis in axes]
    return NamedSharding(mesh, PartitionSpec(*("model" if yes else None for yes in split)))


@functools.cache
def weight_slots(config: ModelConfig) -> dict[str, Slot]:
    """Every frozen weight by its dotted path. Those under "layers." are stacked."""
    x = jax.ShapeDtypeStruct((1, 1, config.hidden_size), jnp.float32)
    embedding = Slot((config.vocab_size, config.hidden_size), ("vocab", None))
    slots = {"embed_tokens.weight": embedding, "norm.weight": Slot((config.hidden_size,), (None,))}
    if not config.tied_embeddings:
        slots["lm_head.weight"] = embedding
    for place, mixer in config.places.items():
        layer = jax.eval_shape(Layer(config, mixer).init, {}, x, None, DenseCache())
        for path, box in traverse_util.flatten_dict(layer["params"], sep=".").items():
            shape = (config.periods, *box.value.shape)
            slots[f"layers.{place}.{path}"] = Slot(shape, (None, *box.names))
    return slots


def projections(config: ModelConfig) -> dict[str, Slot]:
    """The matrices of the layers' projections, which are those that an adapter changes."""
    slots = weight_slots(config).items()
    return {path: slot for path, slot in slots if "_proj" in path and path.endswith(".weight")}


def weight_type(path: str, dtype: DTypeLike) -> DTypeLike:
    return jnp.float32 if path.endswith(_ALWAYS_FLOAT32) else dtype


def unstacked(path: str, periods: int, period: int) -> list[str]:
    """The names of the layers in a stack, whose path, "layers.1.mlp...", is that of the first."""
    _, place, rest = path.split(".", 2)
    return [f"layers.{index * period + int(place)}.{rest}" for index in range(periods)]


def nest(flat: Mapping[str, Any]) -> Tree:
    return traverse_util.unflatten_dict(flat, sep=".")


def short_name(name: str) -> str:
    """A tensor's name without its prefix, which is the same in every adapter and checkpoint."""
    name = name.removeprefix(PEFT).removeprefix(f"{NESTED}.")
    return name.removeprefix(f"{FLAT}.")


def weight_dtype(name: str, platform: str = "") -> jnp.dtype:
    """The type that `name` stands for. "auto" avoids bfloat16 on CPU, where it is slower."""
    if name == "auto":
        name = "float32" if (platform or jax.default_backend()) == "cpu" else "bfloat16"
    return jnp.dtype(name)


def keep_compilations() -> None:
    """Keeps compiled programs on disk, unless JAX_COMPILATION_CACHE_DIR already says where."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "harness-jax" / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def load_params(checkpoint: Checkpoint, mesh: Mesh, dtype: DTypeLike) -> Params:
    """Loads a checkpoint's weights onto a mesh.

    Each device reads only its own slices, and the host holds one stacked weight at a time.
    """
    config, stored = checkpoint.config, stored_slices(checkpoint)
    if config.tied_embeddings and (head := stored.get("lm_head.weight")):
        # As in transformers. A head that was trained and then merged leaves the config tied.
        embedding = stored.setdefault("embed_tokens.weight", head)
        config = replace(config, tied_embeddings=_are_equal(head, embedding))
    slots = weight_slots(config)
    sources = find_sources(checkpoint, stored, slots)
    stays_narrow = {*_EMBEDDINGS, *projections(config)} if _is_large_for_a_cpu(slots, mesh) else ()

    def load(path: str, slot: Slot) -> jax.Array:
        narrow = path in stays_narrow and all(t.get_dtype() == "BF16" for t in sources[path])
        kind = jnp.bfloat16 if narrow else weight_type(path, dtype)
        where = sharding(mesh, config, slot.axes)

        def read(index: Any) -> np.ndarray:
            shard = _aligned(where.shard_shape(slot.shape), np.dtype(kind))
            if path.startswith("layers."):
                for layer, tensor in enumerate(sources[path]):
                    shard[layer] = tensor[index[1:]]
                return shard.view(PACKED) if narrow else shard
            shard[:] = sources[path][0][index]
            return shard

        return jax.make_array_from_callback(slot.shape, where, read)

    return Params(config, nest({path: load(path, slot) for path, slot in slots.items()}))


def stored_slices(checkpoint: Checkpoint) -> dict[str, Any]:
    """Each stored tensor, unread, by its short name."""
    return {short_name(n): file.get_slice(n) for n, file in checkpoint.open_tensors().items()}


def find_sources(
    checkpoint: Checkpoint, stored: Mapping[str, Any], slots: Mapping[str, Slot]
) -> dict[str, list[Any]]:
    """The stored tensors that fill each slot. It refuses any that is missing or misshapen."""
    sources = {}
    for path, slot in slots.items():
        names, shape = [path], slot.shape
        if path.startswith("layers."):
            names, shape = unstacked(path, shape[0], len(checkpoint.config.period)), shape[1:]
        for name in names:
            found = tuple(stored[name].get_shape()) if name in stored else "missing"
            if found != shape:
                raise InputError(
                    f"{checkpoint.name}: config.json needs the tensor {name} of shape {shape}, but "
                    f"it is {found}. Use the config and the weights of one checkpoint."
                )
        sources[path] = [stored[name] for name in names]
    return sources


def _is_large_for_a_cpu(slots: dict[str, Slot], mesh: Mesh) -> bool:
    """Whether float32 weights would take too much of the memory of a mesh that is one CPU.

    Matrices stored in bfloat16 then stay so, and each product widens them. The results are the
    same, for half the memory and some more time.
    """
    if mesh.size > 1 or mesh.devices.flat[0].platform != "cpu":
        return False
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return 4 * sum(math.prod(slot.shape) for slot in slots.values()) > _WIDENED_SHARE * memory


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that starts at a multiple of 64 bytes. A CPU device would copy any other."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _are_equal(first: Any, second: Any) -> bool:
    """Whether two stored matrices are equal. Only a few rows are in memory at a time."""
    shape = first.get_shape()
    blocks = (slice(row, min(row + 1024, shape[0])) for row in range(0, shape[0], 1024))
    return shape == second.get_shape() and all(np.array_equal(first[b], second[b]) for b in blocks)
