"""Reads numbers as people and models write them, whole and with their sign. Nothing is executed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from harness_jax.tasks.graders.presentation import UNSPACED, without_markup
from harness_jax.tasks.graders.text import in_plain_characters

_LONGEST = 400  # Characters of a number, and the largest exponent. Beyond, it has no value.
_CURRENCY = "$¢£¤¥֏؋৳฿៛\u20a0-\u20c0"
_LETTER = rf"[^\W\d_{UNSPACED}]"
_DIGITS = (
    r"(?:\d{1,3}(?:(?:,\d{3})++|(?:,\d\d){1,8},\d{3}|(?:[ ]\d{3}(?![\d/]))++|(?:'\d{3})++)(?!\d)"
    rf"|\d++)(?:\.\d++)?|(?<![\d.])(?<!{_LETTER})\.\d++"
)
_EXPONENT = r"\{[ ]?[-+]?\d++[ ]?\}|\([-+]?\d++\)|[-+]?\d++(?!\.\d)"
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"k": 10**3, "m": 10**6, "bn": 10**9, "lakh": 10**5, "crore": 10**7}
_MYRIADS = {
    character: 10**power
    for characters, power in (("百백", 2), ("千천", 3), ("万萬만", 4), ("亿億억", 8))
    for character in characters
}
_MYRIAD = f"[{''.join(_MYRIADS)}](?![克米瓦卡分])"  # Not in kilogram, percent and the like.
_NUMBER = re.compile(
    rf"""(?P<minus>
            (?:(?<![\d%)}}°])(?<!{_LETTER})(?<!-)[-\u2014] | (?<=[=:{{])[ ]?-[ ] | [负負] | マイナス
              | (?<!\d[ ])\b(?:negative|minus)[ ])
            (?:[A-Z]{{0,2}}[{_CURRENCY}][ ]?|[A-Z]{{3}}[ ]|\((?=[\d./]{{1,30}}\)))?
         )?
         (?: (?:(?P<units>\d++)[ ]?)?
             \\frac\{{[ ]?(?P<over>-?(?:{_DIGITS}))[ ]?\}}\{{[ ]?(?P<under>-?(?:{_DIGITS}))[ ]?\}}
           | (?P<whole>\d++)[ ](?:and[ ])?(?P<parts>\d{{1,3}}+)/(?P<of>\d++)
           | (?P<myriads>(?:(?:{_DIGITS})(?:{_MYRIAD}){{1,2}}){{1,4}}\d*+)
           | (?P<digits>{_DIGITS})
             (?: [eE](?P<tens>[-+]?\d++) | [ ]?[*x\u00d7·][ ]?10\^(?P<times_ten>{_EXPONENT})
               | \^(?P<power>{_EXPONENT}) | [ ]?/[ ]?(?P<divisor>-?(?:{_DIGITS})) )?
         )
         (?:[ ]?(?!m\b)(?P<scale>(?i:{"|".join(_SCALES)}))\b)?  # M is a million, and m a metre.
    """,
    re.VERBOSE,
)
_LATEX = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\\!|\\(?:left|right|displaystyle)\b|\\(?=[$%])", ""),
        (r"\{([,.])\}", r"\1"),
        (r"(?<=\d),\\[,;:](?=\d)|\u066c", ","),
        (r"\u066b", "."),
        (r"\\[,;: ]|\\q?quad|(?<=\d)~", " "),
        (r"\\(?:times|cdot)", "*"),
        (r"\^\{?\\circ\}?", "°"),
        (
            r"\\[dtc]?frac ?(?:\{([^{}]{1,60})\}|(\d)) ?(?:\{([^{}]{1,60})\}|(\d))",
            r"\\frac{\1\2}{\3\4}",
        ),
    )
]
_UNIT_POWER = re.compile(rf"({_LETTER}\}}?)(?:\^|_)(?:{_EXPONENT})")  # m^2 and x_1 hold no number.
# What makes the number after it, or before it, only a piece of a formula, a time or a list.
_PIECE_OF_BEFORE = re.compile(
    r"(?:(?:[\d)}]|(?<![A-Za-z])[a-z]) ?(?:[+*\u00d7÷/] ?| - )\(?|\d[,.:]|\d-\d\d?-|overline\{|"
    r"\d x |[\^/][({]?|(?:√|sqrt|\b(?:log|ln|sin|cos|tan))"
    r"(?:\[\d\])?[ ({]{0,2}|frac\{|\}\{|(?:[±<]|\+/-|(?<![-=\n])>|[<>!]=|\\(?:pm|[lgn]eq?)) ?)\Z"
)
_PIECE_OF_AFTER = re.compile(
    r" ?[-+*/]? ?(?:π|\\?pi\b|√|\\?sqrt|\\(?:frac|ln|log|sin|cos|tan))|\^|[,.:]\d|i\b|\.?\\overline"
    r"|[a-z]? ?[+*\u00d7÷/] ?\(?\d|[xyz] ?- ?\d| ?[-+] ?[inxyz]\b(?!\.e)"
    r"|, -?[\d.]++ ?(?:[)\]\n]|\Z)"
)


@dataclass(frozen=True)
class Number:
    start: int
    end: int
    values: tuple[Fraction, ...]  # Empty for a piece of a formula. `5 million` is 5,000,000 or 5.


def readable(text: str) -> str:
    """The text in the plain notation that `numbers` reads."""
    text = in_plain_characters(text)
    for pattern, plain in _LATEX:
        text = pattern.sub(plain, text)
    return _UNIT_POWER.sub(r"\1", without_markup(text))


def numbers(text: str) -> Iterator[Number]:
    """Each number of a `readable` text."""
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        before = text[max(0, start - 12) : start]
        piece = _PIECE_OF_BEFORE.search(before) or _PIECE_OF_AFTER.match(text, end)
        yield Number(start, end, () if piece else _values(match))


def as_number(text: str) -> Fraction | None:
    """The value of a text that is one number in digits, and nothing else."""
    text = re.sub("[\u00a0\u202f]", ",", text.strip().replace("\N{MINUS SIGN}", "-"))
    match = re.fullmatch(r"[-+\d.,/eE$€£¥]++", text) and _NUMBER.fullmatch(text)
    return next(iter(_values(match)), None) if match else None


def _values(match: re.Match[str]) -> tuple[Fraction, ...]:
    if len(match[0]) > _LONGEST:
        return ()
    try:
        sizes = _myriads(match["myriads"]) if match["myriads"] else [_size(match)]
    except (ZeroDivisionError, OverflowError):
        return ()
    if match["scale"]:
        sizes.insert(0, sizes[0] * _SCALES[match["scale"].casefold()])
    return tuple(-size if match["minus"] else size for size in sizes)


def _size(match: re.Match[str]) -> Fraction:
    if match["over"]:
        return int(match["units"] or 0) + _decimal(match["over"]) / _decimal(match["under"])
    if match["whole"]:
        return int(match["whole"]) + Fraction(int(match["parts"]), int(match["of"]))
    size = _decimal(match["digits"])
    if match["power"]:
        return size ** _exponent(match["power"])
    tens = _exponent(match["tens"] or match["times_ten"] or "0")
    return size * Fraction(10) ** tens / _decimal(match["divisor"] or "1")


def _myriads(text: str) -> list[Fraction]:
    """3万5千 is 35,000. Like `3 million`, 3万 may also be 3, of a unit that the question set."""
    parts: list[Fraction] = []
    tokens = re.findall(r"[\d.,' ]+|.", text)
    for token in tokens:
        if scale := _MYRIADS.get(token):
            smaller = parts.pop()
            while parts and parts[-1] < scale:
                smaller += parts.pop()
            parts.append(smaller * scale)
        else:
            parts.append(_decimal(token))
    return [sum(parts, Fraction()), *[_decimal(tokens[0])] * (len(tokens) == 2)]


def _decimal(digits: str) -> Fraction:
    return Fraction(re.sub(r"[^-\d.]", "", digits))


def _exponent(text: str) -> int:
    if abs(exponent := int(text.strip("{}() "))) > _LONGEST:
        raise OverflowError
    return exponent
