"""The rows that an audit keeps, as a file that reads as the same task under the same flags."""

import io
import json
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etils import epath

from harness_jax.errors import InputError
from harness_jax.runs.sheet import sheet
from harness_jax.runs.storage import write_whole
from harness_jax.settings import TableSettings
from harness_jax.tasks.tables.cells import cell_text
from harness_jax.tasks.tables.read import SUFFIXES, read_table
from harness_jax.tasks.tables.rows import Table

Row = dict[str, Any]


@dataclass(frozen=True)
class KeptRows:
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
            raise InputError(f"{self.out} is the task's own file. Choose another --out.")
        own = self._texts(self.table.rows)
        if self.out.exists() and (self.out.is_dir() or self.out.stat().st_size):
            earlier = self._read(self.out)
            if earlier is None or not set(earlier) <= set(own):
                raise InputError(
                    f"{self.out} exists, and holds more than rows of {self.source.name}. "
                    "Remove it, or choose another --out."
                )
        if self._written_and_read() != own:
            raise InputError(
                f"A {self.out.suffix} file cannot hold every cell of {self.source.name} as it is. "
                "Name a .jsonl as --out."
            )

    def write(self, names: Sequence[str]) -> None:
        self.check()  # An audit may take hours.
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

    def _texts(self, rows: Sequence[Row]) -> list[str]:
        """What a task and its grader get of each row."""
        return [json.dumps([_meaning(row.get(c)) for c in self.table.columns]) for row in rows]

    def _bytes(self, rows: Sequence[Row]) -> bytes:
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
        text = sheet(columns, texts, "," if suffix == ".csv" else "\t")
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


def _parquet(columns: Sequence[str], rows: Sequence[Row]) -> bytes:
    import pyarrow.parquet

    file = io.BytesIO()
    table = pyarrow.table({column: [row.get(column) for row in rows] for column in columns})
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()
