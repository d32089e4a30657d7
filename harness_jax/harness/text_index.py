"""TF-IDF vectors of texts in any script, for finding similar ones and for a linear classifier."""

import functools
import re
import threading
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from harness_jax.tasks.duplicates import cells
from harness_jax.tasks.graders.text import UNSPACED

_WORD = rf"[^\W{UNSPACED}]+|\S"  # In a script without spaces, each character is a word.
_LONGEST = 4000  # Characters that are read of one text.
_ALL_CHARS = 30_000_000  # Of all texts together. Beyond this, each is cut shorter.
_SPELLED_CHARS = 1_500_000  # Beyond this, words alone are features, and not their pieces.
_WEIGHTS = 20_000_000  # The most that a classifier may have: features times labels.
_KEPT_VECTORS = 1024  # Every candidate harness asks about the same questions.
_SHARPNESS = 5  # Turns margins into probabilities that were about right on eight public tasks.
_FITTING = threading.Lock()  # All threads share liblinear's random generator.


class TextIndex:
    """The TF-IDF vectors of some texts: word n-grams, and character n-grams if they are few."""

    def __init__(self, texts: Sequence[str], label_count: int) -> None:
        self._longest = min(_LONGEST, _ALL_CHARS // len(texts))
        texts = [*map(self._plain, texts)]
        small = sum(map(len, texts)) <= _SPELLED_CHARS
        shared = {
            "sublinear_tf": True,
            "dtype": np.float32,
            "max_features": _WEIGHTS // max(label_count, 40) // (1 + small),
        }
        self._vectorisers = [TfidfVectorizer(token_pattern=_WORD, ngram_range=(1, 2), **shared)]
        if small:
            pieces = {"analyzer": "char", "ngram_range": (3, 5), "preprocessor": _shape}
            self._vectorisers.append(TfidfVectorizer(**pieces, **shared))
        self.vectors = _joined([each.fit_transform(texts) for each in self._vectorisers])
        self._by_feature = self.vectors.T.tocsr()
        self.vector = functools.lru_cache(_KEPT_VECTORS)(self._vector)

    def _vector(self, text: str) -> sparse.csr_matrix:
        return _joined([each.transform([self._plain(text)]) for each in self._vectorisers])

    def nearest(self, text: str, k: int, among: Sequence[int]) -> list[tuple[int, float]]:
        """The places and cosines of the most similar texts. Of equals, the first comes first."""
        places = np.asarray(among)
        scores = (self.vector(text) @ self._by_feature).toarray()[0][places]
        if k < len(places):
            near = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
            places, scores = places[near], scores[near]
        order = np.argsort(-scores, kind="stable")[:k]
        return list(zip(places[order].tolist(), scores[order].tolist(), strict=True))

    def classifier(self, labelled: Mapping[int, str]) -> "Classifier":
        return Classifier(self, labelled)

    def _plain(self, text: str) -> str:
        """The text without its column names, between marks that show where it ends."""
        return f"^ {' | '.join(cells(text))[: self._longest]} $"


class Classifier:
    """A linear SVM, fitted to those texts of an index that have a label here, by their places."""

    def __init__(self, index: TextIndex, labelled: Mapping[int, str]) -> None:
        self._index, self._known = index, sorted(set(labelled.values()))
        vectors, labels = index.vectors[list(labelled)], list(labelled.values())
        if len(self._known) > 1:
            with _FITTING, warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.simplefilter("ignore", UserWarning)  # Of labels that have few rows.
                passes = max(3, min(200, 30_000_000 // (len(labels) * len(self._known))))
                svm = LinearSVC(C=3, dual=True, max_iter=passes, random_state=0)
                svm.fit(vectors, labels)
            self._weights = np.ascontiguousarray(svm.coef_.T, np.float32)
            self._biases = svm.intercept_

    def probabilities(self, text: str) -> dict[str, float]:
        """The probability of each label that it has seen."""
        if len(self._known) < 2:
            return dict.fromkeys(self._known, 1.0)
        margins = (self._index.vector(text) @ self._weights)[0] + self._biases
        both = np.array([-margins[0], margins[0]]) / 2 if len(margins) == 1 else margins
        return dict(zip(self._known, special.softmax(_SHARPNESS * both).tolist(), strict=True))


def _shape(text: str) -> str:
    """The text with one digit for all, so that dates or codes of one form are alike."""
    return re.sub(r"\d", "0", text.lower())


def _joined(parts: Sequence[sparse.csr_matrix]) -> sparse.csr_matrix:
    return normalize(sparse.hstack(parts, format="csr"))
