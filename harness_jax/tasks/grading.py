"""What all graders share: the default rule, and the way into the sandbox and back."""

import base64
import math
import pickle
from typing import Any

from harness_jax.sandbox.pool import Limits, Result
from harness_jax.tasks.graders.text import is_stated
from harness_jax.tasks.task import Grade, Question

LIMITS = Limits(seconds=10)


def exact_match(question: Question, answer: str) -> Grade:
    """Full credit for the gold answer, apart from its presentation."""
    assert question.expected is not None
    return Grade(float(is_stated(answer, question.expected)))


def pack(item: Any) -> str:
    """JSON would lose tuples, fractions and SymPy objects. Pickles only ever go into a sandbox."""
    return base64.b64encode(pickle.dumps(item)).decode()


def to_grade(result: Result) -> Grade:
    """Reads the `[score, feedback]` of a confined grader, which an answer may have subverted."""
    match result.value:
        case [float(score), str(feedback)] if not math.isnan(score):
            return Grade(min(max(score, 0.0), 1.0), feedback)
    return Grade(0.0, f"The grader failed: {result.detail or 'it gave no number'}", fault=True)
