"""One sheet of an xlsx workbook."""

import io
import itertools
import sys
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from harness_jax.errors import InputError
from harness_jax.runs.progress import printable
from harness_jax.tasks.files import read_bytes
from harness_jax.tasks.tables import rows
from harness_jax.tasks.tables.cells import Faulty, plain
from harness_jax.tasks.tables.columns import HEADER_WITHIN, column_key
from harness_jax.tasks.tables.number_formats import typed_number

_LAST_ROW = 2**20  # Excel's own.


def read_workbook(path: Path, wanted: Collection[str], sheet_name: str) -> rows.Table:
    file = io.BytesIO(read_bytes(path, rows.MAX_BYTES))
    try:
        with zipfile.ZipFile(file) as archive, warnings.catch_warnings(action="ignore"):
            rows.check_size(str(path), unpacked_bytes=sum(m.file_size for m in archive.infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet = _named(path, book, sheet_name) if sheet_name else _likeliest(path, book, wanted)
            grid = list(_rows(sheet))
    except InputError:
        raise
    except Exception as error:  # The zip, XML and cell readers raise many kinds.
        raise InputError(
            f"{path} is damaged, has a password, or is no xlsx workbook ({error!s:.100}). "
            "Save it again as .xlsx or CSV."
        ) from None
    source = f"{path}, sheet {sheet.title}" if len(book.worksheets) > 1 else str(path)
    rows.check_size(source, len(grid) - 1)
    why_empty = " Save formulas from a spreadsheet program, and unmerge any merged cells."
    return replace(rows.from_grid(source, grid, wanted), why_empty=why_empty)


def _named(path: Path, book: Any, name: str) -> Any:
    for sheet in book.worksheets:
        if column_key(sheet.title) == column_key(name):
            return sheet
    titles = [sheet.title for sheet in book.worksheets]
    raise InputError(f"{path} has no sheet {name!r}. Choose a --sheet from {titles}.")


def _likeliest(path: Path, book: Any, wanted: Collection[str]) -> Any:
    """The first visible sheet with the most of the wanted columns."""

    def fit(sheet: Any) -> tuple[int, bool]:
        head = list(itertools.islice(_rows(sheet), HEADER_WITHIN))
        return rows.header_of(head, wanted)[1], len(head) > 1

    fits = {sheet: fit(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    best, *others = (sheet for sheet in fits if fits[sheet] == max(fits.values()))
    if others:
        remark = f"{path}: reading the sheet {best.title!r}, and not {[s.title for s in others]}."
        print(printable(f"{remark} --sheet chooses another."), file=sys.stderr)
    return best


def _rows(sheet: Any) -> Iterator[tuple[str, list[Any]]]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut rows off.
    for number, row in enumerate(itertools.islice(sheet.iter_rows(), _LAST_ROW), 1):
        cells = [_value(cell) for cell in row]
        while cells and cells[-1] in (None, ""):
            cells.pop()
        if cells:
            yield f"row {number}", cells


def _value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":
        return Faulty.because(f"holds the error {value}", value)
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n").strip()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return typed_number(value, cell.number_format)
    return plain(value)
