"""The trainer: gradient steps on one adapter, with their checkpoints and TensorBoard logs."""

import contextlib
import functools
import logging
import re
import struct
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from harness_jax.errors import InputError, UnavailableError
from harness_jax.learner.batches import Target
from harness_jax.learner.update import GradientAccumulator, Learner, TrainState, learning_rate
from harness_jax.models import lora
from harness_jax.models.config import ModelConfig
from harness_jax.models.decoder import Adapter
from harness_jax.models.lora import write_peft
from harness_jax.runs.folder import RunFolder, is_run_folder
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import COMPILING, LEARNING
from harness_jax.runs.stopping import before_exit
from harness_jax.runs.storage import write_whole
from harness_jax.sampler.local import on_devices
from harness_jax.settings import Settings

Metrics = dict[str, float]
Listener = Callable[[int, Metrics], object]
"""Takes the number of finished updates, and metrics."""

_PARTS = ("adapter", "mu", "nu")
_SUMMARY = (
    *("loss", "reward", "pass_rate", "turns", "failed_edit_rate", "equal_reward_share"),
    *("roft/median_tokens", "entropy", "logprob_gap"),
)


class Trainer:
    """Trains one adapter. It accumulates gradients, takes steps, logs them and saves checkpoints.

    Args:
        start: The adapter to start from, unless `folder` has a checkpoint to resume.
        base: The base model's name, which checkpoints record.
        set_adapter: Gives an adapter to the sampler that makes the rollouts, if there is one.
        on_update: Called after each update, once it is in the journal.
        on_metrics: Gets all that TensorBoard does, on the first host.
    """

    def __init__(
        self,
        learner: Learner,
        start: Adapter,
        base: str,
        folder: RunFolder,
        settings: Settings,
        set_adapter: Callable[[Adapter], None] = lambda _: None,
        on_update: Callable[[], None] = lambda: None,
        on_metrics: Sequence[Listener] = (),
    ) -> None:
        _watch_compilations()
        self._listeners = on_metrics if folder.hosts.is_primary else ()
        self._base, self.folder, self.settings = base, folder, settings
        self._set_adapter, self._on_update = set_adapter, on_update
        hosts, config, mesh = folder.hosts, learner.params.config, learner.mesh
        self._writer, step = None, 0
        if hosts.is_primary:
            self._writer = Checkpoints(folder.path, settings.keep_every, settings.keep_steps)
            before_exit(self._writer.wait)
            step = _last_step(self._writer.steps, folder)
        self.step = hosts.all_gather(step)[0]  # The number of finished updates.
        self.history = self._journalled_metrics()
        self.pool: Record | None = None  # The pool of parents, as the last update left it.
        self._gradients = GradientAccumulator()
        self._learning_seconds = self._checkpoint_seconds = 0.0
        self._compiled = COMPILING.seconds
        self._closed, self._closing = False, threading.Lock()
        if self.step:
            stored = self._writer or Checkpoints(folder.path, read_only=True)
            self.state, self.pool = stored.state(self.step, config, mesh)
            start = lora.to_mesh(stored.adapter(0)[1], config, mesh)
        else:
            self.state = TrainState.start(start)
            self._save()
        self.reference, self.learner = start, replace(learner, reference=start, hosts=hosts)

    def accumulate(self, groups: Sequence[Sequence[Target]]) -> None:
        """Adds these groups' gradients to the next step. The adapter does not change until then."""
        with self._learning():
            self._gradients = self.learner.accumulate(self.state.adapter, groups, self._gradients)

    def take_step(self, metrics: Metrics, pool: Record | None = None) -> Metrics:
        """Applies the accumulated gradients, and logs and returns `metrics` with the learner's.

        The journal is written before the checkpoint. If the process dies before the checkpoint is
        complete, the resumed run repeats the step, and the later record counts. `pool` is the
        rollout source's state, which the checkpoint stores.
        """
        rate = learning_rate(self.settings.learner, self.step, self.settings.steps)
        with self._learning():
            self.state, learned = self.learner.step(self.state, self._gradients, rate)
        self.step, self.pool = self.step + 1, pool
        metrics = metrics | learned | {"learning_rate": rate}
        metrics["time/learning"] = self._learning_seconds
        metrics["time/compiling"] = COMPILING.seconds - self._compiled
        self._compiled = COMPILING.seconds
        metrics["time/checkpoint"] = self._checkpoint_seconds  # Saving the previous update.
        self._gradients, self._learning_seconds = GradientAccumulator(), 0.0
        self.history.append(metrics)
        with self._closing:
            if self._closed:  # By Ctrl-C, which does not wait for the devices' thread.
                return metrics
            self.folder.journal.append_once("update", step=self.step, metrics=metrics)
            write_scalars(self.folder, self.step, metrics)
            self._save()
            self._on_update()
        self._tell(metrics)
        return metrics

    def log(self, name: str, values: Metrics) -> None:
        """Logs what was measured with the present weights, each as NAME/KEY."""
        metrics = {f"{name}/{key}": value for key, value in values.items()}
        write_scalars(self.folder, self.step, metrics, f".{name}")
        self._tell(metrics)

    def keep_best(self, step: int) -> None:
        """Keeps this step's checkpoint until another is named."""
        if self._writer:
            self._writer.best.step = step

    def close(self) -> None:
        """Waits for the last checkpoint, after which another trainer may open the folder."""
        with self._closing:
            self._closed = True
        if self._writer:
            self._writer.wait()

    async def sync_weights(self) -> None:
        """Makes the sampler use the adapter as the last update left it."""
        await on_devices(self._set_adapter, self.state.adapter)

    @contextlib.asynccontextmanager
    async def use_reference_weights(self) -> AsyncIterator[None]:
        """Within the block, the sampler uses the adapter that training began with."""
        await on_devices(self._set_adapter, self.reference)
        yield
        await self.sync_weights()

    def profiled(self) -> AbstractContextManager[None]:
        """A block for the next update's work, which is traced if `profile` names that update."""
        return _traced(self.folder) if self.step + 1 == self.settings.profile else nullcontext()

    def finish(self) -> Metrics:
        """Writes the adapter in PEFT's format, and returns the last update's metrics."""
        if self._writer:
            self._writer.wait()
            write_peft(self.folder.path / "adapter", self._base, lora.to_host(self.state.adapter))
        self.folder.hosts.barrier()
        self.history = self._journalled_metrics()  # So that all hosts have the first one's times.
        return self.history[-1] if self.history else {}

    def _tell(self, metrics: Metrics) -> None:
        for listener in self._listeners:
            listener(self.step, dict(metrics))

    @contextlib.contextmanager
    def _learning(self) -> Iterator[None]:
        """Adds the block's time, but for its compilations, to `time/learning`."""
        started = time.perf_counter() - COMPILING.seconds
        with LEARNING:
            yield
        self._learning_seconds += max(time.perf_counter() - COMPILING.seconds - started, 0)

    def _journalled_metrics(self) -> list[Metrics]:
        updates = {each["step"]: each["metrics"] for each in self.folder.journal.read("update")}
        return [updates[step] for step in sorted(updates) if step <= self.step]

    def _save(self) -> None:
        started = time.perf_counter()
        if self._writer:
            self._writer.save(self.step, self.state, self._base, self.pool)
        self._checkpoint_seconds = time.perf_counter() - started


@functools.cache
def _watch_compilations() -> None:
    """JAX reports the start of each stage of a compilation as a scalar, and its end as a time."""

    def listener(call: Callable[[], object]) -> Any:
        return lambda event, *_, **__: event.startswith("/jax/core/compile/") and call()

    jax.monitoring.register_scalar_listener(listener(COMPILING.__enter__))
    jax.monitoring.register_event_duration_secs_listener(listener(COMPILING.__exit__))


def summary(step: int, metrics: Metrics) -> str:
    """One line about an update, for the terminal. TensorBoard and the journal have the rest."""
    values = [f"{name} {metrics[name]:.3g}" for name in _SUMMARY if name in metrics]
    times = [f"{name[5:]} {value:.0f} s" for name, value in metrics.items() if name[:5] == "time/"]
    return f"Update {step}: {', '.join(values)} ({', '.join(times)})"


def _last_step(kept: Sequence[int], folder: RunFolder) -> int:
    """The step to resume from: the newest checkpoint's, unless that update's record was torn."""
    last = max(kept, default=0)
    journalled = any(record["step"] == last for record in folder.journal.read("update"))
    return last - 1 if not journalled and last - 1 in kept else last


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


@contextlib.contextmanager
def _traced(folder: RunFolder) -> Iterator[None]:
    """Traces this host's devices with `jax.profiler`, and copies the trace to the run folder."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # An update makes many millions of Python calls.
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            yield
        kept = folder.path / "profile" / f"host{folder.hosts.rank}"
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            write_whole(kept / file.relative_to(scratch), file.read_bytes())


def write_scalars(
    folder: RunFolder, step: int, metrics: Mapping[str, float | None], suffix: str = ""
) -> None:
    """Writes one step's metrics. None leaves a gap in its curve.

    Each step and `suffix` has a file of its own, so a step repeated after a resume replaces itself.
    """
    values = [
        Summary.Value(tag=name, simple_value=float(value))
        for name, value in metrics.items()
        if value is not None
    ]
    events = [
        Event(wall_time=time.time(), file_version="brain.Event:2"),
        Event(wall_time=time.time(), step=step, summary=Summary(value=values)),
    ]
    folder.write(
        f"tensorboard/events.out.tfevents.{step:010d}.harness-jax{suffix}",
        b"".join(_record(event.SerializeToString()) for event in events),
    )


def _record(data: bytes) -> bytes:
    """The data in TFRecord framing. tensorboardX's own writer can only append to a file."""
    length = struct.pack("<Q", len(data))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, data))
