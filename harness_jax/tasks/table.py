"""A task made of ready questions, and what a command may ask of a task that is a user's rows."""

from collections.abc import Sequence

from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.grading import exact_match
from harness_jax.tasks.splits import ListSplits
from harness_jax.tasks.tables.rows import Table
from harness_jax.tasks.tables.task import RowsTask
from harness_jax.tasks.task import Grade, Question, Split, Task


class TableTask:
    corpus = None

    def __init__(self, name: str, rows: Sequence[Question], description: str | None) -> None:
        self.name = name
        self.description = description or "Answer each question. Only an exact match counts."
        self._rows = rows
        self.splits = ListSplits(name, rows)

    def questions(self, limit: int | None, seed: int) -> list[Question]:
        return list(self._rows[:limit])

    def draw(self, split: Split, count: int, seed: int, index: int = 0) -> list[Question]:
        return self.splits.draw(split, count, seed, index)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        return exact_match(question, answer)


def table_of(task: Task) -> Table | None:
    """Its rows are in the order of `task.questions`."""
    return task.table if isinstance(task, RowsTask) else None


def splits_of(task: Task) -> ListSplits | None:
    """None if the task is not a fixed list of rows."""
    return task.splits if isinstance(task, RowsTask | TableTask) else None


def is_graded(task: Task, question: Question) -> bool:
    """A row that was read without an answer is not."""
    return not isinstance(task, RowsTask) or task.grades(question)
