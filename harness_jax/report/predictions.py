"""The file that `run --out` writes: each input row, with the harness's answer beside it.

It never replaces a file that holds more. A hidden file beside it has the SHA-256 of each version
that `run` wrote, by which a person's edits show.
"""

import csv
import hashlib
import io
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etils import epath

from harness_jax.chat import valid_text
from harness_jax.errors import InputError
from harness_jax.formats.delimited import to_csv
from harness_jax.harness.trial import Trial
from harness_jax.runs.storage import DiskFullError, locate, write_whole
from harness_jax.tasks.rows import RowsTask
from harness_jax.tasks.task import Question, Task

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_ADDED = ("prediction", "score", "outcome", "detail")

_Row = Mapping[str, Any]


@dataclass(frozen=True)
class Written:
    """What became of a run's predictions."""

    path: epath.Path | None  # Where the predictions are, if anywhere.
    failure: str = ""  # Why they are not in the file that was named.
    backup: epath.Path | None = None  # Of a replaced file that may have held edits.


class Predictions:
    """The output file of `run`. One that cannot or must not be written is refused at once."""

    def __init__(
        self, name: str, task: Task, questions: Sequence[Question], task_file: Path | None
    ) -> None:
        self.path = locate(name if "://" in name else Path(name).expanduser())
        if self.path.suffix.lower() not in (*_DELIMITERS, ".jsonl"):
            raise InputError(f"--out is {name}. Name a .csv, .tsv or .jsonl file.")
        self._delimiter, self._task_file = _DELIMITERS.get(self.path.suffix.lower()), task_file
        if isinstance(task, RowsTask):
            self._columns, self._asked = list(task.table.columns), [*task.layout.inputs.values()]
            self._inputs = task.table.rows[: len(questions)]
        else:
            self._columns, self._asked = ["question", "expected"], ["question"]
            self._inputs = [{"question": q.text, "expected": q.expected} for q in questions]
        self._added = [_unused(added, self._columns) for added in _ADDED]
        try:
            if conflict := self._conflict(self.path):
                raise InputError(f"{name} {conflict}. Move it away, or choose another --out.")
            probe = _beside(self.path, "probe")
            write_whole(probe, b"Is there room?")
            probe.unlink(missing_ok=True)
        except DiskFullError as error:
            raise DiskFullError(name, error.strerror) from None
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"Cannot write {name}: {cause}. Choose another --out.") from None

    def write(self, trials: Sequence[Trial]) -> Written:
        """Writes the file, or one beside it if the file holds more than these trials give."""
        try:
            if not (conflict := self._conflict(self.path, trials)):
                return Written(self.path, backup=self._replace(self.path, trials))
            failure = f"{self.path} {conflict}, and so it stays as it is."
            if not any(trial.answer for trial in trials):
                return Written(None, failure)
            path = next(p for p in _variants(self.path, "new") if not self._conflict(p, trials))
            failure += f" This run's predictions are in {path}."
            return Written(path, failure, self._replace(path, trials))
        except OSError as error:  # The score is known, and is still to be shown.
            cause = error.strerror or error
            advice = "Make room" if isinstance(error, DiskFullError) else "Fix that"
            return Written(
                None, f"Cannot write {self.path}: {cause}. {advice} and run the same command again."
            )

    def _replace(self, path: epath.Path, trials: Sequence[Trial]) -> epath.Path | None:
        """Overwrites `path`. If `run` did not write the old file, returns a copy's path."""
        old, new, digests, backup = _contents(path), self._render(trials), _digests(path), None
        if old not in (b"", new) and _digest(old) not in digests:
            backup = next(p for p in _variants(path, "earlier") if _contents(p) in (b"", old))
            write_whole(backup, old)
        known = [*digests, *map(_digest, filter(None, (old, new)))]  # A kill may leave either.
        write_whole(_beside(path, "sha256"), "\n".join([*dict.fromkeys(known), ""]).encode())
        write_whole(path, new)
        return backup

    def _conflict(self, path: epath.Path, trials: Sequence[Trial] | None = None) -> str:
        """What replacing `path` would lose, if anything. Without trials, as far as is known."""
        if not (contents := _contents(path)):
            return ""
        task_file, local = self._task_file, Path(path)
        if task_file and local.exists() and task_file.exists() and task_file.samefile(local):
            return "is the task's own file"
        old, new = self._parse(contents), self._parse(self._render(trials))
        prediction = self._added[0]
        columns = dict.fromkeys(column for row in old for column in row)
        if prediction not in columns:
            return "exists, and holds no earlier predictions"
        ours = {column for row in new for column in row}
        if others := [column for column in columns if column not in ours]:
            return f"has columns that this run would not write: {others!r:.200}"
        if len(old) > len(new):
            return f"holds {len(old)} rows, and this run has {len(new)}"
        if lacking := Counter(map(self._question, old)) - Counter(map(self._question, new)):
            return f"holds questions that this run lacks, in {lacking.total()} of its rows"
        if (digests := _digests(path)) and _digest(contents) not in digests:
            return "was edited after `run` wrote it"
        if trials is None:
            return ""
        had = Counter(self._question(row) for row in old if row.get(prediction))
        has = Counter(self._question(row) for row in new if row.get(prediction))
        outage = any(trial.outcome == "unavailable" for trial in trials)
        if had.total() > has.total() or (outage and had - has):
            return f"holds predictions that this run lacks, in {(had - has).total()} of its rows"
        return ""

    def _question(self, row: _Row) -> str:
        return json.dumps([row.get(column) for column in self._asked])

    def _render(self, trials: Sequence[Trial] | None) -> bytes:
        cells = [(t.answer, t.score, t.outcome, t.detail) for t in trials or ()]
        blank = (None,) * len(_ADDED)
        rows = [
            {**row, **dict(zip(self._added, added or blank, strict=True))}
            for row, added in itertools.zip_longest(self._inputs, cells)
        ]
        if self._delimiter:
            return valid_text(to_csv(rows, self._columns + self._added, self._delimiter)).encode()
        return "".join(json.dumps(row) + "\n" for row in rows).encode()

    def _parse(self, contents: bytes) -> list[_Row]:
        """The rows, or none if `contents` are not in the form that `_render` gives."""
        try:
            lines = io.StringIO(contents.decode("utf-8-sig"), newline="")
            if not self._delimiter:
                return [{**json.loads(line)} for line in lines if line.strip()]
            csv.field_size_limit(max(csv.field_size_limit(), len(contents)))
            return list(csv.DictReader(lines, delimiter=self._delimiter, restkey="(unnamed)"))
        except (ValueError, TypeError, RecursionError, csv.Error):
            return []


def _contents(path: epath.Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _digests(path: epath.Path) -> list[str]:
    return _contents(_beside(path, "sha256")).decode(errors="replace").split()


def _beside(path: epath.Path, suffix: str) -> epath.Path:
    return path.with_name(f".{path.name}.{suffix}")


def _variants(path: epath.Path, word: str) -> Iterator[epath.Path]:
    """For out.csv: out.WORD.csv, out.WORD-2.csv and so on."""
    for number in itertools.count(1):
        yield path.with_name(f"{path.stem}.{word}{f'-{number}' * (number > 1)}{path.suffix}")


def _unused(name: str, columns: Sequence[str]) -> str:
    taken = {column.strip().casefold() for column in columns}
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(each for each in (name, *numbered) if each not in taken)
