"""A task folder in Harbor's layout, read whole."""

import math
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.sandbox.limits import ShellLimits
from harness_jax.sandbox.tree import FOLDER, Tree, read_tree
from harness_jax.tasks.files import read_text
from harness_jax.tasks.terminal import refusals
from harness_jax.tasks.terminal.dockerfile import Image, build

_MAX_TEXT_BYTES = 1_000_000
MAX_PART_MB = 32  # Of environment/, of tests/ and of solution/.
_TABLES = ("metadata", "agent", "verifier", "solution", "environment")
_FROM_HOST = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class TerminalTask:
    folder: Path
    instruction: str
    workdir: str
    files: Tree  # What the agent starts with.
    tests: Tree  # Under /tests.
    solution: Tree  # Under /solution. It may have none.
    variables: Mapping[str, str]
    verifier_variables: Mapping[str, str]
    solution_variables: Mapping[str, str]
    verifier_seconds: float
    skills: str  # Advice for a teacher's eyes: `metadata.skills`, or else the solution.
    prerequisites: Mapping[str, Sequence[str]]  # Among its checks.

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.folder)).name  # noqa: PTH100 (a link keeps its own name)

    @property
    def has_checks(self) -> bool:
        """Whether the verifier speaks of a file in which it could name them."""
        return any(re.search(rb"(reward|ctrf)\.json", file.content) for file in self.tests.values())


def read_task(folder: Path) -> TerminalTask:
    refusals.check_layout(folder)
    tables = _read_config(path := _required(folder, "task.toml"))
    instruction = read_text(_required(folder, "instruction.md"), _MAX_TEXT_BYTES).strip()
    if not instruction:
        raise InputError(f"{folder / 'instruction.md'} is empty. Say there what is to be done.")
    _required(folder, "tests/test.sh")
    image = _build_image(folder / "environment")
    tests = _read_scripts(folder, "tests")
    solution = _read_scripts(folder, "solution") if (folder / "solution/solve.sh").is_file() else {}
    refusals.check_scripts(folder, {**tests, **solution})
    seconds = tables["verifier"].get("timeout_sec", math.inf)
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise InputError(f"{path}: verifier.timeout_sec is {seconds!r}. Give a number above 0.")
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
        _skills(tables["metadata"].get("skills"), solution),
        _prerequisites(tables["metadata"].get("prerequisites")),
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
        raise InputError(f"{path} is not TOML: {error}. Mend it.") from None
    tables = {"": config} | {name: config.get(name, {}) for name in _TABLES}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"{path}: `{name}` must be a table. Write [{name}] above its keys.")
    refusals.check_config(path, text, tables)
    return tables


def _build_image(folder: Path) -> Image:
    context = _read_part(folder) if folder.exists() else {}  # Git keeps no empty folder.
    if (folder / "Dockerfile").exists():
        return build(folder / "Dockerfile", context)
    image = Image(context)
    image.follow("WORKDIR", "/app")
    image.follow("COPY", ". .")
    return image


def _read_part(folder: Path) -> Tree:
    """A checkout sets times at will, and a container's root could write whatever the mode."""
    try:
        files = read_tree(folder, MAX_PART_MB << 20, ShellLimits.files // 2)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or folder}: {error.strerror}. It must be a folder of at "
            f"most {MAX_PART_MB} MB and {ShellLimits.files // 2} files."
        ) from None
    owners = {"file": 0o600, "folder": 0o700, "link": 0}
    return {
        name: replace(file, mode=file.mode | owners[file.kind], mtime=FOLDER.mtime)
        for name, file in files.items()
    }


def _read_scripts(folder: Path, part: str) -> Tree:
    """Bash bears neither CRLF nor a byte order mark. Other files are data, and stay as they are."""
    files = {f"/{part}{name}": file for name, file in _read_part(folder / part).items()}
    for name, file in files.items():
        if name.endswith(".sh") and file.kind != "folder":
            text = read_text(folder / name[1:], MAX_PART_MB << 20)
            files[name] = replace(file, content=text.encode(), kind="file", mode=0o755)
    return files


def _variables(path: Path, tables: Mapping[str, Mapping[str, Any]], table: str) -> dict[str, str]:
    def default(found: re.Match[str]) -> str:
        if found[2] is None:
            raise InputError(
                f"{path}: {table}.env takes {found[1]} from your environment, which no task may "
                "see. Write its value there."
            )
        return found[2]

    if not isinstance(given := tables[table].get("env", {}), dict):
        raise InputError(f'{path}: {table}.env must be a table, such as {{ NAME = "value" }}.')
    for name, value in given.items():
        if not name or "=" in name or "\0" in f"{name}{value}":
            raise InputError(f"{path}: {name!r} in {table}.env cannot be a variable. Mend it.")
    return {name: _FROM_HOST.sub(default, str(value)) for name, value in given.items()}


def _skills(given: object, solution: Tree) -> str:
    """The metadata is free in form, so another's use of our keys is passed over."""
    if isinstance(given, str) and given:
        return given
    script = solution.get("/solution/solve.sh")
    return f"This script does the task:\n{script.content.decode()}" if script else ""


def _prerequisites(given: object) -> dict[str, list[str]]:
    pairs = given.items() if isinstance(given, dict) else ()
    return {name: [*map(str, needs)] for name, needs in pairs if isinstance(needs, list)}
