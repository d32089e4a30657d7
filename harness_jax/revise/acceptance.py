"""Which of a teacher's revisions are fit to learn from."""

import ast
import re
from collections.abc import Sequence

from harness_jax.harness.classify import is_readable
from harness_jax.harness.memorising import is_lookup_table
from harness_jax.harness.trial import at_least
from harness_jax.revise.candidate import Candidate
from harness_jax.settings import CollectSettings
from harness_jax.tasks.task import Question

_VIOLATION = re.compile("must return a string|BadRequestError|ModuleNotFoundError|PermissionError")


def objections(
    parent: Candidate,
    candidates: Sequence[Candidate],
    shown: Sequence[Question],
    settings: CollectSettings,
) -> list[str]:
    """The first rule that each candidate breaks, or nothing. `shown` are the report's questions."""
    bar = max(parent.score + settings.min_gain, settings.min_score)
    seen: set[str] = set()

    def objection(candidate: Candidate) -> str:
        if not (candidate.loads and candidate.source):
            return "does not load"
        if any(t.outcome == "error" and _VIOLATION.search(t.detail) for t in candidate.trials):
            return "violates the interface"
        if not (is_readable(candidate.source) and (program := _shape(candidate.source))):
            return "too tangled to check"
        if is_lookup_table(candidate.source, shown):
            return "lookup table"
        if not at_least(candidate.score, bar) or candidate.source == parent.source:
            return "score too low"
        if program in seen:
            return "duplicate"
        seen.add(program)
        return ""

    return [objection(candidate) for candidate in candidates]


def _shape(source: str) -> str:
    """The program without its comments and layout. Empty if it is too deep or large to write."""
    try:
        return ast.dump(ast.parse(source))
    except (RecursionError, ValueError):
        return ""
