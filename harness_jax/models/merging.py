"""Adds an adapter to its base's weights, from files to files, a shard at a time."""

import contextlib
import json
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
import safetensors.numpy

from harness_jax.errors import InputError
from harness_jax.models.checkpoint import Checkpoint, read_json
from harness_jax.models.lora import Tensors
from harness_jax.models.peft_folder import short_name

_SHARD_BYTES = 2 * 10**9
_COPIED = (
    "generation_config.json", "tokenizer*", "*tokens*.json", "vocab.json", "merges.txt", "*.jinja",
    "*processor_config.json", "LICENSE*",
)  # fmt: skip


def write_merged(folder: Path, base: Checkpoint, adapter: Tensors, dtype: str) -> None:
    """The base's checkpoint with W + BA for each adapted W, and every other tensor as it was."""
    factors = {short_name(name): value for name, value in adapter.items()}
    with contextlib.ExitStack() as stack:
        stored = base.open_tensors(stack)
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name, file in stored.items()}
        _check_places(base, factors, {short_name(n): shape for n, shape in shapes.items()})
        shards, size = _plan_shards(shapes, np.dtype(dtype).itemsize), 0
        for shard, names in shards.items():
            merged = {n: _merge(n, stored[n].get_tensor(n), factors, dtype) for n in names}
            size += sum(value.nbytes for value in merged.values())
            _save(folder / shard, merged)
            del merged  # Or two shards would be in memory.
    if len(shards) > 1:
        places = {name: shard for shard, names in shards.items() for name in names}
        index = {"metadata": {"total_size": size}, "weight_map": places}
        _write_json(folder / "model.safetensors.index.json", index)
    for file in (file for pattern in _COPIED for file in base.folder.glob(pattern)):
        if file.is_file():
            shutil.copyfile(file, folder / file.name)
    _write_json(folder / "config.json", _with_dtype(read_json(base.folder / "config.json"), dtype))
    for shard in shards:  # safetensors leaves its files to their owner, and a server is another.
        shutil.copymode(folder / "config.json", folder / shard)


def _merge(name: str, weight: np.ndarray, factors: Tensors, dtype: str) -> np.ndarray:
    a, b = (factors.get(short_name(name).replace(".weight", f".lora_{x}.weight")) for x in "AB")
    if a is not None and b is not None:
        weight = weight.astype(np.float32) + b @ a
    if weight.dtype.kind in "biu" or (weight.ndim < 2 and weight.dtype == np.float32):
        return weight  # A vector that was kept in float32 needs it, as Qwen3.5's decay does.
    return weight.astype(dtype, copy=False)


def _check_places(
    base: Checkpoint, factors: Tensors, shapes: Mapping[str, tuple[int, ...]]
) -> None:
    """A factor without its weight would be left out in silence."""
    for name, a in factors.items():
        if ".lora_A." in name:
            weight, b = name.replace(".lora_A.", "."), factors[name.replace("lora_A", "lora_B")]
            if shapes.get(weight) != (shape := (len(b), a.shape[1])):
                raise InputError(
                    f"{base.name} has no tensor {weight} of shape {shape}. "
                    "Use the config and the weights of one checkpoint."
                )


def _plan_shards(shapes: Mapping[str, tuple[int, ...]], itemsize: int) -> dict[str, list[str]]:
    """The tensors of each file, which is named as transformers names it."""
    shards: list[list[str]] = []
    room = 0
    for name, shape in shapes.items():
        if (size := math.prod(shape) * itemsize) > room or not shards:
            shards.append([])
            room = _SHARD_BYTES
        shards[-1].append(name)
        room -= size
    if len(shards) == 1:
        return {"model.safetensors": shards[0]}
    return {f"model-{n:05}-of-{len(shards):05}.safetensors": s for n, s in enumerate(shards, 1)}


def _with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """transformers rounds the weights to the type that the config, or a part of it, names."""
    parts = {k: _with_dtype(v, dtype) for k, v in config.items() if isinstance(v, dict)}
    return config | parts | {field: dtype for field in ("dtype", "torch_dtype") if field in config}


def _save(path: Path, tensors: dict[str, np.ndarray]) -> None:
    try:
        safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:  # Its name for a full disk, too.
        raise OSError(str(error)) from None


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
