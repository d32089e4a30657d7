"""Disjoint feedback, scoring and held-out questions, from a fixed list or from a generator."""

import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from harness_jax.chat import address
from harness_jax.errors import InputError
from harness_jax.tasks.task import Question, Split

_SPLITS: tuple[Split, ...] = ("heldout", "scoring", "feedback")
_FIRST_BATCH = 128


class ListSplits:
    """A seeded shuffle into about 20% feedback, 40% scoring and 40% held-out."""

    def __init__(self, name: str, questions: Sequence[Question]) -> None:
        self._name = name
        alike: dict[str, dict[str, Question]] = {}
        for question in questions:
            alike.setdefault(wording(question), {}).setdefault(question.text, question)
        self._groups = [list(alike[words].values()) for words in sorted(alike)]

    def draw(self, split: Split, count: int, seed: int, index: int) -> list[Question]:
        if len(self._groups) < len(_SPLITS):
            raise InputError(
                f"{self._name} needs at least 3 rows with different questions (feedback, scoring "
                f"and held-out), and has {len(self._groups)}. Add rows."
            )
        groups = self._groups.copy()
        random.Random(address(seed)).shuffle(groups)
        first = max(1, round(len(groups) / 5))
        second = (first + len(groups)) // 2
        part = {"feedback": slice(first), "scoring": slice(first, second)}
        questions = list(itertools.chain(*groups[part.get(split, slice(second, None))]))
        random.Random(address(seed, split, index)).shuffle(questions)
        return questions[:count]


class GeneratorSplits:
    """A hash of its wording gives each question a split for good, whatever the seed.

    Separate seeds would not do: generators repeat themselves, and neighbouring seeds overlap.
    `generate(seed, n)` yields up to n questions.
    """

    def __init__(self, name: str, generate: Callable[[int, int], Iterable[Question]]) -> None:
        self._name, self._generate = name, generate

    def draw(self, split: Split, count: int, seed: int, index: int) -> list[Question]:
        stream = self._distinct(address(seed, split, index))
        questions = list(itertools.islice((q for q in stream if self._split(q) == split), count))
        if count and not questions:
            raise InputError(
                f"{self._name} has too few different questions to spare one for {split}. "
                "Choose a task, or settings, with at least 3."
            )
        return questions

    def _split(self, question: Question) -> Split:
        words = wording(question)
        return self._dealt.get(words) or _SPLITS[address(words) % len(_SPLITS)]

    @functools.cached_property
    def _dealt(self) -> dict[str, Split]:
        """One question for each split, since a hash could leave a small family's split empty."""
        return dict(zip(map(wording, self._distinct(0)), _SPLITS, strict=False))

    def _distinct(self, key: int) -> Iterator[Question]:
        """Ends once a whole batch brings nothing new. Batches grow, in case seeds are ignored."""
        seen: set[str] = set()
        for batch in itertools.count():
            known = len(seen)
            # Generators hand their seed, plus an index, to NumPy, which takes 32 bits.
            for question in self._generate(address(key, batch) % 2**31, _FIRST_BATCH << batch):
                if question.text not in seen:
                    seen.add(question.text)
                    yield question
            if len(seen) == known:
                return


def wording(question: Question) -> str:
    """Questions that differ only in case or spacing would give each other away."""
    return " ".join(question.text.casefold().split())
