"""A task written in Python: `questions(seed, n)`, and optionally `grade` and `DESCRIPTION`."""

import functools
import itertools
import pickle
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks import grading
from harness_jax.tasks.script_file import ScriptFile
from harness_jax.tasks.splits import GeneratorSplits
from harness_jax.tasks.task import DEFAULT_LIMIT, Grade, Question, Split


class ScriptTask:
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

    def draw(self, split: Split, count: int, seed: int, index: int = 0) -> list[Question]:
        return self._splits.draw(split, count, seed, index)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        if not self.has_grader:
            return grading.exact_match(question, answer)
        mend = (
            "Read files and import your own modules inside `questions`, and put what `grade` "
            "needs in each item."
        )
        harmless = question.expected or ""
        return await self._file.grade(sandbox, "grade", answer, question.item, harmless, mend)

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
        if hasattr(self._module, "grade"):
            with self._file.running("pickling an item for `grade`"):
                pickle.dumps(item)
        elif answer is None:
            raise InputError(
                f"{self._path}: an item has no `answer`. Add one, or define grade(answer, item)."
            )
        return Question(item["question"], None if answer is None else str(answer), item)
