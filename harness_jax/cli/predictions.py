"""What `run --out` writes: each input row, with the harness's answer beside it."""

import json
from collections.abc import Sequence
from pathlib import Path

from etils import epath

from harness_jax.chat import valid_text
from harness_jax.errors import InputError
from harness_jax.harness.trial import Trial
from harness_jax.runs.sheet import sheet
from harness_jax.runs.storage import locate, write_whole
from harness_jax.tasks.table import table_of
from harness_jax.tasks.task import Task

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_ADDED = ("prediction", "score", "outcome", "detail")
_FIRST_LINE_BYTES = 10**7


def check_out(name: str, task_file: Path | None) -> epath.Path:
    """Refuses, before any call is paid for, a file that could not or must not be written."""
    out = locate(name if "://" in name else Path(name).expanduser())
    if out.suffix.lower() not in (*_DELIMITERS, ".jsonl"):
        raise InputError(f"--out is {name}. Name a .csv, .tsv or .jsonl file.")
    try:
        if not out.exists():
            write_whole(out, b"")
            out.unlink()
            return out
        with out.open("rb") as file:
            first = file.readline(_FIRST_LINE_BYTES)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {name}: {cause}. Choose another --out.") from None
    if task_file and Path(out).exists() and task_file.exists() and task_file.samefile(str(out)):
        raise InputError(f"{name} is the task's own file. Choose another --out.")
    if first and not all(f'"{column}'.encode() in first for column in _ADDED):
        raise InputError(f"{name} exists, and holds no earlier predictions. Choose another --out.")
    return out


def write_predictions(out: epath.Path, task: Task, trials: Sequence[Trial]) -> None:
    if table := table_of(task):
        columns, inputs = list(table.columns), table.rows[: len(trials)]
    else:
        columns = ["question", "expected"]
        inputs = [{"question": trial.question, "expected": trial.expected} for trial in trials]
    added = [_unused(name, columns) for name in _ADDED]
    rows = [
        {**row, **dict(zip(added, (t.answer, t.score, t.outcome, t.detail), strict=True))}
        for row, t in zip(inputs, trials, strict=True)
    ]
    if delimiter := _DELIMITERS.get(out.suffix.lower()):
        text = sheet(columns + added, rows, delimiter)
    else:
        text = "".join(json.dumps(row) + "\n" for row in rows)
    write_whole(out, valid_text(text).encode())


def _unused(name: str, columns: Sequence[str]) -> str:
    taken = {column.strip().casefold() for column in columns}
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(each for each in (name, *numbered) if each not in taken)
