"""The number that an answer gives, against a gold number and a tolerance. Arithmetic is exact."""

import re
from dataclasses import replace
from fractions import Fraction

from harness_jax.errors import InputError
from harness_jax.tasks.graders.grader import Comparison
from harness_jax.tasks.graders.numbers import Number, as_number, numbers, readable
from harness_jax.tasks.graders.presentation import ANSWER_IS
from harness_jax.tasks.task import Grade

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


def numeric(tolerance: str = "0", relative: str = "0", decimal: str = "point") -> Comparison:
    margin, share = _option("tolerance", tolerance), _option("relative", relative)

    def read(text: str) -> str:
        return text.translate(_SWAP_MARKS) if decimal == "comma" else text

    def gold_number(gold: str) -> Fraction:
        text = read(readable(final_answer(gold))).removeprefix("answer: ")
        if (number := _alone(text)) is None:
            commas = " For decimal commas, use --grader=numeric?decimal=comma." * ("," in gold)
            raise ValueError(f"{gold!r:.60} is not a number. Mend or remove the row.{commas}")
        return number

    def compare(answer: str, gold: str) -> Grade:
        wanted = gold_number(gold)
        text = _readable(answer[-_TAIL:])
        readings = {read(text)} if re.search(r"\d,\d", text) else {read(text), text}
        given = [number for number in map(_given, readings) if number]
        if not given:
            return Grade(0.0, "The answer holds no number.")
        if not (values := [value for number in given for value in number.values]):
            return Grade(0.0, "The answer is a formula or a list, and not one number.")
        allowed = max(margin, share * abs(wanted))
        return Grade(float(any(abs(value - wanted) <= allowed for value in values)))

    within = [f"{tolerance}"] * bool(margin) + [f"{float(share):.2%}"] * bool(share)
    near = f"be within {' or '.join(within)} of" if within else "equal"
    rule = f"The last number in the answer must {near} the expected one."
    return Comparison(rule, compare, gold_number, key=gold_number, short=final_answer)


def final_answer(gold: str) -> str:
    """A gold answer without its workings."""
    return _WORKED.split(gold)[-1].strip()


def is_worked(gold: str) -> bool:
    """Whether a gold answer is workings that end in a line such as `#### 18`."""
    return bool(_WORKED.search(gold))


def _readable(answer: str) -> str:
    """If no number is announced, one alone on the first line or in bold on the last is."""
    answer = _WORKED.sub("Answer: ", answer)
    text = readable(answer)
    if any(_STATED.search(_before(text, number)) for number in numbers(text)):
        return text
    opens = _alone(text.partition("\n")[0]) is not None
    return "Answer: " * opens + readable(_BOLD.sub("** Answer: ", answer))


def _given(text: str) -> Number | None:
    """The last number that is announced as the answer, or else the last of all."""
    found = [n for n in numbers(text) if not _DENIED.search(_before(text, n))]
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


def _is_hedged(text: str, number: Number, found: list[Number]) -> bool:
    """As in `2 or 3` and `2-3`. But `1/4 or 0.25` and `0.25 or 25%` are each one number."""
    earlier = [each.values for each in found if each.end < number.start]
    same = any(b in (a, 100 * a) for values in earlier[-1:] for a in values for b in number.values)
    return bool(_HEDGE.search(_before(text, number))) and not same


def _before(text: str, number: Number) -> str:
    return text[max(0, number.start - 100) : number.start]


def _alone(text: str) -> Fraction | None:
    """The value of a text that is one number, perhaps with a currency or percent sign."""
    number = next(numbers(text), None)
    if number and _AROUND_GOLD.fullmatch(text[: number.start] + text[number.end :]):
        return next(iter(number.values), None)
    return None


def _option(name: str, text: str) -> Fraction:
    if (number := as_number(text)) is None or number < 0:
        raise InputError(f"The grader's {name} is {text!r}. Give a number such as 0.01.")
    return number
