"""What has happened in a run, as numbered files that are written once and never changed.

A bucket can neither append nor lock, so each record is a segment of its own, in a series that
only one host writes.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from etils import epath

from harness_jax.errors import InputError
from harness_jax.runs.storage import names_in, write_whole

Record = dict[str, Any]

_SEGMENT = re.compile(r"(\d{8})-([\w.-]+)\.json")
_MEND = "Restore it, or delete the segments from that one on to repeat their work."


class Journal:
    """One host's series, for one writing thread and any number of readers."""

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
        write_whole(self._path / name, f"{json.dumps(fields, allow_nan=False)}\n".encode())
        self._length += 1

    def read(self, kind: str) -> Iterator[Record]:
        """The fields of each record of one kind, oldest first, read one at a time."""
        for segment in self._segments():
            if segment[2] != kind:
                continue
            path = self._path / segment.string
            try:
                fields = json.loads(path.read_bytes())
            except ValueError:
                fields = None
            if not isinstance(fields, dict):
                raise InputError(f"The journal segment {path} is damaged. {_MEND}")
            yield fields

    def _segments(self) -> list[re.Match[str]]:
        names = names_in(self._path)
        segments = [segment for name in names if (segment := _SEGMENT.fullmatch(name))]
        for number, segment in enumerate(segments):
            if int(segment[1]) < number:
                raise InputError(
                    f"Two commands wrote journal segment {segment[1]} in {self._path}. "
                    "Delete the segments from that one on to repeat their work."
                )
            if int(segment[1]) > number:
                raise InputError(f"Journal segment {number:08d} is gone from {self._path}. {_MEND}")
        return segments
