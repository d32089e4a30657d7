"""The last number in an answer, against a gold number and a tolerance. Arithmetic is exact."""

import re
from fractions import Fraction

from harness_jax.errors import InputError
from harness_jax.tasks.graders.grader import Comparison
from harness_jax.tasks.task import Grade

_NUMBER = re.compile(
    r"(?P<minus>(?<![\w.])-[$€£¥]?)?"
    r"(?P<digits>(?:\d{1,3}(?:[,\u00a0\u202f]\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?P<rest>[eE][-+]?\d{1,3}(?!\d)|/[1-9]\d*)?"
)
_UNITS = " \u00a0+%$€£¥"
_TAIL = 1000  # Characters of an answer that are read.
_SWAP_MARKS = str.maketrans(",.", ".,")


def numeric(tolerance: str = "0", relative: str = "0", decimal: str = "point") -> Comparison:
    margin, share = _option("tolerance", tolerance), _option("relative", relative)

    def read(text: str) -> str:
        return text.translate(_SWAP_MARKS) if decimal == "comma" else text

    def gold_number(gold: str) -> Fraction:
        if (number := as_number(read(gold).strip(_UNITS))) is None:
            commas = " For decimal commas, use --grader=numeric?decimal=comma." * ("," in gold)
            raise ValueError(f"{gold!r:.60} is not a number. Mend or remove the row.{commas}")
        return number

    def compare(answer: str, gold: str) -> Grade:
        wanted = gold_number(gold)
        readings = (read(answer), answer) if "," not in answer else (read(answer),)
        given = [number for number in map(_last_number, readings) if number is not None]
        if not given:
            return Grade(0.0, "The answer holds no number.")
        allowed = max(margin, share * abs(wanted))
        return Grade(float(any(abs(number - wanted) <= allowed for number in given)))

    within = [f"{tolerance}"] * bool(margin) + [f"{float(share):.2%}"] * bool(share)
    near = f"be within {' or '.join(within)} of" if within else "equal"
    rule = f"The last number in the answer must {near} the expected one."
    return Comparison(rule, compare, gold_number)


def as_number(text: str) -> Fraction | None:
    """If the text is one number and nothing else."""
    match = _NUMBER.fullmatch(_plain_minus(text.strip())) if len(text) < _TAIL else None
    return _value(match) if match else None


def _last_number(text: str) -> Fraction | None:
    matches = list(_NUMBER.finditer(_plain_minus(text[-_TAIL:])))
    return _value(matches[-1]) if matches else None


def _plain_minus(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def _value(match: re.Match[str]) -> Fraction:
    digits, rest = re.sub(r"[^\d.]", "", match["digits"]), match["rest"] or ""
    size = Fraction(digits) / int(rest[1:]) if rest.startswith("/") else Fraction(digits + rest)
    return -size if match["minus"] else size


def _option(name: str, text: str) -> Fraction:
    if (number := as_number(text)) is None or number < 0:
        raise InputError(f"The grader's {name} is {text!r}. Give a number such as 0.01.")
    return number
