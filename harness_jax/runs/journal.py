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
_Segments = list[re.Match[str]]  # Their names, as `_SEGMENT` reads them.

_SERIES = re.compile(r"host\d+")
_SEGMENT = re.compile(r"(?P<number>\d{8})-(?P<kind>[\w.-]+)\.json")
_TORN = "The journal's last record, %s, was torn. Going on from the one before."
_ADVICE = "Restore it, or delete the segments from that one on to repeat their work."


class Entry(NamedTuple):
    """A record with its kind and the name of its segment."""

    name: str  # As in host0/00000003-round.json.
    kind: str
    fields: Record


class Journal:
    """A run's records. One thread writes this host's series, and any may read every host's."""

    def __init__(self, path: epath.Path, hosts: Hosts = ONE_HOST) -> None:
        self._path, self._own = path, path / f"host{hosts.rank}"
        self._is_primary = hosts.is_primary
        self._written: int | None = None  # The length of its own series, once that is needed.

    def __len__(self) -> int:
        return sum(len(_segments(series)) for series in self._series())

    def append(self, kind: str, /, **fields: Any) -> None:
        """Writes one record, unless the process is being stopped.

        Its fields must be strict JSON: a missing number is None, not NaN.
        """
        hold_if_stopping()
        if self._written is None:
            self._written = len(_segments(self._own))
        name = f"{self._written:08d}-{kind}.json"
        if not _SEGMENT.fullmatch(name):
            raise ValueError(f"A record's kind becomes part of a file name, and {kind!r} cannot.")
        if (self._own / name).exists():  # Where there are no locks, nothing else would tell.
            raise in_use_error(self._own)
        write_whole(self._own / name, f"{json.dumps(fields, allow_nan=False)}\n".encode())
        self._written += 1

    def append_once(self, kind: str, /, **fields: Any) -> None:
        """Writes a record that every host has. Only host 0 does, so such records have an order."""
        if self._is_primary:
            self.append(kind, **fields)

    def read(self, kind: str) -> Iterator[Record]:
        """The fields of each record of one kind, host by host and oldest first."""
        return (entry.fields for entry in self.entries(kind))

    def entries(self, *kinds: str) -> Iterator[Entry]:
        """The records of those kinds, in the order of `read`, without the withdrawn ones."""
        listed = {series: _segments(series) for series in self._series()}
        withdrawals = _entries(listed, ["withdrawal"])
        gone = {name for entry in withdrawals for name in entry.fields["names"]}
        yield from (entry for entry in _entries(listed, kinds) if entry.name not in gone)

    def withdraw(self, names: Collection[str]) -> None:
        """Marks these segments' work as not done, so that a resume repeats it. Their files stay."""
        self.append("withdrawal", names=list(names))

    def set_aside_torn(self) -> None:
        """Renames each series' unreadable end, which a power cut or a broken copy leaves.

        Call it with the folder locked, before any append.
        """
        for series in self._series():
            for segment in reversed(_segments(series)):
                if _parse(path := series / segment.string) is not None:
                    break
                write_whole(path.with_suffix(".torn"), path.read_bytes())
                path.unlink()
                logger.warning(_TORN, path)

    def _series(self) -> list[epath.Path]:
        return [self._path / name for name in names_in(self._path) if _SERIES.fullmatch(name)]


def _entries(listed: dict[epath.Path, _Segments], kinds: Collection[str]) -> Iterator[Entry]:
    """The records of those kinds in each series, oldest first. A torn last one is left out."""
    for series, segments in listed.items():
        for segment in (each for each in segments if each["kind"] in kinds):
            if (fields := _parse(path := series / segment.string)) is not None:
                yield Entry(f"{series.name}/{path.name}", segment["kind"], fields)
            elif segment is not segments[-1]:
                raise InputError(f"The journal segment {path} is damaged. {_ADVICE}")


def _segments(series: epath.Path) -> _Segments:
    """One host's segments in order, checked to be numbered without gaps or repeats."""

    def listed() -> _Segments:
        return list(filter(None, map(_SEGMENT.fullmatch, names_in(series))))

    segments = listed()
    if segments and (last := int(segments[-1]["number"])) >= len(segments):
        # A listing that is made while another host writes may skip a segment, but not twice.
        segments = [segment for segment in listed() if int(segment["number"]) <= last]
    for place, segment in enumerate(segments):
        if int(segment["number"]) < place:
            raise InputError(
                f"Two commands wrote journal segment {segment['number']} in {series}. "
                "Delete the segments from that one on to repeat their work."
            )
        if int(segment["number"]) > place:
            raise InputError(f"Journal segment {place:08d} is gone from {series}. {_ADVICE}")
    return segments


def _parse(segment: epath.Path) -> Record | None:
    """A segment's fields, or None if it is torn or damaged."""
    try:
        fields = json.loads(segment.read_bytes())
    except ValueError:
        return None
    return fields if isinstance(fields, dict) else None
