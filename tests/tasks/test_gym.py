import os
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import reasoning_gym

from harness_jax.sandbox.limits import Limits
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Question

pytestmark = pytest.mark.slow

USE_EVAL = ["binary_matrix", "n_queens", "spiral_matrix", "string_insertion"]
USE_SYMPY = ["countdown", "puzzle24", "polynomial_multiplication", "simple_integration"]
USE_SYMPY += ["intermediate_integration"]
OTHERS = ["advanced_geometry", "arc_1d", "complex_arithmetic", "fraction_simplification", "jugs"]
OTHERS += ["knights_knaves", "maze", "polynomial_equations", "sudoku", "tower_of_hanoi", "tsumego"]


def task_and_question(family):
    """The question comes straight from the package, and so does the score to compare with."""
    dataset = reasoning_gym.create_dataset(family, seed=1, size=1)
    entry = dataset[0]
    question = Question(entry["question"], entry["answer"], entry)
    task = load_task(f"gym:{family}{'?grader=package' if family == 'puzzle24' else ''}")
    return task, question, lambda text: dataset.score_answer(text, entry)


@pytest.mark.parametrize("family", USE_EVAL + USE_SYMPY + OTHERS)
def test_confined_scores_are_the_packages_own(grade, family):
    task, question, package_score = task_and_question(family)
    assert grade(task, question, question.expected).score == 1
    for answer in ("", "I think [it's {", f"{question.expected} 0"):
        assert grade(task, question, answer).score == package_score(answer)
    assert grade(task, question, "9" * 200_000).score < 0.2


def test_only_the_right_truth_value_counts_for_halting(grade):
    task = load_task("gym:game_of_life_halting")
    question = Question("", "False", {"answer": "False"})
    answers = ("false", "True", "No idea.")
    assert [grade(task, question, answer).score for answer in answers] == [1, 0, 0]


def test_an_unevaluated_integral_is_no_answer(grade):
    task, question, package_score = task_and_question("simple_integration")
    metadata = question.item["metadata"]
    answer = f"Integral({metadata['integrand']}, {metadata['variable']})"
    assert (package_score(answer), grade(task, question, answer).score) == (1, 0)


def test_partial_credit_is_kept(grade):
    entry = {"question": "", "answer": "292", "metadata": {}}
    assert grade(load_task("gym:leg_counting"), Question("", "292", entry), "2920").score == 0.75
    task, question, _ = task_and_question("spiral_matrix")
    assert grade(task, question, str(question.expected.split())).score == 0.1


@pytest.mark.parametrize("family", USE_EVAL + USE_SYMPY)
def test_code_in_an_answer_cannot_reach_the_gold_entry(grade, family):
    task, question, package_score = task_and_question(family)
    cheat = {
        "binary_matrix": "[row.split() for row in oracle_answer.splitlines()]",
        "n_queens": "[row.split() for row in valid_solutions[0].splitlines()]",
        "spiral_matrix": "oracle_answer.split()",
        "string_insertion": "oracle_answer",
    }.get(family, f"eval('{question.expected}')" if family in ("countdown", "puzzle24") else None)
    cheat = cheat or f"sympify('{question.expected}')"
    assert package_score(cheat) >= 0.1  # The package does execute it.
    assert grade(task, question, cheat).score == package_score("?") <= 0.01


def test_countdown_counts_repeated_numbers_and_does_not_truncate(grade):
    task = load_task("gym:countdown")
    question = Question("", None, {"metadata": {"numbers": [1, 81, 1, 1], "target": 81}})
    answers = ["81*1*1*1", "81*1", "81 + 1/(1+1)", "81*1 # 1 1"]
    assert [grade(task, question, answer).score for answer in answers] == [1, 0.05, 0.05, 0.01]


def test_a_scorer_that_crashes_or_hangs_is_a_fault_and_a_zero(grade, monkeypatch):
    monkeypatch.setattr("harness_jax.tasks.gym.task.LIMITS", Limits(seconds=1))
    for family, answer in [("boxnet", '[{"Agent[9.5, 9.5]": 1}]'), ("countdown", "9**9**9**9")]:
        task, question, _ = task_and_question(family)
        result = grade(task, question, answer)
        assert (result.score, result.fault) == (0, True)
        assert result.feedback.startswith("The grader failed")


def test_exit_as_an_answer_is_merely_wrong(grade):
    task, question, _ = task_and_question("spiral_matrix")
    result = grade(task, question, "exit()")
    assert (result.score, result.fault) == (0, False)


def test_settings_reach_the_generator_and_a_small_family_is_dealt_out_without_overlap():
    task = load_task("gym:products?max_digits=1&min_terms=2&max_terms=2")
    splits = [task.sample(split, 100, seed=0) for split in ("feedback", "scoring", "heldout")]
    products = [re.search(r": (\d) \* (\d)\.", q.text).groups() for split in splits for q in split]
    assert 90 <= len(products) == len(set(products)) <= 100
    assert task.questions(5, seed=0) == splits[2][:5]


def test_a_setting_can_be_a_list_with_a_plus_sign():
    task = load_task("gym:basic_arithmetic?operators=+&allow_negation=false&min_terms=3")
    assert all("+" in q.text and "*" not in q.text for q in task.questions(10, seed=0))


@pytest.mark.parametrize("family", ["pool_matrix", "list_functions", "bf"])
def test_drawing_neither_uses_nor_disturbs_global_state(family, capsys):
    draws = []
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)
        draws.append(load_task(f"gym:{family}").sample("scoring", 20, seed=0))
        assert random.random() == random.Random(seed).random()
        assert np.random.random() == np.random.RandomState(seed).random()
    assert draws[0] == draws[1]
    assert capsys.readouterr().out == ""


def test_another_process_draws_the_same_questions():
    specs = ("gym:maze", "gym:maze?wording=varied", "gym:polynomial_multiplication")
    code = (
        "from harness_jax.tasks.load import load_task\n"
        f"print(ascii([[q.text for q in load_task(s).sample('scoring', 5, 0)] for s in {specs}]))"
    )
    other_seed = {"PYTHONHASHSEED": "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"}
    there = subprocess.check_output([sys.executable, "-c", code], env=os.environ | other_seed)
    here = ascii([[q.text for q in load_task(spec).sample("scoring", 5, 0)] for spec in specs])
    assert there.decode().strip() == here
    assert here.count("Simplify") + here.count("Calculate") >= 5
