"""CSV and TSV. Every cell is text, so `007` stays `007`."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.tasks.files import read_text
from harness_jax.tasks.tables import rows
from harness_jax.tasks.tables.columns import HEADER_WITHIN

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')  # How exports keep Excel from dropping leading zeros.


def read_delimited(path: Path, wanted: Collection[str]) -> rows.Table:
    text = read_text(path, rows.MAX_BYTES)
    csv.field_size_limit(max(csv.field_size_limit(), rows.MAX_BYTES))
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    delimiter = max(delimiters, key=lambda each: _fit(text, each, wanted))
    if text.count("\n") > rows.MAX_ROWS:
        filled = itertools.islice(filter(any, _reader(text, delimiter)), rows.MAX_ROWS + 2)
        rows.check_size(str(path), sum(1 for _ in filled) - 1)
    try:
        grid = list(_rows(path, _reader(text, delimiter, strict=True)))
    except InputError:
        if delimiter != "\t":
            raise
        grid = list(_rows(path, _reader(text, delimiter, quoting=csv.QUOTE_NONE)))  # Plain TSV.
    _check_widths(path, grid[rows.header_of(grid, wanted)[0] :], delimiter)
    return rows.from_grid(str(path), grid, wanted)


def _reader(text: str, delimiter: str, **dialect: Any) -> Any:
    lines = (line[0] for line in _LINE.finditer(text))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)


def _fit(text: str, delimiter: str, wanted: Collection[str]) -> tuple[int, int]:
    """The wanted columns that this delimiter finds, and the rows as wide as its header."""
    cells = itertools.islice(filter(any, _reader(text, delimiter)), HEADER_WITHIN)
    if not (head := [("", row) for row in cells]):
        return 0, 0
    header, found = rows.header_of(head, wanted)
    width = len(head[header][1])
    return found, sum(len(row) == width > 1 for _, row in head)


def _rows(path: Path, reader: Any) -> Iterator[tuple[str, list[str]]]:
    line = 1
    with contextlib.suppress(csv.Error):
        for row in reader:
            if any(cells := [_cell(each) for each in row]):
                yield f"line {line}", cells
            line = reader.line_num + 1
        return
    raise InputError(
        f"{path}, line {line}: a quotation mark is never closed, or text follows it. "
        'Put the whole cell between " and ", and double each " inside it.'
    )


def _cell(text: str) -> str:
    text = text.strip()
    return guarded[1] if text[:1] == "=" and (guarded := _EXCEL_TEXT.fullmatch(text)) else text


def _check_widths(path: Path, grid: rows.Grid, delimiter: str) -> None:
    """A delimiter inside an unquoted cell would move the answer to another column."""
    width = len(grid[0][1]) if grid else 0
    for place, cells in grid:
        if any(cells[width:]):
            raise InputError(
                f"{path}, {place}: {len(cells)} cells, and the header has {width}. "
                f'Put a cell that holds {delimiter!r} between " and ".'
            )
