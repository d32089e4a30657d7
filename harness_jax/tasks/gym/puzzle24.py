"""A grader for `puzzle24` that checks the numbers, which the package's does not."""

import ast
import operator
import re
from collections.abc import Collection
from fractions import Fraction

_WRONG = 0.01  # As in the package.
_MAX_LENGTH = 200
_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def score(answer: str, numbers: Collection[int], operators: Collection[str]) -> tuple[float, str]:
    malformed = f"Give only an expression of the numbers, parentheses and {' '.join(operators)}"
    if len(answer) > _MAX_LENGTH or set(re.sub(r"[0-9()\s]", "", answer)) - set(operators):
        return _WRONG, malformed
    if sorted(map(int, re.findall(r"[0-9]+", answer))) != sorted(numbers):
        return _WRONG, "Use each of the given numbers exactly once."
    try:
        value = _value(ast.parse(" ".join(answer.split()), mode="eval").body)
    except (SyntaxError, ValueError):
        return _WRONG, malformed
    except ZeroDivisionError:
        return _WRONG, "The expression divides by zero."
    return (1.0, "") if value == 24 else (_WRONG, f"The expression equals {value}.")


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(int(number)):
            return Fraction(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATIONS:
            return _OPERATIONS[type(operation)](_value(left), _value(right))
    raise ValueError
