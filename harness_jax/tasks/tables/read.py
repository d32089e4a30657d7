"""Picks a file's reader by its suffix."""

from collections.abc import Collection
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.settings import TableSettings
from harness_jax.tasks.tables.delimited import read_delimited
from harness_jax.tasks.tables.objects import read_json, read_parquet
from harness_jax.tasks.tables.rows import Table

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".parquet")


def read_table(path: Path, wanted: Collection[str], settings: TableSettings) -> Table:
    """`wanted` columns show where the header is, and which delimiter or sheet is meant."""
    suffix, sheet = path.suffix.lower(), settings.sheet
    if suffix == ".xlsx":
        from harness_jax.tasks.tables.workbook import read_workbook  # openpyxl is slow to import.

        return read_workbook(path, wanted, sheet)
    if sheet:
        raise InputError(f"{path} is no workbook, and has no sheets. Remove --sheet.")
    if suffix == ".parquet":
        return read_parquet(path)
    read = read_delimited if suffix in (".csv", ".tsv") else read_json
    return read(path, wanted, settings.encoding)
