"""The `numeric` grader: an answer's number against a gold number, in exact arithmetic."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

from harness_jax.errors import InputError
from harness_jax.tasks.graders import Comparison
from harness_jax.tasks.graders.text import ANSWER_IS, UNSPACED, in_plain_characters, without_markup
from harness_jax.tasks.task import Grade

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
         (?:[ ]?(?!m\b)(?P<scale>(?ai:{"|".join(_SCALES)}))\b)?  # M is a million, and m a metre.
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

_TAIL = 8000  # Characters of an answer that are read.
_SWAP_MARKS = str.maketrans(",.", ".,")
_WORKED = re.compile(r"^#### ?(?=[^\w\n]{0,2}\d[\d,.]*+\s*+\Z)", re.MULTILINE)  # As in GSM8K.
_BOLD = re.compile(r"(?<!-)\*\*(?=[^\w\s*]{0,2}\d[^*\n]{0,40}+\*\*[^*=\n]{0,200}+\s*+\Z)")
_STATED = re.compile(
    rf"{ANSWER_IS}\s*+(?:(?:about|approximately|exactly|roughly|\w ?=) ?)?[^\w\n]{{0,4}}\Z",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"[^\n(=]{0,40}(?:=|≈|\\approx)|[^\d\n(]{0,20}\bor\b|(?: ?- ?| to )\d")
_SECOND_THOUGHTS = re.compile(r"\b(?:wait|actually|correction)(?:[,.:!]| no\b| it\b)", re.I)
_HEDGE = re.compile(r"(?:\d(?:-| or )|between \S{1,20} and )[$€£]?\Z")
_DENIED = re.compile(r"(?:\bnot|n't|\brather than|\binstead of|不是)(?: be)? ?[^\w\s]?\Z")
_NAME = re.compile(r"(?:[A-Z]|[A-Za-z]-|\bc?m)\Z")  # Before the digits of CO2, COVID-19 and m2.
_ASIDE = re.compile(r"(?<=[^\s=:*/+-]) ?(?:\([^()\n]{1,200}+\)|\[\d++\])")
_AROUND_GOLD = re.compile(r"[^\w(){}<>=±-]*")


@dataclass(frozen=True)
class _Number:
    start: int
    end: int
    values: tuple[Fraction, ...]  # Empty for a piece of a formula. `5 million` is 5,000,000 or 5.


def numeric(tolerance: str = "0", relative: str = "0", decimal: str = "point") -> Comparison:
    """The grader with an absolute `tolerance` and a `relative` one."""
    margin, share = _option("tolerance", tolerance), _option("relative", relative)

    def read(text: str) -> str:
        return text.translate(_SWAP_MARKS) if decimal == "comma" else text

    def gold_number(gold: str) -> Fraction:
        text = read(_plain_notation(final_answer(gold))).removeprefix("answer: ")
        if (number := _alone(text)) is None:
            commas = " For decimal commas, use --grader=numeric?decimal=comma." * ("," in gold)
            raise ValueError(f"{gold!r:.60} is not a number. Fix or remove the row.{commas}")
        return number

    def compare(answer: str, gold: str) -> Grade:
        wanted = gold_number(gold)
        text = _announced(answer[-_TAIL:])
        readings = {read(text)} if re.search(r"\d,\d", text) else {read(text), text}
        given = [number for number in map(_given, readings) if number]
        if not given:
            return Grade(0.0, "The answer holds no number.")
        if not (values := [value for number in given for value in number.values]):
            return Grade(0.0, "The answer is a formula or a list, and not one number.")
        allowed = max(margin, share * abs(wanted))
        return Grade(float(any(abs(value - wanted) <= allowed for value in values)))

    within = [text for text, size in ((tolerance, margin), (f"{float(share):.2%}", share)) if size]
    near = f"be within {' or '.join(within)} of" if within else "equal"
    rule = f"The last number in the answer must {near} the expected one."
    return Comparison(rule, compare, gold_number, key=gold_number, short=final_answer)


def final_answer(gold: str) -> str:
    """A gold answer without its workings."""
    return _WORKED.split(gold)[-1].strip()


def is_worked(gold: str) -> bool:
    """Whether a gold answer is workings that end in a line such as `#### 18`."""
    return bool(_WORKED.search(gold))


def as_number(text: str) -> Fraction | None:
    """The value of a text that is one number in digits, and nothing else."""
    text = re.sub("[\u00a0\u202f]", ",", text.strip().replace("\N{MINUS SIGN}", "-"))
    match = re.fullmatch(r"[-+\d.,/eE$€£¥]++", text) and _NUMBER.fullmatch(text)
    return next(iter(_values(match)), None) if match else None


def _announced(answer: str) -> str:
    """The answer in plain notation, with "Answer: " before the number that it puts forward.

    If it announces none, that is a number alone on the first line, or in bold on the last.
    """
    answer = _WORKED.sub("Answer: ", answer)
    text = _plain_notation(answer)
    if any(_STATED.search(_before(text, number)) for number in _numbers(text)):
        return text
    opens = _alone(text.partition("\n")[0]) is not None
    return "Answer: " * opens + _plain_notation(_BOLD.sub("** Answer: ", answer))


def _given(text: str) -> _Number | None:
    """The last number that is announced as the answer, or else the last of all."""
    found = [n for n in _numbers(text) if not _DENIED.search(_before(text, n))]
    if not found:
        return None
    stated = [n for n in found if _STATED.search(_before(text, n))]
    if stated and _alone(text.rpartition("\n")[2]) is None:
        end = stated[-1].end
        if not (_GOES_ON.match(text, end) or _SECOND_THOUGHTS.search(text, end)):
            return stated[-1]
    line = text.rfind("\n", 0, found[-1].start) + 1
    asides = {at for aside in _ASIDE.finditer(text, line) for at in range(*aside.span())}
    main = [n for n in found if n.start >= line and n.start not in asides]
    last = ([n for n in main if not _NAME.search(_before(text, n))] or main or found)[-1]
    return replace(last, values=()) if _is_hedged(text, last, found) else last


def _is_hedged(text: str, number: _Number, found: list[_Number]) -> bool:
    """Whether it is as in `2 or 3` and `2-3`. But `1/4 or 0.25` is one number."""
    earlier = [each.values for each in found if each.end < number.start]
    same = any(b in (a, 100 * a) for values in earlier[-1:] for a in values for b in number.values)
    return bool(_HEDGE.search(_before(text, number))) and not same


def _before(text: str, number: _Number) -> str:
    return text[max(0, number.start - 100) : number.start]


def _alone(text: str) -> Fraction | None:
    """The value of a text that is one number, perhaps with a currency or percent sign."""
    number = next(_numbers(text), None)
    if number and _AROUND_GOLD.fullmatch(text[: number.start] + text[number.end :]):
        return next(iter(number.values), None)
    return None


def _option(name: str, text: str) -> Fraction:
    if (number := as_number(text)) is None or number < 0:
        raise InputError(f"The grader's {name} is {text!r}. Give a number such as 0.01.")
    return number


def _plain_notation(text: str) -> str:
    """The text in the plain notation that `_numbers` reads."""
    text = in_plain_characters(text)
    for pattern, plain in _LATEX:
        text = pattern.sub(plain, text)
    return _UNIT_POWER.sub(r"\1", without_markup(text))


def _numbers(text: str) -> Iterator[_Number]:
    """Each number of a text in `_plain_notation`."""
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        before = text[max(0, start - 12) : start]
        piece = _PIECE_OF_BEFORE.search(before) or _PIECE_OF_AFTER.match(text, end)
        yield _Number(start, end, () if piece else _values(match))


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
    total = sum(parts, Fraction())
    return [total, _decimal(tokens[0])] if len(tokens) == 2 else [total]


def _decimal(digits: str) -> Fraction:
    return Fraction(re.sub(r"[^-\d.]", "", digits))


def _exponent(text: str) -> int:
    if abs(exponent := int(text.strip("{}() "))) > _LONGEST:
        raise OverflowError
    return exponent
