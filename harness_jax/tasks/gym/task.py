"""A Reasoning Gym family as a task."""

from collections.abc import Iterator

from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks import grading
from harness_jax.tasks.gym import generator, settings
from harness_jax.tasks.splits import GeneratorSplits
from harness_jax.tasks.task import DEFAULT_LIMIT, Grade, Question, Split


class GymTask:
    """`spec` is `FAMILY` or `FAMILY?key=value&key=value`."""

    corpus = None

    def __init__(self, spec: str, description: str | None) -> None:
        self.name = f"gym:{spec}"
        self._family, self._settings = settings.parse(spec)
        self.description = description or (
            f"Reasoning Gym's {self._family.replace('_', ' ')} questions. "
            "The grader reads the returned string as the final answer."
        )
        self._splits = GeneratorSplits(self.name, self._generate)
        next(self._generate(0, 128))  # Some settings pass their check and then yield nothing.

    def questions(self, limit: int | None, seed: int) -> list[Question]:
        return self.draw("heldout", DEFAULT_LIMIT if limit is None else limit, seed)

    def draw(self, split: Split, count: int, seed: int, index: int = 0) -> list[Question]:
        return self._splits.draw(split, count, seed, index)

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        result = await sandbox.call(
            "harness_jax.tasks.gym.scorer:score",
            self._family,
            answer,
            grading.pack((self._settings, question.item)),
            limits=grading.LIMITS,
        )
        return grading.to_grade(result)

    def _generate(self, seed: int, count: int) -> Iterator[Question]:
        for entry in generator.entries(self._family, self._settings, seed, count):
            answer = entry["answer"]
            yield Question(entry["question"], None if answer is None else str(answer), entry)
