"""Exact match and F1, by the rules of each data set's own script."""

import re
import string
from collections import Counter

from harness_jax.tasks.qa.datasets import Dataset

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_VERDICTS = (["yes"], ["no"], ["noanswer"])


def tokens(answer: str) -> list[str]:
    """The order matters: "The A-Team" is "ateam"."""
    return _ARTICLE.sub(" ", answer.lower().translate(_PUNCTUATION)).split()


def exact_match(answer: str, gold: str, dataset: Dataset) -> float:
    return float(tokens(answer) == tokens(gold))


def f1(answer: str, gold: str, dataset: Dataset) -> float:
    given, wanted = tokens(answer), tokens(gold)
    if given == wanted:
        return float(bool(wanted) or dataset.squad_f1)
    if not dataset.squad_f1 and (given in _VERDICTS or wanted in _VERDICTS):
        return 0.0
    return 2 * (Counter(given) & Counter(wanted)).total() / (len(given) + len(wanted))


METRICS = {"em": exact_match, "f1": f1}
