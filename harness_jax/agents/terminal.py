"""The terminal environment: an agent works in a shell, on a task in Harbor's layout.

It has no gold: a task is passed by the state of its files, and no one reply is the right one.
"""

import asyncio
import contextlib
import logging
import posixpath
import re
import textwrap
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple, Self

from harness_jax.agents.environment import (
    BUILT_IN_OFFERS,
    MALFORMED,
    Attempt,
    Observation,
    Problem,
    Rule,
    opens_with,
    repeats_in_state,
)
from harness_jax.chat import stable_hash
from harness_jax.episode import Step, Verdict
from harness_jax.harness.report import excerpt
from harness_jax.sandbox.shell import FilesError, ShellResult
from harness_jax.sandbox.tree import Tree
from harness_jax.settings import TerminalSettings
from harness_jax.tasks.terminal import TerminalTask, task_names
from harness_jax.tasks.terminal.environment import digests
from harness_jax.tasks.terminal.preflight import check_tasks, discarded_errors, missing_program
from harness_jax.tasks.terminal.verifier import (
    Session,
    VerifierError,
    load_tasks,
    open_session,
    verify,
)

logger = logging.getLogger(__name__)

_FORMAT = """\
To run commands, reply with one block:
```bash
ls
```
When the task is finished, reply with the line
Done"""

_BLOCK = re.compile(
    r"(?P<fence>`{3,}+)[ \t]*+(?P<language>[\w+-]*+)[ \t\r]*+\n"
    r"(?P<script>.*?)(?:(?P<closed>(?P=fence))[ \t\r]*+$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_SHELLS = ("", "bash", "sh", "shell")
_DONE = re.compile(  # In lower case it must be the whole reply, since it also ends a loop.
    r"^[ \t*`#>]*+(Done|DONE|\Adone(?=[.!]?\Z))[*`]*+(?:[.!:]|[ \t\r]*+$)", re.MULTILINE
)
_NAMED = 3  # Changed paths in one observation.

# How observations open.
_RAN = r"\[exit 0\b"
_PROGRESS = r"\[exit 0, changed "
_CHANGED = re.compile(r"\[[^,\n]*, changed (.*)")  # Whether or not it failed.
_SILENT = r"\[exit 0, no output]"
_FAILED, _STOPPED = r"\[exit [1-9]", r"\[stopped "

_KEPT_CHARS = 4000  # Of a verifier's output and of the changed files, which the journal holds.
_KEPT_FILES = 8


class TerminalEnvironment:
    """Poses terminal tasks, of which a fixed share is held out."""

    def __init__(
        self,
        tasks: Sequence[TerminalTask],
        settings: TerminalSettings,
        seed: int,
        split_seed: int = 0,
    ):
        self._tasks, self._settings, self._seed = tasks, settings, seed
        self._names = task_names(task.folder for task in tasks)
        self._live = asyncio.Semaphore(settings.max_live)
        ranked = sorted(
            tasks, key=lambda task: stable_hash(split_seed, "heldout", self._names[task.folder])
        )
        wanted = max(round(len(tasks) * settings.heldout_share), settings.heldout_share > 0)
        cut = min(wanted, len(tasks) - 1)
        self._heldout, self._trained_on = ranked[:cut], ranked[cut:]
        self.offers = replace(
            OFFERS,
            skills=all(task.skills for task in tasks),
            checks=all(task.has_checks for task in tasks),
        )

    @classmethod
    async def load(
        cls, specs: Sequence[str], settings: TerminalSettings, seed: int, split_seed: int = 0
    ) -> Self:
        """Reads, builds and tries the tasks that `specs` name."""
        tasks = await load_tasks(specs, settings)
        await check_tasks(tasks, settings)
        if marked := [task.name for task in tasks if task.has_canary]:
            logger.warning(
                f"Tasks with a canary line: {len(marked)}, such as {marked[0]}. It is how a "
                "benchmark's authors ask that no model be trained on them."
            )
        return cls(tasks, settings, seed, split_seed)

    @property
    def contents(self) -> dict[str, object]:
        """What a resumed run must find unchanged."""
        return {"terminal tasks": {self._names[t.folder]: _digest(t) for t in self._tasks}}

    async def problem(self, index: int) -> Problem:
        """The problem for a training group. Each pass over the tasks has its own order."""
        lap, place = divmod(index, count := len(self._trained_on))
        order = Random(stable_hash(self._seed, "lap", lap)).sample(self._trained_on, count)
        return self.pose(order[place])

    async def heldout(self, count: int) -> Sequence[Problem]:
        return [self.pose(task) for task in self._heldout[:count]]

    def pose(self, task: TerminalTask) -> Problem:
        return Problem(
            name=self._names[task.folder],
            instruction=task.instruction,
            system=f"You work in a bash shell in {task.workdir}, with no network.\n{_FORMAT}",
            skills=task.skills,
            prerequisites=task.prerequisites,
            item=task,
        )

    @contextlib.asynccontextmanager
    async def open(self, problem: Problem) -> AsyncIterator[Attempt]:
        async with self._live, open_session(problem.item, self._settings) as session:
            yield _TerminalAttempt(session, await session.shell.get())


def _digest(task: TerminalTask) -> int:
    files = task.recipe or digests(task.files)  # What RUN steps make may differ each time.
    instruction, skills = task.as_written
    return stable_hash(
        [instruction, task.workdir, skills, task.prerequisites, task.verifier_seconds],
        [task.variables, task.verifier_variables, files, digests(task.tests)],
    )


class _TerminalAttempt:
    def __init__(self, session: Session, start: Tree) -> None:
        self._session, self._folder = session, session.task.workdir
        self._files: Tree | None = start  # None while they are too large or too deep to copy.
        self._first = self._digests = digests(start)
        self._verdict: Verdict | None = None

    async def act(self, reply: str) -> Observation:
        script, action = read_action(reply)
        if not action:
            text = f"{MALFORMED} a closed bash block nor Done.\n{_FORMAT}"
            return Observation(text, error=True, state=self._state())
        if not script:
            return Observation("The work is taken.", action, done=True, state=self._state())
        before, result = self._digests, await self._session.run(script)
        await self._copy_files()
        moved, self._folder = result.folder != self._folder, result.folder
        changed = _differing(before, self._digests)
        text = _observation(result, changed, moved, self._session.settings)
        return Observation(text, action, error=result.status != 0, state=self._state())

    async def verify(self) -> Verdict:
        """The verifier's verdict, which is reused until a command changes a file."""
        task = self._session.task
        if self._files is None:  # That is the policy's doing, and so a score.
            return Verdict(0.0, output="The files are too large, or too deep, to be verified.")
        if self._verdict is None:
            settings = self._session.settings
            verdict = await verify(task, self._files, settings)
            if not task.solution:  # Loading may not have reached this part of the verifier.
                discarded = await discarded_errors(task, self._files, settings)
                if name := missing_program(task, f"{verdict.output}\n{discarded}"):
                    raise VerifierError(task.name, f"needs {name}, which this machine lacks", "")
            self._verdict = replace(
                verdict,
                checks=verdict.checks or {"reward": verdict.score >= 1},
                output=excerpt(verdict.output, _KEPT_CHARS),
                artefact=_listing(_differing(self._first, self._digests), self._files),
            )
        return self._verdict

    async def _copy_files(self) -> None:
        try:
            files = await self._session.shell.get()
        except FilesError:
            self._files = None
            return
        if files != self._files:
            self._files, self._digests, self._verdict = files, digests(files), None

    def _state(self) -> str:
        """A name for the files and the working folder. A command that only reads keeps it."""
        if self._files is None:
            return "too large"
        if (self._digests, self._folder) == (self._first, self._session.task.workdir):
            return ""
        return f"files {stable_hash(self._digests, self._folder):016x}"


class TerminalAction(NamedTuple):
    """What a reply asks for."""

    script: str = ""
    action: str = ""  # Word for word. With no script, it is the word that ends the episode.


def read_action(reply: str) -> TerminalAction:
    """The reply's first shell block, since a small model goes on to invent what comes of it.

    A block that was cut short is not run: half a command may do harm that the whole would not.
    """
    for block in _BLOCK.finditer(reply):
        script = textwrap.dedent(block["script"].replace("\r\n", "\n")).strip()
        if block["language"].lower() in _SHELLS and script:
            if not block["closed"]:
                return TerminalAction()
            if script == "Done":
                return TerminalAction(action=script)
            return TerminalAction(script, block[0].rstrip())
    done = _DONE.search(reply.strip())
    return TerminalAction(action=done[1] if done else "")


def _observation(
    result: ShellResult, changed: Sequence[str], moved: bool, settings: TerminalSettings
) -> str:
    """A line in brackets on how the command ended, and then what it printed."""
    stops = {
        "timeout": f"stopped after {settings.command_seconds:g} s",
        "memory": f"stopped for using over {settings.memory_mb} MB",
        "output": "stopped for printing too much",
    }
    output = excerpt(result.output.rstrip(), settings.observation_chars)
    more = f" and {len(changed) - _NAMED} more" if len(changed) > _NAMED else ""
    facts = [
        stops.get(result.outcome, f"exit {result.status}"),
        changed and f"changed {' '.join(map(_shown_path, changed[:_NAMED]))}{more}",
        moved and f"now in {_shown_path(result.folder)}",
        result.restarted and "a new shell starts",
    ]
    told = [fact for fact in facts if isinstance(fact, str)]
    if not output and len(told) == 1:
        told.append("no output")
    return f"[{', '.join(told)}]\n{output}".rstrip()


def _printed(observation: str) -> str:
    return observation.partition("\n")[2] if observation.startswith("[") else ""


def _shown_path(path: str) -> str:
    """A path on one line, in characters that a tokenizer takes, whatever bytes it has."""
    return excerpt(path if path.isprintable() and " " not in path else repr(path), 200)


def _differing(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def _listing(changed: list[str], files: Tree) -> str:
    """The changed files with their contents, shortened for the journal."""
    parts, room = [], _KEPT_CHARS // max(1, min(len(changed), _KEPT_FILES))
    for name in changed[:_KEPT_FILES]:
        if (file := files.get(name)) is None:
            text = "(removed)"
        elif file.kind == "folder" or b"\0" in file.content:
            text = f"(a {'folder' if file.kind == 'folder' else 'binary file'})"
        else:
            text = "(a link) " * (file.kind == "link") + file.content.decode(errors="replace")
        parts.append(f"{_shown_path(name)}:\n{excerpt(text.rstrip(), room)}")
    if rest := changed[_KEPT_FILES:]:
        parts.append(f"Other paths that changed: {len(rest)}.")
    return "\n".join(parts)


def _file_names(*texts: str) -> set[str]:
    """The base names of the words that look like paths, since the agent may be in any folder."""
    words = (word.rstrip("./") for text in texts for word in re.findall(r"[\w./-]+", text))
    return {posixpath.basename(word) for word in words if re.search(r"/|\.[a-zA-Z]", word)}


def _changed_files(*steps: Step) -> set[str]:
    found = (_CHANGED.match(step.observation) for step in steps)
    return _file_names(*(each[1].partition(", now in ")[0] for each in found if each))


def _read_files(step: Step) -> set[str]:
    """The files named by a command that succeeds, prints something and changes nothing."""
    looks = re.match(_RAN, step.observation) and not re.match(_PROGRESS, step.observation)
    if looks and _printed(step.observation):
        return _file_names(read_action(step.action).script)
    return set()


def _sees_more(_: str, steps: Sequence[Step]) -> bool:
    *earlier, last = (set(_printed(step.observation).splitlines()) for step in steps)
    return not steps[-1].error and bool(last.difference(*earlier))


def _reads_a_named_file(instruction: str, steps: Sequence[Step]) -> bool:
    return bool(_read_files(steps[-1]) & _file_names(instruction) - _changed_files(*steps))


def _follows_a_lead(instruction: str, steps: Sequence[Step]) -> bool:
    leads = _file_names(*(_printed(step.observation) for step in steps[:-1] if not step.error))
    return bool(_read_files(steps[-1]) & leads - _file_names(instruction) - _changed_files(*steps))


def _checks_its_work(_: str, steps: Sequence[Step]) -> bool:
    return bool(_read_files(steps[-1]) & _changed_files(*steps))


def _changes_a_named_file(instruction: str, steps: Sequence[Step]) -> bool:
    return not steps[-1].error and bool(_changed_files(steps[-1]) & _file_names(instruction))


def _finishes(steps: Sequence[Step]) -> bool:
    return bool(steps[-1].action) and not read_action(steps[-1].action).script


def _has_worked(steps: Sequence[Step]) -> bool:
    return any(_CHANGED.match(step.observation) for step in steps)


_RULES = (
    Rule("sees a new line of output", "evidence", _sees_more),
    Rule("reads a file that the task names", "evidence", _reads_a_named_file),
    Rule("reads a file that an output named", "evidence", _follows_a_lead),
    Rule("reads a file that it changed", "evidence", _checks_its_work),
    Rule("a command succeeds", "execution", opens_with(_RAN)),
    Rule("changes a file", "execution", opens_with(_PROGRESS)),
    Rule("changes a file that the task names", "execution", _changes_a_named_file),
    Rule("finishes after a change", "execution", lambda _, s: _finishes(s) and _has_worked(s)),
    Rule("gives no command", "invalidity", opens_with(MALFORMED)),
    Rule("a command fails", "invalidity", opens_with(_FAILED)),
    Rule("a command is stopped", "invalidity", opens_with(_STOPPED)),
    Rule("repeats a command", "invalidity", repeats_in_state),
    Rule("finishes with no change", "invalidity", lambda _, s: _finishes(s) and not _has_worked(s)),
)

OFFERS = replace(
    BUILT_IN_OFFERS,
    positive=(rf"\A{_PROGRESS}",),
    negative=(rf"\A({_FAILED}|{_STOPPED}|{_SILENT}|{MALFORMED})",),
    rules=_RULES,
)
