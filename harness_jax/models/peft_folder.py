"""Adapters on disk, in the folder layout that PEFT and vLLM read."""

import json
import math

import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
import safetensors.numpy
from etils import epath

from harness_jax.errors import InputError
from harness_jax.models.checkpoint import read_json
from harness_jax.models.lora import Tensors, stored_rank

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_UNIMPLEMENTED = ("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias")


def read_peft(folder: epath.Path) -> tuple[str, Tensors]:
    """The base model's name, and the adapter with its multiplier folded into `lora_B`."""
    config = read_json(folder / CONFIG)
    kind = config.get("peft_type", "LORA")
    if features := [kind] if kind != "LORA" else [f for f in _UNIMPLEMENTED if config.get(f)]:
        raise InputError(f"{folder}: {features[0]} is not implemented. Use a plain LoRA adapter.")
    if missing := [f for f in ("base_model_name_or_path", "r", "lora_alpha") if not config.get(f)]:
        raise InputError(f"{folder / CONFIG} gives no {missing[0]}. Add it.")
    try:
        stored = safetensors.deserialize((folder / WEIGHTS).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS} cannot be read ({error}). Save it again.") from None
    if not stored:
        raise InputError(f"{folder / WEIGHTS} holds no tensors. Save it again.")
    rank = config["r"]
    multiplier = config["lora_alpha"] / (math.sqrt(rank) if config.get("use_rslora") else rank)
    tensors = {}
    for name, tensor in stored:
        dtype = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}[tensor["dtype"]]
        value = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"]).astype(np.float32)
        tensors[name] = value * np.float32(multiplier) if ".lora_B." in name else value
    return config["base_model_name_or_path"], tensors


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
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(safetensors.numpy.save(stored, metadata={"format": "pt"}))
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
