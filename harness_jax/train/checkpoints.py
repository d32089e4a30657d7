"""Orbax checkpoints, under PEFT's names for each layer, so that they open on any mesh."""

import threading
from collections.abc import Sequence

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh

from harness_jax.errors import InputError, UnavailableError
from harness_jax.learner.update import State
from harness_jax.models import lora
from harness_jax.models.config import ModelConfig
from harness_jax.runs.journal import Record

_PARTS = ("adapter", "mu", "nu")


class Checkpoints:
    """Step N holds the state after N updates. Step 0, the start, is always kept.

    Every host has the whole state, so one writes alone, and Orbax waits for no other.
    """

    def __init__(
        self,
        run: epath.Path,
        keep_every: int = 0,
        keep_steps: Sequence[int] = (),
        *,
        read_only: bool = False,
    ) -> None:
        self._path = epath.Path(run / "checkpoints").resolve()
        policies, host = ocp.checkpoint_managers, jax.process_index()
        kept = [policies.LatestN(2), policies.CustomSteps([0, *keep_steps])]
        kept += [policies.EveryNSteps(keep_every)] if keep_every else []
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(kept),
            multiprocessing_options=ocp.options.MultiprocessingOptions(host, {host}),
            cleanup_tmp_directories=not read_only,
            create=not read_only,
        )
        self._manager = ocp.CheckpointManager(self._path, options=options)
        self._beginning = threading.RLock()  # SIGTERM also waits for a save that is starting.

    @property
    def steps(self) -> list[int]:
        return sorted(self._manager.all_steps())

    def save(self, step: int, state: State, base: str, pool: Record | None = None) -> None:
        """Returns once the state is copied off the devices. It is written in the background."""
        with self._beginning:
            self.wait()
            if step in self.steps:  # A run that never got past its start may start differently.
                self._manager.delete(step)
            parts = {
                part: ocp.args.StandardSave(lora.to_host(getattr(state, part))) for part in _PARTS
            }
            about = ocp.args.JsonSave({"base": base, "adam_count": int(state.count), "pool": pool})
            self._manager.save(step, args=ocp.args.Composite(about=about, **parts), force=True)

    def wait(self) -> None:
        """Until the last checkpoint is whole. If writing it failed, that is raised here."""
        with self._beginning:
            try:
                self._manager.wait_until_finished()
            except Exception as error:  # TensorStore reports a full disk as a ValueError.
                raise UnavailableError(
                    f"A checkpoint could not be written in {self._path}: {error!s:.200}\n"
                    "Check the space there. The same command resumes from the one before."
                ) from None

    def adapter(self, step: int) -> tuple[str, lora.Tensors]:
        """The base model's name, and the adapter."""
        stored = self._restore(step, ("adapter",))
        return stored["about"]["base"], stored["adapter"]

    def state(self, step: int, config: ModelConfig, mesh: Mesh) -> tuple[State, Record | None]:
        """The learner's state, and the pool of parents if there is one."""
        stored = self._restore(step, _PARTS)
        parts = {part: lora.to_mesh(stored[part], config, mesh) for part in _PARTS}
        about = stored["about"]
        return State(count=np.int32(about["adam_count"]), **parts), about.get("pool")

    def _restore(self, step: int, parts: tuple[str, ...]) -> ocp.args.Composite:
        wanted = {part: ocp.args.StandardRestore() for part in parts}
        try:
            args = ocp.args.Composite(about=ocp.args.JsonRestore(), **wanted)
            return self._manager.restore(step, args=args)
        except Exception as error:  # Orbax and TensorStore raise many kinds, and plain Exception.
            raise InputError(
                f"The checkpoint {self._path / str(step)} cannot be read: {error!s:.200}\n"
                "Remove that folder to go on from the checkpoint before it."
            ) from None
