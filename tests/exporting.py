"""The adapters that are exported, both by the tests and for PEFT to read. It needs no JAX."""

import hashlib
import json

import safetensors.numpy

from tests import tiny

FAMILIES = ("llama", "qwen3", "qwen3_5", "qwen3_5_text")
PROMPT = list(b"Which team takes this ticket?")
NEW_TOKENS = 12
RANK, ALPHA = 4, 8


def write_model(folder, family):
    """A base, and an adapter whose multiplier is not 1. Qwen3.5's is in the other layout."""
    base, adapter = tiny.write_checkpoint(folder / "base", family), folder / "adapter"
    other = {"qwen3_5": "qwen3_5_text", "qwen3_5_text": "qwen3_5"}.get(family, family)
    tensors = tiny.random_adapter(tiny.write_checkpoint(folder / "other", other), RANK, seed=1)
    config = {"base_model_name_or_path": str(base), "r": RANK, "lora_alpha": ALPHA}
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, adapter / "adapter_model.safetensors")
    return base, adapter


def describe(folder):
    """All that PEFT reads of an adapter's folder, but for the place of its base."""
    config = json.loads((folder / "adapter_config.json").read_text())
    del config["base_model_name_or_path"]
    digest = hashlib.sha256()
    tensors = safetensors.numpy.load_file(folder / "adapter_model.safetensors")
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.shape} {value.dtype}".encode() + value.tobytes())
    return {"config": config, "tensors": digest.hexdigest()}
