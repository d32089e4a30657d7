"""Searches a saved index. All of it is memory-mapped, so processes share one copy."""

import asyncio
import bisect
import html
import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from harness_jax.tasks.retrieval.library import BM25
from harness_jax.tasks.retrieval.texts import Texts
from harness_jax.tasks.retrieval.words import stems, words
from harness_jax.tasks.task import Passage

MAX_QUERY_CHARS = 20_000
MAX_QUERY_WORDS = 512  # Stop words apart.

_BLOCK = 1024
# The loop's own threads also look up endpoints' addresses, which must not queue behind searches.
_THREADS = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "search")


class Index:
    """`pooled` says that it holds the questions' own paragraphs, whose titles may repeat."""

    def __init__(self, folder: Path, *, pooled: bool) -> None:
        self._scorer = BM25.load(folder, mmap=True, load_vocab=False)
        self._terms, self._passages = Texts(folder / "terms"), Texts(folder / "passages")
        self._pooled = pooled

    def __len__(self) -> int:
        return len(self._passages) // 2

    async def search(self, query: str, k: int) -> list[Passage]:
        """Only passages that share a term with the query. Of equals, the earlier comes first."""
        return await asyncio.get_running_loop().run_in_executor(_THREADS, self._search, query, k)

    def same(self, found: Passage, supporting: Passage) -> bool:
        if not found.title or not supporting.title:
            return found.text.split() == supporting.text.split()
        if self._pooled and supporting.text:
            return found == supporting
        return _plain(found.title) == _plain(supporting.title)

    def held(self, documents: Iterable[Passage]) -> set[Passage]:
        """Those of the `documents` that some passage counts as. It takes one pass over them all."""
        by_title, by_text = defaultdict(list), defaultdict(list)
        for document in set(documents):
            by_title[_plain(document.title)].append(document)
            by_text[" ".join(document.text.split())].append(document)
        held: set[Passage] = set()
        for number in range(len(self)):
            title = self._passages[2 * number]
            alike = by_title.get(_plain(title), []) if title else []
            if not title or "" in by_title:  # Without a title, the text decides.
                alike = alike + by_text.get(" ".join(self._passage(number).text.split()), [])
            held.update(each for each in alike if self.same(self._passage(number), each))
        return held

    def _passage(self, number: int) -> Passage:
        return Passage(self._passages[2 * number], self._passages[2 * number + 1])

    def _search(self, query: str, k: int) -> list[Passage]:
        terms = stems(itertools.islice(words(query[:MAX_QUERY_CHARS]), MAX_QUERY_WORDS))
        known = [number for number in map(self._number, terms) if number is not None]
        if not known or k < 1:
            return []
        best = _best(self._scorer.get_scores_from_ids(known), k)
        return list(map(self._passage, best))

    def _number(self, term: str) -> int | None:
        number = bisect.bisect_left(self._terms, term)
        return number if number < len(self._terms) and self._terms[number] == term else None


def _best(scores: np.ndarray, k: int) -> list[int]:
    """Sorts only what reaches the k-th highest of the blocks' peaks, as the best k all must."""
    peaks = np.sort(np.maximum.reduceat(scores, np.arange(0, len(scores), _BLOCK)))
    floor = peaks[-k] if k <= len(peaks) else 0
    contenders = np.flatnonzero(scores >= floor if floor else scores)
    return contenders[np.argsort(-scores[contenders], kind="stable")[:k]].tolist()


def _plain(title: str) -> str:
    """HotpotQA writes & as &amp;, and copies of Wikipedia differ in how they write accents."""
    return unicodedata.normalize("NFC", html.unescape(title))
