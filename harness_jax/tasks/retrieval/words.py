"""From text to terms, as `bm25s.tokenize` does with English stop words and stemming."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

import Stemmer

from harness_jax.tasks.retrieval.library import STOPWORDS_EN

_WORD = re.compile(r"\w\w+")
_STOP_WORDS = frozenset(STOPWORDS_EN)


def words(text: str) -> Iterator[str]:
    found = _WORD.findall(unicodedata.normalize("NFC", text).lower())
    return itertools.filterfalse(_STOP_WORDS.__contains__, found)


def stems(words: Iterable[str]) -> list[str]:
    return Stemmer.Stemmer("english", 0).stemWords(list(words))  # Threads cannot share one.
