"""`export`: writes an adapter as a PEFT folder, or merged into its base's weights."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from etils import epath

from harness_jax.commands import CommandResult
from harness_jax.endpoint import is_endpoint
from harness_jax.errors import InputError
from harness_jax.models.checkpoint import Checkpoint, find_checkpoint
from harness_jax.models.config import NESTED
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.settings.flags import require

_NESTED_ADVICE = (
    "\nGive PEFT its base as Qwen3_5ForConditionalGeneration. "
    "AutoModelForCausalLM renames the layers, and the adapter then does nothing."
)
_RECURRENT_ADVICE = "\nFor vLLM or SGLang, export with --merge: they may drop a delta layer's LoRA."
_VLLM_RANKS = (16, 32, 64, 128, 256, 320, 512)  # What --max-lora-rank takes, from its default up.


@dataclass(frozen=True)
class ExportResult(CommandResult):
    """Where the adapter was written, and its base."""

    path: Path
    base: Checkpoint
    rank: int
    merged: bool

    @property
    def json(self) -> Record:
        return {"path": str(self.path), "base": self.base.name}

    @property
    def text(self) -> str:
        if self.merged:
            return f"Merged the adapter into {self.base.name}: {self.path}"
        advice = _NESTED_ADVICE if self.base.config.prefix == NESTED else ""
        if self.base.config.recurrent:
            advice += _RECURRENT_ADVICE
        elif _VLLM_RANKS[0] < self.rank <= _VLLM_RANKS[-1]:
            room = next(each for each in _VLLM_RANKS if each >= self.rank)
            advice += f"\nTo serve it, give vLLM --enable-lora --max-lora-rank={room}."
        return f"Wrote a PEFT adapter for {self.base.name}: {self.path}{advice}"


def export(settings: Settings, model: str, out: str, *, merge: bool = False) -> ExportResult:
    """Writes the adapter of `model` to the new folder `out`."""
    require("export", model=model, out=out)
    if is_endpoint(model):
        raise InputError("An endpoint has no weights to export. Name a run or an adapter.")
    if "://" in out:
        raise InputError("`export` writes to a local folder. Name one, and then upload it.")
    path = Path(out).expanduser()
    with _new_folder(path) as folder:
        return ExportResult(path, *_write(folder, model, merge, settings), merge)


def _write(folder: Path, model: str, merge: bool, settings: Settings) -> tuple[Checkpoint, int]:
    """Fills the folder, and returns the base and the rank. JAX is imported only now."""
    from harness_jax.commands.local_models import find_adapter
    from harness_jax.models import lora

    if not (found := find_adapter(model)):
        raise InputError(
            f"{model} is not an adapter. "
            "Name a `train` run, RUN#STEP, a PEFT adapter's folder or starter."
        )
    base, adapter = find_checkpoint(found[0]), found[1]
    lora.check_fits(adapter, base.config)
    if merge:
        # A short training changes many weights by less than bfloat16 can hold.
        dtype = "bfloat16" if settings.devices.dtype == "bfloat16" else "float32"
        lora.write_merged(folder, base, adapter, dtype)
    else:
        adapter = lora.in_layout(adapter, base.config)  # PEFT skips the other layout's tensors.
        lora.write_peft(epath.Path(folder), base.pinned_name, adapter)
    return base, lora.stored_rank(adapter)


@contextlib.contextmanager
def _new_folder(out: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose files reach `out` only when all are there."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists, and is left as it is. Give --out a new or empty folder.")
    out = out.resolve()
    # An empty folder is not replaced, since it may be a mount, or a shell's working directory.
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    partial = nearest / f".partial-{uuid.uuid4().hex}"
    try:
        partial.mkdir()
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    try:
        yield partial
        if nearest == out:
            for file in sorted(partial.iterdir(), key=lambda file: "config" in file.name):
                file.rename(out / file.name)
        else:
            out.parent.mkdir(parents=True, exist_ok=True)
            partial.rename(out)
    except OSError as error:
        raise OSError(f"Nothing was exported to {out}: {error}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
