"""Ways to lay out each kind of data in a question, none of which loses any of it.

A `number` or a `point` stands inside a sentence. The others follow a colon and end their paragraph.
"""

import collections
import json
import re
import string
from collections.abc import Callable, Iterable

Layout = Callable[[str], str]

_MARKER = re.compile(r"^\s*(\d+\.|-) ")
_IN_WORDS = {" + ": " plus ", " - ": " minus ", " * ": " times ", " / ": " divided by "}
_IN_PRINT = {" * ": " \N{MULTIPLICATION SIGN} ", " / ": " ÷ "}
_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def _below(lines: Iterable[str]) -> str:
    return "".join(f"\n{line}" for line in lines)


def _fenced(text: str) -> str:
    return _below(["~~~", text, "~~~"])


def _numbered(label: str, lines: Iterable[str]) -> str:
    return _below(f"{label.format(number)} {line}" for number, line in enumerate(lines, 1))


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _cells(grid: str) -> list[list[str]]:
    return [row.split() for row in grid.splitlines()]


def _statements(text: str) -> list[str]:
    return [_MARKER.sub("", line).rstrip(".") for line in text.splitlines() if line]


def _superscripts(formula: str) -> str:
    return re.sub(r"\*\*(\d+)", lambda power: power[1].translate(_RAISED), formula)


def _by_symbol(board: str, split: Callable[[str], list[str]], blank: str) -> str:
    """Where each symbol is, on a board with lettered columns and numbered rows."""
    squares = collections.defaultdict(list)
    for row, cells in re.findall(r"(?m)^ *(\d+) (.*)", board):
        for column, symbol in zip(string.ascii_uppercase, split(cells), strict=False):
            squares[symbol.strip()].append(f"{column}{row}")
    squares.pop(blank, None)
    return _below(f"{symbol} at {', '.join(squares[symbol])}" for symbol in sorted(squares))


def _stones(board: str) -> str:
    columns, *rows = _cells(board)
    extent = f"columns A to {columns[-1]} (none skipped), rows 1 to {len(rows)}"
    return f"{_by_symbol(board, str.split, '.')}\nThe rest of {extent} is empty."


def _knights(board: str) -> str:
    return _by_symbol(board, lambda row: row.split("|")[1:-1], "")


_DRAWING: tuple[Layout, ...] = (_fenced, lambda text: _below(["<<<", text, ">>>"]))

LAYOUTS: dict[str, tuple[Layout, ...]] = {
    "": (str,),
    "number": (str, lambda number: f"{int(number):,}"),
    "point": (str, lambda point: re.sub(r"\((.*), (.*)\)", r"(x = \1, y = \2)", point)),
    "drawing": _DRAWING,
    "text": (*_DRAWING, lambda text: f" {text}", lambda text: f"\n    {text}"),
    "letters": (
        lambda letters: f' "{letters}"',
        lambda letters: f" {' '.join(letters)} (the spaces are not part of it)",
        lambda letters: f" {json.dumps(list(letters))}",
    ),
    "sum": (
        _fenced,
        lambda formula: f" {_replaced(formula, _IN_WORDS)}",
        lambda formula: f" {_replaced(formula, _IN_PRINT)}",
    ),
    "polynomial": (
        _fenced,
        lambda formula: f" ${_replaced(formula, {'**': '^', '*': ' · '})}$",
        lambda formula: f" {_superscripts(formula).replace('*', '·')}",
    ),
    "list": (
        lambda items: f" [{items}]",
        lambda items: f" {items.replace(', ', '; ')}",
        lambda items: f" {items.replace(', ', ' and ')}",
        lambda items: _below(f"• {item}" for item in items.split(", ")),
    ),
    "lines": (
        lambda text: _below(f"• {line}" for line in _statements(text)),
        lambda text: _numbered("({})", _statements(text)),
        lambda text: f" {' // '.join(_statements(text))}",
    ),
    "grid": (
        lambda grid: _below(",".join(row) for row in _cells(grid)),
        lambda grid: _below(f"| {' | '.join(row)} |" for row in _cells(grid)),
        lambda grid: _numbered("Row {}:", map(" ".join, _cells(grid))),
        lambda grid: " [" + ", ".join(f"[{', '.join(row)}]" for row in _cells(grid)) + "]",
    ),
    "characters": (
        lambda grid: _below(map(" ".join, grid.splitlines())),
        lambda grid: _numbered("Row {}:", grid.splitlines()),
        lambda grid: _numbered("line {} reads", map(" ".join, grid.splitlines())),
    ),
    "chessboard": (_fenced, _knights),
    "goban": (_fenced, _stones),
}
