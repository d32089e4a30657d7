"""Checkpoints of the learner's state in a run folder, written and read with Orbax."""

import contextlib
import logging
import re
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh

from harness_jax.errors import InputError, UnavailableError
from harness_jax.learner.update import TrainState
from harness_jax.models import lora
from harness_jax.models.config import ModelConfig
from harness_jax.runs.folder import RunFolder, is_run_folder
from harness_jax.runs.journal import Record

_PARTS = ("adapter", "mu", "nu")


@dataclass
class _BestStep:
    """An Orbax preservation policy whose one step may change."""

    step: int = 0

    def should_preserve(self, checkpoints: Sequence[Any], *, context: object) -> list[bool]:
        return [each.step == self.step for each in checkpoints]


class Checkpoints:
    """A run's Orbax checkpoints. Step N holds the state after N updates, and 0 is always kept.

    Tensors have PEFT's names for each layer, so that they open on any mesh. Every host has the
    whole state, so one writes alone, and Orbax waits for no other.
    """

    def __init__(
        self,
        run: epath.Path,
        keep_every: int = 0,
        keep_steps: Sequence[int] = (),
        *,
        read_only: bool = False,
    ) -> None:
        if read_only and is_run_folder(run):
            RunFolder.read(run)  # Refuses a newer format.
        self._path = epath.Path(run / "checkpoints").resolve()
        policies, host = ocp.checkpoint_managers, jax.process_index()
        self.best = _BestStep()
        kept = [policies.LatestN(2), self.best, policies.CustomSteps([0, *keep_steps])]
        kept += [policies.EveryNSteps(keep_every)] if keep_every else []
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(kept),
            multiprocessing_options=ocp.options.MultiprocessingOptions(host, {host}),
            cleanup_tmp_directories=not read_only,
            create=not read_only,
        )
        try:
            self._manager = ocp.CheckpointManager(self._path, options=options)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"A step's _CHECKPOINT_METADATA in {self._path} is damaged: {_cause(error)}.\n"
                "Restore it, or remove that step's folder."
            ) from None
        self._lock = threading.RLock()  # SIGTERM also waits for a save that is starting.

    @property
    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def save(self, step: int, state: TrainState, base: str, pool: Record | None = None) -> None:
        """Copies the state off the devices, and begins to write it in the background."""
        with self._lock:
            self.wait()
            parts = {part: lora.to_host(getattr(state, part)) for part in _PARTS}
            about = {"base": base, "adam_count": int(state.count), "pool": pool}
            about["checksums"] = {part: _checksum(tensors) for part, tensors in parts.items()}
            items = {part: ocp.args.StandardSave(tensors) for part, tensors in parts.items()}
            args = ocp.args.Composite(about=ocp.args.JsonSave(about), **items)
            _SILENCER.hold(self._path)
            with self._writing():
                if step in self.steps:  # A run that never got past its start may start differently.
                    self._manager.delete(step)
                self._manager.save(step, args=args, force=True)

    def wait(self) -> None:
        """Waits until the last checkpoint is written, and raises the error if that failed."""
        with self._lock, self._writing():
            self._manager.wait_until_finished()
            _SILENCER.release(self._path)

    def adapter(self, step: int) -> tuple[str, lora.Tensors]:
        """The base model's name, and the adapter."""
        stored = self._restore(step, ("adapter",))
        return stored["base"], stored["adapter"]

    def state(self, step: int, config: ModelConfig, mesh: Mesh) -> tuple[TrainState, Record | None]:
        """The learner's state, and the pool of parents if there is one."""
        stored = self._restore(step, _PARTS)
        parts = {part: lora.to_mesh(stored[part], config, mesh) for part in _PARTS}
        return TrainState(count=np.int32(stored["adam_count"]), **parts), stored["pool"]

    def _restore(self, step: int, parts: tuple[str, ...]) -> dict[str, Any]:
        wanted = {part: ocp.args.StandardRestore() for part in parts}
        try:
            args = ocp.args.Composite(about=ocp.args.JsonRestore(), **wanted)
            _SILENCER.hold(self._path / str(step))  # Not the hold that `wait` releases.
            stored = dict(self._manager.restore(step, args=args).items())
            _SILENCER.release(self._path / str(step))
            about = stored.pop("about")
            for part, checksum in about["checksums"].items():
                if part in stored and _checksum(stored[part]) != checksum:
                    raise ValueError(f"{part} does not match its checksum")
            return stored | {name: about[name] for name in ("base", "adam_count", "pool")}
        except Exception as error:  # Orbax and TensorStore raise many kinds, and plain Exception.
            earlier = [each for each in self.steps if each < step]
            fix = "It holds the run's start. Restore it, or name a later step as a new proposer."
            if earlier:
                fix = f"Remove that folder to go on from step {earlier[-1]}."
            raise InputError(
                f"The checkpoint {self._path / str(step)} cannot be read: {_cause(error)}.\n{fix}"
            ) from None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            raise UnavailableError(
                f"A checkpoint could not be written in {self._path}: {_cause(error)}.\n"
                "Check the space there. The same command resumes from the one before."
            ) from None


def _checksum(tensors: lora.Tensors) -> int:
    """The arrays' CRC. TensorStore checks only its index, and would load a flipped bit."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(np.asarray(tensors[name]).tobytes(), checksum)
    return checksum


def _cause(error: Exception) -> str:
    """An error's cause, without the contexts and the configuration that TensorStore adds."""
    if isinstance(error, KeyError):
        return f"it lacks {error!s:.200}"
    text = re.split(r" \[\w[\w ]*='", str(error))[0]
    if re.match("[A-Z_]+: ", text):
        text = text.rpartition(": ")[2]
    return text[:200].rstrip(".")


class _OrbaxSilencer:
    """Hides Orbax's own reports of a failure, while any checkpoint is being read or written.

    Each of its threads prints the failure that it also raises, which takes hundreds of lines. More
    complaints trail in as its tasks are collected, so a failed operation never calls `release`.
    """

    def __init__(self) -> None:
        self._holders: set[epath.Path] = set()
        self._outer_hook = sys.unraisablehook

    def hold(self, holder: epath.Path) -> None:
        if not self._holders:
            self._outer_hook, sys.unraisablehook = sys.unraisablehook, self._report_unraisable
            for name in "absl", "asyncio":
                logging.getLogger(name).addFilter(self)
        self._holders.add(holder)

    def release(self, holder: epath.Path) -> None:
        if self._holders == {holder}:
            sys.unraisablehook = self._outer_hook
            for name in "absl", "asyncio":
                logging.getLogger(name).removeFilter(self)
        self._holders.discard(holder)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == "asyncio":
            return not (record.exc_info and "tensorstore" in str(record.exc_info[1]))
        return record.levelno != logging.ERROR or "/orbax/" not in record.pathname

    def _report_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.object is not None or str(unraisable.exc_value) != "Event loop is closed":
            self._outer_hook(unraisable)


_SILENCER = _OrbaxSilencer()
