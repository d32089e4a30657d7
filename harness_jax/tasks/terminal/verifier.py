"""The shells of one task: those that build its files, the agent's, and the verifier's."""

import contextlib
import json
import math
import statistics
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from harness_jax.episode import Verdict
from harness_jax.errors import InputError, UnavailableError
from harness_jax.runs.progress import progress
from harness_jax.sandbox.limits import ShellLimits
from harness_jax.sandbox.shell import VARIABLES, FilesError, Shell, ShellResult, open_shell
from harness_jax.sandbox.tree import FOLDER, HOME, File, Tree
from harness_jax.settings import TerminalSettings
from harness_jax.tasks.terminal import MAX_PART_MB, TerminalTask, find_tasks, read_part, read_task
from harness_jax.tasks.terminal.environment import (
    ROOTS_HOME,
    VERIFIER_LOGS,
    CannotRunHereError,
    Image,
    RunStep,
    copy_for_verifier,
    find_program,
    reserved,
    with_usual_folders,
)

_MAX_MB = 2048  # Of all tasks together, which training holds in memory.
_FOLDERS = dict.fromkeys(("/tmp", "/logs", VERIFIER_LOGS), FOLDER)  # Whatever the agent has done.
_STAND_INS = "/usr/image"  # Programs that images have and hosts lack. No copy includes it.
_LIST_UNCOPIED = f"find {HOME} /etc /usr -xdev -mindepth 1 -printf '%p\\t%s %T@\\n'"
_NOT_FOUND = "not-found.log"
ERROR_LOG = f"{VERIFIER_LOGS}/{_NOT_FOUND}"  # Its lines are added to the verifier's output.
_ERROR_LOG_BYTES = 100_000
_LOG_NOT_FOUND = {  # Bash calls this function, so a verifier that discards errors cannot hide one.
    "BASH_FUNC_command_not_found_handle%%": (
        '() { local said="$0: line $BASH_LINENO: $1: command not found"; echo "$said" >&2; '
        f'echo "$said" >> {ERROR_LOG}; return 127; }}'
    )
}
SEVERAL_REWARDS = "wrote several numbers, none of which is named `reward`"
WAY_OUT = " `audit --out=FOLDER` copies the tasks that can be used."
STOPS = {
    "timeout": "ran out of time",
    "memory": "ran out of memory",
    "output": "printed too much",
}


class VerifierError(UnavailableError):
    """The verifier gave no reward, which is not a reward of 0."""

    def __init__(self, task: str, fault: str, output: str):
        super().__init__(f"The verifier of {task} {fault}.{_last_line(output)}")
        self.fault, self.output = fault, output


@dataclass(frozen=True)
class Session:
    """A shell on one task's files."""

    task: TerminalTask
    settings: TerminalSettings
    shell: Shell

    async def run(self, command: str) -> ShellResult:
        return await self.shell.run(command, self.settings.command_seconds)

    async def run_script(self, command: str, place: str) -> tuple[ShellResult, Tree, list[str]]:
        """Runs a `RUN` step or the reference solution, which messages call `place`.

        Returns how it ended, the files that it leaves, and the paths that it wrote in the system's
        folders, which those files omit.
        """
        before = await self._system_files()
        result = await self.shell.run(command, self.settings.verifier_seconds)
        try:
            files = await self.shell.get()
        except FilesError as error:
            raise CannotRunHereError(place, f"more than terminal.disk_mb ({error})") from None
        written = await self._system_files() - before
        return result, files, sorted(line.rpartition("\t")[0] for line in written)

    async def _system_files(self) -> set[str]:
        """A line with the path, size and time of each file that no copy includes."""
        return set((await self.run(_LIST_UNCOPIED)).output.splitlines())


@contextlib.asynccontextmanager
async def open_session(task: TerminalTask, settings: TerminalSettings) -> AsyncIterator[Session]:
    limits = ShellLimits(settings.memory_mb, settings.disk_mb, processes=settings.processes)
    async with _open(task, limits, {"HOME": ROOTS_HOME, **task.variables}) as shell:
        try:
            await shell.put(with_usual_folders(task.files))
        except FilesError as error:
            need = f"more than terminal.disk_mb, which is {settings.disk_mb} ({error})"
            raise CannotRunHereError(task.folder, need) from None
        yield Session(task, settings, shell)


@contextlib.asynccontextmanager
async def _open(
    task: TerminalTask, limits: ShellLimits, variables: Mapping[str, str]
) -> AsyncIterator[Shell]:
    path = f"{variables.get('PATH', VARIABLES['PATH'])}:{_STAND_INS}"
    variables = {**variables, "PATH": path}
    async with open_shell(limits, task.workdir, variables, [task.folder]) as shell:
        if python := find_program("python3"):
            await shell.put({f"{_STAND_INS}/python": File(python.encode(), "link")})
        yield shell


async def load_tasks(specs: Sequence[str], settings: TerminalSettings) -> list[TerminalTask]:
    """The tasks under `specs`, built, and each once, so that none is trained on and held out."""
    folders = {folder.resolve(): folder for spec in specs for folder in find_tasks(spec)}
    tasks, room = [], _MAX_MB << 20
    with progress("Reading tasks", total=len(folders)) as bar:
        for folder in folders.values():
            try:
                tasks.append(task := await build_task(read_task(folder), settings))
                if _size(task.files) > settings.disk_mb << 20:  # Or it would end the run, later.
                    need = f"more than terminal.disk_mb, which is {settings.disk_mb}"
                    raise CannotRunHereError(folder, need)
            except InputError as error:
                raise InputError(f"{error}{WAY_OUT * (len(folders) > 1)}") from None
            if (room := room - _size(task.files) - _size(task.tests)) < 0:
                raise InputError(f"The tasks' files pass {_MAX_MB} MB in all. Use fewer tasks.")
            bar.advance()
    return tasks


def _size(files: Tree) -> int:
    return sum(len(file.content) for file in files.values())


async def build_task(task: TerminalTask, settings: TerminalSettings) -> TerminalTask:
    """The task with the files that its Dockerfile's RUN steps leave."""
    if not task.recipe:
        return task
    image = Image(read_part(task.folder / "environment"))
    for step in image.follow_file(task.folder / "environment/Dockerfile"):
        variables = image.arguments | image.variables
        so_far = replace(task, workdir=image.workdir, files=image.files, variables=variables)
        image.files = dict(await _run_step(step, so_far, settings))
    return replace(task, files={task.workdir: FOLDER, **image.files})


async def _run_step(step: RunStep, so_far: TerminalTask, settings: TerminalSettings) -> Tree:
    """The files after one step. We cannot tell why a step fails, so the task is never blamed."""
    async with open_session(so_far, settings) as session:
        result, files, lost = await session.run_script(step.command, step.place)
    if result.status != 0:
        need = f"more than this shell has: it {how_it_failed(result)}.{_last_line(result.output)}"
        raise CannotRunHereError(step.place, need.removesuffix("."))
    lost += [name for name, file in files.items() if reserved(name) and file.kind != "folder"]
    if lost:
        raise CannotRunHereError(step.place, f"to write {lost[0]}, in the sandbox's own folder")
    return {name: file for name, file in files.items() if not reserved(name)}


async def verify(task: TerminalTask, files: Tree, settings: TerminalSettings) -> Verdict:
    """Runs the verifier on `files` in a new shell.

    Its disk is larger than the agent's, so that it has room even if the agent filled its own.
    """
    limits = ShellLimits(
        settings.memory_mb,
        disk_mb=2 * (settings.disk_mb + MAX_PART_MB),
        files=4 * ShellLimits.files,
        processes=settings.processes,
    )
    variables = {**task.variables, **task.verifier_variables, **_LOG_NOT_FOUND}
    seconds, output = min(task.verifier_seconds, settings.verifier_seconds), ""
    files = with_usual_folders(copy_for_verifier(files))
    async with _open(task, limits, variables) as shell:
        try:
            await shell.put({**files, **_home(files), **task.tests, **_FOLDERS})
            result = await shell.run("/tests/test.sh", seconds)
            output = result.output
            if result.outcome in STOPS:
                raise ValueError(STOPS[result.outcome])
            logs = await shell.get(VERIFIER_LOGS)
            errors = logs.get(f"/{_NOT_FOUND}", File()).content[:_ERROR_LOG_BYTES]
            lines = dict.fromkeys(errors.decode(errors="replace").splitlines())
            output += "".join(f"\n{line}" for line in lines if line not in output)
            return read_verdict(logs, output)
        except FilesError as error:
            fault = f"lost its files ({error})"
        except ValueError as error:
            fault = str(error)
    raise VerifierError(task.name, fault, output)


def _home(files: Tree) -> Tree:
    """The verifier's home: links to what the agent's holds, but not to its start-up files."""
    own = (path for path in map(PurePath, files) if str(path.parent) == ROOTS_HOME)
    return {f"{HOME}/{p.name}": File(bytes(p), "link") for p in own if not p.name.startswith(".")}


def how_it_failed(result: ShellResult) -> str:
    return STOPS.get(result.outcome, f"exited with status {result.status}")


def _last_line(output: str) -> str:
    return f" Its last line: {output.strip().splitlines()[-1][:200]}" if output.strip() else ""


def read_verdict(logs: Tree, output: str) -> Verdict:
    """The verdict in a verifier's logs. Raises `ValueError` with what it did wrong."""
    name = next((name for name in ("reward.json", "reward.txt") if f"/{name}" in logs), None)
    if name is None:
        raise ValueError("wrote neither reward.json nor reward.txt in /logs/verifier")
    rewards = _rewards(logs, name)
    named = {name: value for name, value in rewards.items() if name != "reward"}
    are_shares = all(0 <= value <= 1 for value in named.values())  # And not counts of tests.
    if "reward" in rewards:
        reward = rewards["reward"]
    elif "/reward.txt" in logs:
        reward, named = _rewards(logs, "reward.txt")["reward"], named if are_shares else {}
    elif are_shares or len(named) == 1:
        reward = statistics.fmean(named.values())
    else:
        raise ValueError(SEVERAL_REWARDS)
    checks = {name: value >= 1 for name, value in named.items()} or _tests(logs.get("/ctrf.json"))
    score = min(max(reward, 0.0), 1.0)
    return Verdict(score, checks, output, reward=None if reward == score else reward)


def _rewards(logs: Tree, name: str) -> dict[str, float]:
    content = logs[f"/{name}"].content if logs[f"/{name}"].kind == "file" else b""
    try:
        given = json.loads(content) if name == "reward.json" else {"reward": content}
        rewards = {key: float(value) for key, value in given.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        rewards = {}
    if not rewards or not all(map(math.isfinite, rewards.values())):
        wanted = "an object of names and numbers" if name == "reward.json" else "a number"
        raise ValueError(f"wrote {content[:60].decode(errors='replace')!r} to {name}, not {wanted}")
    return rewards


def _tests(report: File | None) -> dict[str, bool]:
    """Which tests passed, in a CTRF report as pytest writes one. A bad report is ignored."""
    try:
        tests = json.loads(report.content)["results"]["tests"] if report else []
        run = (test for test in tests if test["status"] != "skipped")
        return {str(test["name"]): test["status"] == "passed" for test in run}
    except (ValueError, TypeError, KeyError, RecursionError):
        return {}
