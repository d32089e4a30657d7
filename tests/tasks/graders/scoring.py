"""Grades one answer as a file with some gold answers would, without a sandbox."""

from hypothesis import settings

from harness_jax.settings import Settings
from harness_jax.tasks.graders.choose import make_grader

SEEDED = settings(max_examples=200, derandomize=True, database=None, deadline=None)


def score(grader, gold, answer, others=()):
    return make_grader(grader, {gold, *others}, Settings()).compare(answer, gold).score
