"""Where the loop's groups come from: single revisions, an environment, or the solver's trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from harness_jax.agents.environment import Problem
from harness_jax.chat import address
from harness_jax.episode import Group
from harness_jax.hosts import Hosts
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.train.metrics import Metrics


@dataclass(frozen=True)
class Place:
    """A group's place in the run. Each update has `contexts` indices."""

    index: int
    redraw: int = 0  # How many groups were discarded here before this one.

    @classmethod
    def of(cls, record: Record) -> "Place":
        return cls(record["index"], record.get("redraw", 0))

    @property
    def fields(self) -> Record:
        return {"index": self.index} | ({"redraw": self.redraw} if self.redraw else {})

    @property
    def number(self) -> int:
        """It decides the problem and the keys. First draws are those of a run without redraws."""
        return address("redraw", self.index, self.redraw) % 2**31 if self.redraw else self.index


class Source(Protocol):
    """Every host makes every call, but for `problem`. A record has `rewards` and `seconds`."""

    kind: ClassVar[str]  # Of its records in the journal.

    async def begin(self, step: int) -> None:
        """Before an update's first group."""
        return

    async def sample(self, place: Place) -> Record:
        """One group, which is journalled."""
        ...

    async def look_ahead(self, step: int, indices: Sequence[int]) -> None:
        """Whatever of the next update's groups need not wait for this update."""
        return

    async def problem(self, record: Record) -> Problem: ...

    def episodes(self, record: Record) -> Group: ...

    def conclude(self, records: Sequence[Record]) -> tuple[Metrics, Record | None]:
        """What an update's groups say, and what its checkpoint has to hold for the next."""
        ...


def host_of(hosts: Hosts, settings: Settings, number: int, member: int = 0) -> int:
    """An update's attempts are dealt out in stretches, so a host reads few prompts.

    The host of a group's first attempt also journals it, and studies it.
    """
    contexts, size = settings.contexts, settings.group_size
    return hosts.owner(number % contexts * size + member, contexts * size)
