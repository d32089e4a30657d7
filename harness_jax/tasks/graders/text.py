"""Graders that compare words: exactly, after normalising, or by their overlap."""

import re
import string
import unicodedata
from collections import Counter

from harness_jax.tasks.graders.grader import Comparison
from harness_jax.tasks.task import Grade

_ARTICLES = ("a", "an", "the")
_OUTSIDE_NUMBERS = re.compile(r"(?!(?<=\d)[./:]\d|(?<!\w)[-.]\d)(?:[^\w\s]|_)")


def words(text: str) -> list[str]:
    """Without case, punctuation or articles. But -1.5 is not 15, and the grade A is not nothing."""
    text = unicodedata.normalize("NFKC", text).casefold()
    bare = _OUTSIDE_NUMBERS.sub(_unless_punctuation, text).split()
    return [word for word in bare if word not in _ARTICLES] or bare or text.split()


def same_text(answer: str, gold: str) -> bool:
    return _as_it_looks(answer) == _as_it_looks(gold)


def _as_it_looks(text: str) -> str:
    """Spreadsheets bring no-break spaces, and macOS accents that are characters of their own."""
    return unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " ").strip().casefold())


def _unless_punctuation(match: re.Match[str]) -> str:
    mark = match[0]
    return "" if mark in string.punctuation or unicodedata.category(mark)[0] == "P" else mark


def _f1(answer: str, gold: str) -> Grade:
    given, wanted = Counter(words(answer)), Counter(words(gold))
    return Grade(2 * (given & wanted).total() / (given.total() + wanted.total()))


EXACT = Comparison(
    "Only an exact match counts.", lambda answer, gold: Grade(float(same_text(answer, gold)))
)
NORMALISED = Comparison(
    "The answer must match, apart from case, punctuation and articles.",
    lambda answer, gold: Grade(float(words(answer) == words(gold))),
)
F1 = Comparison("The score is the F1 of the answer's words against the expected ones.", _f1)
