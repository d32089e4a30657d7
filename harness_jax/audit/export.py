"""Writes the items that an audit keeps in their own format, so that `train` can read them.

An exporter's `check` refuses an `out` that cannot hold the items, or holds more than their copies.
Its `write` replaces `out` with the named items, or removes it. Its `task` names what was written.
"""

import filecmp
import hashlib
import io
import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etils import epath

from harness_jax.errors import InputError
from harness_jax.formats.delimited import to_csv
from harness_jax.formats.read import SUFFIXES, read_table
from harness_jax.formats.records import Record, read_records
from harness_jax.formats.table import Table, cell_text
from harness_jax.runs.storage import write_whole
from harness_jax.settings import TableSettings
from harness_jax.tasks.qa import DATASETS, TWO_WIKI, read_row
from harness_jax.tasks.task import Passage, Question, option_pairs

_Row = dict[str, Any]


def _own_file_error(out: Path) -> InputError:
    return InputError(f"{out} is the task's own file. Choose another --out.")


def _holds_more_error(out: Path, what: str) -> InputError:
    advice = "Remove it, or choose another --out."
    return InputError(f"{out} exists, and holds more than {what}. {advice}")


@dataclass(frozen=True)
class RowExporter:
    """Writes rows of a table, in any format that reads back as the same task."""

    table: Table
    source: Path
    out: Path
    settings: TableSettings

    @property
    def task(self) -> str:
        return str(self.out)

    def check(self) -> None:
        if self.out.suffix.lower() not in SUFFIXES:
            raise InputError(f"--out is {self.out}. End its name in one of {', '.join(SUFFIXES)}.")
        if self.settings.sheet and self.out.suffix.lower() != ".xlsx":
            raise InputError("Only a workbook can be read with --sheet. Name an .xlsx as --out.")
        if self.out.exists() and self.out.samefile(self.source):
            raise _own_file_error(self.out)
        own = self._texts(self.table.rows)
        if self.out.exists() and (self.out.is_dir() or self.out.stat().st_size):
            earlier = self._read(self.out)
            if earlier is None or not set(earlier) <= set(own):
                raise _holds_more_error(self.out, f"rows of {self.source.name}")
        if self._written_and_read() != own:
            raise InputError(
                f"A {self.out.suffix} file cannot hold every cell of {self.source.name} as it is. "
                "Name a .jsonl as --out."
            )

    def write(self, names: Sequence[str]) -> None:
        self.check()  # Again, since an audit may take hours.
        kept = set(names)
        rows = [r for r, at in zip(self.table.rows, self.table.places, strict=True) if at in kept]
        if rows:
            write_whole(epath.Path(self.out), self._bytes(rows))
        else:
            self.out.unlink(missing_ok=True)

    def _written_and_read(self) -> list[str] | None:
        try:
            data = self._bytes(self.table.rows)
        except Exception:  # Arrow and openpyxl have many kinds for a cell that they cannot hold.
            return None
        with tempfile.TemporaryDirectory() as folder:
            trial = Path(folder) / self.out.name
            trial.write_bytes(data)
            return self._read(trial)

    def _read(self, path: Path) -> list[str] | None:
        try:
            table = read_table(path, self.table.columns, self.settings)
        except InputError:
            return None
        return self._texts(table.rows) if set(table.columns) <= set(self.table.columns) else None

    def _texts(self, rows: Sequence[_Row]) -> list[str]:
        """What a task and its grader get of each row."""
        return [json.dumps([_meaning(row.get(c)) for c in self.table.columns]) for row in rows]

    def _bytes(self, rows: Sequence[_Row]) -> bytes:
        suffix, columns = self.out.suffix.lower(), self.table.columns
        encoding = self.settings.encoding
        if suffix == ".parquet":
            return _parquet(columns, rows)
        if suffix in (".jsonl", ".json"):
            lines = [json.dumps(row, ensure_ascii=bool(encoding)) for row in rows]
            text = "\n".join(lines) if suffix == ".jsonl" else "[\n" + ",\n".join(lines) + "\n]"
            return f"{text}\n".encode(encoding or "utf-8", errors="backslashreplace")
        texts = [{c: _text(row.get(c)) for c in columns} for row in rows]
        if suffix == ".xlsx":
            return _workbook([columns, *(row.values() for row in texts)], self.settings.sheet)
        text = to_csv(texts, columns, "," if suffix == ".csv" else "\t")
        return text.removeprefix("\ufeff").encode(encoding) if encoding else text.encode()


def _meaning(cell: Any) -> Any:
    return cell if isinstance(cell, list | dict) else _text(cell)


def _text(cell: Any) -> str:
    return str(cell) if isinstance(cell, str) else cell_text(cell)


def _workbook(grid: Iterable[Iterable[str]], title: str) -> bytes:
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    page = book.active
    page.title = title or page.title
    for number, row in enumerate(grid, 1):
        for column, text in enumerate(row, 1):
            page.cell(number, column, text).data_type = "s"  # Never a formula.
    book.save(file)
    return file.getvalue()


def _parquet(columns: Sequence[str], rows: Sequence[_Row]) -> bytes:
    import pyarrow.parquet

    file = io.BytesIO()
    table = pyarrow.table({column: [row.get(column) for row in rows] for column in columns})
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


class RecordExporter:
    """Writes records of a question-answering data set as JSONL."""

    def __init__(self, spec: str, questions: Mapping[str, Question], out: Path) -> None:
        prefix, _, rest = spec.partition(":")
        file, _, query = rest.partition("?")
        self._dataset, self._source = DATASETS[prefix], Path(file).expanduser()
        self._questions, self.out = questions, out
        options = {key: value for key, value in option_pairs(query) if key != "part"}  # Split anew.
        aliases = self._source.parent / "id_aliases.json"
        if self._dataset is TWO_WIKI and aliases.exists() and out.parent != aliases.parent:
            options.setdefault("aliases", str(aliases))
        query = "&".join(f"{key}={value}" for key, value in options.items())
        self.task = f"{prefix}:{out}?{query}".removesuffix("?")

    def check(self) -> None:
        if self.out.suffix.lower() != ".jsonl":
            raise InputError(f"--out is {self.out}. For {self._dataset.title}, name a .jsonl.")
        exists = self.out.exists()
        inside = self.out.resolve().is_relative_to(self._source.resolve())
        if inside or (exists and self.out.samefile(self._source)):
            raise _own_file_error(self.out)
        if exists and (self.out.is_dir() or not self._holds_only_copies()):
            raise _holds_more_error(self.out, f"records of {self._source.name}")

    def write(self, names: Sequence[str]) -> None:
        self.check()
        kept = {self._questions[name] for name in names}

        def line_if_kept(record: Record) -> bytes:
            if not (row := read_row(record, self._dataset, Counter(), blanks=True)):
                return b""
            supporting = tuple(Passage(*passage) for passage in row.supporting)
            question = Question(row.question, row.answers[0], supporting=supporting)
            return _line(record) if question in kept else b""

        if kept:
            write_whole(epath.Path(self.out), b"".join(read_records(self._source, line_if_kept)))
        else:
            self.out.unlink(missing_ok=True)

    def _holds_only_copies(self) -> bool:
        try:
            return set(_digests(self.out)) <= set(_digests(self._source))
        except InputError:
            return False


def _line(record: Record) -> bytes:
    return f"{json.dumps(record, default=str)}\n".encode()


def _digests(path: Path) -> Iterator[bytes]:
    return read_records(path, lambda record: hashlib.sha256(_line(record)).digest())


@dataclass(frozen=True)
class FolderExporter:
    """Copies the folders of terminal tasks."""

    folders: Mapping[str, Path]  # By name, which is each one's path under `out`.
    source: Path
    out: Path

    @property
    def task(self) -> str:
        return f"terminal:{self.out}"

    def check(self) -> None:
        out = self.out.resolve()
        for folder in (self.source, *self.folders.values()):
            if out.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(out):
                raise InputError(f"{self.out} overlaps with the tasks. Put --out beside them.")
        if out.exists() and not (out.is_dir() and self._holds_only_copies()):
            raise _holds_more_error(self.out, "copies of these tasks")

    def write(self, names: Sequence[str]) -> None:
        out = self.out.resolve()
        self.check()  # Again, since an audit may take hours.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
            for name in names:
                shutil.copytree(self.folders[name], Path(scratch, "new", name), symlinks=True)
            if out.exists():
                out.rename(Path(scratch, "old"))
            if names:
                Path(scratch, "new").rename(out)

    def _holds_only_copies(self) -> bool:
        for parent, _, files in os.walk(self.out):
            for file in (Path(parent, name) for name in files):
                inside = file.relative_to(self.out)
                task = next((str(p) for p in inside.parents if str(p) in self.folders), None)
                if task is None or not _same(file, self.folders[task] / inside.relative_to(task)):
                    return False
        return True


def _same(copy: Path, original: Path) -> bool:
    if copy.is_symlink():
        return original.is_symlink() and copy.readlink() == original.readlink()
    return original.is_file() and filecmp.cmp(copy, original, shallow=False)


Exporter = RowExporter | RecordExporter | FolderExporter


def check_writable(exporter: Exporter) -> None:
    """Refuses a bad `out` before any work is done."""
    try:
        exporter.check()
        exporter.out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=exporter.out.parent).close()
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {exporter.out}: {cause}. Choose another --out.") from None
