"""Tasks that are a fixed list of rows, and how a table's rows become questions.

A question's `item` holds its accepted `answers`, its `row` and that row's `place`, and for
`ListSplits` its `inputs`, its `stratum` and any given `split`.
"""

import inspect
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.formats.read import from_memory, read_table
from harness_jax.formats.records import log_remarks
from harness_jax.formats.table import Table, as_list, cell_text, column_key, question_text, suggest
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings, TableSettings
from harness_jax.tasks.graders import Comparison, Grader
from harness_jax.tasks.graders.choose import default_grader, make_grader, needs_answers
from harness_jax.tasks.graders.fields import JSON_RULE, commonest_fields
from harness_jax.tasks.graders.function import FileFunction, OwnFunction
from harness_jax.tasks.graders.judge import JudgeGrader
from harness_jax.tasks.graders.numeric import is_worked
from harness_jax.tasks.graders.text import EXACT_RULE, as_it_looks, exact_match, is_stated
from harness_jax.tasks.splits import GIVEN, ListSplits, folded
from harness_jax.tasks.task import Corpus, Grade, Question, Split, Task

logger = logging.getLogger(__name__)

_FIX = "Fix or remove the row."


@dataclass(frozen=True)
class Reading:
    """How rows become a task."""

    settings: Settings = Settings()  # noqa: RUF009 (it is frozen)
    template_columns: tuple[str, ...] = ()  # The question's, unless the settings name any.
    rows: Any = None  # In memory, in place of a file.
    grader: Callable[..., Any] | None = None  # In place of the one that the settings name.
    unanswered: bool = False  # Rows may lack answers.
    blanks: bool = False  # A row's question may be empty, and its answer empty or unreadable.


class RowsTask:
    """A user's table as a task, from a file or from memory, with the grader that they chose.

    Its questions are in the order of `table.rows`.
    """

    corpus: Corpus | None = None

    def __init__(self, path: Path, description: str | None, reading: Reading) -> None:
        settings, self.name = reading.settings, path.name
        self.grader_name = settings.grader
        self.grader_source = _source(reading.grader) if reading.grader else ""
        names = _column_names(settings.table, reading.template_columns)
        if reading.rows is None:
            wanted = [name for some in names.values() for name in some]
            self.table = read_table(path, wanted, settings.table)
        else:
            self.table = from_memory(self.name, reading.rows)
        gold_optional = bool(reading.grader) or not needs_answers(settings.grader)
        optional = (gold_optional or reading.unanswered) and not settings.table.answer_columns
        self.layout = Layout.find(self.table, names, settings.table.answer_separator, optional)
        self._questions = _read_questions(self.table, self.layout, reading)
        self._grades_all = gold_optional and not self.layout.answers
        self.grader = self._choose_grader(reading)
        self.bad_golds = self._check_golds(reading.blanks)
        self.answer_fields = self._answer_fields() if self.grader.rule == JSON_RULE else ()
        self.multiline = any(map(self._needs_lines, self._questions))
        self.description = " ".join(self._describe(description))
        self.splits = ListSplits(self.table.source, self._questions)
        log_remarks(self.table.source, self._remarks())

    def questions(self, limit: int | None, seed: int) -> list[Question]:
        return self._questions[:limit]

    def sample(self, split: Split, count: int, seed: int, index: int = 0) -> list[Question]:
        return self.splits.sample(split, count, seed, index)

    def grades(self, question: Question) -> bool:
        """Whether this question can be graded."""
        return self._grades_all or question.expected is not None

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        if not self.grades(question):
            return Grade(0.0)
        return await self.grader.grade(sandbox, question, answer)

    async def grade_for_free(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        """As `grade`, but with `stated` in place of a judge, which costs money."""
        if not isinstance(self.grader, JudgeGrader):
            return await self.grade(sandbox, question, answer)
        matches = (is_stated(answer, gold) for gold in question.item["answers"])
        return Grade(float(any(matches)))

    def right_answers(self, question: Question) -> dict[Hashable, str]:
        """Its accepted answers, by a key that is equal where the grader sees one answer."""
        golds, grader = question.item["answers"], self.grader
        if isinstance(grader, Comparison):
            return {grader.key(gold): grader.short(gold) for gold in golds}
        return {as_it_looks(gold): gold for gold in golds}

    @property
    def constants(self) -> list[str]:
        """Further answers for `best_constant` to try."""
        golds = [question.expected for question in self._questions if question.expected]
        return [commonest_fields(golds)] if self.grader.rule == JSON_RULE and golds else []

    async def try_grader(self, sandbox: Sandbox) -> None:
        """Refuses a grader that cannot run confined, before any model is paid."""
        if isinstance(self.grader, FileFunction):
            first = self._questions[0]
            grade = await self.grade(sandbox, first, first.expected or "")
            if grade.fault and first.expected:
                where = f"{self.table.source}, {first.item['place']}"
                logger.warning("%s, on its own answer: %s", where, grade.feedback)

    def saved_splits(self, seed: int) -> str:
        """JSON lines that give this task again, with `--split_column`. Unused columns stay out."""
        layout = self.layout
        used = [*layout.inputs.values(), *layout.answers.values(), *layout.split.values()]
        columns = self.table.columns if isinstance(self.grader, OwnFunction) else used
        name = next(iter(layout.split.values()), "split")
        while not layout.split and self.table.column(name) in columns:
            name = f"own_{name}"
        return "".join(
            json.dumps({c: row[c] for c in columns if c in row} | {name: split}) + "\n"
            for row, split in zip(self.table.rows, self.splits.of_each(seed), strict=True)
        )

    def _choose_grader(self, reading: Reading) -> Grader:
        if reading.grader:
            return OwnFunction(reading.grader)
        columns = list(self.layout.answers.values())
        objects = any(isinstance(row.get(c), dict) for row in self.table.rows for c in columns)
        golds = {gold for question in self._questions for gold in question.item["answers"]}
        usual = default_grader(golds, objects or len(reading.settings.table.answer_columns) > 1)
        return make_grader(reading.settings.grader or usual, golds, reading.settings)

    def _check_golds(self, lenient: bool) -> dict[str, str]:
        """Why the grader cannot read a row's answer, by its place. Such a row loses its answers."""
        bad, answered = {}, sum(question.expected is not None for question in self._questions)
        for number, question in enumerate(self._questions):
            try:
                for gold in question.item["answers"]:
                    self.grader.check(gold)
            except ValueError as error:
                bad[question.item["place"]] = str(error)
                item = {**question.item, "answers": ()}
                self._questions[number] = replace(question, expected=None, item=item)
        if bad and (not lenient or len(bad) == answered):  # If none is read, the grader is wrong.
            place, cause = next(iter(bad.items()))
            raise InputError(f"{self.table.source}, {place}: the answer {cause}")
        return bad

    def _needs_lines(self, question: Question) -> bool:
        """Whether no answer of one line can be right. Workings that end in a number need none."""
        golds = question.item["answers"]
        return bool(golds) and all("\n" in gold.strip() and not is_worked(gold) for gold in golds)

    def _answer_fields(self) -> Sequence[str]:
        """The common keys of JSON answers. A rare one may be part of a held-out answer."""
        if len(self.layout.answer_names) > 1:
            return self.layout.answer_names
        golds = [json.loads(q.expected, strict=False) for q in self._questions if q.expected]
        least = max(min(2, len(golds)), len(golds) / 10)
        holders = Counter(name for gold in golds for name in gold)
        return [name for name, count in holders.items() if count >= least][:50]

    def _describe(self, description: str | None) -> Iterator[str]:
        yield description or "Answer each question."
        if len(self.layout.inputs) > 1:
            yield f"A question is a JSON object with the keys {json.dumps([*self.layout.inputs])}."
        if not description or self.grader.rule != EXACT_RULE:
            yield self.grader.rule
        if self.answer_fields:
            yield f"Its keys are {json.dumps(self.answer_fields)}."

    def _remarks(self) -> dict[str, int]:
        questions, answers = self._questions, defaultdict(set)
        for question in questions:
            answers[question.text].add(question.item["stratum"])
        conflicts = sum(len(some - {""}) > 1 for some in answers.values())
        ungraded = sum(not self.grades(question) for question in questions) - len(self.bad_golds)
        lists = 0
        if self.grader.rule == EXACT_RULE and not self.layout.separator:
            lists = sum(bool(as_list(question.expected or "")) for question in questions)
        return {
            "questions asked again with another answer: {}": conflicts,
            "rows without an answer, which are not scored: {}": ungraded,
            "rows graded without a gold answer: {}. If a column holds it, add "
            "--answer_columns=NAME": len(questions) if self._grades_all else 0,
            "answers that look like lists: {}. If each lists the accepted answers, add "
            "--answer_separator=list": lists,
        }


class ListTask:
    """A list of ready questions as a task, graded by exact match."""

    corpus = None

    def __init__(self, name: str, rows: Sequence[Question], description: str | None) -> None:
        self.name = name
        self.description = description or "Answer each question. Only an exact match counts."
        self._rows = rows
        self.splits = ListSplits(name, rows)

    def questions(self, limit: int | None, seed: int) -> list[Question]:
        return list(self._rows[:limit])

    def sample(self, split: Split, count: int, seed: int, index: int = 0) -> list[Question]:
        return self.splits.sample(split, count, seed, index)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        return exact_match(question, answer)


def splits_of(task: Task) -> ListSplits | None:
    """The task's splits, or None if it is not a fixed list of rows."""
    return task.splits if isinstance(task, RowsTask | ListTask) else None


def is_graded(task: Task, question: Question) -> bool:
    """Whether a question can be graded. A row that was read without an answer cannot."""
    return not isinstance(task, RowsTask) or task.grades(question)


def _source(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return getattr(function, "__qualname__", type(function).__qualname__)


Names = dict[str, tuple[str, ...]]


def _column_names(settings: TableSettings, of_template: tuple[str, ...]) -> Names:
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


def _read_questions(table: Table, layout: Layout, reading: Reading) -> list[Question]:
    """The table's questions. A row with a blank question or answer is refused, unless allowed."""
    answers_required = layout.answers and not (reading.blanks or reading.unanswered)
    questions = []
    for place, row in zip(table.places, table.rows, strict=True):
        try:
            question = _question(row, place, layout)
        except ValueError as error:
            raise InputError(f"{table.source}, {place}: {error}. {_FIX}") from None
        if not question.text and not reading.blanks:
            raise _blank(table, place, row, layout.inputs)
        if question.expected is None and answers_required:
            raise _blank(table, place, row, layout.answers)
        questions.append(question)
    return questions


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
    if any(column in row for column in columns.values()):
        cause = f"{' and '.join(names)} {'are' if names[1:] else 'is'} empty"
    else:
        cause = f"no {' or '.join(names)} among the keys {list(row)!r:.200}"
    return InputError(f"{table.source}, {place}: {cause}. {_FIX}{table.why_empty}")
