"""From a table's rows to questions: which columns are asked, which answer, and in which split.

A question's `item` holds its accepted `answers`, its `row` and that row's `place`, and for
`ListSplits` its `inputs`, its `stratum` and any given `split`.
"""

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness_jax.errors import InputError
from harness_jax.formats.table import Table, cell_text, column_key, question_text, suggest
from harness_jax.settings import TableSettings
from harness_jax.tasks.splits import GIVEN, folded
from harness_jax.tasks.task import Question

Names = dict[str, tuple[str, ...]]


def column_names(settings: TableSettings, of_template: tuple[str, ...]) -> Names:
    """The columns of the question, the answer and the split, by the flag that names them."""
    if of_template and not settings.question_columns:
        inputs = {"template": of_template}
    else:
        inputs = {"question_columns": settings.question_columns or ("question",)}
    return inputs | {
        "answer_columns": settings.answer_columns or ("answer",),
        "split_column": (settings.split_column,) if settings.split_column else (),
    }


@dataclass(frozen=True)
class Layout:
    """Which columns play which part. Each mapping is from the user's name to the table's."""

    inputs: Mapping[str, str]
    answers: Mapping[str, str]  # Empty if the table has none.
    split: Mapping[str, str]
    separator: str
    answer_names: tuple[str, ...]  # Even if the table has none.

    @classmethod
    def find(cls, table: Table, names: Names, separator: str, answer_optional: bool) -> "Layout":
        """The layout of a table. Every column must exist, except an optional answer's."""
        keys = [column_key(name) for some in names.values() for name in some]
        answer_names = names["answer_columns"]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise InputError(
                f"The column `{twice[0]}` is named twice among the question, the answer and the "
                "split. Give each its own columns, or the harness would be shown the answer."
            )
        if separator and len(answer_names) > 1:
            raise InputError(
                "--answer_separator parts the accepted answers in one column, and several "
                "--answer_columns are one JSON object. Remove it, or name one column."
            )
        found = {flag: {n: table.column(n) or "" for n in some} for flag, some in names.items()}
        if answer_optional and not all(found["answer_columns"].values()):
            found["answer_columns"] = {}
        if missing := [(f, n) for f, some in found.items() for n in some if not some[n]]:
            free = [column for column in table.columns if column_key(column) not in keys]
            raise InputError(
                f"{table.source} has no column {' or '.join(f'`{n}`' for _, n in missing)}. "
                f"It has {list(table.columns)!r:.300}.\n"
                + " ".join(dict.fromkeys(suggest(n, f, names[f], free) for f, n in missing))
            )
        inputs, answers, split = found.values()
        return cls(inputs, answers, split, separator, answer_names)


def read_questions(
    table: Table, layout: Layout, *, blank_questions: bool, blank_answers: bool
) -> list[Question]:
    """The table's questions. A row with a blank question or answer is refused, unless allowed."""
    questions = []
    for place, row in zip(table.places, table.rows, strict=True):
        try:
            question = _question(row, place, layout)
        except ValueError as error:
            raise _unusable(table, place, error) from None
        if not question.text and not blank_questions:
            raise _blank(table, place, row, layout.inputs)
        if question.expected is None and layout.answers and not blank_answers:
            raise _blank(table, place, row, layout.answers)
        questions.append(question)
    return questions


def as_list(text: str) -> list[Any] | None:
    """A list that was written into one cell, as JSON or as Python prints it."""
    if text.startswith("[") and text.endswith("]") and len(text) < 100_000:
        for parse in (lambda t: json.loads(t, parse_float=str), ast.literal_eval):
            try:
                return list(map(cell_text, parse(text)))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return None


def _question(row: Mapping[str, Any], place: str, layout: Layout) -> Question:
    inputs, cells = _texts(row, layout.inputs), _texts(row, layout.answers)
    if len(cells) > 1:
        nested = {
            n: row[c] for n, c in layout.answers.items() if isinstance(row.get(c), list | dict)
        }
        fields = {name: text.strip() for name, text in cells.items()} | nested
        answers = [json.dumps(fields, ensure_ascii=False)] if any(fields.values()) else []
        label = next(iter(cells.values()))
    else:
        answers = [a for c in layout.answers.values() for a in _accepted(row.get(c), layout)]
        label = answers[0] if answers else ""
    item: dict[str, Any] = {"answers": tuple(answers), "row": row, "place": place}
    item |= {"inputs": tuple(inputs.values()), "stratum": folded(label)}
    for name, text in _texts(row, layout.split).items():
        item["split"] = GIVEN.get(column_key(text).replace("_", ""))
        if not item["split"]:
            raise ValueError(f"`{name}` is {text!r:.40}, and must be one of {', '.join(GIVEN)}")
    asked = question_text(inputs) if any(map(str.strip, inputs.values())) else ""
    return Question(asked, answers[0] if answers else None, item)


def _accepted(value: Any, layout: Layout) -> list[str]:
    if isinstance(value, list):
        texts = list(map(cell_text, value))
    elif not layout.separator:
        texts = [cell_text(value)]
    elif layout.separator == "list":
        listed = as_list(cell_text(value).strip())
        texts = [cell_text(value)] if listed is None else listed
    else:
        separator = layout.separator.replace(r"\n", "\n")
        texts = [part.strip() for part in cell_text(value).split(separator)]
    return [text for text in texts if text.strip()]


def _texts(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, str]:
    texts = {}
    for name, column in columns.items():
        try:
            texts[name] = cell_text(row.get(column))
        except ValueError as cause:
            raise ValueError(f"`{name}` {cause}") from None
    return texts


def _blank(
    table: Table, place: str, row: Mapping[str, Any], columns: Mapping[str, str]
) -> InputError:
    names = [f"`{name}`" for name in columns]
    if not any(column in row for column in columns.values()):
        return _unusable(table, place, f"no {' or '.join(names)} among the keys {list(row)!r:.200}")
    cause = f"{' and '.join(names)} {'are' if names[1:] else 'is'} empty"
    return _unusable(table, place, cause, table.why_empty)


def _unusable(table: Table, place: str, cause: object, advice: str = "") -> InputError:
    return InputError(f"{table.source}, {place}: {cause}. Fix or remove the row.{advice}")
