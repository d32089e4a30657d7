"""An update's groups: from the journal if it has them, and drawn again while rewards are equal."""

import itertools

from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import Settings
from harness_jax.train.metrics import has_equal_rewards
from harness_jax.train.source import Place, Source


class Draws:
    """For a run that goes on after update `step`."""

    def __init__(self, source: Source, folder: RunFolder, settings: Settings, step: int) -> None:
        self._source, self._settings = source, settings
        self._finished = {
            Place.of(record): record
            for record in folder.journal.read(source.kind)
            if record["index"] >= step * settings.contexts and None not in record["rewards"]
        }
        folder.hosts.meet()  # Before any host adds to the journal.
        # Once an update lacks a group, it may come out otherwise, and later groups are off-policy.
        gap = next(n for n in itertools.count(step) if not all(map(self._settled, self.indices(n))))
        end = self.indices(gap).stop
        self._finished = {at: each for at, each in self._finished.items() if at.index < end}

    def indices(self, step: int) -> range:
        return range(step * self._settings.contexts, (step + 1) * self._settings.contexts)

    def due(self, step: int) -> list[int]:
        """The indices whose first group has yet to be sampled."""
        indices = self.indices(step) if step < self._settings.steps else ()
        return [index for index in indices if Place(index) not in self._finished]

    async def at(self, index: int) -> list[Record]:
        """The groups that were discarded, and then the one to learn from."""
        drawn: list[Record] = []
        while not (drawn and self._stays(drawn[-1])):
            place = Place(index, len(drawn))
            finished = self._finished.pop(place, None)
            drawn.append(finished or await self._source.sample(place))
        return drawn

    def _stays(self, record: Record) -> bool:
        return Place.of(record).redraw == self._settings.resample or not has_equal_rewards(record)

    def _settled(self, index: int, redraw: int = 0) -> bool:
        if (record := self._finished.get(Place(index, redraw))) is None:
            return False
        return self._stays(record) or self._settled(index, redraw + 1)
