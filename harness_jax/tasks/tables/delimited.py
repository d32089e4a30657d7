"""CSV and TSV. Every cell is text, so `007` stays `007`."""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.runs.sheet import is_sheet, unguarded
from harness_jax.tasks.files import decode, plain_newlines, read_bytes
from harness_jax.tasks.tables import rows
from harness_jax.tasks.tables.columns import HEADER_WITHIN
from harness_jax.tasks.tables.strays import MEND_QUOTES, Record, check_delimiters, check_quotes

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')  # How exports keep Excel from dropping leading zeros.
_ESCAPED = re.compile(r'"[^"]*(?:""[^"]*)+"')


def read_delimited(path: Path, wanted: Collection[str], encoding: str) -> rows.Table:
    """A file in the form that we write is read exactly. Any other is trimmed, and checked."""
    text = decode(path, read_bytes(path, rows.MAX_BYTES), encoding)
    csv.field_size_limit(max(csv.field_size_limit(), rows.MAX_BYTES))
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    if not (own := next((each for each in delimiters if is_sheet(text, each)), "")):
        text = plain_newlines(text)
    delimiter = own or max(delimiters, key=lambda each: _fit(text, each, wanted))
    if text.count("\n") > rows.MAX_ROWS:
        filled = itertools.islice(filter(any, _reader(_lines(text), delimiter)), rows.MAX_ROWS + 2)
        rows.check_size(str(path), sum(1 for _ in filled) - 1)
    try:
        records = _records(path, text, delimiter, unguarded if own else _trimmed)
    except InputError:
        if delimiter != "\t" or not (records := _plain_tsv(path, text, wanted)):
            raise
    if table := _from_header(records, wanted):
        if not own:
            check_quotes(path, table, delimiter, wanted)
        check_delimiters(path, table, delimiter)
    return rows.from_grid(str(path), _grid(records), wanted)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def _reader(lines: Iterable[str], delimiter: str, **dialect: Any) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)


def _fit(text: str, delimiter: str, wanted: Collection[str]) -> tuple[int, int]:
    """The wanted columns that this delimiter finds, and the rows as wide as its header."""
    cells = itertools.islice(filter(any, _reader(_lines(text), delimiter)), HEADER_WITHIN)
    if not (head := [("", row) for row in cells]):
        return 0, 0
    header, found = rows.header_of(head, wanted)
    width = len(head[header][1])
    return found, sum(len(row) == width > 1 for _, row in head)


def _records(
    path: Path, text: str, delimiter: str, clean: Callable[[str], str], **dialect: Any
) -> list[Record]:
    """Those that are not empty."""
    records, start = [], 0
    lines = list(_lines(text))
    reader = _reader(lines, delimiter, strict=True, **dialect)
    with contextlib.suppress(csv.Error):
        for row in reader:
            if any(cells := list(map(clean, row))):
                records.append(Record(start + 1, cells, "".join(lines[start : reader.line_num])))
            start = reader.line_num
        return records
    raise InputError(
        f"{path}, line {start + 1}: a quotation mark is never closed, or text follows it. "
        f"{MEND_QUOTES}"
    )


def _plain_tsv(path: Path, text: str, wanted: Collection[str]) -> list[Record]:
    """The records with every quotation mark as text, or none if the file does quote some cells."""
    records = _records(path, text, "\t", _trimmed, quoting=csv.QUOTE_NONE)
    header, *body = _from_header(records, wanted)
    broken = any(len(each.cells) < len(header.cells) and '"' in each.text for each in body)
    escaped = any(_ESCAPED.fullmatch(cell) for each in records for cell in each.cells)
    return [] if broken or escaped else records


def _trimmed(cell: str) -> str:
    cell = cell.strip()
    return guarded[1] if cell[:1] == "=" and (guarded := _EXCEL_TEXT.fullmatch(cell)) else cell


def _from_header(records: list[Record], wanted: Collection[str]) -> list[Record]:
    return records[rows.header_of(_grid(records[:HEADER_WITHIN]), wanted)[0] :]


def _grid(records: list[Record]) -> rows.Grid:
    return [(f"line {record.line}", record.cells) for record in records]
