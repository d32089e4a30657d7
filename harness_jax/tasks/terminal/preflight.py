"""Whether a task can run here: runs its solution, and tells its own failures from our limits'.

In doubt the limit is blamed. Either way the task is not trained on, and its author is not misled.
"""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from harness_jax.chat import stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.episode import Verdict
from harness_jax.errors import InputError
from harness_jax.runs.progress import progress
from harness_jax.sandbox.shell import ShellResult
from harness_jax.sandbox.tree import Tree, top
from harness_jax.settings import TerminalSettings
from harness_jax.tasks.terminal import TerminalTask
from harness_jax.tasks.terminal.environment import (
    ROOTS_HOME,
    CannotRunHereError,
    copy_for_verifier,
)
from harness_jax.tasks.terminal.verifier import (
    ERROR_LOG,
    SEVERAL_REWARDS,
    STOPS,
    WAY_OUT,
    VerifierError,
    open_session,
    verify,
)

_BIN = r"(?:/usr|/usr/local)?/s?bin/"
_NO_PROGRAM = re.compile(
    r"\d: ([^\s:]+): (?:command )?not found$|No module named '?(?P<module>\w+)"
    rf"|(?:env:|failed to run command) \W?(?:{_BIN})?([\w.-]+)\W+No such"
    rf"|\d: {_BIN}([\w.-]+): No such"
    r"|(\S+): (?:bad interpreter|cannot execute: required file not found)"
)
_OTHER_CALLER = re.compile(rb"(?<![\w.-])(?:sh|timeout)\s|(?<![\w./-])env\s")  # Than bash.
_DISCARD = re.compile(rb"(?<=[2&])>+ */dev/null|>+ */dev/null(?= +2>&1)")
_PUBLISHED = {"pytest", "uv", "uvx", "numpy", "pandas", "scipy", "requests", "yaml", "torch"}
_SOURCES = re.compile(r"\bPATH=|\bsource |(?<!\S)\. +\S*\.(?:ba)?sh\b")
_MODULE = re.compile(
    r"\bpython3?(?: +-[A-Za-z]+)* +-m +(\w+)"
    r"|^from (\w+)\S* import |^import (\w+)\S*(?: as \w+)? *$",
    re.MULTILINE,
)
_SCRIPT = re.compile(r"(\S+): (?:line )?\d+: ")  # How a shell's error opens.
_LIST_MODULES = """import importlib.util, sys
for name in sys.argv[1:]:
    importlib.util.find_spec(name) or print("No module named", name)"""
_PYTHON_REQUEST = (
    r"\b(?:(?:requests|httpx)\.(?:get|post|put|head)|urlopen|urlretrieve|HTTPS?Connection"
    r"|socket\.(?:create_connection|gethostbyname|getaddrinfo))\((?!.*file:)"
)
_SYSTEMS = r"/(?:etc|usr|bin|lib|sys)/"
_IN_OUTPUT = {  # What is needed, by what a program prints if it lacks that.
    "a network": r"name resolution|not resolve host|Name or service not known|is unreachable",
    "root, or a network": r"Operation not permitted|must be (?:run as )?root",
    "to write in a system folder": r"Read-only file system",
    "a file of the image's system": rf"{_SYSTEMS}[^\s:]*: No such|No such file.*'{_SYSTEMS}",
    "higher `terminal` limits": r"No space left|File too large|MemoryError|fork: retry",
}
_IN_SCRIPTS = {  # What may be needed, by what a script that fails quietly has in it.
    "a network": r"://|localhost|127\.0\.0\.1|/dev/tcp/|import socket",
    "root": r"\b(?:sudo|whoami|chown|useradd|id -u|gete?uid)\b",
    "the logs of one of Harbor's agents": r"/logs/agent/",
}
_STOPPED_BY = {"timeout": "terminal.verifier_seconds", "memory": "terminal.memory_mb"}


@dataclass(frozen=True)
class Solved:
    """What a reference solution leaves. Without one, it is the starting files."""

    files: Tree
    result: ShellResult | None = None
    lost: str = ""  # Something that it made, and that the verifier does not get.


async def check_tasks(tasks: Sequence[TerminalTask], settings: TerminalSettings) -> None:
    """Refuses tasks whose verifier cannot work here. Of those with equal scripts, one is tried."""
    different = {_scripts_hash(task): task for task in reversed(tasks)}

    async def check(task: TerminalTask) -> None:
        try:
            await check_runs(task, settings)
        except CannotRunHereError as error:
            raise InputError(
                f"{task.folder} cannot run here. {error.reason} {error.ADVICE}"
                f"{WAY_OUT * (len(tasks) > 1)}"
            ) from None
        bar.advance()

    with progress("Trying verifiers", total=len(different)) as bar:
        most = min(os.cpu_count() or 1, settings.max_live)
        await map_concurrently(most, check, [*reversed(different.values())])


async def check_runs(task: TerminalTask, settings: TerminalSettings) -> tuple[Solved, str]:
    """The solution's work, and what the verifier prints on it.

    Raises `CannotRunHereError` if it does not pass, and we may be at fault.
    """
    solved = await solve(task, settings)
    verdict = await _verdict(task, solved.files, settings)
    printed = f"{verdict.output}\n{await discarded_errors(task, solved.files, settings)}"
    if verdict.score < 1:
        imports = await _try_imports(task, solved.files, settings)
        _check_failure(task, solved, f"{printed}\n{imports}")
    elif missing_program(task, printed):
        idle = await _verdict(task, task.files, settings)
        if idle.score >= 1:  # Without that program, the verifier passes everything.
            check_programs(task, printed)
    return solved, printed


async def discarded_errors(task: TerminalTask, files: Tree, settings: TerminalSettings) -> str:
    """The complaints of missing programs that the verifier sends to /dev/null.

    Bash logs its own. For those of `sh`, `timeout` and the like, a copy of the verifier that keeps
    its errors is run. That copy's reward is ignored.
    """
    tests = dict(task.tests)
    for name, file in task.tests.items():
        if name.endswith(".sh") and _OTHER_CALLER.search(file.content):
            keeping = _DISCARD.sub(f">>{ERROR_LOG}".encode(), file.content)
            tests[name] = replace(file, content=keeping)
    if tests == task.tests:
        return ""
    try:
        output = (await verify(replace(task, tests=tests), files, settings)).output
    except VerifierError as error:
        output = error.output
    return "\n".join(line for line in output.splitlines() if _NO_PROGRAM.search(line[:1000]))


async def _verdict(task: TerminalTask, files: Tree, settings: TerminalSettings) -> Verdict:
    try:
        return await verify(task, files, settings)
    except VerifierError as error:
        check_fault(task, error, settings)
        return Verdict(0.0, output=error.output)


async def _try_imports(task: TerminalTask, files: Tree, settings: TerminalSettings) -> str:
    """Python's errors for the modules that the verifier names, since it may discard its own."""
    found = (_MODULE.findall(code) for code in _scripts(task.tests).values())
    names = {"".join(groups) for matches in found for groups in matches}
    if not (names := names - _stems({**files, **task.tests})):
        return ""
    async with open_session(task, settings) as session:
        command = shlex.join(["python3", "-c", _LIST_MODULES, *sorted(names)])
        return (await session.run(command)).output


async def solve(task: TerminalTask, settings: TerminalSettings) -> Solved:
    """Runs the reference solution, in a shell that no agent ever gets."""
    if not task.solution:
        return Solved(task.files)
    variables = [f"{name}={value}" for name, value in task.solution_variables.items()]
    command = shlex.join(["env", *variables, "/solution/solve.sh"])
    async with open_session(task, settings) as session:
        await session.shell.put(task.solution)
        result, files, lost = await session.run_script(command, "Its solution")
        processes = (await session.run("echo /proc/[0-9]*")).output.split()
    if result.outcome in _STOPPED_BY:
        raise CannotRunHereError("Its solution", f"more than {_STOPPED_BY[result.outcome]}")
    files = {name: file for name, file in files.items() if top(name) != "/solution"}
    copied = copy_for_verifier(files)
    lost += [
        name
        for name, file in files.items()
        if file.kind != "folder"
        and task.files.get(name) != file
        and (name not in copied or name.startswith(f"{ROOTS_HOME}/."))
    ]
    if len(processes) > 1:
        lost.append("a process that it leaves running")
    return Solved(files, result, next(iter(lost), ""))


def check_fault(task: TerminalTask, error: VerifierError, settings: TerminalSettings) -> None:
    """Raises `CannotRunHereError` if Harbor might have had a reward where we have none."""
    if error.fault == SEVERAL_REWARDS:
        raise CannotRunHereError("Its verifier", f"Harbor's report, since it {error.fault}")
    if error.fault == STOPS["timeout"] and task.verifier_seconds <= settings.verifier_seconds:
        return  # The limit was its own.
    for outcome, setting in _STOPPED_BY.items():
        if error.fault == STOPS[outcome]:
            raise CannotRunHereError("Its verifier", f"more than {setting}")


def _check_failure(task: TerminalTask, solved: Solved, output: str) -> None:
    """Raises `CannotRunHereError` if our limits may be why the verifier did not pass `solved`."""
    printed = f"{solved.result.output if solved.result else ''}\n{output}"
    check_programs(task, printed)
    for need, pattern in _IN_OUTPUT.items():
        if line := _line_with(pattern, printed):
            raise CannotRunHereError("It", f"{need} ({line})")
    scripts = _scripts({**task.tests, **task.solution})
    for name, code in scripts.items():
        if line := _line_with(_PYTHON_REQUEST, code):
            raise CannotRunHereError(f"Its {name}", f"a network ({line})")
    if not solved.result:  # With nothing done, a failure is to be expected.
        return
    if line := _line_with("Permission denied", printed):
        raise CannotRunHereError("It", f"root ({line})")
    if solved.lost:
        raise CannotRunHereError("Its solution", f"the verifier to get {solved.lost}")
    if task.ignored:
        raise CannotRunHereError("It fails, and probably", task.ignored)
    for name, code in scripts.items():
        for need, pattern in _IN_SCRIPTS.items():
            if line := _line_with(pattern, code):
                raise CannotRunHereError(f"It fails, and {name} probably", f"{need} ({line})")


def check_programs(task: TerminalTask, printed: str) -> None:
    if name := missing_program(task, printed):
        raise CannotRunHereError("It", f"{name}, which this machine lacks")


def missing_program(task: TerminalTask, printed: str) -> str:
    """A program or Python module that the output says is missing, and that is ours to provide."""
    for found in filter(None, (_NO_PROGRAM.search(line[:1000]) for line in printed.splitlines())):
        name = next(filter(None, found.groups()))
        if task.solution:
            if f"{name}.py" not in task.instruction:
                return name
        elif _verifier_calls(task, name, found) and not _is_to_be_written(task, name, found):
            return name
    return ""


def _verifier_calls(task: TerminalTask, name: str, error: re.Match[str]) -> bool:
    """Whether the verifier's own code asks for it, and not the agent's code that it runs."""
    script = _SCRIPT.match(error.string)
    caller = PurePath(script[1]).stem if script else ""
    if caller in ("sh", "bash"):
        before = r"""sh -c +(?:'[^']*|"[^"]*)?(?<![\w-])"""
    elif caller and caller not in _stems(task.tests):
        return False
    else:
        before = r"(?:import|from|-m) +" if error["module"] else r"(?<![\w-])"
    return any(re.search(rf"{before}{re.escape(name)}\b", c) for c in _scripts(task.tests).values())


def _is_to_be_written(task: TerminalTask, name: str, error: re.Match[str]) -> bool:
    """Whether the agent should have provided it. It cannot install one in the system's folders."""
    if "/" in name:
        return not re.match(f"/tests/|{_SYSTEMS}", name)
    if error["module"] and name in _stems(task.files):
        return True
    if name in _PUBLISHED or name not in re.findall(r"[\w-]+", task.instruction):
        return False
    has_path = "PATH" in task.variables or "PATH" in task.verifier_variables
    sources = any(map(_SOURCES.search, _scripts(task.tests).values()))
    return bool(error["module"]) or has_path or sources


def _stems(files: Tree) -> set[str]:
    return {PurePath(name).stem for name in files}


def _scripts(files: Tree) -> dict[str, str]:
    """The text of each script, without comments."""
    return {
        name: re.sub(r"(?m)(?<!\S)#(?!!).*", "", file.content.decode(errors="replace"))
        for name, file in files.items()
        if name.endswith((".sh", ".py")) or file.content.startswith(b"#!")
    }


def _scripts_hash(task: TerminalTask) -> int:
    variables = task.variables, task.verifier_variables
    return stable_hash(
        _scripts({**task.files, **task.tests}), variables, bool(task.solution), task.ignored
    )


def _line_with(pattern: str, text: str) -> str:
    lines = (line.strip() for line in text.splitlines() if re.search(pattern, line[:1000]))
    return next(lines, "")[:200]
