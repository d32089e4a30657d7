"""A run folder as it is at one moment, though it may be live or damaged."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from etils import epath

from harness_jax.errors import InputError
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Journal, Record
from harness_jax.runs.storage import names_in

_SEGMENT = re.compile(r"\d{8}-([\w.-]+)\.json")


class LenientJournal(Journal):
    """Listed once. A resume must refuse a journal with a hole, but a page can show the rest."""

    def __init__(self, path: epath.Path) -> None:
        super().__init__(path)
        self.unreadable: set[str] = set()
        self.segments: dict[str, list[epath.Path]] = defaultdict(list)  # By kind.
        for series in (path / name for name in names_in(path) if name.startswith("host")):
            for name in names_in(series):
                if match := _SEGMENT.fullmatch(name):
                    self.segments[match[1]].append(series / name)
        gone = {path / name for record in self.read("withdrawal") for name in record["names"]}
        for segments in self.segments.values():
            segments[:] = [segment for segment in segments if segment not in gone]

    def read(self, kind: str) -> Iterator[Record]:
        return self.load(self.segments[kind])

    def last(self, kind: str) -> Record:
        """Empty if there is none."""
        return next(self.load(reversed(self.segments[kind])), {})

    def load(self, segments: Iterable[epath.Path]) -> Iterator[Record]:
        for segment in segments:
            try:
                record = json.loads(segment.read_bytes())
            except (OSError, ValueError):
                record = None
            if isinstance(record, dict):
                yield record
            else:
                self.unreadable.add(f"journal/{segment.parent.name}/{segment.name}")


class Snapshot(RunFolder):
    journal: LenientJournal

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder.path, folder.command, folder.config)
        self.journal = LenientJournal(folder.path / "journal")
        self._sources: dict[str, str] = {}

    def harness(self, name: str) -> str:
        """Empty if it is lost."""
        if name not in self._sources:
            try:
                self._sources[name] = super().harness(name)
            except InputError:
                self._sources[name] = ""
                self.journal.unreadable.add(f"harnesses/{name}.py")
        return self._sources[name]
