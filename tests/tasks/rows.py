"""Writes the same rows in every format, and loads them as a command would."""

import csv
import json

import openpyxl
import pyarrow.parquet

from harness_jax.commands.starts import load_start
from harness_jax.settings.load import read_settings

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".parquet")


def write(path, header, *rows):
    records = [dict(zip(header, row, strict=False)) for row in rows]
    if path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, "excel" if path.suffix == ".csv" else "excel-tab").writerows(
                [header, *rows]
            )
    elif path.suffix == ".xlsx":
        workbook(header, *rows).save(path)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1, default=str))
    else:
        path.write_text("".join(json.dumps(record, default=str) + "\n" for record in records))
    return path


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    return book


def start(source, function=None, unanswered=False, **flags):
    """`source` is a path, or rows in memory."""
    own = ("grader", "template", "corpus", "judge", "description", "harness", "index_folder")
    fields = {name if name in own else f"table.{name}": value for name, value in flags.items()}
    rows = None if hasattr(source, "suffix") or isinstance(source, str) else source
    settings = read_settings(None, fields | {"task": source if rows is None else "rows"})
    return load_start(settings, rows=rows, grader=function, unanswered=unanswered)


def load(source, **flags):
    return start(source, **flags).task


def pairs(source, **flags):
    return [(each.text, each.expected) for each in load(source, **flags).questions(None, seed=0)]
