"""L = -(1/T) sum log pi(y_j | h, y_<j), over the T target tokens of the whole batch."""

from collections.abc import Iterable
from dataclasses import replace

from jax.sharding import Mesh

from harness_jax.episode import Turn
from harness_jax.learner.batches import Target
from harness_jax.learner.update import Learner
from harness_jax.models.decoder import Params
from harness_jax.settings import LearnerSettings
from harness_jax.settings.roft import RoftSettings
from harness_jax.train.roft.retrospection import Retrospection


def targets(retrospections: Iterable[Retrospection], settings: RoftSettings) -> list[Target]:
    """The scale is a weight of the loss, and so it acts before the gradient is clipped."""
    return [
        Target(Turn(each.prompt_ids, each.target_ids), likelihood=settings.gradient_scale)
        for each in retrospections
        if not each.dropped
    ]


def learner(params: Params, mesh: Mesh, settings: LearnerSettings) -> Learner:
    """The likelihood is the model's own, at whatever temperature the text was drawn."""
    return Learner(params, mesh, replace(settings, average="token"), temperature=1.0)
