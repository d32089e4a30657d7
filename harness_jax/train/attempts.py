"""Groups of G episodes on one problem, dealt among hosts and journalled with their ids."""

import abc
import asyncio
import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from harness_jax.agents.environment import Problem
from harness_jax.episode import Episode, Group
from harness_jax.errors import UnavailableError
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.train.metrics import Metrics, episode_metrics
from harness_jax.train.retrying import retried
from harness_jax.train.source import Place, Source, host_of

_LOST = Episode(())


class Attempts(Source):
    """A source that has only to say what a place's problem is, and how it is played."""

    kind = "episodes"

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._folder, self._settings = folder, settings

    @abc.abstractmethod
    async def problem_at(self, place: Place) -> Problem: ...

    @abc.abstractmethod
    async def play(self, problem: Problem, place: Place, member: int) -> Episode: ...

    async def remarks(self, place: Place) -> Record:
        """What else the group's record holds."""
        return {}

    async def sample(self, place: Place) -> Record:
        hosts, started = self._folder.hosts, time.perf_counter()
        members = range(self._settings.group_size)
        attempts = await asyncio.gather(*(self._attempt(place, member) for member in members))

        async def conclude() -> Record:
            problem = asdict(replace(await self.problem_at(place), item=None))
            del problem["item"]
            record = {
                **place.fields,
                "problem": problem,
                "episodes": [each["episode"] for each in attempts],
                "rewards": [each["episode"]["reward"] for each in attempts],
                "faults": [fault for each in attempts for fault in each["faults"]],
                **await self.remarks(place),
                "seconds": {"playing": time.perf_counter() - started},
            }
            self._folder.journal.append(self.kind, **record)
            return record

        host = host_of(hosts, self._settings, place.number)
        return await hosts.on(host, f"episodes {place.number}", conclude)

    async def problem(self, record: Record) -> Problem:
        return await self.problem_at(Place.of(record))

    def episodes(self, record: Record) -> Group:
        return tuple(map(Episode.from_json, record["episodes"]))

    def conclude(self, records: Sequence[Record]) -> tuple[Metrics, None]:
        if all(reward is None for record in records for reward in record["rewards"]):
            cause = records[-1]["faults"][-1]
            raise UnavailableError(f"No attempt of this update could be finished: {cause}")
        return episode_metrics(records), None

    async def _attempt(self, place: Place, member: int) -> Record:
        async def work() -> Record:
            problem = await self.problem_at(place)
            faults: list[str] = []
            episode = await retried(lambda: self.play(problem, place, member), faults)
            return {"episode": asdict(episode or _LOST), "faults": faults}

        host = host_of(self._folder.hosts, self._settings, place.number, member)
        return await self._folder.hosts.on(host, f"attempt {member} at {place.number}", work)
