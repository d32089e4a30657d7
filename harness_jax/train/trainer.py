"""The trainer: gradient steps on one adapter, each logged and checkpointed."""

import contextlib
import functools
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from harness_jax.learner.batches import Target
from harness_jax.learner.checkpoints import Checkpoints
from harness_jax.learner.update import GradientAccumulator, Learner, TrainState, learning_rate
from harness_jax.models import lora
from harness_jax.models.decoder import Adapter
from harness_jax.models.lora import write_peft
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.runs.progress import COMPILING, LEARNING
from harness_jax.runs.stopping import before_exit
from harness_jax.runs.storage import write_whole
from harness_jax.runs.tensorboard import write_scalars
from harness_jax.sampler.local import on_devices
from harness_jax.settings import Settings

Metrics = dict[str, float]
Listener = Callable[[int, Metrics], object]
"""Takes the number of finished updates, and metrics."""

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
