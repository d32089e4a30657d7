"""What a resume must find unchanged in its tasks, and the splits that a run saves."""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping

from harness_jax.errors import InputError
from harness_jax.runs.folder import RunFolder, is_run_folder
from harness_jax.settings import Settings
from harness_jax.tasks.load import task_file
from harness_jax.tasks.records import files_of
from harness_jax.tasks.tables.task import RowsTask
from harness_jax.tasks.task import Start, Task


async def contents(
    command: str, workdir: str, starts: Mapping[str, Start], settings: Settings
) -> dict[str, object]:
    """For `open_workdir`. A run that began before splits were stratified keeps its own."""
    inputs: dict[str, object] = {"harness": next(iter(starts.values())).harness}
    tables = rows_tasks(starts.values())
    if older := bool(tables) and _is_unstratified(workdir):
        for task in tables:
            task.keep_unstratified()
    elif tables:
        inputs["splits"] = "stratified"
    prints = {
        spec: await _fingerprint(spec, start.task, settings, by_file=older)
        for spec, start in starts.items()
    }
    if command == "adapt":
        return inputs | {"task": prints[settings.task]}
    return inputs | {"tasks": [prints[spec] for spec in settings.tasks]}


def save_splits(starts: Iterable[Start], folder: RunFolder, seed: int) -> None:
    for number, task in enumerate(rows_tasks(starts), 1):
        name = "splits.jsonl" if number == 1 else f"splits-{number}.jsonl"
        folder.write(name, task.saved_splits(seed))


def rows_tasks(starts: Iterable[Start]) -> list[RowsTask]:
    return [start.task for start in starts if isinstance(start.task, RowsTask)]


def _is_unstratified(workdir: str) -> bool:
    with contextlib.suppress(InputError, OSError):  # Opening the folder says what is wrong.
        if is_run_folder(workdir):
            stored = RunFolder.read(workdir)
            return len(stored.journal) > 0 and "splits" not in stored.config.get("contents", {})
    return False


async def _fingerprint(spec: str, task: Task, settings: Settings, by_file: bool) -> object:
    """Its rows or its files, a sample, and what its corpus finds.

    Drawing refuses a task that is too small to split. Rows may be sorted, or saved again.
    """
    questions = task.draw("scoring", settings.questions.scoring, settings.seed)
    if isinstance(task, RowsTask) and not (by_file and task.has_file):
        source = sorted(task.saved_splits(settings.seed).splitlines()), task.grader_source
        whole = hashlib.sha256(repr(source).encode()).hexdigest()
    else:
        whole = _digests(spec)
    parts = [whole, [(question.text, question.expected) for question in questions]]
    if task.corpus is not None:
        parts.append([list(map(str, await task.corpus.search(q.text, 5))) for q in questions])
    return parts


def _digests(spec: str) -> str:
    digests = []
    for path in files_of(source) if (source := task_file(spec)) else ():
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "".join(digests)
