"""Refuses a CSV or TSV that parses, but in which a stray quotation mark or delimiter moves text.

Both checks tell a comma of prose from a delimiter by the space after it, unless the file is written
with such spaces.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from harness_jax.errors import InputError
from harness_jax.tasks.tables.columns import column_key

MEND_QUOTES = 'Put the whole cell between " and ", and double each " inside it.'

_QUOTED = re.compile(r'"[^"]*"')


class Record(NamedTuple):
    line: int  # Where it starts.
    cells: list[str]
    text: str  # As the file has it.


def check_quotes(
    path: Path, table: Sequence[Record], delimiter: str, wanted: Collection[str]
) -> None:
    """Refuses two stray marks that pair up, and so join rows or cells. `table` has the header.

    Their sign is a record whose lines are whole rows if the marks are read as text. Where most
    records of several lines lack that sign, the file does quote, and the sign is chance.
    """
    header, keys = table[0], set(map(column_key, wanted))
    needed = [n for n, name in enumerate(header.cells) if column_key(name) in keys]

    def shape(cells: Sequence[str]) -> tuple[int, ...]:
        return len(cells), *(n for n in needed if n < len(cells) and cells[n].strip())

    tall = [each for each in table if "\n" in each.text.rstrip()]
    flat = [each for each in table if "\n" not in each.text.rstrip()]
    shapes = {shape(each.cells) for each in flat if len(each.cells) > 1}

    def split(line: str, record: Record) -> list[str]:
        prose = "" if _is_spaced(record, delimiter) else r"(?! \S)"
        return re.split(re.escape(delimiter) + prose, line)

    def reads_as_rows(record: Record) -> bool:
        lines = [line for line in record.text.split("\n") if line.strip(f" {delimiter}")]
        inside = "".join(_QUOTED.findall(record.text))
        if delimiter not in inside.replace(",\n", ""):  # "Dear Sir," is no row.
            return False
        fits = [shape(split(line, record)) in shapes for line in lines]
        return fits[0] and fits[-1] and sum(fits) >= 0.75 * len(fits)

    joined = list(filter(reads_as_rows, tall))
    if joined and 2 * len(joined) >= len(tall):
        first = joined[0]
        last = first.line + first.text.rstrip().count("\n")
        raise InputError(
            f"{path}, line {first.line}: a quotation mark opens a cell that ends on line {last}, "
            f"but those lines look like rows. {MEND_QUOTES} "
            "If they are one row, save the file as .xlsx or .jsonl."
        )
    for each in flat:
        if len(each.cells) < len(header.cells) == len(split(each.text, each)):
            raise InputError(
                f"{path}, line {each.line}: quotation marks leave {len(each.cells)} of the "
                f"header's {len(header.cells)} cells. {MEND_QUOTES} Give the row all its cells."
            )


def check_delimiters(path: Path, table: Sequence[Record], delimiter: str) -> None:
    """Refuses a delimiter in an unquoted cell, which moves the cells after it to other columns.

    Empty cells may follow the header's last if every full row has as many. A row that only fills
    the room that others leave is refused if its delimiter looks like prose.
    """
    header = table[0]
    body = [each for each in table if each.cells != header.cells]
    width, widths = len(header.cells), {len(each.cells) for each in body}
    named = max(n for n, name in enumerate(header.cells, 1) if name)
    most = min((each for each in widths if each >= width), default=width)
    fewest = min(each for each in (width, *widths) if each >= min(2, width))
    spaced = _is_spaced(header, delimiter)
    for each in body:
        count = len(each.cells)
        wider = count > fewest or any(each.cells[named:])
        if count > most or any(each.cells[width:]):
            cause = f"{count} cells, and the header has {width}"
        elif wider and not spaced and _is_spaced(each, delimiter):
            cause = f"{f'{delimiter} '!r} parts two cells, and seems to be text"
        else:
            continue
        raise InputError(
            f'{path}, line {each.line}: {cause}. Put a cell that holds {delimiter!r} between " '
            'and ", and give each row as many cells as the header.'
        )


def _is_spaced(record: Record, delimiter: str) -> bool:
    """Whether its delimiters are tabs, or one outside quotation marks is followed by a space."""
    bare = _QUOTED.sub("x", record.text)
    return delimiter == "\t" or bool(re.search(rf"{re.escape(delimiter)} +\w", bare))
