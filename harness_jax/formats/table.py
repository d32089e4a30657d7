"""`Table`, which every reader returns, and the rules for its header and cells in all formats."""

import ast
import datetime
import difflib
import functools
import json
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from harness_jax.errors import InputError

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MISSING = ("NAType", "NaTType")  # Those of pandas, which need not be installed.

HEADER_WITHIN = 50  # Rows that are not empty.

_USUAL = {  # Other names for what each flag wants, the likeliest first.
    "question_columns": "input prompt query text ticket message body problem sentence content q",
    "answer_columns": "answers label expected output target gold category class solution "
    "response intent result a",
    "split_column": "split set part",
}

MAX_BYTES = 200_000_000
MAX_ROWS = 1_000_000

Pairs = Iterable[tuple[str, Any]]
Grid = Sequence[tuple[str, Sequence[Any]]]
"""The rows that are not empty, each with its place in the file."""


@dataclass(frozen=True)
class Table:
    """Rows with named columns."""

    source: str  # For messages, as are `places`.
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]  # A row may lack a column.
    places: list[str]  # Such as "line 7".
    why_empty: str = ""  # Why a cell that looks filled may be empty.

    def column(self, name: str) -> str | None:
        """The table's own spelling of a column's name, or None if it has no such column."""
        return next((c for c in self.columns if column_key(c) == column_key(name)), None)


def from_pairs(source: str, records: Iterable[tuple[str, Pairs]]) -> Table:
    """A table from rows of (name, value) pairs. A column is spelt as where it first appears."""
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
    """A table from a grid, without titles, repeated headers and empty margins."""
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
    """Which of the first rows is the header, and how many of the `wanted` columns it has.

    Titles are narrower than a table of several columns. Below the first of its widest rows, one
    name proves nothing: it may be a value, such as the label "question".
    """
    if not (head := [cells for _, cells in grid[:HEADER_WITHIN]]):
        return 0, 0
    keys = set(map(column_key, wanted))
    names = [[column_key(str(cell)) for cell in row if cell not in (None, "")] for row in head]
    found = [len(keys.intersection(row)) for row in names]
    widest = max(range(len(head)), key=lambda n: len(names[n]))
    proof = min(2, len(names[widest]))
    likely = (n for n in range(len(head)) if n <= widest or found[n] >= proof)
    header = max(likely, key=lambda n: (found[n], len(names[n])))
    return header, found[header]


def check_size(source: str, rows: int = 0, unpacked_bytes: int = 0) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{source} is over the limit of {MAX_ROWS:,} rows. Use a sample of it.")
    if unpacked_bytes > MAX_BYTES:
        raise InputError(
            f"{source} is over the limit of {MAX_BYTES // 10**6} MB once unpacked. "
            "Use a sample of it."
        )


@functools.lru_cache(4096)
def column_key(name: str) -> str:
    """The form in which column names are compared: `Ticket Text` is `ticket_text`."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"[\ufeff\u200b]", "", name).strip().casefold())


def suggest(name: str, flag: str, given: Sequence[str], free: Sequence[str]) -> str:
    """The flag to write in place of the missing column `name`, which is one of `given`."""
    keys = {column_key(column): column for column in free}
    usual = _USUAL.get(flag, _USUAL["question_columns"]).split()
    guesses = [
        *difflib.get_close_matches(column_key(name), keys, cutoff=0.65),
        *(word for word in usual if word in keys),
        *(key for word in (column_key(name), *usual) for key in keys if word in key.split("_")),
    ]
    if flag == "template":
        close = f"Did you mean {{{keys[guesses[0]]}}} for {{{name}}}? " if guesses else ""
        return f"{close}A template's fields name columns: double any braces that are text."
    if not guesses:
        return f"Name the one to use: --{flag}=NAME."
    names = ",".join(keys[guesses[0]] if each == name else each for each in given)
    return f"Did you mean --{flag}={shlex.quote(names)}?"


class Faulty(str):
    """A cell that is refused only if it is used, so that other columns may hold anything."""

    cause: str

    @classmethod
    def because(cls, cause: str, shown: object = "") -> Self:
        cell = cls(shown)
        cell.cause = cause
        return cell


def plain(value: Any) -> Any:
    """A value as JSON could hold it. Dates are in ISO form, and 42.0 is 42."""
    match value:
        case None | bool() | str() | int():
            return value
        case float():
            number = float(value)  # NumPy's has another repr.
            whole = number.is_integer() and abs(number) < 2**53
            return None if number != number else int(number) if whole else number
        case Mapping():
            return {str(key): plain(each) for key, each in value.items()}
        case list() | tuple():
            return [plain(each) for each in value]
        case _ if type(value).__name__ in _MISSING:
            return None
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case datetime.date() | datetime.time() | datetime.timedelta():
            return str(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return _decoded(value)
        case _ if hasattr(value, "tolist"):
            return plain(value.tolist())
    return str(value)


def cell_text(value: Any) -> str:
    """The text of a `plain` value. A `ValueError`'s message follows the column's name."""
    match value:
        case Faulty():
            raise ValueError(value.cause)
        case None:
            return ""
        case str():
            text = value
        case float():
            text = f"{Decimal(repr(value)):f}"
        case _:
            text = json.dumps(value, ensure_ascii=False)
    if _SURROGATE.search(text):
        raise ValueError("holds half of a surrogate pair")
    return text


def question_text(inputs: Mapping[str, Any]) -> str:
    """The question that a harness gets: the one input, or a JSON object of several."""
    texts = {name: cell_text(plain(value)) for name, value in inputs.items()}
    if len(texts) == 1:
        return next(iter(texts.values()))
    return json.dumps({name: text.strip() for name, text in texts.items()}, ensure_ascii=False)


def as_list(text: str) -> list[Any] | None:
    """A list that was written into one cell, as JSON or as Python prints it."""
    if text.startswith("[") and text.endswith("]") and len(text) < 100_000:
        for parse in (lambda t: json.loads(t, parse_float=str), ast.literal_eval):
            try:
                return list(map(cell_text, parse(text)))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return None


def _decoded(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return Faulty.because("holds bytes that are not text")
