"""The input columns that a stored harness was scored on, and a new question in that same form."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from harness_jax.errors import InputError
from harness_jax.runs.folder import RunFolder
from harness_jax.tasks.load import is_table
from harness_jax.tasks.tables.cells import cell_text, plain, question_text
from harness_jax.tasks.tables.columns import column_key

_SHEETS = (".csv", ".tsv", ".xlsx")


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...] = ()  # Empty if they are not known. A mapping is then taken whole.
    from_sheet: bool = False  # Whose cells are read trimmed, and with plain line endings.

    def question(self, given: object) -> str:
        """The text that a harness gets for a string or a row."""
        if isinstance(given, str) and len(self.names) < 2:
            return given
        if isinstance(given, str) and (given := _json_object(given)) is None:
            raise InputError(
                f"This harness was scored on the columns {list(self.names)}. "
                "Give it a mapping of them, not one string."
            )
        if not isinstance(given, Mapping):
            raise InputError(f"A question is a string or a mapping, not {type(given).__name__}.")
        row = {name: self._value(given, name) for name in self.names} or given
        try:
            return question_text({name: self._text(value) for name, value in row.items()})
        except ValueError as error:
            raise InputError(f"This question cannot be read: {error}.") from None

    def _value(self, row: Mapping[Any, Any], name: str) -> Any:
        keys = [key for key in row if column_key(str(key)) == column_key(name)]
        if len(keys) != 1:
            problem = f"has {keys} for" if keys else "lacks"
            raise InputError(
                f"This question {problem} `{name}`. The harness was scored on the columns "
                f"{list(self.names)}, and the keys are {list(row)!r:.200}."
            )
        return row[keys[0]]

    def _text(self, value: Any) -> str:
        text = cell_text(plain(value))
        return text.replace("\r\n", "\n").replace("\r", "\n").strip() if self.from_sheet else text


def scored_columns(run: RunFolder) -> Columns:
    task = run.config.get("task", "")
    if not (is_table(task) or task == "rows"):  # The latter were in memory.
        return Columns()
    names = tuple(run.config.get("table", {}).get("question_columns", ()))
    if not names:
        names = _template_columns(run) if run.config.get("template") else ("question",)
    return Columns(names, PurePath(task).suffix.lower() in _SHEETS)


def _template_columns(run: RunFolder) -> tuple[str, ...]:
    """The template may have changed or gone. A stored question and the stored rows show them."""
    trials = [
        *(trial for record in run.journal.read("round") for trial in record["feedback"]),
        *(trial for record in run.journal.read("heldout") for trial in record["seed"]),
    ]
    if not trials:
        return ()
    question, splits = trials[0]["question"], run.path / "splits.jsonl"
    for line in splits.read_bytes().splitlines() if splits.exists() else ():
        for column, value in json.loads(line).items():
            with contextlib.suppress(ValueError):
                if cell_text(value) == question:
                    return (column,)
    return tuple(_json_object(question) or ())


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
