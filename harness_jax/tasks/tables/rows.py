"""Rows with named columns, as every reader gives them."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from harness_jax.errors import InputError
from harness_jax.tasks.tables.cells import Faulty
from harness_jax.tasks.tables.columns import HEADER_WITHIN, column_key, find_header

MAX_BYTES = 200_000_000
MAX_ROWS = 1_000_000

Pairs = Iterable[tuple[str, Any]]
Grid = Sequence[tuple[str, Sequence[Any]]]
"""The rows that are not empty, each with its place in the file."""


@dataclass(frozen=True)
class Table:
    source: str  # For messages, as are `places`.
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]  # A row may lack a column.
    places: list[str]  # Such as "line 7".
    why_empty: str = ""  # Why a cell that looks filled may be empty.

    def column(self, name: str) -> str | None:
        return next((c for c in self.columns if column_key(c) == column_key(name)), None)


def from_pairs(source: str, records: Iterable[tuple[str, Pairs]]) -> Table:
    """A column is spelt as where it first appears."""
    spellings: dict[str, str] = {}
    rows, places = [], []
    for place, pairs in records:
        row: dict[str, Any] = {}
        for name, value in pairs:
            column = spellings.setdefault(column_key(name), name.strip())
            if column in row:
                row[column] = Faulty.because("is given more than once", row[column])
                column = f"{column} ({len(row) + 1})"
                spellings[column_key(column)] = column
            row[column] = value
        if any(value not in (None, "") for value in row.values()):
            rows.append(row)
            places.append(place)
    if not rows:
        raise InputError(f"{source} has no rows. Give it a header, and a row for each question.")
    return Table(source, tuple(spellings.values()), rows, places)


def from_grid(source: str, grid: Grid, wanted: Collection[str]) -> Table:
    """Leaves out what is above the header, the header where it repeats, and empty margins."""
    if not grid:
        return from_pairs(source, ())
    start = header_of(grid, wanted)[0]
    header = grid[start][1]
    body = [(place, cells) for place, cells in grid[start + 1 :] if cells != header]
    used = {n for _, cells in body for n, cell in enumerate(cells) if cell not in (None, "")}
    names = {n: str(name) for n, name in enumerate(header) if name not in (None, "")}
    names = dict(sorted(({n: f"column {n + 1}" for n in used} | names).items()))

    def pairs(cells: Sequence[Any]) -> Pairs:
        return [(name, cells[n] if n < len(cells) else None) for n, name in names.items()]

    return from_pairs(source, ((place, pairs(cells)) for place, cells in body))


def header_of(grid: Grid, wanted: Collection[str]) -> tuple[int, int]:
    head = [cells for _, cells in itertools.islice(grid, HEADER_WITHIN)]
    return find_header(head, wanted) if head else (0, 0)


def check_size(source: str, rows: int = 0, unpacked_bytes: int = 0) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{source} is over the limit of {MAX_ROWS:,} rows. Use a sample of it.")
    if unpacked_bytes > MAX_BYTES:
        raise InputError(
            f"{source} is over the limit of {MAX_BYTES // 10**6} MB once unpacked. "
            "Use a sample of it."
        )
