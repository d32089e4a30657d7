"""From `terminal:FOLDER` to its tasks."""

from collections.abc import Sequence
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.tasks.terminal.task import TerminalTask, read_task

BASICS = Path(__file__).with_name("basics")
_MARKS = ("task.toml", "instruction.md", "task.yaml")
_MAX_DEPTH = 4
_MAX_MB = 2048  # Of all tasks together, which training holds in memory.


def read_tasks(specs: Sequence[str]) -> list[TerminalTask]:
    """A folder that is named twice counts once, or it could be both trained on and held out."""
    folders = {folder.resolve(): folder for spec in specs for folder in find_tasks(spec)}
    tasks, room = [], _MAX_MB << 20
    for folder in folders.values():
        try:
            tasks.append(task := read_task(folder))
        except InputError as error:
            rest = " `audit --out=FOLDER` copies the tasks that can be used." * (len(folders) > 1)
            raise type(error)(f"{error}{rest}") from None
        room -= sum(len(f.content) for f in (*task.files.values(), *task.tests.values()))
        if room < 0:
            raise InputError(f"The tasks' files pass {_MAX_MB} MB in all. Use fewer tasks.")
    return tasks


def find_tasks(spec: str) -> list[Path]:
    """The folder itself if it is a task, or else the tasks under it, in order."""
    name = spec.removeprefix("terminal:")
    folder = Path(name).expanduser()
    if name == BASICS.name and not folder.is_dir():
        folder = BASICS
    if not name or not folder.is_dir():
        raise InputError(
            f"{spec} names no folder. Give the path of a task or of a folder of tasks, or use "
            f"terminal:{BASICS.name}."
        )
    try:
        found = _search(folder, _MAX_DEPTH)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from None
    if not found:
        raise InputError(
            f"{folder} holds no task. A task is a folder with task.toml, instruction.md, "
            "environment/ and tests/test.sh."
        )
    return found


def _search(folder: Path, depth: int) -> list[Path]:
    if any((folder / mark).exists() for mark in _MARKS):
        return [folder]
    inner = sorted(folder.iterdir()) if depth else []
    shown = (path for path in inner if path.is_dir() and not path.name.startswith((".", "__")))
    return [task for path in shown for task in _search(path, depth - 1)]
