"""A task written in Python: `questions(seed, n)`, and optionally `grade` and `DESCRIPTION`."""

import ast
import contextlib
import functools
import itertools
import pickle
import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness_jax.chat import stable_hash
from harness_jax.errors import InputError
from harness_jax.formats.text import load_module, read_python
from harness_jax.sandbox.pool import Sandbox
from harness_jax.sandbox.process import Result
from harness_jax.tasks.graders.confined import LIMITS, call_function, pack, to_grade
from harness_jax.tasks.graders.text import exact_match
from harness_jax.tasks.splits import GeneratorSplits
from harness_jax.tasks.task import DEFAULT_LIMIT, Grade, Question, Split


class ScriptTask:
    """A task whose questions come from a Python file."""

    corpus = None

    def __init__(self, path: Path, description: str | None) -> None:
        self.name = path.name
        self._file = ScriptFile(path, defining="questions(seed, n)")
        self._path, self._module = self._file.path, self._file.module
        self.has_grader = hasattr(self._module, "grade")
        self._splits = GeneratorSplits(self.name, self._shuffled)
        own_description = getattr(self._module, "DESCRIPTION", "Answer each question.")
        self.description = description or str(own_description).strip()
        self.questions(1, seed=0)  # A mistake should show before any model loads.

    @functools.cached_property
    def multiline(self) -> bool:
        """Whether gold answers have several lines, by a sample."""
        return any("\n" in (each.expected or "").strip() for each in self.questions(20, seed=0))

    def questions(self, limit: int | None, seed: int) -> list[Question]:
        count = DEFAULT_LIMIT if limit is None else limit
        call = f"questions({seed}, {count})"
        with self._file.running(call):
            items = list(itertools.islice(self._module.questions(seed, count), count))
        if count and not items:
            raise InputError(f"{self._path}: {call} gave nothing. Return a list of dicts.")
        return [self._question(item) for item in items]

    def sample(self, split: Split, count: int, seed: int, index: int = 0) -> list[Question]:
        return self._splits.sample(split, count, seed, index)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        if not self.has_grader:
            return exact_match(question, answer)
        advice = (
            "Read files and import your own modules inside `questions`, and put what `grade` "
            "needs in each item."
        )
        harmless = question.expected or ""
        return await self._file.grade(sandbox, "grade", answer, question.item, harmless, advice)

    def _shuffled(self, seed: int, count: int) -> list[Question]:
        questions = self.questions(count, seed)
        random.Random(seed).shuffle(questions)  # Samples differ even if the file ignores its seed.
        return questions

    def _question(self, item: Any) -> Question:
        if not isinstance(item, Mapping) or not isinstance(item.get("question"), str):
            raise InputError(
                f"{self._path}: `questions` gave {item!r:.80}. "
                'Return a list of {"question": "...", "answer": "..."}.'
            )
        answer = item.get("answer")
        if self.has_grader:
            with self._file.running("pickling an item for `grade`"):
                pickle.dumps(item)
        elif answer is None:
            raise InputError(
                f"{self._path}: an item has no `answer`. Add one, or define grade(answer, item)."
            )
        return Question(item["question"], None if answer is None else str(answer), item)


class ScriptFile:
    """A user's Python file. It is loaded here, and grades answers only in the sandbox."""

    def __init__(self, path: Path, defining: str) -> None:
        self.path = path.resolve()
        source = read_python(path, defining)
        self._script = f"task_{stable_hash(str(self.path), source):x}", str(self.path), source
        with self.running("loading it"):
            self.module = load_module(*self._script)
        self._packages = _installed_imports(source)

    async def grade(
        self, sandbox: Sandbox, name: str, answer: str, item: Any, harmless: str, advice: str
    ) -> Grade:
        """Calls `name(answer, item)` confined. `advice` is for a file that cannot run there."""
        result = await self._confined(sandbox, name, answer, item)
        if not isinstance(result.value, str):
            return to_grade(result)
        # It was denied something. If a harmless answer fares no better, every score would be 0.
        control = await self._confined(sandbox, name, harmless, item)
        if isinstance(control.value, str):
            raise InputError(f"{self.path} cannot grade in the sandbox: {control.value}. {advice}")
        return to_grade(Result("error", detail=result.value))

    async def _confined(self, sandbox: Sandbox, name: str, answer: str, item: Any) -> Result:
        return await sandbox.call(
            f"{call_function.__module__}:call_function",
            self._script,
            name,
            answer,
            pack(item),
            limits=LIMITS,
            preload=self._packages,
        )

    @contextlib.contextmanager
    def running(self, what: str) -> Iterator[None]:
        """Lets the file import its neighbours and print, and names the line where it fails."""
        sys.path.append(str(self.path.parent))
        try:
            with contextlib.redirect_stdout(sys.stderr):  # stdout carries the command's result.
                yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            where = f"{self.path}, line {lines[-1]}" if lines else self.path
            raise InputError(f"{where}: {what} raised {error!r}. Fix the file.") from error
        finally:
            sys.path.remove(str(self.path.parent))


def _installed_imports(source: str) -> tuple[str, ...]:
    """The installed packages that a loaded file imports at its top, which the sandbox must open."""
    names = set()
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            names |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names.add(statement.module)
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in sorted(names)}
    return tuple(name for name, file in files.items() if "-packages/" in file)
