import re
from pathlib import Path

from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Grade, Question

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/task.py"


def test_the_example_grades_its_own_questions_and_explains_mistakes(grade):
    task = load_task(str(EXAMPLE))
    assert task.description.startswith("Pay an amount")
    assert [grade(task, q, q.expected).score for q in task.sample("scoring", 3, seed=0)] == [
        1,
        1,
        1,
    ]
    question = Question("", None, {"coins": [1, 3, 4], "best": [3, 3]})
    assert [grade(task, question, answer) for answer in ("3+3", "4 + 1 + 1", "4", "6", "")] == [
        Grade(1),
        Grade(0.5, "That takes 3 coins, and 2 are enough."),
        Grade(0, "Those coins add up to 4."),
        *[Grade(0, "Reply with only the given coins, joined by +.")] * 2,
    ]


def test_the_manuals_example_accepts_any_proper_factor(grade, tmp_path):
    section = (ROOT / "docs/tasks.md").read_text(encoding="utf-8").partition("## Python files")[2]
    (file := tmp_path / "factors.py").write_text(re.search(r"(?s)```python\n(.*?)```", section)[1])
    task = load_task(str(file))
    assert {grade(task, q, q.expected).score for q in task.sample("scoring", 3, seed=0)} == {1}
    question = Question("", None, {"number": 12})
    assert [grade(task, question, answer).score for answer in ("3", "6", "5", "12")] == [1, 1, 0, 0]
