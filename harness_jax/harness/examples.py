"""The labelled rows behind `model.examples`, and which of them one trial may see.

A row with a gold answer must not learn that answer from the examples, nor from the gap that it
leaves in them. So the rows are dealt into five folds, near-duplicates together, and a trial on one
of them sees the other folds. Every such view has the same number of rows for each label.
"""

import ast
import asyncio
import functools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from harness_jax.chat import address
from harness_jax.errors import BadRequestError, InputError
from harness_jax.harness.analysis import syntax
from harness_jax.harness.sharing import Shared
from harness_jax.settings import Settings
from harness_jax.tasks.duplicates import duplicate_groups
from harness_jax.tasks.graders.numbers import as_number
from harness_jax.tasks.table import splits_of
from harness_jax.tasks.tables.task import Reading, RowsTask
from harness_jax.tasks.task import Question, Task

if TYPE_CHECKING:
    from harness_jax.harness.text_index import Classifier, Subset, TextIndex

T = TypeVar("T")

EXAMPLES_FILE = "examples.jsonl"
MAX_LABELS = 1000

_FOLDS = 5
_GENERATED = 200  # Rows that are drawn from a task which generates its questions.
_LABEL_CHARS = 200
_NUMERIC_LABELS = 12  # More different numbers than this are amounts, and not classes.


class Examples:
    """`groups` gives near-duplicates one number, by text, for the rows and for what is asked."""

    def __init__(self, rows: Sequence[Question], groups: Mapping[str, int]) -> None:
        self.rows, self._groups = [row for row in rows if row.expected is not None], groups
        self.answers = [row.expected or "" for row in self.rows]
        self.label_counts = _label_counts(self.answers)
        self.labels = sorted(self.label_counts)
        self._built = Shared[Any](2 * _FOLDS)

    def seen_by(self, question: Question) -> "View":
        """A question without a gold answer is a real one, and sees every row."""
        graded = question.expected is not None
        fold = self._folds.get(self._groups.get(question.text, -1)) if graded else None
        return View(self, fold)

    def jsonl(self) -> str:
        pairs = zip(self.rows, self.answers, strict=True)
        lines = ({"question": row.text, "answer": answer} for row, answer in pairs)
        return "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines)

    async def subset(self, fold: int | None) -> "Subset":
        from harness_jax.harness.text_index import Subset

        index = await self._index()
        return await self._once(("subset", fold), lambda: Subset(index, self._visible(fold)))

    async def classifier(self, fold: int | None) -> "Classifier":
        from harness_jax.harness.text_index import Classifier

        def fit() -> Classifier:
            return Classifier(index, {place: self.answers[place] for place in self._visible(fold)})

        index = await self._index()
        return await self._once(("classifier", fold), fit)

    async def _index(self) -> "TextIndex":
        from harness_jax.harness.text_index import TextIndex  # scikit-learn is slow to import.

        rows, labels = self.rows, len(self.labels)
        return await self._once("index", lambda: TextIndex([row.text for row in rows], labels))

    async def _once(self, name: Hashable, make: Callable[[], T]) -> T:
        return await self._built.get(address(name), lambda: asyncio.to_thread(make))

    @functools.cached_property
    def _folds(self) -> dict[int, int]:
        """Each group's fold. Labels are spread evenly, and other answers play no part."""
        first: dict[int, tuple[str, int]] = {}
        for row, answer in zip(self.rows, self.answers, strict=True):
            first.setdefault(
                self._groups[row.text], (answer * bool(self.labels), address(row.text))
            )
        return {group: n % _FOLDS for n, group in enumerate(sorted(first, key=first.__getitem__))}

    def _visible(self, fold: int | None) -> list[int]:
        """The places of the rows outside a fold, with as many of each label as any fold leaves."""
        if fold is None:
            return list(range(len(self.rows)))
        folds = [self._folds[self._groups[row.text]] for row in self.rows]
        outside = [place for place, own in enumerate(folds) if own != fold]
        if not self.labels:
            return outside
        sizes = Counter(zip(self.answers, folds, strict=True))
        room = {
            label: count - max(sizes[label, each] for each in range(_FOLDS))
            for label, count in self.label_counts.items()
        }
        visible = []
        for place in outside:
            room[self.answers[place]] -= 1
            visible += [place] * (room[self.answers[place]] >= 0)
        return visible


@dataclass(frozen=True)
class View:
    """The examples as one trial has them. `fold` is the one that is hidden, if any is."""

    examples: Examples
    fold: int | None

    async def nearest(self, text: str, k: int) -> list[tuple[str, str, float]]:
        """Each row's question, answer and similarity, the most similar first."""
        examples = self.examples
        if not examples.rows:
            return []
        found = (await examples.subset(self.fold)).nearest(text, k)
        return [(examples.rows[n].text, examples.answers[n], round(near, 4)) for n, near in found]

    async def predict(self, text: str) -> list[tuple[str, float]]:
        """Every label with its probability, the likeliest first."""
        examples = self.examples
        if not examples.labels:
            raise BadRequestError("this task's answers are not labels, so use examples.nearest")
        found = (await examples.classifier(self.fold)).probabilities(text)
        unseen = 0.0 if found else 1 / len(examples.labels)
        chances = [(label, found.get(label, unseen)) for label in examples.labels]
        return sorted(chances, key=lambda pair: -pair[1])


def task_examples(task: Task, settings: Settings) -> Examples:
    """The task's own rows, but for the held-out ones."""
    seed, counts = settings.seed, settings.questions
    if splits := splits_of(task):
        rows = [*splits.rows("feedback", seed), *splits.rows("scoring", seed)]
        return Examples(_as_graded(task, rows), splits.duplicates)
    rows = task.draw("feedback", _GENERATED, seed)
    asked = [
        *task.draw("scoring", counts.scoring, seed),
        *task.draw("heldout", counts.heldout, seed),
    ]
    return Examples(rows, duplicate_groups([*rows, *asked]))


def read_examples(path: Path, settings: Settings, asked: Sequence[Question]) -> Examples:
    """From the file that `adapt` wrote, or from one with the columns of the task."""
    try:
        task = RowsTask(path, None, Reading(Settings(grader="exact")))
        rows = task.questions(None, 0)
    except InputError:
        if not (settings.table.question_columns or settings.table.answer_columns):
            raise
        task = RowsTask(path, None, Reading(Settings(grader="exact", table=settings.table)))
        rows = task.questions(None, 0)
    graded = [question for question in asked if question.expected is not None]
    groups = duplicate_groups([*rows, *graded]) if graded else {}
    return Examples(rows, groups)


def uses_examples(source: str) -> bool:
    """Whether a harness reads an attribute `examples` that it does not define itself."""
    nodes = list(ast.walk(syntax.parse(source)))
    named = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr == "examples"]
    if any(getattr(node.value, "id", "") == "model" for node in named):
        return True
    defined = any(isinstance(node, ast.ClassDef) for node in nodes) or "examples=" in source
    return bool(named) and not defined


def _as_graded(task: Task, rows: Sequence[Question]) -> list[Question]:
    """Where the grader takes several spellings for one answer, all get the commonest."""
    if not isinstance(task, RowsTask):
        return list(rows)
    answered = [row for row in rows if row.expected is not None]
    keys = [next(iter(task.right_answers(row))) for row in answered]
    spellings: dict[Hashable, Counter[str | None]] = defaultdict(Counter)
    for key, row in zip(keys, answered, strict=True):
        spellings[key][row.expected] += 1
    usual = [spellings[key].most_common(1)[0][0] or "" for key in keys]
    if not _label_counts(usual):
        return answered
    return [Question(row.text, answer) for row, answer in zip(answered, usual, strict=True)]


def _label_counts(answers: Sequence[str]) -> dict[str, int]:
    """Empty unless the answers are labels: few and short, so that a new row seldom adds one."""
    counts = Counter(answers)
    unique = sum(count == 1 for count in counts.values())
    numeric = all(as_number(answer) is not None for answer in counts)
    few = 1 < len(counts) <= (_NUMERIC_LABELS if numeric and unique else MAX_LABELS)
    short = all(len(answer) <= _LABEL_CHARS and not answer.startswith("{") for answer in counts)
    return dict(counts.most_common()) if few and short and unique <= len(answers) / 4 else {}
