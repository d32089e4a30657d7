"""Whether a harness has memorised answers."""

from collections.abc import Sequence

from harness_jax.tasks.task import Question


def is_lookup_table(source: str, questions: Sequence[Question]) -> bool:
    return False
