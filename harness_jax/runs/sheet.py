"""Rows as a CSV file that a spreadsheet opens as it was written, and never runs."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_FORMULA = re.compile(r"(?![-+][\d.,]+\Z)\s*[-+=@]")


def sheet(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], delimiter: str = ",") -> str:
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    text = file.getvalue()
    return text if text.isascii() else f"\ufeff{text}"  # Or Excel reads it as Windows-1252.


def _cell(value: object) -> object:
    """Text that a spreadsheet would run gets an apostrophe. A signed number needs none."""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
