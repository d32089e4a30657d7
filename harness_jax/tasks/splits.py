"""Disjoint feedback, scoring and held-out questions, from a fixed list or from a generator."""

import functools
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from harness_jax.chat import stable_hash
from harness_jax.errors import InputError
from harness_jax.formats.records import log_remarks
from harness_jax.tasks.duplicates import duplicate_groups
from harness_jax.tasks.task import Question, Split

GIVEN = {  # What a split column may say.
    **{name: name for name in ("feedback", "scoring", "heldout", "train")},
    **dict.fromkeys(("validation", "valid", "val", "dev"), "scoring"),
    "test": "heldout",
}

_SPLITS: tuple[Split, ...] = ("heldout", "scoring", "feedback")
_NAMES: dict[Split, str] = {"heldout": "held-out", "scoring": "scoring"}
_FIRST_BATCH = 128

Rule = Literal["grouped", "stratified"]
"""How rows are split. `grouped` keeps near-duplicates together.

`stratified` joins only questions that differ in case or spacing. Runs of release 3d5bb96 keep it.
"""

_Group = list[Question]
_Rows = dict[Split, list[Question]]


class _Assignment(NamedTuple):
    rows: _Rows
    usable: _Rows


class ListSplits:
    """Splits a fixed list by a seeded shuffle: about 20% feedback, 40% scoring, 40% held-out.

    Near-duplicates stay together. A question's `item` may hold its `stratum`, a given `split`, and
    the `inputs` of its text.
    """

    def __init__(self, name: str, questions: Sequence[Question]) -> None:
        self._name, self._questions = name, questions
        self._rule: Rule = "grouped"
        self._dealt = functools.lru_cache(4)(self._assign)
        self.fixed_seed: int | None = None  # If set, it deals the rows, whatever seed samples them.

    def use(self, rule: Rule) -> None:
        if rule != self._rule:
            self._rule = rule
            self._dealt.cache_clear()

    @functools.cached_property
    def duplicates(self) -> dict[str, int]:
        """Each question's group of near-duplicates, by its text."""
        return duplicate_groups(self._questions)

    def sample(self, split: Split, count: int, seed: int, index: int) -> list[Question]:
        questions = self.usable(split, seed).copy()
        if not questions:
            raise InputError(
                f"{self._name}: every held-out row has a near-duplicate in another split, so none "
                "can test a harness. Fix the split column, or leave --split_column out."
            )
        rng = random.Random(stable_hash(seed, split, index))
        rng.shuffle(questions)
        order = _spread([_stratum(question) for question in questions], rng.random)
        return [questions[n] for n in order[:count]]

    def rows(self, split: Split, seed: int) -> list[Question]:
        """All the different questions of a split."""
        return self._assigned(seed).rows[split]

    def usable(self, split: Split, seed: int) -> list[Question]:
        """The questions that can be sampled: all but near-duplicates of an earlier split's."""
        return self._assigned(seed).usable[split]

    def of_each(self, seed: int) -> list[Split]:
        """The split of every question, in their order."""
        splits = {_alike(q): split for split in _SPLITS for q in self.rows(split, seed)}
        return [splits[_alike(question)] for question in self._questions]

    def _assigned(self, seed: int) -> _Assignment:
        return self._dealt(seed if self.fixed_seed is None else self.fixed_seed)

    def _assign(self, seed: int) -> _Assignment:
        groups = self._groups()
        random.Random(stable_hash(seed)).shuffle(groups)
        given: dict[str | None, list[_Group]] = defaultdict(list)
        for group in groups:
            given[group[0].item.get("split")].append(group)
        free = given[None] or given["train"]
        total = sum(map(self._size, free))
        if given[None]:
            feedback = max(1, round(total / 5))
            scoring = (total - feedback) // 2
        else:  # Beside a scoring split, `train` is feedback. Without one, it is both.
            feedback = total if given["scoring"] else min(max(1, round(total / 3)), total)
            scoring = total - feedback
        heldout = total - feedback - scoring
        room: dict[Split, float] = {"feedback": feedback, "scoring": scoring, "heldout": heldout}
        places = iter(self._cut(free, room))
        rows: _Rows = {split: [] for split in _SPLITS}
        for group in groups:
            split = group[0].item.get("split")
            rows[split if split in rows else next(places)] += group
        if empty := [split for split in _SPLITS if not rows[split]]:
            raise InputError(f"{self._name} gives no row to {empty[0]}. Fix its split column.")
        usable = self._without_duplicates(rows) if self._rule == "grouped" else rows
        return _Assignment(rows, usable)

    def _cut(self, groups: list[_Group], room: dict[Split, float]) -> list[Split]:
        """The split of each group. `room` is how many rows each split should get."""
        sizes = [self._size(group) for group in groups]
        room = {split: rows for split, rows in room.items() if rows}
        places: dict[int, Split] = {}
        # A large group goes first to where it fits best, and the rest share what room is left.
        bar = max(sum(sizes) / 10, 2 * sum(sizes) / max(len(sizes), 1))
        for n in sorted((n for n, size in enumerate(sizes) if size > bar), key=lambda n: -sizes[n]):
            places[n] = max(room, key=room.__getitem__)
            room[places[n]] -= sizes[n]
        spare = sum(rows for rows in room.values() if rows > 0)
        room = {split: rows * sum(room.values()) / spare for split, rows in room.items()}
        empty = [split for split in room if split not in places.values()]
        for n in _spread([min(map(_stratum, group)) for group in groups], lambda: 0.5):
            if n not in places:
                needed = empty if len(empty) >= len(groups) - len(places) else []
                fits = [split for split, rows in room.items() if rows >= sizes[n] / 2]
                places[n] = split = next(iter(needed or fits), max(room, key=room.__getitem__))
                room[split] -= sizes[n]
                empty = [each for each in empty if each != split]
        return [places[n] for n in range(len(groups))]

    def _size(self, group: _Group) -> int:
        return len(group) if self._rule == "grouped" else 1

    def _without_duplicates(self, rows: _Rows) -> _Rows:
        """The rows without near-duplicates of an earlier split, which given splits may have."""
        usable, earlier = {}, set[int]()
        for split in reversed(_SPLITS):
            usable[split] = [q for q in rows[split] if self.duplicates[q.text] not in earlier]
            earlier |= {self.duplicates[question.text] for question in rows[split]}
        usable["scoring"] = usable["scoring"] or rows["scoring"]  # They only choose a harness.
        remark = "rows left out, as near-duplicates of rows in another split: {}"
        lost = {f"{name} {remark}": len(rows[s]) - len(usable[s]) for s, name in _NAMES.items()}
        log_remarks(self._name, lost)
        return usable

    def _groups(self) -> list[_Group]:
        """The texts that must share a split, in an order that the rows' does not decide."""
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
        groups: dict[object, _Group] = defaultdict(list)
        for words in sorted(alike):
            some = list(alike[words].values())
            if self._rule == "grouped":
                some.sort(key=lambda question: question.text)
                groups[self.duplicates[some[0].text], some[0].item.get("split")] += some
            else:
                groups[words] = some
        if len(groups) < len(_SPLITS):
            raise InputError(
                f"{self._name} needs at least 3 rows with different questions (feedback, scoring "
                f"and held-out), and has {len(groups)}. Near-duplicates count once. Add rows."
            )
        return list(groups.values())


class GeneratorSplits:
    """Splits a generator's questions by a hash of their wording, whatever the seed.

    Separate seeds would not do: generators repeat themselves, and neighbouring seeds overlap.
    `generate(seed, n)` yields up to n questions.
    """

    def __init__(self, name: str, generate: Callable[[int, int], Iterable[Question]]) -> None:
        self._name, self._generate = name, generate

    def sample(self, split: Split, count: int, seed: int, index: int) -> list[Question]:
        stream = self._distinct(stable_hash(seed, split, index))
        questions = list(itertools.islice((q for q in stream if self._split(q) == split), count))
        if count and not questions:
            raise InputError(
                f"{self._name} has too few different questions to spare one for {split}. "
                "Choose a task, or settings, with at least 3."
            )
        return questions

    def _split(self, question: Question) -> Split:
        words = wording(question)
        return self._assigned.get(words) or _SPLITS[stable_hash(words) % len(_SPLITS)]

    @functools.cached_property
    def _assigned(self) -> dict[str, Split]:
        """One question for each split, since a hash could leave a small family's split empty."""
        return dict(zip(map(wording, self._distinct(0)), _SPLITS, strict=False))

    def _distinct(self, key: int) -> Iterator[Question]:
        """New questions, until a batch has none. Batches grow, in case seeds are ignored."""
        seen: set[str] = set()
        for batch in itertools.count():
            known = len(seen)
            # Generators hand their seed, plus an index, to NumPy, which takes 32 bits.
            for question in self._generate(stable_hash(key, batch) % 2**31, _FIRST_BATCH << batch):
                if question.text not in seen:
                    seen.add(question.text)
                    yield question
            if len(seen) == known:
                return


def wording(question: Question) -> str:
    """The text by which questions are the same: without regard to case or spacing."""
    return folded(question.text)


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _spread(strata: list[str], offset: Callable[[], float]) -> list[int]:
    """An order that spreads each stratum evenly, so that every slice of it is stratified."""
    sizes, members = Counter(strata), defaultdict(list)
    for n, stratum in enumerate(strata):
        members[stratum if sizes[stratum] > 1 else None].append(n)
    places: dict[int, float] = {}
    for some in members.values():
        start = offset()
        places |= {n: (rank + start) / len(some) for rank, n in enumerate(some)}
    return sorted(places, key=places.__getitem__)


def _alike(question: Question) -> str:
    return "\n".join(map(folded, question.item.get("inputs") or [question.text]))


def _stratum(question: Question) -> str:
    return question.item.get("stratum", "")
