"""`load_proposer`: the steps of a GRPO update, for a training loop of the user's own."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from etils import epath
from numpy.typing import ArrayLike

from harness_jax.api.functions import Overrides, PathLike, public, training_settings
from harness_jax.api.service import Service
from harness_jax.chat import Completion, Message
from harness_jax.commands.models import find_models
from harness_jax.commands.resources import open_resources
from harness_jax.commands.starts import load_starts, with_tasks
from harness_jax.commands.train import check_groups
from harness_jax.commands.training import learner_parts, trainable
from harness_jax.errors import InputError
from harness_jax.learner.batches import Target
from harness_jax.learner.update import TrainState
from harness_jax.models import lora
from harness_jax.revise.candidate import Candidate
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.sampler.local import on_devices
from harness_jax.settings import Settings
from harness_jax.settings.flags import require
from harness_jax.settings.load import Config
from harness_jax.train.plugins import load_objective, with_objective


@dataclass(frozen=True)
class ScoredGroup:
    """The responses to one prompt, each with the candidate that it gave."""

    context: Context  # Its `task`, the `parent` harness, and the parent's `feedback` trials.
    prompt: list[Message]
    responses: list[Completion]
    candidates: list[Candidate]


@public
def load_proposer(config: "Config", overrides: Overrides | None = None) -> "TrainableProposer":
    """The config's proposer, solver and tasks, ready to sample and to learn."""
    settings = with_tasks("train", training_settings("train", config, overrides))
    require("train", proposer=settings.proposer, solver=settings.solver)
    if settings.environment or settings.joint:
        raise InputError(
            "load_proposer samples single revisions, with a frozen solver. For `environment` or "
            "`joint`, use train_proposer."
        )
    check_groups(settings, "proposer")
    return TrainableProposer(replace(settings, method="grpo"))  # SFT's and ROFT's losses differ.


class TrainableProposer(contextlib.AbstractContextManager["TrainableProposer"]):
    """A proposer with its optimiser. It keeps no run folder, and does not resume."""

    _state: TrainState

    def __init__(self, settings: Settings) -> None:
        self.settings, self._spec = settings, trainable("proposer", settings, settings.seed)
        self._starts = load_starts(settings.tasks, settings)
        self._objective = load_objective(settings.objective)
        self._service = Service(self._open)

    def sample(self, index: int, parent: str | None = None) -> ScoredGroup:
        """Runs a parent for its report, and samples and scores `group_size` revisions of it.

        `index` picks the task, in turn, and seeds the questions and the sampling. The parent is
        the task's starting harness, unless its source is given.
        """
        names = self.settings.task_names
        start = self._starts[names[index % len(names)]]

        async def work(reviser: Reviser) -> ScoredGroup:
            context = await reviser.context(start.task, parent or start.harness, index)
            proposals = await reviser.propose(context, self.settings.group_size, index)
            responses = [proposal.completion for proposal in proposals]
            candidates = await reviser.score(context, responses, index)
            return ScoredGroup(context, proposals[0].prompt, responses, candidates)

        return self._service.call(work)

    def update(
        self,
        groups: Sequence[ScoredGroup],
        advantages: ArrayLike,
        learning_rate: float | None = None,
    ) -> dict[str, float]:
        """Takes one step with these [B, G] advantages, and returns the learner's metrics.

        A response whose trials were lost to an outage is left out.
        """
        values, shape = np.asarray(advantages, float), (len(groups), self.settings.group_size)
        if values.shape != shape or not np.isfinite(values).all():
            raise InputError(f"advantages must be finite and {shape}, and are {values.tolist()}.")
        targets = [
            [
                Target(response.turn, advantage)
                for response, each, advantage in zip(g.responses, g.candidates, row, strict=True)
                if response.turn and not each.unavailable
            ]
            for g, row in zip(groups, values, strict=True)
        ]
        rate = self.settings.learner.learning_rate if learning_rate is None else learning_rate

        def step() -> dict[str, float]:
            self._state, metrics = self._learner.update(self._state, targets, rate)
            self._set_adapter(self._state.adapter)
            return metrics

        return self._service.call(lambda _: on_devices(step))

    def save(self, folder: PathLike) -> None:
        """Writes the adapter in PEFT's format. The folder is then a model's name."""
        tensors = self._service.call(lambda _: on_devices(lora.to_host, self._state.adapter))
        lora.write_peft(epath.Path(folder).expanduser(), self._spec.checkpoint.name, tensors)

    def close(self) -> None:
        self._service.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[Reviser]:
        settings = self.settings
        found = {"proposer": self._spec, **find_models(settings, "solver")}
        async with open_resources(self._starts.values(), found, settings) as resources:
            learner, start, self._set_adapter = learner_parts(resources, "proposer", settings)
            self._learner = with_objective(replace(learner, reference=start), self._objective)
            self._state, models = TrainState.start(start), resources.models
            yield Reviser(resources.runner, models["solver"], models["proposer"], settings)
