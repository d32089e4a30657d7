"""Learning by ROFT: the policy looks back on each finished attempt, and learns only those words."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from harness_jax.agents.environment import Problem
from harness_jax.chat import address
from harness_jax.episode import Group
from harness_jax.learner.batches import Target
from harness_jax.runs.journal import Record
from harness_jax.sampler.local import LocalModel
from harness_jax.settings import Settings
from harness_jax.train import roft
from harness_jax.train.lessons import Method
from harness_jax.train.metrics import Metrics
from harness_jax.train.source import Place


@dataclass(frozen=True)
class Retrospecting(Method):
    policy: LocalModel
    settings: Settings
    phase = "retrospecting"

    async def study(
        self, problem: Problem, group: Group, place: Place, spent: Counter[str]
    ) -> Record:
        settings = self.settings
        key = address(settings.seed + settings.proposer_seed, "retrospection", place.number)
        writing = (
            roft.retrospect(self.policy, problem, episode, address(key, member), settings)
            for member, episode in enumerate(group)
            if episode.reward is not None
        )
        looks = [look for each in await asyncio.gather(*writing) for look in each]
        spent.update(
            retrospections=len(looks),
            retrospection_tokens=sum(look.completion_tokens for look in looks),
            retrospection_prompt_tokens=sum(len(look.prompt_ids) for look in looks),
        )
        return {"retrospections": [*map(asdict, looks)]}

    def targets(self, group: Group, notes: Record) -> list[Target]:
        return roft.targets(_looks([notes]), self.settings.roft)

    def metrics(self, notes: Sequence[Record]) -> Metrics:
        return roft.metrics(_looks(notes), self.settings.roft)

    def objection(self, history: Sequence[Metrics]) -> str:
        return roft.collapse(history, self.settings.roft)


def _looks(notes: Sequence[Record]) -> list[roft.Retrospection]:
    return [roft.Retrospection.from_json(each) for one in notes for each in one["retrospections"]]
