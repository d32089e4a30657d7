"""Graders that compare text: exactly, without its presentation, normalised, or by word overlap."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from harness_jax.tasks.graders.golds import Golds, without_thousands
from harness_jax.tasks.graders.grader import Comparison
from harness_jax.tasks.graders.presentation import (
    UNSPACED,
    in_form,
    tidy,
    unwrapped,
    without_markup,
    without_stop,
)
from harness_jax.tasks.task import Grade

EXACT_RULE = "Only an exact match counts."

_JOINER = "\0"  # Stands for a mark inside a word, as in e-mail, which may be read as a space.
_MARK = re.compile(
    rf"""(?P<sign>
          (?<=\d)[-./:](?=[-.]?\d)                        # 5-7  1.5  3/4  2:30
        | (?<![^\W{UNSPACED}])(?<![-.])(?:--?|\.)(?=\w)   # -5  --force  .NET
        | (?<!\w)-(?=[^\w\s-]\d|\()                       # -€5  -(x + 1)
        | (?<=\b\w)-(?=\w\b) | (?<=\w)-(?![\w-])          # x-y  A-
        | (?<=\d)(?:'(?!\w)|"(?!\w)) | !(?==) | [#%&*@\u2030\u2032]
       ) | (?P<joiner>(?<=\w)[-./'_](?=\w)) | [^\w\s] | _""",
    re.VERBOSE,
)
_LOOSE_SPACE = re.compile(r"(?<=[<>=~±€£¥]) | (?=[%°=])|(?<=\b\w) - (?=\w\b)|(?<=\d) - (?=\d)")
_QUOTED = re.compile(r"""(?<!\w)(["'])(\S[^"'\n]{0,300}+)\1""")
_ARTICLE = re.compile(r"(?<!\S)(?:(?i:the|an)(?!\S)|(?:a|^A)(?= [^\s<>=+*&^]))")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_PIECE = re.compile(rf"[^\W{UNSPACED}]+|[^\s\0]")
_POWER = re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u207b]+")
_VULGAR = re.compile("[\u00bc-\u00be\u2150-\u215e]")


def same_text(answer: str, gold: str) -> bool:
    return as_it_looks(answer) == as_it_looks(gold)


def as_it_looks(text: str) -> str:
    """Spreadsheets bring no-break spaces, and macOS accents that are characters of their own."""
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n")
    return in_form("NFC", text.strip().casefold())


def in_plain_characters(text: str) -> str:
    """Unicode's compatibility form, but 10² is 10^2 and 2½ is 2 1/2, not 102 and 21/2."""
    text = _VULGAR.sub(r" \g<0>", _POWER.sub(r"^\g<0>", text))
    return tidy(in_form("NFKC", text).replace("\N{FRACTION SLASH}", "/"))


def words(text: str) -> list[str]:
    """The words, without case, punctuation or articles. Signs stay: C++ is not C, nor -5 is 5.

    In a script without spaces, each character is a word.
    """
    return _WORD.findall(_normalised(text).replace(_JOINER, "")) or text.split()


def is_stated(answer: str, gold: str) -> bool:
    """Whether the answer is the gold answer, apart from its presentation."""
    return _plain(gold) in map(_plain, unwrapped(answer))


def stated(golds: Collection[str]) -> Comparison:
    known = Golds(golds)

    def compare(answer: str, gold: str) -> Grade:
        return Grade(float(is_stated(answer, gold) and not known.is_another(answer, gold)))

    return Comparison(EXACT_RULE, compare, key=known.key)


def normalised(golds: Collection[str]) -> Comparison:
    known = Golds(golds)

    def compare(answer: str, gold: str) -> Grade:
        return Grade(float(_same_words(answer, gold) and not known.is_another(answer, gold)))

    rule = "The answer must match, apart from case, punctuation and articles."
    return Comparison(rule, compare, key=known.key)


def f1(golds: Collection[str]) -> Comparison:
    known = Golds(golds)

    def compare(answer: str, gold: str) -> Grade:
        *_, bare = unwrapped(answer)
        given, wanted = Counter(words(bare)), Counter(words(gold))
        overlap = 2 * (given & wanted).total() / (given.total() + wanted.total())
        if overlap < 1 and not _same_words(answer, gold):
            return Grade(overlap)
        return Grade(float(not known.is_another(answer, gold)))

    rule = "The score is the F1 of the answer's words against the expected ones."
    return Comparison(rule, compare, key=known.key)


def _plain(text: str) -> str:
    return without_thousands(without_stop(tidy(text))).casefold()


def _same_words(answer: str, gold: str) -> bool:
    """E-mail is both `email` and `e mail`, and spaces beside a symbol do not count."""
    if len(answer) > 10 * len(gold) + 1000:
        return False
    *_, bare = unwrapped(answer)
    return is_stated(answer, gold) or any(
        read(given) == read(gold) for given in {answer, bare} for read in (words, _pieces)
    )


def _pieces(text: str) -> list[str]:
    return _PIECE.findall(_normalised(text)) or text.split()


def _normalised(text: str) -> str:
    text = without_markup(in_plain_characters(text)).replace("\\$", "").replace("$", "")
    text = without_thousands(_QUOTED.sub(r"\2", text))
    text = _LOOSE_SPACE.sub(lambda space: space[0].strip(), text)
    text = " ".join(_MARK.sub(_unless_punctuation, text).split())
    return _ARTICLE.sub("", text).casefold()


def _unless_punctuation(match: re.Match[str]) -> str:
    if match["joiner"]:
        return _JOINER
    return match[0] if match["sign"] or unicodedata.category(match[0])[0] != "P" else " "


EXACT = Comparison(
    EXACT_RULE, lambda answer, gold: Grade(float(same_text(answer, gold))), key=as_it_looks
)
