"""Multiple choice: the answer must name one choice, which is a letter or one of the labels."""

import re
from collections.abc import Collection

from harness_jax.errors import InputError
from harness_jax.tasks.graders.grader import Comparison
from harness_jax.tasks.graders.text import same_text, words
from harness_jax.tasks.task import Grade

MAX_LABELS = 1000

_END = 2000  # Characters that are read at each end of an answer.
_LETTER = re.compile(r"\W{0,4}([A-Za-z])(?:\W{0,4}|[.):]\**\s.*)", re.DOTALL)  # b, (B), B. Paris
_STATED = re.compile(r"\b(?:answer|choice)\b\W{0,4}(?:is\b|:)", re.IGNORECASE)
_CAPITAL = re.compile(r"(?<![\w'-])(?![AI] (?!(?:or|and|is|because)\b)[a-z])[A-Z](?![\w'-])")
_LISTED = re.compile(r"(?:^|\s)\(?([A-Z])\)|^([A-Z])[.:]\s", re.MULTILINE)


def choice(golds: Collection[str]) -> Comparison:
    if all(map(_letter, golds)):
        rule = "The answer must name the letter of the right choice, and no other."
        return Comparison(rule, lambda answer, gold: _grade(_letters(answer), _letter(gold)))
    labels = sorted({_phrase(gold) for gold in golds}, key=lambda label: (-len(label), label))
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"There are {len(labels):,} different answers, and the `choice` grader takes "
            f"{MAX_LABELS:,}. Use --grader=normalised."
        )

    spellings = {gold.strip().casefold() for gold in golds}

    def compare(answer: str, gold: str) -> Grade:
        if answer.strip().casefold() in spellings:  # C++ and C have the same words.
            return Grade(float(same_text(answer, gold)))
        return _grade(_labels(answer, labels), _phrase(gold))

    return Comparison("The answer must name the right label, and no other.", compare)


def _grade(named: set[str], gold: str) -> Grade:
    if len(named) != 1:
        return Grade(0.0, f"The answer names {'several choices' if named else 'no choice'}.")
    return Grade(float(gold in named))


def _letter(text: str) -> str:
    return match[1].upper() if (match := _LETTER.fullmatch(text.strip())) else ""


def _letters(answer: str) -> set[str]:
    """`A` and `I` before a word are taken for words."""
    text = _conclusion(answer)
    if first := _letter(text):
        return {first, *("".join(groups) for groups in _LISTED.findall(text))}
    return set(_CAPITAL.findall(text))


def _labels(answer: str, longest_first: list[str]) -> set[str]:
    """A label inside a longer one, as `spam` is in `not spam`, is not named."""
    text, named = _phrase(_conclusion(answer)), set()
    for label in longest_first:
        if label in text:
            text = text.replace(label, " | ")
            named.add(label)
    return named


def _phrase(text: str) -> str:
    """Padded, so that `in` finds whole words, and twice, so that neighbours share no space."""
    return f" {'  '.join(words(re.sub(r'[_/-]', ' ', text)))} "


def _conclusion(answer: str) -> str:
    """The line after the last "answer is" or "Answer:", or else the whole answer."""
    if len(answer) > 2 * _END:
        answer = f"{answer[:_END]}\n{answer[-_END:]}"
    *before, last = _STATED.split(answer)
    return last.lstrip(":* \n").partition("\n")[0] if before else answer
