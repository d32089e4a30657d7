"""Writes the index: bm25s's matrix of scores, its sorted terms, and the passages.

`BM25.index` gives the same scores, but takes its corpus as lists of lists and works through them
one at a time. Here the words of all passages are one array.
"""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from harness_jax.tasks.retrieval.library import BM25
from harness_jax.tasks.retrieval.texts import write_texts
from harness_jax.tasks.retrieval.words import stems, words
from harness_jax.tasks.task import Passage

FORMAT = 1  # Raise it whenever the same source would be saved differently.
K1, B = 0.9, 0.4


class NoWordsError(Exception):
    """No query could find any of the passages."""


def write_index(folder: Path, passages: Iterable[Passage]) -> None:
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    tokens, ends = array("i"), array("q", [0])

    def titles_and_texts() -> Iterator[str]:
        for passage in passages:
            tokens.extend(map(numbers.__getitem__, words(str(passage))))
            ends.append(len(tokens))
            yield from (passage.title, passage.text)

    write_texts(folder / "passages", titles_and_texts())
    if not tokens:
        raise NoWordsError
    terms, term_of_word = np.unique(np.array(stems(numbers), dtype="T"), return_inverse=True)
    write_texts(folder / "terms", terms)
    counts = _counts(term_of_word.astype(np.int32)[tokens], np.asarray(ends), len(terms))
    _scorer(counts, lengths=np.diff(ends)).save(folder)


def _counts(tokens: np.ndarray, ends: np.ndarray, terms: int) -> sparse.csc_matrix:
    """[passages, terms]. Passage i is `tokens[ends[i]:ends[i + 1]]`."""
    ones = np.ones(len(tokens), np.float32)
    counts = sparse.csr_matrix((ones, tokens, ends), shape=(len(ends) - 1, terms)).tocsc()
    counts.sum_duplicates()
    return counts


def _scorer(counts: sparse.csc_matrix, lengths: np.ndarray) -> BM25:
    """Lucene's BM25: idf * count / (count + k1 * (1 - b + b * length / mean length))."""
    holders = np.diff(counts.indptr)
    idf = np.log1p((len(lengths) - holders + 0.5) / (holders + 0.5)).astype(np.float32)
    saturation = (K1 * (1 - B + B * lengths / lengths.mean())).astype(np.float32)
    scores = counts.data
    scores /= scores + saturation[counts.indices]
    scores *= np.repeat(idf, holders)
    scorer = BM25(k1=K1, b=B, method="lucene")
    scorer.vocab_dict, scorer.nonoccurrence_array = {}, None  # Our terms are memory-mapped.
    scorer.scores = {
        "data": scores,
        "indices": counts.indices,
        "indptr": counts.indptr,
        "num_docs": len(lengths),
    }
    return scorer
