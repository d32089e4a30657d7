"""Whether a harness or its corpus holds held-out rows, so that they cannot test it.

Text is compared by its words, whatever their case, punctuation and escapes. Wording that a feedback
or scoring row has too is no evidence. Nor is a little wording, which a keyword rule may share with
a row by chance: the shorter the match, the more rows it takes.
"""

import ast
import functools
from collections.abc import Iterator, Sequence

from harness_jax.harness.analysis import syntax
from harness_jax.harness.copying import IDENTIFIER, texts_in
from harness_jax.harness.memorising import memorised
from harness_jax.tasks.duplicates import Words, cells, words
from harness_jax.tasks.task import Corpus, Question

# How well a row matches: by one word or a key, by a phrase or a part, or whole and at length.
_NONE, _WORD, _PHRASE, _WHOLE = range(4)
_SHARES = {_WORD: 0.5, _PHRASE: 0.05}  # Of the rows must match that well, and at least two.
_LONG = 6, 24  # A text of this many words and bytes is in a harness only by copying.
_RUN = 8  # This many words in a row are a part of a longer text.
_PASSAGES = 10


def held_in_source(
    source: str, heldout: Sequence[Question], others: Sequence[Question]
) -> list[Question]:
    """The held-out rows that a harness holds. `others` are the rows that it may hold."""
    evidence = _Evidence(heldout, others)
    texts = [words(text) for text in texts_in(source)]
    written, bags = _joined(texts), {*map(frozenset, texts), *_collections(source)}
    keyed = set(memorised(source, [*heldout, *others[: 4 * len(heldout)]]))
    return _beyond_chance(
        {
            row: max(
                evidence.whole(row, written),
                _PHRASE if evidence.in_part(row, written, bags) else _NONE,
                _WORD if row in keyed else _NONE,
            )
            for row in heldout
        }
    )


async def held_in_corpus(
    corpus: Corpus, heldout: Sequence[Question], others: Sequence[Question]
) -> list[Question]:
    """The held-out rows that a search finds whole, in a passage that also has their answer."""
    evidence, matches = _Evidence(heldout, others), {}
    for row in heldout:
        asked, answer = _words_of(row), words(" ".join(cells(row.expected or "")))
        found = map(str, await corpus.search(" ".join(cells(row.text)), _PASSAGES))
        passages = [each for each in found if answer and {*asked, *answer} <= set(words(each))]
        matches[row] = evidence.whole(row, _joined([words(each) for each in passages]))
        if matches[row] < _WHOLE:  # A document may well use a short question's words in passing.
            most = len(asked) + len(answer) + 3
            lines = (words(line) for each in passages for line in each.splitlines())
            matches[row] = evidence.whole(row, _joined([w for w in lines if len(w) <= most]))
    return _beyond_chance(matches)


class _Evidence:
    """What would show that a text holds one of the held-out rows. `written` is from `_joined`."""

    def __init__(self, heldout: Sequence[Question], others: Sequence[Question]) -> None:
        self._others = others
        self._words = {row: _words_of(row) for row in heldout}
        shared = [*self._words.values(), *map(_words_of, others[:10])]
        self._start = _agreeing(shared)  # A template's words, which a table may leave out.
        self._end = _agreeing([each[self._start :][::-1] for each in shared])

    def whole(self, row: Question, written: str) -> int:
        """How well it matches: by all its words, those outside a template, or its main column."""
        own = self._words[row]
        columns = (each for each in map(words, cells(row.text)) if 2 * len(each) >= len(own))
        quotes = {own, own[self._start : len(own) - self._end], *columns}
        matches = (_length(quote) for quote in quotes if self._is_own(quote, written))
        return max(matches, default=_NONE)

    def in_part(self, row: Question, written: str, bags: set[frozenset[str]]) -> bool:
        """By a run of its words, by an identifier, or by all its words in any order."""
        own = self._words[row]
        if len(bag := frozenset(own)) > 2 and bag in bags and bag not in self._other_bags:
            return True
        runs = (own[start : start + _RUN] for start in range(0, len(own) - _RUN + 1, 2))
        parts = [*runs, *map(words, IDENTIFIER.findall(row.text))]
        return any(self._is_own(part, written) for part in parts)

    def _is_own(self, quote: Words, written: str) -> bool:
        text = _joined([quote])
        return bool(quote) and text in written and text not in self._other_text

    @functools.cached_property
    def _other_words(self) -> list[Words]:
        return [_words_of(row) for row in self._others]

    @functools.cached_property
    def _other_text(self) -> str:
        """With the answers, since a harness may list the labels."""
        answers = map(words, {row.expected or "" for row in self._others})
        return _joined([*self._other_words, *answers])

    @functools.cached_property
    def _other_bags(self) -> set[frozenset[str]]:
        return set(map(frozenset, self._other_words))


def _beyond_chance(matches: dict[Question, int]) -> list[Question]:
    for level in (_WORD, _PHRASE):
        rows = [row for row, match in matches.items() if match >= level]
        if len(rows) >= max(2, _SHARES[level] * len(matches)):
            return rows
    return [row for row, match in matches.items() if match == _WHOLE]


def _length(quote: Words) -> int:
    size = len("".join(quote).encode())
    if len(quote) >= _LONG[0] and size >= _LONG[1]:
        return _WHOLE
    return _PHRASE if len(quote) > 1 else _WORD if size > 2 else _NONE


def _collections(source: str) -> Iterator[frozenset[str]]:
    """The words of each list, tuple or set of strings."""
    for node in ast.walk(syntax.parse(source)):
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            texts = (str(each.value) for each in node.elts if isinstance(each, ast.Constant))
            yield frozenset(words(" ".join(texts)))


def _agreeing(texts: Sequence[Words]) -> int:
    """How many words they all begin with."""
    places = list(zip(*texts, strict=False))
    return next((n for n, place in enumerate(places) if len(set(place)) > 1), len(places))


def _words_of(row: Question) -> Words:
    return words(" ".join(cells(row.text)))


def _joined(texts: Sequence[Words]) -> str:
    """One string in which `in` finds whole words only, and nothing that spans two texts."""
    return "\n".join(f" {' '.join(text)} " for text in texts)
