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
from harness_jax.tasks import script_grader
from harness_jax.tasks.graders.confined import LIMITS, pack, to_grade
from harness_jax.tasks.graders.text import exact_match
from harness_jax.tasks.splits import GeneratorSplits
from harness_jax.tasks.task import DEFAULT_LIMIT, Grade, Question, Split

_ADVICE = (
    "Read files and import your own modules inside `questions`, and put what `grade` needs in "
    "each item."
)


class ScriptTask:
    """A task whose questions come from a Python file."""

    corpus = None

    def __init__(self, path: Path, description: str | None) -> None:
        self.name = path.name
        self._file = ScriptFile(path, "questions(seed, n)", "grade", _ADVICE)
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
        return await self._file.grade(sandbox, question, answer, question.item)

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

    def __init__(self, path: Path, defining: str, grader: str, advice: str) -> None:
        """`grader` names its grading function, and `advice` is for one that cannot run confined."""
        self.path, self._grader, self._advice = path.resolve(), grader, advice
        source = read_python(path, defining)
        self._script = f"task_{stable_hash(str(self.path), source):x}", str(self.path), source
        with self.running("loading it"):
            self.module = load_module(*self._script)
        self._packages = _installed_imports(source)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str, item: Any) -> Grade:
        """Calls the file's grader on `answer` and `item`, in the sandbox."""

        async def call(text: str) -> Result:
            function = f"{script_grader.__name__}:grade"
            arguments = self._script, self._grader, text, pack(item)
            return await sandbox.call(function, *arguments, limits=LIMITS, preload=self._packages)

        if not isinstance((result := await call(answer)).value, str):
            return to_grade(result)
        # It was denied something. If a harmless answer fares no better, every score would be 0.
        if isinstance(denied := (await call(question.expected or "")).value, str):
            raise InputError(f"{self.path} cannot grade in the sandbox: {denied}. {self._advice}")
        return to_grade(Result("error", detail=result.value))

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
