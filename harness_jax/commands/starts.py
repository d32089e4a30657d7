"""A command's starting points: its tasks with their harnesses, and what identifies them."""

import copy
import hashlib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.formats.records import files_of
from harness_jax.harness.examples import (
    EXAMPLES_FILE,
    ExampleStore,
    may_use_examples,
    needs_examples,
    read_examples,
)
from harness_jax.harness.seeds import ONE_LINE_SEEDS, Template, seed_harness
from harness_jax.harness.source import read_harness
from harness_jax.runs import upgrade
from harness_jax.runs.folder import started_config
from harness_jax.runs.resume import own_code
from harness_jax.settings import Settings, TaskEntry, named_entries
from harness_jax.settings.flags import require
from harness_jax.tasks.graders.judge import JudgeGrader
from harness_jax.tasks.load import is_table, load_task, task_file
from harness_jax.tasks.rows import Reading, RowsTask, splits_of
from harness_jax.tasks.task import Question, StartingPoint, Task

logger = logging.getLogger(__name__)


def with_tasks(command: str, settings: Settings) -> Settings:
    """The settings of a command that takes `tasks`, or else the one `task`."""
    require(command, task=settings.tasks or settings.task)
    return with_solver(replace(settings, tasks=settings.tasks or (settings.task,), task=""))


def with_solver(settings: Settings) -> Settings:
    """The settings with a `solver`, if they name none because every task has its own."""
    own = [entry.solver for _, entry in named_entries(settings.tasks + settings.validation.tasks)]
    if own and all(own) and not settings.solver:
        return replace(settings, solver=own[0])
    return settings


def load_starts(
    tasks: Iterable[str | TaskEntry], settings: Settings, blanks: bool = False
) -> dict[str, StartingPoint]:
    """Loads each distinct task with its harness, by name. The run's grader and columns apply to
    the tasks of rows. Entries that differ only in harness or solver share their rows and splits.
    """
    entries, starts = dict(named_entries(tasks)), {}
    loaded: dict[tuple[str, Settings], Task] = {}
    for name, entry in entries.items():
        if not is_table(entry.task):
            _refuse_unused(entry.task, Reading(entry.applied_to(Settings())))
        own = entry.applied_to(settings)
        rows = entry.task, replace(own, harness="", solver="", solver_key_variable="")
        twin = copy.copy(loaded.get(rows))  # A task's identity selects its solver.
        start = _load_one(entry.task, Reading(own, blanks=blanks), twin)
        if isinstance(start.task, RowsTask):
            loaded[rows] = start.task
        if splits := splits_of(start.task):
            splits.fixed_seed = settings.split_seed
        starts[name] = replace(start, entry=entry)
    if not any(is_table(entry.task) for entry in entries.values()):
        _refuse_unused(next(iter(entries)), Reading(settings))
    return starts


def load_start(
    settings: Settings,
    *,
    rows: Any = None,
    grader: Callable[..., Any] | None = None,
    unanswered: bool = False,
) -> StartingPoint:
    """Loads `settings.task` with its harness. `Reading` explains the other arguments."""
    reading = Reading(settings, rows=rows, grader=grader, unanswered=unanswered)
    start = _load_one(settings.task, reading)
    if not isinstance(start.task, RowsTask):
        _refuse_unused(settings.task, reading)
    elif settings.judge and not judge_graders([start]):  # No error, since a config may name one.
        logger.warning("The judge grades nothing here. To use it, add --grader=judge.")
    return start


def _load_one(spec: str, reading: Reading, task: Task | None = None) -> StartingPoint:
    settings, template = reading.settings, None
    if settings.template:
        template = Template.read(Path(settings.template).expanduser())
        reading = replace(reading, template_columns=template.columns(bool(settings.corpus)))
        if settings.harness:
            raise InputError(
                "Both --harness and --template give the starting harness. Beside --harness, write "
                f"--question_columns='{','.join(reading.template_columns)}' for the template."
            )
    task = task or load_task(
        spec,
        settings.description or None,
        corpus=settings.corpus,
        index_folder=settings.index_folder,
        reading=reading,
    )
    if template:
        inputs = list(task.layout.inputs) if isinstance(task, RowsTask) else []
        return StartingPoint(task, template.harness(inputs, task.corpus is not None))
    own = settings.harness and read_harness(settings.harness, task)
    return StartingPoint(task, own or seed_harness(task))


def _refuse_unused(spec: str, reading: Reading) -> None:
    given = {"grader": reading.grader or reading.settings.grader} | asdict(reading.settings.table)
    if unused := [name for name, value in given.items() if value]:
        raise InputError(f"--{unused[0]} is for a file of rows, which {spec} is not. Remove it.")


def saved_examples(
    start: StartingPoint, settings: Settings, asked: Sequence[Question] = ()
) -> ExampleStore | None:
    """The labelled rows of a saved harness: those that were named, or those beside it."""
    if settings.examples_file:
        return read_examples(Path(settings.examples_file).expanduser(), settings, asked)
    file = Path(settings.harness).expanduser().parent / EXAMPLES_FILE
    if may_use_examples(start.harness) and file.is_file():
        return read_examples(file, settings, asked)
    if needs_examples(start.harness):
        raise InputError(
            f"{settings.harness} uses model.examples, and there is no {file}. Put the file "
            "that `adapt` wrote there, or name labelled rows with --examples=FILE."
        )
    return None


async def contents(
    command: str, workdir: str, starts: dict[str, StartingPoint], settings: Settings
) -> dict[str, object]:
    """The inputs that a resume must find unchanged, for `open_workdir`.

    If the run is a stored one, `starts` is changed to have its splits and seed harness.
    """
    stored = started_config(workdir)
    starts |= {spec: as_stored(start, stored) for spec, start in starts.items()}
    inputs: dict[str, object] = {"harness": next(iter(starts.values())).harness}
    if any(start.harness in ONE_LINE_SEEDS for start in starts.values()):
        inputs["seeds"] = "tagged"
    all_splits = [splits for start in starts.values() if (splits := splits_of(start.task))]
    if stored and upgrade.has_ungrouped_splits(stored):
        inputs |= {"splits": "stratified"} if rows_tasks(starts.values()) else {}
    elif all_splits:
        inputs["splits"] = "grouped"
    for splits in all_splits:
        inputs |= upgrade.dealt_apart(settings.seed, splits.fixed_seed)
    prints = {
        name: await _fingerprint(start.entry.task or name, start.task, settings) + _own_files(start)
        for name, start in starts.items()
    }
    if command == "adapt":
        return inputs | {"task": prints[settings.task]}
    names = *settings.task_names, *(name for name, _ in named_entries(settings.validation.tasks))
    return inputs | {"tasks": [prints[name] for name in names if name in prints]}


def _own_files(start: StartingPoint) -> list[object]:
    """The contents of a task's own starting harness and grader."""
    own = start.entry.applied_to(Settings())
    code = list(own_code(own).values())
    return [start.harness, *code] if own.harness or own.template else code


def as_stored(start: StartingPoint, stored: Mapping[str, Any]) -> StartingPoint:
    """`start` with the splits and the seed harness of the run with this config, if there is one."""
    if not stored:
        return start
    if splits := splits_of(start.task):
        if upgrade.has_ungrouped_splits(stored):
            splits.use("stratified")
        if upgrade.is_dealt_by_seed(stored):
            splits.fixed_seed = None
    if upgrade.has_untagged_seed(stored) and start.harness in ONE_LINE_SEEDS:
        return replace(start, harness=ONE_LINE_SEEDS[start.harness])
    return start


def rows_tasks(starts: Iterable[StartingPoint]) -> list[RowsTask]:
    return [start.task for start in starts if isinstance(start.task, RowsTask)]


async def _fingerprint(spec: str, task: Task, settings: Settings) -> list[object]:
    """What identifies a task: its rows or its files, a sample, and what its corpus finds.

    Drawing refuses a task that is too small to split. Rows may be sorted, or saved again.
    """
    questions = task.sample("scoring", settings.questions.scoring, settings.seed)
    if isinstance(task, RowsTask):
        source = sorted(task.saved_splits(settings.seed).splitlines()), task.grader_source
        whole = hashlib.sha256(repr(source).encode()).hexdigest()
    else:
        whole = _digests(spec)
    parts: list[object] = [whole, [(question.text, question.expected) for question in questions]]
    if task.corpus is not None:
        parts.append([list(map(str, await task.corpus.search(q.text, 5))) for q in questions])
    return parts


def _digests(spec: str) -> str:
    digests = []
    for path in files_of(source) if (source := task_file(spec)) else ():
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "".join(digests)


def judge_graders(starts: Iterable[StartingPoint]) -> list[JudgeGrader]:
    return [task.grader for task in rows_tasks(starts) if isinstance(task.grader, JudgeGrader)]
