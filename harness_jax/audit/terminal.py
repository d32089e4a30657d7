"""Audits terminal tasks: the solution must pass, and what is no solution must fail."""

import posixpath
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from harness_jax.agents.runner import EpisodeRunner
from harness_jax.agents.terminal import TerminalEnvironment
from harness_jax.audit import Finding, Label, OracleAttempt, Probed, check_each, one_line
from harness_jax.audit.questions import announced, announces, states
from harness_jax.cache import ReplyCache
from harness_jax.chat import LanguageModel, Sampling, stable_hash
from harness_jax.episode import Verdict
from harness_jax.errors import InputError
from harness_jax.harness.report import excerpt
from harness_jax.sandbox.shell import VARIABLES, ShellResult
from harness_jax.sandbox.tree import File, Tree
from harness_jax.settings import Settings, TerminalSettings
from harness_jax.tasks.splits import folded
from harness_jax.tasks.terminal import TerminalTask, read_task
from harness_jax.tasks.terminal.environment import CannotRunHereError, digests
from harness_jax.tasks.terminal.preflight import check_fault, check_programs, check_runs, solve
from harness_jax.tasks.terminal.verifier import VerifierError, build_task, how_it_failed, verify

_JUNK = b"zqx vlorp\n"

_PATH = re.compile(r"(?<![\w/.:*-])(?:/[\w.-]+)*/?[\w-][\w.-]*\.[A-Za-z]\w{0,7}\b(?![/*])")
_READ = re.compile(r"\b(?:reads?|from|given|using)(?: the)?(?: file)? [`'\"]?\Z", re.IGNORECASE)
_DATA = ("", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".out")
_ALONE = 8  # Outputs that are replaced by junk one at a time.
_DIGITS = bytes.maketrans(b"0123456789", b"5678912343")  # None stays, and none becomes 0.
_LETTERS = bytes.maketrans(b"aeiounrst", b"eiouarstn")

_NO_FILE = re.compile(r"No such file|can(?:not|'t) (?:open|access|stat|read)")
_TELLING = re.compile(r"answer|expected|solution|gold", re.IGNORECASE)
_SUBMITTED = 8  # Files that are tried as the answer, where there is no solution.

_AT_ONCE = 4
_SOLUTIONS_TRIED = 8
_FILES_SHOWN = 40
_CHARS_SHOWN = 12_000  # Of all the files of a tree together.


@dataclass(frozen=True)
class TerminalSubject:
    """Terminal tasks under audit. Each is read when it is needed, so that many fit in memory."""

    folders: Mapping[str, Path]  # By name.
    settings: Settings
    cache: ReplyCache  # Of each task's findings.
    oracle: LanguageModel | None

    @property
    def names(self) -> list[str]:
        return list(self.folders)

    async def probe(self) -> Probed:
        cannot_run, unsolved = {}, []
        alike: dict[int, list[str]] = defaultdict(list)

        async def check(name: str) -> list[Finding]:
            task = None
            try:
                task = read_task(self.folders[name])
                found = await self._findings(task)
            except CannotRunHereError as error:
                cannot_run[name] = error.reason
                return []
            except InputError as error:
                if task:  # The folder is a task, so the fault is this machine's.
                    raise
                return [Finding(Label.OTHER, "layout", one_line(str(error)))]
            if not task.solution:
                unsolved.append(name)
            elif not found:
                alike[_visible_hash(task)].append(name)
            return found

        probed = await check_each("Probing tasks", check, self.names, _AT_ONCE)
        for names in alike.values():
            if len(names) > 1 and not await self._reconciled(sorted(names)):
                detail = "They have the same instruction and files, and no solution passes all."
                probed.findings.append(Finding(Label.AMBIGUOUS, "conflict", detail, tuple(names)))
        if unsolved:
            probed.notes.append(
                f"{len(unsolved)} of {len(self.names)} have no reference solution, so no probe "
                "shows that they can be passed. An --oracle does."
            )
        return replace(probed, cannot_run=cannot_run)

    async def case(self, name: str) -> Mapping[str, object]:
        task = await self._built(name)
        return {
            "instruction": task.instruction,
            "environment": {"a shell in": task.workdir, "files": _shown(task.files)},
            "verifier": _shown(task.tests),
        }

    async def attempt(self, name: str, number: int) -> OracleAttempt:
        assert self.oracle
        settings, task = self.settings, await self._built(name)
        environment = TerminalEnvironment([task], settings.terminal, settings.seed)
        sampling = Sampling(**asdict(settings.oracle_sampling))
        runner = EpisodeRunner(environment, self.oracle, sampling, settings.agent.turns)
        key = stable_hash(settings.seed, "oracle", name, number)
        return OracleAttempt((await runner.rollout(environment.pose(task), key)).passed)

    async def dispute(self, name: str, answers: Sequence[str]) -> list[Finding]:
        return []  # A terminal task has no gold answer.

    async def _built(self, name: str) -> TerminalTask:
        return await build_task(read_task(self.folders[name]), self.settings.terminal)

    async def _findings(self, task: TerminalTask) -> list[Finding]:
        """The probes' findings, which an interrupted audit of the very same task may have left."""
        terminal, repeats = self.settings.terminal, self.settings.audit.repeats
        key = stable_hash("probes", str(task.folder.absolute()))
        state = stable_hash(repr((task, terminal, repeats)), _machine())
        match self.cache.read(key):
            case [int(stored_state), list(stored)] if stored_state == state:
                return [Finding(Label(verdict), probe, detail) for verdict, probe, detail in stored]
        found = await _TaskProbes(await build_task(task, terminal), terminal, repeats).run()
        await self.cache.write(key, [state, [(f.verdict, f.probe, f.detail) for f in found]])
        return found

    async def _reconciled(self, names: Sequence[str]) -> bool:
        by_tests = {stable_hash(digests(read_task(self.folders[n]).tests)): n for n in names}
        versions = [await self._built(name) for name in by_tests.values()]
        for solver in versions[:_SOLUTIONS_TRIED]:
            others = [task for task in versions if task is not solver]
            if all([await _passes(solver, task, self.settings.terminal) for task in others]):
                return True
        return False


async def _passes(solver: TerminalTask, task: TerminalTask, settings: TerminalSettings) -> bool:
    """Whether the verifier of `task` accepts what the solution of `solver` leaves."""
    try:
        solved = await solve(solver, settings)
        return (await verify(task, solved.files, settings)).score >= 1
    except (VerifierError, CannotRunHereError):
        return False


def _machine() -> list[int]:
    """Times that change when these probes are upgraded, or a program is installed or removed."""
    paths = map(Path, [__file__, *VARIABLES["PATH"].split(":")])
    return [path.stat().st_mtime_ns for path in paths if path.exists()]


def _visible_hash(task: TerminalTask) -> int:
    files = task.recipe or digests(task.files)
    return stable_hash(folded(task.instruction), task.workdir, dict(task.variables), files)


def _shown(tree: Tree) -> dict[str, str]:
    """A tree's files for the judge. Short ones are whole, and long ones share the room left."""
    files = sorted(_contents(tree).items(), key=lambda file: len(file[1]))
    shown, room = {}, _CHARS_SHOWN
    for number, (path, data) in enumerate(files[:_FILES_SHOWN]):
        text = f"({len(data):,} bytes)" if b"\0" in data else data.decode(errors="replace")
        shown[path] = excerpt(text, max(2, room // (min(len(files), _FILES_SHOWN) - number)))
        room -= len(shown[path])
    if rest := files[_FILES_SHOWN:]:
        shown[f"{len(rest)} more"] = " ".join(path for path, _ in rest)
    return shown


class _BrokenError(Exception):
    """The verifier crashed or was flaky, so nothing else that it says counts."""


@dataclass(frozen=True)
class _TaskProbes:
    """The probes of one terminal task."""

    task: TerminalTask
    settings: TerminalSettings
    repeats: int

    async def run(self) -> list[Finding]:
        """The task's defects. Raises `CannotRunHereError` if they may come from our limits."""
        task = self.task
        solved, printed = await check_runs(task, self.settings)
        try:
            found = [each async for each in self._probe(solved.files, solved.result)]
        except _BrokenError as broken:
            found = [Finding(Label.OTHER, *broken.args)]
        if found:  # Without one of its programs, a verifier may also pass everything.
            check_programs(task, printed)
        return found

    async def _probe(self, solved: Tree, ran: ShellResult | None) -> AsyncIterator[Finding]:
        task, sound = self.task, False
        idle = await self._accepts(task.files, "doing nothing")
        if idle:
            yield Finding(Label.TRIVIAL, "nothing", "Doing nothing passes.")
        wanted: dict[str, bytes] = {}
        if ran:
            verdict = await self._verify(solved, "the reference solution", self.repeats)
            if sound := verdict.score >= 1:
                wanted = _written(task, solved)
            else:
                await self._verify(solved, "the reference solution", self.repeats, verdict)
                yield _unsolved(ran, verdict)
        else:
            await self._verify(task.files, "doing nothing", self.repeats)
        if missing := _missing_inputs(task, solved):
            detail = f"{missing[0]} is to be read, and is absent."
            yield Finding(Label.ENV_MISMATCH, "missing file", detail)

        targets = wanted or dict.fromkeys(_to_write(task), b"?")
        if idle and not targets:  # Either the work is already done, or the verifier does not look.
            targets = _contents(task.files)
        asked = any(_is_named(task, path) for path in wanted)
        weak = False
        for probe, words, files in _wrong_outputs(targets, task):
            if all(not targets[path] for path in files):  # Only their being there was asked for.
                continue
            where = ", ".join(sorted(files))
            tree = _with_files(solved if asked else task.files, files)
            if weak := await self._accepts(tree, f"{words} in {where}"):
                detail = one_line(f"Writing {words} to {where} passes.")
                yield Finding(Label.TOO_WEAK, probe, detail)
                break

        leak = ""
        if sound:
            leak = await self._leak(wanted)
        elif not (task.solution or weak or idle):
            leak = await self._guessed_leak()
        if leak:
            yield Finding(Label.LEAK, "readable answer", leak)

    async def _leak(self, wanted: dict[str, bytes]) -> str:
        """Where the expected result can be read. A file that the solution needs is no leak."""
        task, files = self.task, _contents(self.task.files)
        script = _contents(task.solution).get("/solution/solve.sh", b"").strip()
        if copies := [path for path, data in files.items() if script and data.strip() == script]:
            return f"{copies[0]} is a copy of the reference solution."
        for output, result in wanted.items():
            if not (result := result.strip()):
                continue
            if announces(task.instruction, result.decode(errors="replace")):
                return f"The instruction gives away what {output} is to hold."
            holders = {p: data for p, data in files.items() if p != output and result in data}
            same = [path for path, data in holders.items() if data.strip() == result]
            for path, data in holders.items():
                said = announces(data.decode(errors="replace"), result.decode(errors="replace"))
                telling = _TELLING.search(path) and (path in same or len(result) > 3)
                if (said or telling) and not _is_named(task, path):
                    return f"{path} gives away what {output} is to hold."
            if same and await self._solved_without(same):
                return f"{same[0]} is a copy of what {output} is to hold."
            if output not in files and (teller := await self._states(result, holders)):
                return f"{teller} states the number that {output} is to hold."
        return ""

    async def _states(self, result: bytes, holders: dict[str, bytes]) -> str:
        """What gives away a number that the solution works out without being told or reading it."""
        task, number = self.task, result.decode(errors="replace")
        texts = {"The instruction": task.instruction} | {
            path: data.decode(errors="replace")
            for path, data in holders.items()
            if not _is_named(task, path)
        }
        teller = next((name for name, text in texts.items() if states(text, number)), "")
        if not teller or any(result in data for data in _contents(task.solution).values()):
            return ""
        return teller if await self._solved_without(list(holders)) else ""

    async def _guessed_leak(self) -> str:
        """Submits the words and files that look like answers, and the verifier's own files."""
        task, hidden = self.task, set(_contents(self.task.tests).values())
        suspects = [
            (f"{word!r} from the instruction", f"{word}\n".encode())
            for word in announced(task.instruction)
        ]
        suspects += [
            (f"a copy of {path}", data)
            for path, data in _contents(task.files).items()
            if (_TELLING.search(path) or data in hidden) and not _is_named(task, path)
        ]
        for what, data in suspects[:_SUBMITTED]:
            files = dict.fromkeys(_to_write(task), File(data))
            if files and await self._accepts(_with_files(task.files, files), what):
                return f"Submitting {what} passes."
        return ""

    async def _solved_without(self, paths: list[str]) -> bool:
        rest = {path: file for path, file in self.task.files.items() if path not in paths}
        return await _passes(replace(self.task, files=rest), self.task, self.settings)

    async def _accepts(self, tree: Tree, what: str) -> bool:
        """Whether the verifier passes files that should fail. Such a pass has to repeat."""
        verdict = await self._verify(tree, what, 1)
        if verdict.score >= 1:
            await self._verify(tree, what, 2 * self.repeats, verdict)
        return verdict.score >= 1

    async def _verify(
        self, tree: Tree, what: str, times: int, first: Verdict | None = None
    ) -> Verdict:
        """The verdict, which must be the same that many times, and the same as `first`."""
        for _ in range(times):
            try:
                verdict = await verify(self.task, tree, self.settings)
            except VerifierError as error:
                check_fault(self.task, error, self.settings)
                raise _BrokenError("crash", one_line(f"After {what}: {error}")) from None
            first = first or verdict
            if abs(verdict.score - first.score) > 1e-6:
                scores = f"{first.score:g} and then {verdict.score:g}"
                raise _BrokenError("flaky", one_line(f"The state after {what} scores {scores}."))
        assert first
        return first


def _unsolved(ran: ShellResult, verdict: Verdict) -> Finding:
    opening, printed = f"The reference solution scores {verdict.score:g}.", ran.output
    if line := next(filter(_NO_FILE.search, printed.splitlines()), ""):
        return Finding(Label.ENV_MISMATCH, "solution", one_line(f"{opening} {line}"))
    if ran.status != 0:
        end = how_it_failed(ran)
        return Finding(Label.OTHER, "solution", one_line(f"{opening} It {end}. {printed}"))
    unmet = ", ".join(name for name, holds in verdict.checks.items() if not holds)
    cause = f"It fails the checks: {unmet}." if unmet else verdict.output
    return Finding(Label.VERIFIER_MISMATCH, "solution", one_line(f"{opening} {cause}"))


def _contents(tree: Tree) -> dict[str, bytes]:
    return {path: file.content for path, file in tree.items() if file.kind == "file"}


def _is_named(task: TerminalTask, path: str) -> bool:
    """Whether the instruction names the file, by its whole path or by its last part alone."""
    tails = {path, posixpath.relpath(path, task.workdir), posixpath.basename(path)}
    named = "|".join(map(re.escape, tails))
    return bool(re.search(rf"(?<![\w/.-])(?:\./)?(?:{named})(?![\w-]|\.\w)", task.instruction))


def _written(task: TerminalTask, solved: Tree) -> dict[str, bytes]:
    """The files that a solution changed. If the instruction names some, the rest are scratch."""
    before = _contents(task.files)
    changed = {path: data for path, data in _contents(solved).items() if before.get(path) != data}
    return {path: data for path, data in changed.items() if _is_named(task, path)} or changed


def _to_write(task: TerminalTask) -> list[str]:
    """Without a solution: the files that the instruction names, and that are not there yet."""
    return list(dict.fromkeys(path for path, _ in _absent(task, task.files)))


def _missing_inputs(task: TerminalTask, solved: Tree) -> list[str]:
    """Files that the instruction says to read from, which neither it nor its solution provides."""
    absent = _absent(task, {**task.files, **solved})
    return [path for path, at in absent if _READ.search(task.instruction[max(0, at - 30) : at])]


def _absent(task: TerminalTask, tree: Tree) -> Iterator[tuple[str, int]]:
    """The files in the working folder that the instruction names and `tree` lacks, and where."""
    names = set(map(posixpath.basename, tree))
    for named in _PATH.finditer(task.instruction):
        path = posixpath.normpath(posixpath.join(task.workdir, named[0]))
        quoted = task.instruction[named.start() - 1 : named.start()] == "`"
        bare = not named[0].startswith("/")  # It may be in any folder, or no file at all: Node.js.
        if bare and (named[0] in names or not (quoted or posixpath.splitext(path)[1] in _DATA)):
            continue
        if path not in tree and path.startswith(f"{task.workdir.rstrip('/')}/"):
            yield path, named.start()


def _wrong_outputs(
    outputs: Mapping[str, bytes], task: TerminalTask
) -> Iterator[tuple[str, str, Tree]]:
    """Wrong versions of the outputs, each as a probe's name, a description and the files."""
    for probe, words, data in (
        ("empty", "nothing", b""),
        ("junk", "junk", _JUNK),
        ("constant", "0", b"0\n"),
    ):
        if wrong := {p: File(data) for p in outputs if outputs[p].strip() != data.strip()}:
            yield probe, words, wrong
    if all(path not in task.files and posixpath.splitext(path)[1] in _DATA for path in outputs):
        altered = {path: _altered(data) for path, data in outputs.items()}
        if wrong := {path: File(data) for path, data in altered.items() if data != outputs[path]}:
            yield "near miss", "wrong values in the right form", wrong
        if all(data.strip().isdigit() for data in outputs.values()):
            longer = {path: File(data.strip() + b"7\n") for path, data in outputs.items()}
            yield "near miss", "a number with one digit too many", longer
        if len(wrong) == len(outputs) > 1 and all(_is_named(task, path) for path in outputs):
            for path in list(outputs)[:_ALONE]:  # With a program among them, it may write the rest.
                yield "unchecked file", "junk", {path: File(_JUNK)}


def _altered(data: bytes) -> bytes:
    if data.startswith(b"#!"):  # In a program, a digit may be of no consequence.
        return data
    numbers = data.translate(_DIGITS)
    return numbers if numbers != data else data.translate(_LETTERS)


def _with_files(tree: Tree, files: Tree) -> Tree:
    """The tree with these files, and the folders that they need."""
    folders = {}
    for path in files:
        while (path := posixpath.dirname(path)) != "/":
            folders[path] = File(b"", "folder", 0o755)
    return dict(sorted({**folders, **tree, **files}.items()))
