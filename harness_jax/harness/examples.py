"""The labelled rows behind `model.examples`, and which of them one trial may see.

A row with a gold answer must not learn that answer from the examples, nor from the gap that it
leaves in them. So the rows are split into five folds, near-duplicates together, and a trial on one
of them sees the other folds. Every such view has the same number of rows of each *stratum*: a
label, another answer that recurs, or the labels among a JSON answer's fields.
"""

import array
import ast
import asyncio
import functools
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from harness_jax.chat import stable_hash
from harness_jax.concurrency import AsyncLruCache, spawn
from harness_jax.errors import BadRequestError, InputError
from harness_jax.harness import syntax
from harness_jax.settings import Settings
from harness_jax.tasks.duplicates import duplicate_groups
from harness_jax.tasks.graders.fields import gold_fields
from harness_jax.tasks.graders.numeric import as_number
from harness_jax.tasks.rows import Reading, RowsTask, splits_of
from harness_jax.tasks.task import Question, Task

if TYPE_CHECKING:
    from harness_jax.harness.text_index import Classifier, TextIndex

T = TypeVar("T")

EXAMPLES_FILE = "examples.jsonl"
MAX_LABELS = 1000

_CHOICE = ("choice", "multiple_choice")  # The names of that grader.
_IS_LABEL = "is_label"  # A column of that file.
_FOLDS = 5
_GENERATED = 200  # Rows that are sampled from a task which generates its questions.
_LABEL_CHARS = 200
_NUMERIC_LABELS = 12  # More different numbers than this are amounts, and not classes.


class _Part(NamedTuple):
    reach: int  # The first so many rows,
    hidden: int  # less this fold.


class ExampleStore:
    """A task's labelled rows, with the indexes and classifiers that are built on them.

    `groups` gives near-duplicates one number, by text, for the rows and for what is asked. The
    proposer reads the trials on the first `feedback` rows, so those see only each other.
    `are_labels` says that the answers are labels, however seldom they recur.
    """

    def __init__(
        self,
        rows: Sequence[Question],
        groups: Mapping[str, int],
        feedback: int = 0,
        are_labels: bool = False,
    ) -> None:
        self.rows, self._groups = [row for row in rows if row.expected is not None], groups
        self.answers = [row.expected or "" for row in self.rows]
        self.label_counts, self._are_labels = _label_counts(self.answers, are_labels), are_labels
        self.labels = sorted(self.label_counts)
        self._feedback = feedback
        self._built = AsyncLruCache[Any](8 * _FOLDS)
        self.fits = AsyncLruCache[Any](12 * _FOLDS)  # Candidates are scored in turns.

    def seen_by(self, question: Question) -> "View":
        """The rows that a trial may see. A question without a gold answer sees them all."""
        group = self._groups.get(question.text)
        if question.expected is None or group is None or group not in self._folds:
            return View(self, None)
        reach = self._feedback if group in self._feedback_groups else len(self.rows)
        return View(self, _Part(reach, self._folds[group]))

    def jsonl(self) -> str:
        pairs = zip(self.rows, self.answers, strict=True)
        mark = {_IS_LABEL: True} if self._are_labels else {}
        lines = ({"question": row.text, "answer": answer} | mark for row, answer in pairs)
        return "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines)

    def visible(self, part: _Part | None) -> list[int]:
        """The places of the rows outside a fold: as many of each stratum as any fold leaves."""
        if part is None:
            return list(range(len(self.rows)))
        folds = [self._folds[self._groups[row.text]] for row in self.rows[: part.reach]]
        strata = self._strata[: part.reach]
        sizes = Counter(zip(strata, folds, strict=True))
        room = {
            stratum: count - max(sizes[stratum, each] for each in range(_FOLDS))
            for stratum, count in Counter(strata).items()
        }
        visible = []
        for place, (stratum, fold) in enumerate(zip(strata, folds, strict=True)):
            if fold != part.hidden and room[stratum]:
                room[stratum] -= 1
                visible.append(place)
        return visible

    async def index(self) -> "TextIndex":
        def build() -> "TextIndex":
            from harness_jax.harness.text_index import TextIndex  # It takes a second to import.

            return TextIndex([row.text for row in self.rows], len(self.labels))

        return await self.once("index", build)

    async def once(self, name: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, which runs on a thread the first time that `name` is asked for."""
        building = self._built.get(stable_hash(name), lambda: asyncio.to_thread(make))
        return await _to_the_end(building)

    @functools.cached_property
    def _feedback_groups(self) -> set[int]:
        return {self._groups[row.text] for row in self.rows[: self._feedback]}

    @functools.cached_property
    def _strata(self) -> list[str]:
        """Each row's stratum. Answers that share nothing with another are together in one."""
        if self.labels:
            return self.answers
        kinds = _label_fields(self.answers) or self.answers
        counts = Counter(kinds)
        return [kind if counts[kind] > 1 else "" for kind in kinds]

    @functools.cached_property
    def _folds(self) -> dict[int, int]:
        """Each group's fold. Every stratum is spread evenly."""
        first: dict[int, tuple[str, int]] = {}
        for row, stratum in zip(self.rows, self._strata, strict=True):
            first.setdefault(self._groups[row.text], (stratum, stable_hash(row.text)))
        return {group: n % _FOLDS for n, group in enumerate(sorted(first, key=first.__getitem__))}


@dataclass(frozen=True)
class View:
    """The examples as one trial has them. Without a `part`, it has them all."""

    store: ExampleStore
    part: _Part | None

    async def nearest(self, text: str, k: int) -> list[tuple[str, str, float]]:
        """Each row's question, answer and similarity, the most similar first."""
        store, part = self.store, self.part
        if not store.rows:
            return []
        places = await store.once(("places", part), lambda: array.array("q", store.visible(part)))
        found = (await store.index()).nearest(text, k, places)
        return [(store.rows[n].text, store.answers[n], round(near, 4)) for n, near in found]

    async def predict(self, text: str) -> list[tuple[str, float]]:
        """Every label with its probability, the likeliest first."""
        store = self.store
        if not store.labels:
            raise BadRequestError("this task's answers are not labels, so use examples.nearest")
        index = await store.index()

        def fit() -> "Classifier":
            return index.classifier({n: store.answers[n] for n in store.visible(self.part)})

        found = (await store.once(("classifier", self.part), fit)).probabilities(text)
        unseen = 0.0 if found else 1 / len(store.labels)
        chances = [(label, found.get(label, unseen)) for label in store.labels]
        return sorted(chances, key=lambda pair: -pair[1])

    async def fitted(self, key: int, fit: Callable[[list[tuple[str, str]]], Awaitable[T]]) -> T:
        """What `fit` makes of its questions and answers. It runs once for each `key` and part."""
        store, part = self.store, self.part

        async def make() -> T:
            return await fit([(store.rows[n].text, store.answers[n]) for n in store.visible(part)])

        fitting = store.fits.get(stable_hash(key, part), make)
        return await (fitting if part else _to_the_end(fitting))


def task_examples(task: Task, settings: Settings) -> ExampleStore:
    """The examples from a task's own rows, without the held-out ones."""
    seed, counts = settings.seed, settings.questions
    if splits := splits_of(task):
        shown = [row for row in splits.rows("feedback", seed) if row.expected is not None]
        chosen = isinstance(task, RowsTask) and task.grader_name in _CHOICE
        rows = _as_graded(task, [*shown, *splits.rows("scoring", seed)], chosen)
        return ExampleStore(rows, splits.duplicates, len(shown), chosen)
    rows = task.sample("feedback", _GENERATED, seed)
    asked = [
        *task.sample("scoring", counts.scoring, seed),
        *task.sample("heldout", counts.heldout, seed),
    ]
    return ExampleStore(rows, duplicate_groups([*rows, *asked]))


def read_examples(path: Path, settings: Settings, asked: Sequence[Question]) -> ExampleStore:
    """The examples in the file that `adapt` wrote, or in one with the columns of the task."""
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
    are_labels = _IS_LABEL in task.table.columns or settings.grader in _CHOICE
    return ExampleStore(rows, groups, are_labels=are_labels)


def may_use_examples(source: str) -> bool:
    """Whether a harness names `examples` as an attribute, or as a string for `getattr`."""
    nodes = ast.walk(syntax.parse(source))
    return any(getattr(node, "attr", getattr(node, "value", "")) == "examples" for node in nodes)


def needs_examples(source: str) -> bool:
    """Whether a harness reads an attribute `examples` that cannot be one of its own."""
    nodes = list(ast.walk(syntax.parse(source)))
    named = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr == "examples"]
    if any(getattr(node.value, "id", "") == "model" for node in named):
        return True
    defined = any(isinstance(node, ast.ClassDef) for node in nodes) or "examples=" in source
    return bool(named) and not defined


async def _to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """Finishes `work` even if its caller gives up, so that the next need not start afresh."""
    return await asyncio.shield(spawn(work))


def _as_graded(task: Task, rows: Sequence[Question], are_labels: bool) -> list[Question]:
    """The rows, with the commonest spelling of each label that the grader takes for one."""
    if not isinstance(task, RowsTask):
        return list(rows)
    answered = [row for row in rows if row.expected is not None]
    keys = [next(iter(task.right_answers(row))) for row in answered]
    spellings: dict[Hashable, Counter[str | None]] = defaultdict(Counter)
    for key, row in zip(keys, answered, strict=True):
        spellings[key][row.expected] += 1
    usual = [spellings[key].most_common(1)[0][0] or "" for key in keys]
    if not _label_counts(usual, are_labels):
        return answered
    return [Question(row.text, answer) for row, answer in zip(answered, usual, strict=True)]


def _label_fields(answers: Sequence[str]) -> list[str]:
    """Each JSON answer with only the fields whose values are labels. Empty if there are none."""
    try:
        objects = [{name: str(x) for name, x in gold_fields(each).items()} for each in answers]
    except ValueError:
        return []
    values = defaultdict(list)
    for each in objects:
        for name, value in each.items():
            values[name].append(value)
    if not (names := {name for name in values if _label_counts(values[name], False)}):
        return []
    return [str(sorted((name, each[name]) for name in names & each.keys())) for each in objects]


def _label_counts(answers: Sequence[str], are_labels: bool) -> dict[str, int]:
    """How often each answer occurs, if they are labels: few, short and recurring. Else empty."""
    counts = Counter(answers)
    unique = sum(count == 1 for count in counts.values())
    numeric = all(as_number(answer) is not None for answer in counts)
    few = 1 < len(counts) <= (_NUMERIC_LABELS if numeric and unique else MAX_LABELS)
    short = all(len(answer) <= _LABEL_CHARS and not answer.startswith("{") for answer in counts)
    recur = few and short and unique <= len(answers) / 4
    return dict(counts.most_common()) if recur or (are_labels and len(counts) <= MAX_LABELS) else {}
