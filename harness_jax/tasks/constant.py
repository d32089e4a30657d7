"""The best constant answer: what a harness scores without reading the question."""

import asyncio
import collections
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.task import Question, Task

_GOLDS = 4  # How many of the commonest gold answers are tried.
_BLANKS = ("", "0")  # Tried as well: some graders pay for nothing, or for anything.
_PROBES = 5
_AT_ONCE = 256


@dataclass(frozen=True)
class Constant:
    answer: str
    score: float
    strict: float  # The share of questions on which it earns full credit.


async def best_constant(
    task: Task, sandbox: Sandbox, questions: Sequence[Question], also: Sequence[str] = ()
) -> Constant:
    """The most promising of a few answers and of those in `also`, graded on every question.

    Its score is exact, and so a lower bound on the best of all answers. Choosing it takes about 30
    more gradings. A task may name further answers to try, as its `constants`, and may have a
    `grade_for_free` that stands in for a grader which costs money.
    """
    if not questions:
        return Constant("", 0.0, 0.0)
    shuffled = random.Random(0).sample(questions, len(questions))
    golds = _commonest_golds(shuffled)
    tries = dict.fromkeys([*golds, *getattr(task, "constants", ()), *_BLANKS, *also])
    promise = {answer: await _promise(task, sandbox, shuffled, answer) for answer in tries}
    best = await _graded(task, sandbox, questions, max(promise, key=promise.__getitem__))
    gold, count = next(iter(golds.items()), ("", 0))
    if gold != best.answer and count / len(questions) > best.score:  # The sample misled us.
        return max(best, await _graded(task, sandbox, questions, gold), key=lambda c: c.score)
    return best


async def _graded(
    task: Task, sandbox: Sandbox, questions: Sequence[Question], answer: str
) -> Constant:
    scores = await _scores(task, sandbox, questions, answer)
    return Constant(answer, statistics.fmean(scores), statistics.fmean(s == 1 for s in scores))


def _commonest_golds(questions: Sequence[Question]) -> dict[str, int]:
    golds = [question.expected for question in questions if question.expected is not None]
    spelling = {_folded(gold): gold for gold in golds}
    commonest = collections.Counter(map(_folded, golds)).most_common(_GOLDS)
    return {spelling[gold]: count for gold, count in commonest}


async def _promise(
    task: Task, sandbox: Sandbox, questions: Sequence[Question], answer: str
) -> float:
    """An estimate of the total: full credit where it is the gold answer, and a sample elsewhere."""
    folded = _folded(answer)
    others = [q for q in questions if q.expected is None or _folded(q.expected) != folded]
    sample = await _scores(task, sandbox, others[:_PROBES], answer)
    return len(questions) - len(others) * (1 - statistics.fmean(sample or [0]))


async def _scores(
    task: Task, sandbox: Sandbox, questions: Sequence[Question], answer: str
) -> list[float]:
    scores, grade = [], getattr(task, "grade_for_free", task.grade)
    for start in range(0, len(questions), _AT_ONCE):
        batch = questions[start : start + _AT_ONCE]
        grades = await asyncio.gather(*(grade(sandbox, q, answer) for q in batch))
        scores += [each.score for each in grades]
    return scores


def _folded(answer: str) -> str:
    return answer.strip().casefold()
