"""The journal: what has happened in a run, as numbered files that are never changed.

A bucket can neither append nor lock. So each record is a file of its own, called a segment, and
each host writes its own series of segments.
"""

import json
import logging
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from etils import epath

from harness_jax.errors import InputError
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.runs.stopping import hold_if_stopping
from harness_jax.runs.storage import in_use_error, names_in, write_whole

logger = logging.getLogger(__name__)

Record = dict[str, Any]

_SERIES = re.compile(r"host\d+")
_SEGMENT = re.compile(r"(\d{8})-([\w.-]+)\.json")
_ADVICE = "Restore it, or delete the segments from that one on to repeat their work."


class Entry(NamedTuple):
    """A record with its kind and the name of its segment."""

    name: str  # As in host0/00000003-round.json.
    kind: str
    fields: Record


class Journal:
    """A run's records. It writes this host's series, and reads those of every host."""

    def __init__(self, path: epath.Path, hosts: Hosts = ONE_HOST) -> None:
        self._path, self._is_primary = path, hosts.is_primary
        self._own = Series(path / f"host{hosts.rank}")

    def __len__(self) -> int:
        return sum(map(len, self._series()))

    def append(self, kind: str, /, **fields: Any) -> None:
        """Writes one record, unless the process is being stopped."""
        hold_if_stopping()
        self._own.append(kind, **fields)

    def append_once(self, kind: str, /, **fields: Any) -> None:
        """Writes a record that every host has. Only host 0 does, so such records have an order."""
        if self._is_primary:
            self.append(kind, **fields)

    def read(self, kind: str) -> Iterator[Record]:
        """The fields of each record of one kind, host by host and oldest first."""
        return (entry.fields for entry in self.entries(kind))

    def entries(self, *kinds: str) -> Iterator[Entry]:
        """The records of those kinds, in the order of `read`, without the withdrawn ones."""
        every = self._series()
        withdrawals = (entry for series in every for entry in series.entries("withdrawal"))
        gone = {name for entry in withdrawals for name in entry.fields["names"]}
        for series in every:
            yield from (entry for entry in series.entries(*kinds) if entry.name not in gone)

    def withdraw(self, names: Collection[str]) -> None:
        """Marks these segments' work as not done, so that a resume repeats it. Their files stay."""
        self.append("withdrawal", names=list(names))

    def set_aside_torn(self) -> None:
        """Sets aside each series' torn end. Call it with the folder locked, before any append."""
        for series in self._series():
            series.set_aside_torn()

    def _series(self) -> list["Series"]:
        return [Series(self._path / n) for n in names_in(self._path) if _SERIES.fullmatch(n)]


class Series:
    """One host's segments, for one writing thread and any number of readers."""

    def __init__(self, path: epath.Path) -> None:
        self._path = path
        self._length: int | None = None

    def __len__(self) -> int:
        return len(self._segments())

    def append(self, kind: str, /, **fields: Any) -> None:
        """Writes one record. Its fields must be strict JSON: a missing number is None, not NaN."""
        if self._length is None:
            self._length = len(self)
        name = f"{self._length:08d}-{kind}.json"
        if not _SEGMENT.fullmatch(name):
            raise ValueError(f"A record's kind becomes part of a file name, and {kind!r} cannot.")
        if (self._path / name).exists():  # Where there are no locks, nothing else would tell.
            raise in_use_error(self._path)
        write_whole(self._path / name, f"{json.dumps(fields, allow_nan=False)}\n".encode())
        self._length += 1

    def entries(self, *kinds: str) -> Iterator[Entry]:
        """The records of those kinds, oldest first. A torn last one is left out."""
        segments = self._segments()
        for segment in segments:
            if segment[2] not in kinds:
                continue
            path = self._path / segment.string
            if (fields := _parse(path)) is not None:
                yield Entry(f"{self._path.name}/{segment.string}", segment[2], fields)
            elif segment is not segments[-1]:
                raise InputError(f"The journal segment {path} is damaged. {_ADVICE}")

    def set_aside_torn(self) -> None:
        """Renames the unreadable segments at the end, which a power cut or a broken copy leaves."""
        for segment in reversed(self._segments()):
            path = self._path / segment.string
            if _parse(path) is not None:
                return
            write_whole(path.with_suffix(".torn"), path.read_bytes())
            path.unlink()
            logger.warning(
                "The journal's last record, %s, was torn. Going on from the one before.", path
            )

    def _segments(self) -> list[re.Match[str]]:
        """The segments' names in order, checked to be numbered without gaps or repeats."""
        segments = self._listed()
        if segments and (last := int(segments[-1][1])) >= len(segments):
            # A listing that is made while another host writes may skip a segment, but not twice.
            segments = [segment for segment in self._listed() if int(segment[1]) <= last]
        for number, segment in enumerate(segments):
            if int(segment[1]) < number:
                raise InputError(
                    f"Two commands wrote journal segment {segment[1]} in {self._path}. "
                    "Delete the segments from that one on to repeat their work."
                )
            if int(segment[1]) > number:
                raise InputError(
                    f"Journal segment {number:08d} is gone from {self._path}. {_ADVICE}"
                )
        return segments

    def _listed(self) -> list[re.Match[str]]:
        return [segment for name in names_in(self._path) if (segment := _SEGMENT.fullmatch(name))]


def _parse(segment: epath.Path) -> Record | None:
    """A segment's fields, or None if it is torn or damaged."""
    try:
        fields = json.loads(segment.read_bytes())
    except ValueError:
        return None
    return fields if isinstance(fields, dict) else None
