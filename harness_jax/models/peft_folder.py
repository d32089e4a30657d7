"""Adapters on disk, in the folder layout that PEFT and vLLM read."""

import json
import math
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
import safetensors.numpy
from etils import epath

from harness_jax.errors import InputError
from harness_jax.models.checkpoint import read_json
from harness_jax.models.config import FLAT, NESTED
from harness_jax.models.lora import Tensors, stored_rank
from harness_jax.runs.storage import write_whole

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PEFT = "base_model.model."
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_VARIANTS = (
    "use_dora", "use_qalora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias",
    "layer_replication", "alora_invocation_tokens",
)  # fmt: skip
_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")  # Ways to initialise.


def read_peft(folder: epath.Path) -> tuple[str, Tensors]:
    """The base model's name, and the adapter with its multiplier folded into `lora_B`."""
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
    return config["base_model_name_or_path"], {
        name: value * np.float32(multiplier) if ".lora_B." in name else value
        for name, value in tensors.items()
    }


def write_peft(folder: epath.Path, base: str, tensors: Tensors, dtype: str = "float32") -> None:
    rank = stored_rank(tensors)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": sorted({name.split(".")[-3] for name in tensors}),
    }
    stored = {name: np.ascontiguousarray(value, dtype) for name, value in tensors.items()}
    write_whole(folder / WEIGHTS, safetensors.numpy.save(stored, metadata={"format": "pt"}))
    write_whole(folder / CONFIG, f"{json.dumps(config, indent=2)}\n".encode())


def short_name(name: str) -> str:
    """From `layers.` on, where an adapter and a checkpoint of either layout agree."""
    name = name.removeprefix(_PEFT).removeprefix(f"{NESTED}.")
    return name.removeprefix(f"{FLAT}.")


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
        if ".lora_" not in name or tensor["dtype"] not in _DTYPES or len(tensor["shape"]) != 2:
            raise InputError(f"{path}: {name} is not a LoRA factor. Use a plain LoRA adapter.")
        value = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]]).astype(np.float32)
        # Adapters share the sampler's batch, where one NaN would spoil every row.
        if not np.isfinite(value).all():
            raise InputError(f"{path}: {name} is not finite. Use an earlier checkpoint.")
        tensors[name] = value.reshape(tensor["shape"])
    return tensors
