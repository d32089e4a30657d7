"""Finds and loads the models that run on our own devices."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import jax
from etils import epath

from harness_jax.commands.models import ResolvedModels
from harness_jax.errors import InputError
from harness_jax.models import lora, weights
from harness_jax.models.checkpoint import Checkpoint, find_checkpoint
from harness_jax.models.decoder import Params
from harness_jax.models.tokenizer import Tokenizer, find_tokenizer
from harness_jax.models.weights import load_params
from harness_jax.plan import PlannedModel, Workload
from harness_jax.plan.placement import check_fits, describe, free_bytes, make_mesh, place
from harness_jax.runs.folder import RunFolder, is_run_folder
from harness_jax.sampler.engine import Engine
from harness_jax.sampler.local import LocalModel, Sampler, regroup, replica_meshes
from harness_jax.settings import Settings
from harness_jax.stats import best_validation

logger = logging.getLogger(__name__)

STARTER = Path(__file__).parents[1] / "starter"
_STARTERS = {"starter": STARTER, "starter#2": STARTER, "starter#1": STARTER / "1"}


@dataclass(frozen=True)
class LocalModelSpec:
    """A base checkpoint, and perhaps an adapter on it, before the base's weights are loaded."""

    name: str
    checkpoint: Checkpoint
    tokenizer: Tokenizer | None
    adapter: lora.Tensors | None
    trained: bool = False  # A learner will share its devices.

    def adapter_digest(self) -> str | None:
        """A hash of the adapter, since a run that trains on keeps its name and is another model."""
        if not (tensors := self.adapter):
            return None
        return hashlib.sha256(b"".join(tensors[n].tobytes() for n in sorted(tensors))).hexdigest()


def find_local_model(name: str, settings: Settings, *, chat: bool = True) -> LocalModelSpec:
    """Finds a model's files, and checks all that can be checked without the base's weights."""
    base, adapter = find_adapter(name) or (name, None)
    checkpoint = find_checkpoint(base)
    tokenizer = find_tokenizer(checkpoint.folder)
    if chat and not (tokenizer and tokenizer.can_chat):
        lacking = "chat template" if tokenizer else "tokenizer.json or tokenizer.model"
        raise InputError(
            f"{base} has no {lacking}, so it takes only `sample --prompt_ids`. "
            "Use an instruction-tuned checkpoint."
        )
    if adapter:
        lora.check_fits(adapter, checkpoint.config)
    make_mesh(settings.devices.data or 1, settings.devices.model or 1)
    return LocalModelSpec(name, checkpoint, tokenizer, adapter)


def place_models(found: ResolvedModels, settings: Settings) -> Workload:
    """Chooses this host's mesh and caches, and refuses models that its accelerators cannot hold."""
    specs = {role: each for role, each in found.items() if isinstance(each, LocalModelSpec)}
    models, devices = {role: _shape(spec) for role, spec in specs.items()}, jax.local_devices()
    free, trains = free_bytes(devices), any(spec.trained for spec in specs.values())
    work = place(settings, models, devices, free, trains=trains, hosts=jax.process_count())
    if free:
        check_fits(work, free)
    return work


def load_base(checkpoint: Checkpoint, work: Workload) -> Params:
    """Loads a checkpoint's weights onto the run's mesh, and says what that is."""
    weights.keep_compilations()
    checkpoint.weight_files()
    plain = work.platform == "cpu" and work.mesh.size == 1
    where = "" if plain else f" on {describe(work, jax.local_device_count())}"
    logger.info(f"Loading {checkpoint.name}{where}")
    return load_params(checkpoint, work.mesh, work.dtype)


def start_engines(
    specs: Mapping[str, LocalModelSpec], params: Params, work: Workload
) -> list[Engine]:
    """An engine on each replica, for roles that share a base. Adapters are named after roles."""
    first = next(iter(specs.values()))
    tokenizer, stop_ids = first.tokenizer, set(first.checkpoint.stop_ids)
    if tokenizer and tokenizer.end_of_turn is not None:
        stop_ids.add(tokenizer.end_of_turn)
    adapters = {
        role: lora.to_mesh(spec.adapter, params.config, work.mesh)
        for role, spec in specs.items()
        if spec.adapter
    }
    return [
        Engine(
            regroup(mesh, params),
            mesh,
            work.sampler_settings,
            adapters=regroup(mesh, adapters),
            stop_ids=stop_ids,
            to_text=tokenizer.decode if tokenizer else None,
        )
        for mesh in replica_meshes(work.mesh)
    ]


def start_engine(specs: Mapping[str, LocalModelSpec], settings: Settings) -> Engine:
    """A single engine for roles that share a base."""
    settings = replace(settings, devices=replace(settings.devices, data=1))
    work = place_models(specs, settings)
    params = load_base(next(iter(specs.values())).checkpoint, work)
    return start_engines(specs, params, work)[0]


def serve(specs: Mapping[str, LocalModelSpec], settings: Settings) -> dict[str, LocalModel]:
    """Loads the model of each role, with one copy of each base on each replica."""
    work, models = place_models(specs, settings), {}
    for base in {spec.checkpoint.folder: spec.checkpoint for spec in specs.values()}.values():
        sharing = {role: x for role, x in specs.items() if x.checkpoint.folder == base.folder}
        sampler = Sampler(*start_engines(sharing, load_base(base, work), work))
        for role, spec in sharing.items():
            assert spec.tokenizer is not None
            adapter = role if spec.adapter else None
            models[role] = LocalModel(spec.name, sampler, spec.tokenizer, adapter)
    return models


def find_adapter(name: str) -> tuple[str, lora.Tensors] | None:
    """The base's name and the tensors, if `name` is `starter`, a PEFT folder, RUN or RUN#STEP."""
    path = epath.Path(_STARTERS.get(name, name)).expanduser()
    if (path / lora.CONFIG).exists():
        return lora.read_peft(path)
    run, step = (str(path), "") if is_run_folder(path) else str(path).rpartition("#")[::2]
    if not run or not is_run_folder(run):
        if (run or name.startswith("runs/")) and not path.exists():  # No hub id looks so.
            raise InputError(f"There is no run {run or name}. Train it first, or name a model.")
        return None
    from harness_jax.learner.checkpoints import Checkpoints  # Orbax takes a second to import.

    if not (epath.Path(run) / "checkpoints").exists():
        raise InputError(f"The run {run} has no checkpoint. Name the workdir of a `train` run.")
    checkpoints = Checkpoints(epath.Path(run), read_only=True)
    steps = [str(number) for number in checkpoints.steps]
    if step == "best":
        folder = RunFolder.read(run)  # A fold's records of that kind hold only a loss.
        validated = folder.journal.read("validation") if folder.command != "fold" else ()
        if not (kept := [each for each in validated if str(each["step"]) in steps]):
            raise InputError(f"The run {run} has no best step. Train it with validation.tasks.")
        step = str(best_validation(kept)["step"])
    if not steps or (step and step not in steps):
        raise InputError(
            f"The run {run} has no step {step}. It keeps: {', '.join(steps) or 'none'}."
        )
    return checkpoints.adapter(int(step or steps[-1]))


def _shape(spec: LocalModelSpec) -> PlannedModel:
    rank = lora.stored_rank(spec.adapter) if spec.adapter else 0
    return PlannedModel(str(spec.checkpoint.folder), spec.checkpoint.config, rank)
