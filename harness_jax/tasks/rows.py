"""Tasks that are a fixed list of rows."""

import inspect
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.formats.read import from_memory, read_table
from harness_jax.formats.records import log_remarks
from harness_jax.formats.table import Table
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.graders import Comparison, Grader
from harness_jax.tasks.graders.choose import default_grader, make_grader, needs_answers
from harness_jax.tasks.graders.fields import JSON_RULE, commonest_fields
from harness_jax.tasks.graders.function import FileFunction, OwnFunction
from harness_jax.tasks.graders.judge import JudgeGrader
from harness_jax.tasks.graders.numeric import is_worked
from harness_jax.tasks.graders.text import EXACT_RULE, as_it_looks, exact_match, is_stated
from harness_jax.tasks.splits import ListSplits
from harness_jax.tasks.table import Layout, as_list, column_names, read_questions
from harness_jax.tasks.task import Corpus, Grade, Question, Split, Task

logger = logging.getLogger(__name__)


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
    """A user's table as a task, from a file or from memory, with the grader that they chose."""

    corpus: Corpus | None = None

    def __init__(self, path: Path, description: str | None, reading: Reading) -> None:
        settings, self.name = reading.settings, path.name
        self.grader_name = settings.grader
        self.grader_source = _source(reading.grader) if reading.grader else ""
        names = column_names(settings.table, reading.template_columns)
        if reading.rows is None:
            wanted = [name for some in names.values() for name in some]
            self.table = read_table(path, wanted, settings.table)
        else:
            self.table = from_memory(self.name, reading.rows)
        gold_optional = bool(reading.grader) or not needs_answers(settings.grader)
        optional = (gold_optional or reading.unanswered) and not settings.table.answer_columns
        self.layout = Layout.find(self.table, names, settings.table.answer_separator, optional)
        self._questions = read_questions(
            self.table,
            self.layout,
            blank_questions=reading.blanks,
            blank_answers=reading.blanks or reading.unanswered,
        )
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


class TableTask:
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


def table_of(task: Task) -> Table | None:
    """The task's table, if it has one. Its rows are in the order of `task.questions`."""
    return task.table if isinstance(task, RowsTask) else None


def splits_of(task: Task) -> ListSplits | None:
    """The task's splits, or None if it is not a fixed list of rows."""
    return task.splits if isinstance(task, RowsTask | TableTask) else None


def is_graded(task: Task, question: Question) -> bool:
    """Whether a question can be graded. A row that was read without an answer cannot."""
    return not isinstance(task, RowsTask) or task.grades(question)


def _source(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return getattr(function, "__qualname__", type(function).__qualname__)
