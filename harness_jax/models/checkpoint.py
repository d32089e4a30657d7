"""Finds a transformers checkpoint and checks it, without reading its weights."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
from huggingface_hub.errors import HFValidationError

from harness_jax.errors import InputError
from harness_jax.models.config import ModelConfig, parse_config, text_config

_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer*",
    "added_tokens.json",
    "special_tokens_map.json",
    "*preprocessor_config.json",  # This and the next are for `export --merge` to copy.
    "LICENSE*",
    "*.jinja",
    "*.index.json",
]
_INDEX, _SINGLE = "model.safetensors.index.json", "model.safetensors"
DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
"""The types that a stored weight may have, by safetensors' names."""


@dataclass(frozen=True)
class Checkpoint:
    """A transformers checkpoint whose config has been read. Its weights may not be here yet."""

    name: str  # The hub id, perhaps as ID@REVISION, or the folder's absolute path.
    folder: Path
    config: ModelConfig
    stop_ids: frozenset[int]  # Those of its configs; the tokenizer may know another.

    @property
    def pinned_name(self) -> str:
        """The name with the commit, if it is a hub id. The hub's cache names a folder by that."""
        if Path(self.name).is_absolute():
            return self.name
        return f"{split_revision(self.name)[0]}@{self.folder.name}"

    def weight_files(self) -> list[Path]:
        """The safetensors files, downloaded first if they are on the hub."""
        names = [_SINGLE]
        if not (self.folder / _SINGLE).exists():  # As in transformers, it comes before an index.
            index = read_json(self.folder / _INDEX, optional=True).get("weight_map")
            names = sorted(set(map(str, index.values()))) if isinstance(index, dict) else names
        files = [self.folder / name for name in names]
        if not Path(self.name).is_absolute() and not all(file.exists() for file in files):
            _download(self.pinned_name, names)
        for file in files:
            if not file.exists():
                raise InputError(f"{self.name} lacks {file.name}. Weights must be safetensors.")
        return files

    def open_tensors(self) -> dict[str, Any]:
        """The open file that holds each tensor. It refuses quantized weights, declared or not."""
        stored: dict[str, Any] = {}
        for path in self.weight_files():
            try:
                file = safetensors.safe_open(path, framework="numpy")
            except (OSError, safetensors.SafetensorError) as error:
                raise InputError(f"{path} is damaged ({error}). Download it again.") from None
            stored |= dict.fromkeys(file.keys(), file)
        for name, file in stored.items():
            if "weight" in name and (dtype := file.get_slice(name).get_dtype()) not in DTYPES:
                raise InputError(
                    f"{self.name}: {name} is stored as {dtype}, and quantization is not "
                    "implemented. Use a checkpoint without it."
                )
        return stored


def find_checkpoint(name: str) -> Checkpoint:
    """The checkpoint in a folder or at a hub id. Only a hub model's small files are fetched."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        folder = folder.resolve()
        name = str(folder)
    elif folder.exists() or name.startswith((".", "/", "~")):
        raise InputError(f"The model {name} is not a folder. Give a checkpoint's folder or hub id.")
    else:
        folder = _cached(name) or _download(name, _SMALL_FILES)
    raw = read_json(folder / "config.json")
    generation = read_json(folder / "generation_config.json", optional=True)
    stop_ids: set[int] = set()
    for source in raw, text_config(raw), generation:
        ids = source.get("eos_token_id")
        stop_ids.update([ids] if isinstance(ids, int) else ids or ())
    return Checkpoint(name, folder, parse_config(raw, name), frozenset(stop_ids))


def split_revision(name: str) -> tuple[str, str | None]:
    """A model's name without its revision, and the branch, tag or commit of ID@REVISION."""
    parts = re.fullmatch(r"(\w[\w.-]*(?:/[\w.-]+)?)@([\w.-]+|refs/.+)", name)
    return (parts[1], parts[2]) if parts else (name, None)


def has_tokenizer(folder: Path) -> bool:
    return any((folder / file).exists() for file in ("tokenizer.json", "tokenizer.model"))


def read_json(path: Any, *, optional: bool = False) -> dict[str, Any]:
    """The JSON object in a `pathlib` or `epath` file."""
    if not path.exists():
        if optional:
            return {}
        raise InputError(f"{path.parent} has no {path.name}, so it is not a model's folder.")
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not readable JSON ({error}). Download it again.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object. Download it again.")
    return content


def _cached(name: str) -> Path | None:
    """The hub cache's copy, if it is usable, so that a second start needs no network."""
    hub_id, revision = split_revision(name)
    try:
        found = huggingface_hub.try_to_load_from_cache(hub_id, "config.json", revision=revision)
    except HFValidationError:
        return None
    if not isinstance(found, str):
        return None
    folder = Path(found).parent
    has_weights = any((folder / file).exists() for file in (_INDEX, _SINGLE))
    return folder if has_weights and has_tokenizer(folder) else None


def _download(name: str, files: list[str]) -> Path:
    hub_id, revision = split_revision(name)
    try:
        folder = huggingface_hub.snapshot_download(hub_id, allow_patterns=files, revision=revision)
    except (OSError, HFValidationError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"The model {name} is not a folder, and the hub did not give it: {cause}\n"
            "Check its spelling and your access, or give a checkpoint's folder."
        ) from None
    return Path(folder)
