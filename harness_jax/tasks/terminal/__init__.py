"""Tasks for an agent in a shell: finds and reads their folders, in Harbor's layout."""

import errno
import math
import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.formats.text import read_text
from harness_jax.sandbox.limits import ShellLimits
from harness_jax.sandbox.tree import FOLDER, Tree, read_tree
from harness_jax.tasks.terminal.environment import (
    ROOT_USER,
    SECOND_USER,
    CannotRunHereError,
    Image,
    check_config,
    check_layout,
    check_scripts,
    digests,
    following,
)

_MAX_TEXT_BYTES = 1_000_000
MAX_PART_MB = 32  # Of environment/, of tests/ and of solution/.
_TABLES = ("metadata", "agent", "verifier", "solution", "environment")
_FROM_HOST = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_CANARY = re.compile(r"\s*(<!--.*canary.*-->|#.*canary.*)\s*", re.IGNORECASE)

BASICS = Path(__file__).with_name("basics")
_TASK_FILES = ("task.toml", "instruction.md", "task.yaml")
_MAX_DEPTH = 4


@dataclass(frozen=True)
class TerminalTask:
    """One task folder, in memory."""

    folder: Path
    instruction: str
    workdir: str
    files: Tree  # What the agent starts with, once `build_task` has run any RUN steps.
    tests: Tree  # Under /tests.
    solution: Tree  # Under /solution. It may have none.
    variables: Mapping[str, str]
    verifier_variables: Mapping[str, str]
    solution_variables: Mapping[str, str]
    verifier_seconds: float
    skills: str  # Advice for a teacher's eyes: `metadata.skills`, or else the solution.
    prerequisites: Mapping[str, Sequence[str]]  # Among its checks.
    as_written: tuple[str, str]  # Its instruction and skills, with any canary lines.
    ignored: str  # What Harbor would give it and we do not, which matters only if it fails.
    recipe: Mapping[str, str]  # If it has RUN steps, the digests of environment/.

    @property
    def name(self) -> str:
        return _absolute(self.folder).name

    @property
    def has_canary(self) -> bool:
        """Whether its authors have marked it as a benchmark's, not to be trained on."""
        return self.as_written[0] != self.instruction

    @property
    def has_checks(self) -> bool:
        """Whether the verifier speaks of a file in which it could name them."""
        return any(re.search(rb"(reward|ctrf)\.json", file.content) for file in self.tests.values())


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


def task_names(folders: Iterable[Path]) -> dict[Path, str]:
    """Each task's path from the folder that all of them share, so that the set may be moved."""
    paths = {folder: _absolute(folder) for folder in folders}
    root = os.path.commonpath([path.parent for path in paths.values()])
    return {folder: str(path.relative_to(root)) for folder, path in paths.items()}


def _absolute(folder: Path) -> Path:
    return Path(os.path.abspath(folder))  # noqa: PTH100 (a link keeps its own name)


def _search(folder: Path, depth: int) -> list[Path]:
    if any((folder / mark).exists() for mark in _TASK_FILES):
        return [folder]
    inner = sorted(folder.iterdir()) if depth else []
    shown = (path for path in inner if path.is_dir() and not path.name.startswith((".", "__")))
    return [task for path in shown for task in _search(path, depth - 1)]


def read_task(folder: Path) -> TerminalTask:
    """The task in a folder, before any RUN step. Raises `InputError` if it cannot be used."""
    check_layout(folder)
    tables = _read_config(path := _required(folder, "task.toml"))
    text = read_text(_required(folder, "instruction.md"), _MAX_TEXT_BYTES).strip()
    if not (instruction := "\n".join(dropwhile(_CANARY.fullmatch, text.split("\n"))).strip()):
        raise InputError(f"{folder / 'instruction.md'} is empty. Say there what is to be done.")
    _required(folder, "tests/test.sh")
    image, has_run_steps = _plan_image(folder, tables["environment"])
    tests = _read_scripts(folder, "tests")
    solution = _read_scripts(folder, "solution") if (folder / "solution/solve.sh").is_file() else {}
    check_scripts(folder, {**tests, **solution})
    seconds = tables["verifier"].get("timeout_sec", math.inf)
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise InputError(f"{path}: verifier.timeout_sec is {seconds!r}. Give a number above 0.")
    skills = _skills(tables["metadata"].get("skills"), solution)
    return TerminalTask(
        folder,
        instruction,
        image.workdir,
        {"/tmp": FOLDER, **image.files},
        tests,
        solution,
        image.variables | _variables(path, tables, "environment"),
        _variables(path, tables, "verifier"),
        _variables(path, tables, "solution"),
        seconds,
        "\n".join(line for line in skills.split("\n") if not _CANARY.fullmatch(line)),
        _prerequisites(tables["metadata"].get("prerequisites")),
        as_written=(text, skills),
        ignored=_ignored(folder, tables),
        recipe=digests(image.context) if has_run_steps else {},
    )


def _required(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise InputError(f"{folder} has no {name}, which every task needs. Add it.")
    return folder / name


def _read_config(path: Path) -> dict[str, dict[str, Any]]:
    text = read_text(path, _MAX_TEXT_BYTES)
    try:
        config = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}. Fix it.") from None
    tables = {"": config} | {name: config.get(name, {}) for name in _TABLES}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"{path}: `{name}` must be a table. Write [{name}] above its keys.")
    check_config(path, text, tables)
    return tables


def _plan_image(folder: Path, config: Mapping[str, Any]) -> tuple[Image, bool]:
    """The image as it would be without RUN steps, and whether it has any."""
    part, workdir = folder / "environment", config.get("workdir")
    image = Image(read_part(part) if part.exists() else {})  # Git keeps no empty folder.
    has_dockerfile = (part / "Dockerfile").exists()
    steps = list(image.follow_file(part / "Dockerfile")) if has_dockerfile else []
    with following(f"{folder / 'task.toml'}: environment.workdir" if workdir else part):
        if workdir:
            image.follow("WORKDIR", shlex.quote(str(workdir)))
        elif not has_dockerfile:
            image.follow("WORKDIR", "/app")
        if not has_dockerfile:
            image.follow("COPY", ". .")
    return image, bool(steps)


def _ignored(folder: Path, tables: Mapping[str, Mapping[str, Any]]) -> str:
    users = (str(tables[name].get("user", "root")) for name in ("agent", "verifier"))
    if not all(map(ROOT_USER.fullmatch, users)):
        return SECOND_USER
    config = tables["environment"]
    has_workdir = config.get("workdir") or (folder / "environment/Dockerfile").exists()
    if config.get("docker_image") and not has_workdir:
        return "its image's working folder, and not /app. Set environment.workdir"
    return ""


def read_part(folder: Path) -> Tree:
    """A folder's files, with fixed times, and writable as they are to a container's root."""
    try:
        files = read_tree(folder, MAX_PART_MB << 20, ShellLimits.files // 2)
    except OSError as error:
        if error.errno == errno.EFBIG:
            room = f"room for more than {MAX_PART_MB} MB or {ShellLimits.files // 2} files"
            raise CannotRunHereError(folder, room) from None
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from None
    owners = {"file": 0o600, "folder": 0o700, "link": 0}
    return {
        name: replace(file, mode=file.mode | owners[file.kind], mtime=FOLDER.mtime)
        for name, file in files.items()
    }


def _read_scripts(folder: Path, part: str) -> Tree:
    """A folder's files. Its scripts lose CRLF and byte order marks, which bash cannot read."""
    files = {f"/{part}{name}": file for name, file in read_part(folder / part).items()}
    for name, file in files.items():
        if name.endswith(".sh") and file.kind != "folder":
            text = read_text(folder / name[1:], MAX_PART_MB << 20)
            files[name] = replace(file, content=text.encode(), kind="file", mode=0o755)
    return files


def _variables(path: Path, tables: Mapping[str, Mapping[str, Any]], table: str) -> dict[str, str]:
    def resolved(value: str) -> str:
        if (found := _FROM_HOST.fullmatch(value)) and found[2] is None:
            need = f"{found[1]} from your environment, which no task may see"
            raise CannotRunHereError(f"{path}: {table}.env", need)
        return _FROM_HOST.sub(lambda part: part[0] if part[2] is None else part[2], value)

    if not isinstance(given := tables[table].get("env", {}), dict):
        raise InputError(f'{path}: {table}.env must be a table, such as {{ NAME = "value" }}.')
    for name, value in given.items():
        if not name or "=" in name or "\0" in f"{name}{value}":
            raise InputError(f"{path}: {name!r} in {table}.env cannot be a variable. Fix it.")
    return {name: resolved(str(value)) for name, value in given.items()}


def _skills(given: object, solution: Tree) -> str:
    """The advice in the metadata if it is text, or else the solution."""
    if isinstance(given, str) and given:
        return given
    script = solution.get("/solution/solve.sh")
    return f"This script does the task:\n{script.content.decode()}" if script else ""


def _prerequisites(given: object) -> dict[str, list[str]]:
    pairs = given.items() if isinstance(given, dict) else ()
    return {name: [*map(str, needs)] for name, needs in pairs if isinstance(needs, list)}
