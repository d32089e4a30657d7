import asyncio

import pytest

from harness_jax.tasks.constant import Constant, best_constant
from harness_jax.tasks.rows import ListTask
from harness_jax.tasks.task import Grade, Question
from tests.tasks.rows import load


class Graded:
    """A task that scores by `rule(question, answer)`, and counts its gradings."""

    def __init__(self, rule):
        self.rule, self.gradings = rule, 0

    async def grade(self, sandbox, question, answer):
        self.gradings += 1
        return Grade(float(self.rule(question, answer)))


def rows(golds):
    return [Question(str(number), gold) for number, gold in enumerate(golds)]


def best(task, questions):
    return asyncio.run(best_constant(task, None, questions))


def test_the_commonest_answer_wins_under_exact_match_whatever_its_case():
    questions = rows(["no"] * 3 + ["Yes", "yes", "YES", "yes ", "a", "b", "c"])
    found = best(ListTask("rows", questions, None), questions)
    assert (found.answer.strip().lower(), found.score, found.strict) == ("yes", 0.4, 0.4)


def test_an_answer_that_the_grader_favours_beats_the_commonest():
    task = Graded(lambda question, answer: answer == question.expected or 0.75 * (answer == ""))
    assert best(task, rows("aaabcdefgh")) == Constant("", 0.75, 0)


def test_a_lucky_sample_cannot_hide_the_commonest_answer():
    lucky = []

    def rule(question, answer):
        if answer == "" and len(lucky) < 5:
            lucky.append(question)
        return answer == question.expected or (answer == "" and question in lucky)

    assert best(Graded(rule), rows(["a"] * 60 + ["b"] * 40)) == Constant("a", 0.6, 0.6)


def test_many_questions_cost_one_grading_each_and_a_few_more():
    task = Graded(lambda question, answer: answer == question.expected)
    assert best(task, rows([str(n % 999 + 1) for n in range(2000)])).score == 3 / 2000
    assert task.gradings == 2000 + 30


def test_no_gold_answers_and_no_questions():
    assert best(Graded(lambda _, answer: answer == "0"), rows([None] * 3)) == Constant("0", 1, 1)
    assert best(Graded(None), []) == Constant("", 0, 0)


@pytest.mark.parametrize(
    ("grader", "shared", "answer"),
    [
        ("choice", ["B. Oslo", "B. Bern", "(b)"], "B"),
        ("", ["One.\n#### 6", "Two.\n#### 6", "Three.\n#### 6"], "6"),
        ("", [["p", "Six"], ["q", "Six"], ["r", "Six"]], "Six"),
    ],
)
def test_gold_answers_are_counted_as_the_grader_sees_them(grader, shared, answer):
    rivals = 2 * list("CDEFG") if grader else [f"So.\n#### {n % 5 + 1}" for n in range(10)]
    if isinstance(shared[0], list):
        rivals = 2 * [[gold] for gold in "CDEFG"]
    golds = enumerate([*rivals, *shared])
    task = load([{"question": f"q{n}", "answer": gold} for n, gold in golds], grader=grader)
    assert best(task, task.questions(None, 0)) == Constant(answer, 3 / 13, 3 / 13)


def test_the_best_constant_object_has_the_commonest_value_of_each_field():
    pairs = [("x", 1), ("x", 2), ("y", 3), ("z", 3)]
    task = load([{"question": f"{a}{b}", "answer": {"a": a, "b": b}} for a, b in pairs])
    assert best(task, task.questions(None, 0)) == Constant('{"a": "x", "b": "3"}', 0.5, 0)
