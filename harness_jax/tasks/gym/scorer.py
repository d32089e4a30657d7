"""Reasoning Gym's own scorers, as they run in the sandbox.

Nine of them execute the answer. The sandbox protects the machine from that, but the gold entry
lies in the same process, so only literals and plain formulas may get as far as being executed.
"""

import ast
import base64
import pickle
import re
import sys

import reasoning_gym

from harness_jax.tasks.gym import puzzle24

_USE_EVAL = {"binary_matrix", "n_queens", "spiral_matrix", "string_insertion"}
_USE_SYMPY = {
    "countdown",
    "intermediate_integration",
    "polynomial_multiplication",
    "puzzle24",
    "simple_integration",
}
_FORMULA = re.compile(  # No strings, attributes or subscripts, and only harmless names.
    r"""(?: [-+*/^%!(),\s]
          | (?: \d+\.?\d* | \.\d+ ) (?: [eE][-+]?\d+ )?
          | \b (?: [A-Za-z]\d? | a?(?: sin|cos|tan|cot|sec|csc )h? | exp | log | ln | sqrt | cbrt
                 | pi | [Aa]bs | Rational | Integral ) \b
        )*+""",
    re.VERBOSE | re.ASCII,
)


def score(family: str, grader: str, answer: str, packed: str) -> tuple[float, str]:
    """The score, partial credit included, and feedback."""
    settings, entry = pickle.loads(base64.b64decode(packed))
    dataset = reasoning_gym.create_dataset(family, seed=0, size=1, **settings)
    if family == "puzzle24" and grader == "checked":
        return puzzle24.score(answer, entry["metadata"]["numbers"], dataset.config.operators)
    if family == "game_of_life_halting":  # The package takes any text for True.
        return float(answer.strip().casefold() == entry["answer"].casefold()), ""
    feedback = ""
    if family in _USE_EVAL:
        # These compare the plain text first, so the check belongs where they call `eval`.
        vars(sys.modules[type(dataset).__module__])["eval"] = ast.literal_eval
    if family in _USE_SYMPY and not _FORMULA.fullmatch(answer):
        answer, feedback = "?", "The answer is not a plain formula."  # It scores as any nonsense.
    if family in _USE_SYMPY and "Integral" in answer and "Integral" not in entry["answer"]:
        answer, feedback = "?", "The answer leaves the integral unevaluated."
    return float(dataset.score_answer(answer, entry)), feedback
