"""From a group to targets, by any method. What that paid for is journalled, and paid for once."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Protocol

from harness_jax.agents.environment import Problem
from harness_jax.chat import address
from harness_jax.episode import Group
from harness_jax.errors import UnavailableError
from harness_jax.learner.batches import Target
from harness_jax.runs.journal import Record
from harness_jax.train.metrics import Metrics
from harness_jax.train.retrying import retried
from harness_jax.train.source import Place, Source, host_of
from harness_jax.train.trainer import Trainer


class Method(Protocol):
    phase: ClassVar[str]  # What the ledger calls the time that `study` takes.

    async def study(
        self, problem: Problem, group: Group, place: Place, spent: Counter[str]
    ) -> Record:
        """Notes on a group, as JSON. One host makes them, and counts what they cost in `spent`."""
        ...

    def targets(self, group: Group, notes: Record) -> list[Target]: ...

    def metrics(self, notes: Sequence[Record]) -> Metrics:
        """Of one update."""
        return {}

    def objection(self, history: Sequence[Metrics]) -> str:
        """Why training must not go on after these updates. Empty if it may."""
        return ""


class Lessons:
    def __init__(self, method: Method, source: Source, trainer: Trainer) -> None:
        self._method, self._source = method, source
        self._folder, self._settings = trainer.folder, trainer.settings
        self._paid = {
            each["group"]: each
            for each in self._folder.journal.read("lesson")
            if each["index"] >= trainer.step * self._settings.contexts
        }

    async def of(self, record: Record) -> tuple[list[Target], Record]:
        """A group's targets, and the lesson behind them. After an outage there are no targets."""
        place, hosts, group = Place.of(record), self._folder.hosts, self._source.episodes(record)
        if self._settings.shuffle_rewards:
            seed = self._settings.seed + self._settings.proposer_seed
            group = shuffled(group, address(seed, "shuffle", place.number))
        host, name = host_of(hosts, self._settings, place.number), f"lesson {place.number}"
        lesson = await hosts.on(host, name, lambda: self._lesson(record, group))
        notes = lesson["notes"]
        return [] if notes is None else self._method.targets(group, notes), lesson

    def metrics(self, lessons: Sequence[Record]) -> Metrics:
        if not (notes := [each["notes"] for each in lessons if each["notes"] is not None]):
            cause = lessons[-1]["faults"][-1]
            raise UnavailableError(f"No group of this update could be learnt from: {cause}")
        spent: Counter[str] = sum((Counter(each["spent"]) for each in lessons), Counter())
        metrics = self._method.metrics(notes) | {f"cost/{name}": n for name, n in spent.items()}
        if spent:
            seconds = sum(each["seconds"] for each in lessons) / len(lessons)
            metrics[f"time/{self._method.phase}"] = seconds
        if missing := len(lessons) - len(notes):
            metrics["missing_lessons"] = missing
        return metrics

    async def _lesson(self, record: Record, group: Group) -> Record:
        name = f"{address(record):016x}"  # A group that was sampled again is another.
        if name in self._paid:
            return self._paid.pop(name)
        place, problem = Place.of(record), await self._source.problem(record)
        started = time.perf_counter()
        spent: Counter[str] = Counter()
        faults: list[str] = []
        notes = await retried(lambda: self._method.study(problem, group, place, spent), faults)
        lesson = {**place.fields, "group": name, "notes": notes, "spent": dict(+spent)}
        lesson |= {"faults": faults, "seconds": time.perf_counter() - started}
        if notes is not None and lesson["spent"]:
            self._folder.journal.append("lesson", **lesson)
        return lesson


def shuffled(group: Group, key: int) -> Group:
    """The same rewards, which now say nothing of their episodes. The journal has the true ones."""
    rewards = [episode.reward for episode in group]
    random.Random(key).shuffle(rewards)
    return tuple(replace(each, reward=reward) for each, reward in zip(group, rewards, strict=True))
