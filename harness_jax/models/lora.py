"""LoRA adapters: fresh ones, PEFT's folders, and merging one into its base model."""

import json
import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
import safetensors.numpy
from etils import epath
from flax import traverse_util
from jax.sharding import Mesh

from harness_jax.errors import InputError
from harness_jax.models import weights
from harness_jax.models.checkpoint import DTYPES, Checkpoint, read_json, split_revision
from harness_jax.models.config import FLAT, NESTED, ModelConfig
from harness_jax.models.decoder import Adapter
from harness_jax.models.weights import PEFT, Slot, short_name, unstacked
from harness_jax.runs.storage import write_whole

Tensors = Mapping[str, np.ndarray]
"""An adapter on the host, under PEFT's names, with its multiplier already in `lora_B`."""

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PEFT_NAME = PEFT + "{}.{}.weight"


def lora_slots(config: ModelConfig, rank: int) -> dict[str, Slot]:
    """Both factors of every projection, each sharded like its side of the base weight.

    Both have the rank first, so B is the transpose of PEFT's. Its gradient then transposes only
    what is as narrow as the rank, and a TPU does not pad the rank to 128.
    """
    slots = {}
    for path, slot in weights.projections(config).items():
        name = path.removesuffix(".weight")
        (layers, outputs, inputs), (_, output_axis, input_axis) = slot.shape, slot.axes
        slots[f"{name}.lora_A"] = Slot((layers, rank, inputs), (None, None, input_axis))
        slots[f"{name}.lora_B"] = Slot((layers, rank, outputs), (None, None, output_axis))
    return slots


def fresh_tensors(config: ModelConfig, rank: int, seed: int) -> Tensors:
    """An adapter that changes nothing yet: as in PEFT, A is uniform and B is zero."""
    rng = np.random.default_rng(seed)
    tensors: dict[str, np.ndarray] = {}
    for path, slot in lora_slots(config, rank).items():
        bound = slot.shape[-1] ** -0.5 if path.endswith("lora_A") else 0
        values = rng.uniform(-bound, bound, slot.shape)
        stack = _transposed(path, values).astype(np.float32, order="C")
        tensors.update(zip(_peft_names(path, config), stack, strict=True))
    return tensors


def check_fits(tensors: Tensors, config: ModelConfig) -> None:
    """Raises `InputError` unless `tensors` are whole pairs of factors for this model."""
    shapes = {
        name: slot.shape[1:]
        for path, slot in lora_slots(config, stored_rank(tensors)).items()
        for name in _peft_names(path, config)
    }
    tensors = in_layout(tensors, config)
    for name, value in tensors.items():
        if value.ndim != 2 or shapes.get(name) != _transposed(name, value).shape:
            raise InputError(
                f"The adapter's tensor {name} of shape {value.shape} has no place in its base "
                "model. Use a LoRA of one rank on this model's attention and MLP projections."
            )
        for factor in "lora_A", "lora_B":
            if (pair := f"{name.rsplit('.', 2)[0]}.{factor}.weight") not in tensors:
                raise InputError(f"The adapter lacks the tensor {pair}. Save it again.")


def to_mesh(tensors: Tensors, config: ModelConfig, mesh: Mesh) -> Adapter:
    """The adapter on devices, stacked by layer. A projection that it lacks gets fresh factors."""
    check_fits(tensors, config)
    tensors, rank = in_layout(tensors, config), stored_rank(tensors)
    slots, stacked = lora_slots(config, rank), {}
    if len(tensors) < len(slots) * config.periods:
        tensors = {**fresh_tensors(config, rank, seed=0), **tensors}
    for path, slot in slots.items():
        stack = np.stack([tensors[name] for name in _peft_names(path, config)]).astype(np.float32)
        where = weights.sharding(mesh, config, slot.axes)
        stacked[path] = jax.device_put(_transposed(path, stack), where)
    return Adapter(weights.nest(stacked)["layers"], config.prefix)


def to_host(adapter: Adapter) -> Tensors:
    """The adapter as NumPy arrays, under PEFT's names and in its layout."""
    tensors = {}
    for path, stack in traverse_util.flatten_dict({"layers": adapter.layers}, sep=".").items():
        names = unstacked(path, len(stack), period=len(adapter.layers))
        for name, value in zip(names, _transposed(path, np.asarray(stack)).copy(), strict=True):
            tensors[_PEFT_NAME.format(adapter.prefix, name)] = value
    return tensors


def stored_rank(tensors: Tensors) -> int:
    name, factor = next(iter(tensors.items()))
    return factor.shape[-1 if ".lora_B." in name else 0]


def rank_of(adapter: Adapter) -> int:
    return adapter.layers["0"]["mlp"]["up_proj"]["lora_A"].shape[1]


@jax.jit
def side_by_side(adapters: Sequence[Adapter]) -> Adapter:
    """One adapter whose rank is the sum of theirs. A gate then picks each row's own."""
    return jax.tree.map(lambda *factors: jnp.concatenate(factors, axis=1), *adapters)


def _transposed(name: str, factor: np.ndarray) -> np.ndarray:
    """A factor, transposed from PEFT's layout to ours or back."""
    return factor.mT if ".lora_B" in name else factor


def _peft_names(path: str, config: ModelConfig) -> list[str]:
    names = unstacked(path, config.periods, len(config.period))
    return [_PEFT_NAME.format(config.prefix, name) for name in names]


def in_layout(tensors: Tensors, config: ModelConfig) -> Tensors:
    """Gives an adapter that was saved on a checkpoint's other layout the names of this one."""
    other = FLAT if config.prefix == NESTED else NESTED
    theirs, ours = (f"{PEFT}{prefix}.layers." for prefix in (other, config.prefix))
    if not all(name.startswith(theirs) for name in tensors):
        return tensors
    return {ours + name.removeprefix(theirs): value for name, value in tensors.items()}


_VARIANTS = (
    "use_dora", "use_qalora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias",
    "layer_replication", "alora_invocation_tokens",
)  # fmt: skip
_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")  # Ways to initialise.


def read_peft(folder: epath.Path) -> tuple[str, Tensors]:
    """The base's name with any revision, and the adapter with its multiplier in `lora_B`."""
    config = read_json(folder / CONFIG)
    if variant := _unimplemented_variant(config):
        raise InputError(f"{folder}: {variant} is not implemented. Use a plain LoRA adapter.")
    for field, kind in ("base_model_name_or_path", str), ("r", int), ("lora_alpha", (int, float)):
        if not (config.get(field) and isinstance(config[field], kind)):
            raise InputError(f"{folder / CONFIG} gives no valid {field}. Add it.")
    tensors, rank = _read_tensors(folder / WEIGHTS), config["r"]
    if stored_rank(tensors) != rank:
        raise InputError(f"{folder}: r is {rank}, but the tensors' rank is not. Save it again.")
    multiplier = config["lora_alpha"] / (math.sqrt(rank) if config.get("use_rslora") else rank)
    base, revision = config["base_model_name_or_path"], config.get("revision")
    if revision and revision != "main" and not Path(base).expanduser().is_dir():
        base = f"{base}@{revision}"
    return base, {
        name: value * np.float32(multiplier) if ".lora_B." in name else value
        for name, value in tensors.items()
    }


def write_peft(folder: epath.Path, base: str, tensors: Tensors, dtype: str = "float32") -> None:
    """Writes the adapter as a folder that PEFT loads."""
    rank, (base, revision) = stored_rank(tensors), split_revision(base)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        **({"revision": revision} if revision else {}),
        "r": rank,
        "lora_alpha": rank,
        "target_modules": sorted({name.split(".")[-3] for name in tensors}),
    }
    stored = {name: np.ascontiguousarray(value, dtype) for name, value in tensors.items()}
    write_whole(folder / WEIGHTS, safetensors.numpy.save(stored, metadata={"format": "pt"}))
    write_whole(folder / CONFIG, f"{json.dumps(config, indent=2)}\n".encode())


def _unimplemented_variant(config: dict[str, Any]) -> str | None:
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        return str(kind)
    if (start := str(config.get("init_lora_weights"))).startswith(_CHANGE_THE_BASE):
        return f"init_lora_weights={start}"
    return next((variant for variant in _VARIANTS if config.get(variant)), None)


def _read_tensors(path: epath.Path) -> Tensors:
    try:
        stored = safetensors.deserialize(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it again.") from None
    if not stored:
        raise InputError(f"{path} holds no tensors. Save it again.")
    tensors = {}
    for name, tensor in stored:
        if ".lora_" not in name or tensor["dtype"] not in DTYPES or len(tensor["shape"]) != 2:
            raise InputError(f"{path}: {name} is not a LoRA factor. Use a plain LoRA adapter.")
        value = np.frombuffer(tensor["data"], DTYPES[tensor["dtype"]]).astype(np.float32)
        # Adapters share the sampler's batch, where one NaN would spoil every row.
        if not np.isfinite(value).all():
            raise InputError(f"{path}: {name} is not finite. Use an earlier checkpoint.")
        tensors[name] = value.reshape(tensor["shape"])
    return tensors


_SHARD_BYTES = 2 * 10**9
_COPIED = (
    "generation_config.json", "tokenizer*", "*tokens*.json", "vocab.json", "merges.txt", "*.jinja",
    "*processor_config.json", "LICENSE*",
)  # fmt: skip


def write_merged(folder: Path, base: Checkpoint, adapter: Tensors, dtype: str) -> None:
    """Writes the base's checkpoint with W + BA for each adapted W, and other tensors unchanged."""
    # A factor that has no weight in the base would silently be left out.
    weights.find_sources(base, weights.stored_slices(base), weights.projections(base.config))
    factors, stored = {short_name(n): value for n, value in adapter.items()}, base.open_tensors()
    shards, size = _plan_shards(stored, np.dtype(dtype).itemsize), 0
    for shard, names in shards.items():
        merged = {n: _merge(n, stored[n].get_tensor(n), factors, dtype) for n in names}
        size += sum(value.nbytes for value in merged.values())
        try:
            safetensors.numpy.save_file(merged, folder / shard, metadata={"format": "pt"})
        except safetensors.SafetensorError as error:  # Its name for a full disk, too.
            raise OSError(str(error)) from None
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


def _plan_shards(stored: Mapping[str, Any], itemsize: int) -> dict[str, list[str]]:
    """The tensors of each file, which is named as transformers names it."""
    shards: list[list[str]] = []
    room = 0
    for name, file in stored.items():
        size = math.prod(file.get_slice(name).get_shape()) * itemsize
        if size > room or not shards:
            shards.append([])
            room = _SHARD_BYTES
        shards[-1].append(name)
        room -= size
    if len(shards) == 1:
        return {"model.safetensors": shards[0]}
    return {f"model-{n:05}-of-{len(shards):05}.safetensors": s for n, s in enumerate(shards, 1)}


def _with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """The config with `dtype` in every part, since transformers rounds the weights to that."""
    parts = {k: _with_dtype(v, dtype) for k, v in config.items() if isinstance(v, dict)}
    return config | parts | {field: dtype for field in ("dtype", "torch_dtype") if field in config}


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
