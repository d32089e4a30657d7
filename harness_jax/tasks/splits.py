"""Disjoint feedback, scoring and held-out questions, from a fixed list or from a generator."""

import functools
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from harness_jax.chat import address
from harness_jax.errors import InputError
from harness_jax.tasks.task import Question, Split

GIVEN = {  # What a split column may say.
    **{name: name for name in ("feedback", "scoring", "heldout", "train")},
    **dict.fromkeys(("validation", "valid", "val", "dev"), "scoring"),
    "test": "heldout",
}

_SPLITS: tuple[Split, ...] = ("heldout", "scoring", "feedback")
_FIRST_BATCH = 128


class ListSplits:
    """A seeded shuffle into about 20% feedback, 40% scoring and 40% held-out.

    A question's `item` may hold its `stratum`, a given `split`, and the `inputs` of its text.
    """

    def __init__(self, name: str, questions: Sequence[Question], stratified: bool = True) -> None:
        self._name, self._questions, self._stratified = name, questions, stratified
        self._dealt = functools.lru_cache(4)(self._deal)

    def draw(self, split: Split, count: int, seed: int, index: int) -> list[Question]:
        questions = self._dealt(seed)[split].copy()
        luck = random.Random(address(seed, split, index))
        luck.shuffle(questions)
        order = self._spread([_stratum(question) for question in questions], luck.random)
        return [questions[n] for n in order[:count]]

    def of_each(self, seed: int) -> list[Split]:
        """The split of every question, in their order."""
        splits = {_alike(q): split for split, some in self._dealt(seed).items() for q in some}
        return [splits[_alike(question)] for question in self._questions]

    def _deal(self, seed: int) -> dict[Split, list[Question]]:
        groups = self._groups()
        random.Random(address(seed)).shuffle(groups)
        splits: list[Any] = [group[0].item.get("split") for group in groups]
        if not any(splits):
            first = max(1, round(len(groups) / 5))
            self._cut(groups, splits, None, first, (first + len(groups)) // 2)
        else:  # Beside a scoring split, `train` is feedback. Without one, it is both.
            train = splits.count("train")
            first = train if "scoring" in splits else max(1, round(train / 3))
            self._cut(groups, splits, "train", first, train)
        dealt: dict[Split, list[Question]] = {split: [] for split in _SPLITS}
        for group, split in zip(groups, splits, strict=True):
            dealt[split] += group
        if empty := [split for split in _SPLITS if not dealt[split]]:
            raise InputError(f"{self._name} gives no row to {empty[0]}. Mend its split column.")
        return dealt

    def _cut(
        self, groups: list[list[Question]], splits: list[Any], mark: object, first: int, second: int
    ) -> None:
        """Of the groups whose split is `mark`, `first` are feedback, and up to `second` scoring."""
        free = [n for n, split in enumerate(splits) if split == mark]
        order = self._spread([min(map(_stratum, groups[n])) for n in free], lambda: 0.5)
        for rank, n in enumerate(order):
            split = "feedback" if rank < first else "scoring" if rank < second else "heldout"
            splits[free[n]] = split

    def _spread(self, strata: list[str], offset: Callable[[], float]) -> list[int]:
        """An order that spreads each stratum evenly, so that every slice of it is stratified."""
        sizes, members = Counter(strata), defaultdict(list)
        for n, stratum in enumerate(strata):
            members[stratum if self._stratified and sizes[stratum] > 1 else None].append(n)
        places: dict[int, float] = {}
        for some in members.values():
            start = offset()
            places |= {n: (rank + start) / len(some) for rank, n in enumerate(some)}
        return sorted(places, key=places.__getitem__)

    def _groups(self) -> list[list[Question]]:
        """The different texts of each wording, in an order that the rows' does not decide."""
        alike: dict[str, dict[str, Question]] = {}
        for question in self._questions:
            group = alike.setdefault(_alike(question), {})
            first = next(iter(group.values()), question)
            if first.item.get("split") != question.item.get("split"):
                raise InputError(
                    f"{self._name}: {first.item['place']} and {question.item['place']} ask the "
                    "same in different splits. Move or remove one."
                )
            group.setdefault(question.text, question)
        if len(alike) < len(_SPLITS):
            raise InputError(
                f"{self._name} needs at least 3 rows with different questions (feedback, scoring "
                f"and held-out), and has {len(alike)}. Add rows."
            )
        return [list(alike[words].values()) for words in sorted(alike)]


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
    return folded(question.text)


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _alike(question: Question) -> str:
    return "\n".join(map(folded, question.item.get("inputs") or [question.text]))


def _stratum(question: Question) -> str:
    return question.item.get("stratum", "")
