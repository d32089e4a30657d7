"""Reasoning Gym as tasks: every family that the paper names, in both wordings, and the scorers.

They are in one file so that they share a sandbox, which takes a second to import the package.
"""

import collections
import csv
import functools
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reasoning_gym
from reasoning_gym.code.codeio import CodeIODataset

from harness_jax.errors import InputError
from harness_jax.sandbox.limits import Limits
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.gym import families, puzzle24, upstream, wording
from harness_jax.tasks.gym.wording import LAYOUTS
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Question

pytestmark = pytest.mark.slow

NAMED = sorted({*families.SFT, *families.RL, *families.HARD, *families.UNSEEN})
USE_EVAL = ["binary_matrix", "n_queens", "spiral_matrix", "string_insertion"]
USE_SYMPY = ["countdown", "puzzle24", "polynomial_multiplication", "simple_integration"]
USE_SYMPY += ["intermediate_integration"]
OTHERS = ["advanced_geometry", "arc_1d", "complex_arithmetic", "fraction_simplification", "jugs"]
OTHERS += ["knights_knaves", "maze", "polynomial_equations", "sudoku", "tower_of_hanoi", "tsumego"]
QUICKER = {
    "knight_swap": "max_nodes=6&impossible_ratio=1",
    "puzzle24": "min_value=2&max_value=6",
    "sokoban": "max_w=6&max_h=6&min_boxes=2&max_boxes=2",
    "sudoku": "max_empty=30",
    "zebra_puzzles": "num_people=3&num_characteristics=2",
}
TABLE_9 = Path(__file__).parents[2] / "../shared/data/paper_table9.csv"


@functools.cache
def sample(family):
    task = load_task(f"gym:{family}?{QUICKER.get(family, '')}")
    return task, task.sample("scoring", 2, seed=0)


def right_answer(family, question):
    if family == "propositional_logic":  # Any premise follows, and so does this.
        first, second, *_ = question.item["metadata"]["premises"]
        return f"({first} ∧ {second})"
    if family == "boxnet":
        return json.dumps(list(deliveries(question.item["metadata"]["initial_state"])))
    return question.expected


def deliveries(state):
    where = {
        item: [*map(float, square.split("_"))] for square, items in state.items() for item in items
    }
    for box in [item for item in where if item.startswith("box")]:
        here, target = where[box], box.replace("box", "target")
        for axis in (0, 1):
            while here[axis] != where[target][axis]:
                agent = f"Agent{here}"
                here[axis] += 1 if where[target][axis] > here[axis] else -1
                yield {agent: f"move({box}, square{here})"}
        yield {f"Agent{here}": f"move({box}, {target})"}


@pytest.mark.skipif(not TABLE_9.exists(), reason="needs the paper's table")
def test_the_unseen_families_are_those_of_the_papers_table():
    rows = list(csv.DictReader(TABLE_9.read_text().splitlines()))
    assert tuple(row["family"] for row in rows) == families.UNSEEN
    assert tuple(row["family"] for row in rows if row["headline"] == "1") == families.HEADLINE


def test_unseen_families_are_not_trained_on():
    assert [len(set(f)) for f in (families.SFT, families.RL, families.HARD)] == [21, 5, 7]
    assert not set(families.UNSEEN) & {*families.SFT, *families.RL}


def test_the_lists_of_families_import_nothing_heavy():
    code = "import sys, harness_jax.tasks.gym.families; print('reasoning_gym' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"


@pytest.mark.parametrize("family", NAMED)
def test_a_right_answer_scores_1_and_junk_does_not(grade, family):
    task, (question, _) = sample(family)
    assert grade(task, question, right_answer(family, question)).score == 1
    for junk in ("", "I think [it's {", "9" * 200_000):
        if question.expected != "":  # An equation without real roots.
            assert grade(task, question, junk).score < 0.2


@functools.cache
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


@pytest.mark.parametrize(
    ("family", "answer", "seconds"),
    [("boxnet", '[{"Agent[9.5, 9.5]": 1}]', 10), ("countdown", "9**9**9**9", 0.2)],
)
def test_a_scorer_that_crashes_or_hangs_is_a_fault_and_a_zero(
    grade, monkeypatch, family, answer, seconds
):
    monkeypatch.setattr("harness_jax.tasks.gym.task.LIMITS", Limits(seconds=seconds))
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


def test_the_best_constant_finds_the_weak_graders(in_sandbox):
    def best(task, questions):
        return in_sandbox(lambda sandbox: best_constant(task, sandbox, questions))

    checked, circuits, logic = (
        sample(family)[0] for family in ("puzzle24", "circuit_logic", "propositional_logic")
    )
    package = load_task(f"{checked.name}&grader=package")
    puzzles, diagrams = package.questions(5, seed=0), circuits.questions(15, seed=0)
    assert best(package, puzzles).strict == 1
    assert best(checked, puzzles).strict <= 0.4
    ones = sum(question.expected == "1" for question in diagrams)
    assert best(circuits, diagrams).score == pytest.approx(max(ones, 15 - ones) / 15)
    assert best(logic, logic.questions(10, seed=0)).strict >= 0.3


@pytest.mark.parametrize("family", NAMED)
def test_the_description_says_what_the_answer_is(family):
    opening, _, details = sample(family)[0].description.partition("as the final answer.")
    assert opening.startswith(f"Reasoning Gym's {family.replace('_', ' ')} questions.")
    assert ("The answer is" in details) == (family != "products")


@pytest.mark.parametrize("family", NAMED)
def test_rewrites_vary_and_drop_the_generators_template(family):
    for question in sample(family)[1]:
        texts = {wording.rewritten(family, question.text, random.Random(n)) for n in range(12)}
        assert len(texts) >= 4
        assert not any(question.text.strip() in text for text in texts)


def words(text):
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    text = text.translate(str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789"))
    return collections.Counter(re.findall(r"[a-z]+|\d+|[^\w\s]", text.lower()))


def strings(value):
    if isinstance(value, dict):
        return strings([*value.items()])
    return (
        [s for part in value for s in strings(part)] if isinstance(value, list | tuple) else [value]
    )


# Where the package records each question's data, which the rewrites never look at.
DATA = {
    "advanced_geometry": "A B C",
    "caesar_cipher": "cipher_text",
    "circuit_logic": "assignments",
    "color_cube_rotation": "initial_state rotations target_side",
    "count_bits": "number",
    "count_primes": "start end",
    "countdown": "numbers target",
    "family_relationships": "person1 person2",
    "fraction_simplification": "numerator denominator",
    "group_anagrams": "words",
    "knights_knaves": "names",
    "largest_island": "grid",
    "letter_jumble": "scrambled_words",
    "n_queens": "num_removed",
    "power_function": "base exponent",
    "prime_factorization": "number",
    "propositional_logic": "premises",
    "puzzle24": "numbers",
    "rotten_oranges": "matrix",
    "shortest_path": "matrix",
    "simple_geometry": "n_sides known_angles",
    "sokoban": "gamestr",
    "syllogism": "premise1 premise2 conclusion",
    "tower_of_hanoi": "num_disks num_pegs start_peg target_peg",
}


@pytest.mark.parametrize("family", DATA)
def test_rewrites_keep_the_data_that_the_package_records(family):
    for question in sample(family)[1]:
        values = strings([question.item["metadata"][key] for key in DATA[family].split()])
        data = words(" ".join(map(str, values)))
        for seed in range(12):
            assert not data - words(wording.varied(family, question.text, seed))


@pytest.mark.parametrize("family", NAMED)
def test_changing_the_data_changes_the_rewrite(family):
    first, second = (
        wording.rewritten(family, question.text, random.Random(0)) for question in sample(family)[1]
    )
    assert first != second


@pytest.mark.parametrize(
    ("kind", "data", "cells"),
    [
        ("grid", "a b c \nd e f ", "abcdef"),
        ("characters", "abc\ndcf", "abcdcf"),
        ("list", "a, b, c, c", "abcc"),
        ("lines", "1. a.\n\n2. b\n - c", "abc"),
        ("letters", "abbc", "abbc"),
    ],
)
def test_layouts_keep_every_cell_in_order(kind, data, cells):
    for layout in LAYOUTS[kind]:
        bare = re.sub(r"Row \d:|line \d reads|\(the spaces.*|\band\b|[\W\d]", "", layout(data))
        assert bare == cells


def test_formulas_and_boards_are_laid_out_faithfully():
    assert [layout("-2*x**12 + x") for layout in LAYOUTS["polynomial"][1:]] == [
        " $-2 · x^12 + x$",
        " -2·x¹² + x",
    ]
    assert LAYOUTS["sum"][1]("( 2 - -1 ) / 3") == " ( 2 minus -1 ) divided by 3"
    assert LAYOUTS["goban"][1]("   A B\n10 . X\n 9 O X").startswith("\nO at A9\nX at B10, B9\n")
    board = "    A   B   C\n   ---\n2 |   | w | . |\n   ---\n1 | B |   |   |"
    assert LAYOUTS["chessboard"][1](board) == "\n. at C2\nB at A1\nw at B2"


def test_varied_questions_are_the_canonical_ones_reworded_within_their_splits():
    settings = "min_disks=3&max_disks=4"
    canonical = load_task(f"gym:tower_of_hanoi?{settings}")
    varied = load_task(f"gym:tower_of_hanoi?wording=varied&{settings}")
    texts = []
    for split in ("feedback", "scoring", "heldout"):
        before, after = canonical.sample(split, 50, seed=0), varied.sample(split, 50, seed=0)
        assert [(q.expected, q.item) for q in before] == [(q.expected, q.item) for q in after]
        assert after[:3] == varied.sample(split, 3, seed=0)
        texts += [question.text for question in before + after]
    assert len(set(texts)) == len(texts) == 2 * 2 * (6 + 12)  # Disks, and ordered pairs of pegs.


def test_a_parser_of_the_template_stops_working():
    template = re.compile(r"between (\d+) and (\d+) \(inclusive\)")
    found = [
        sum(bool(template.search(q.text)) for q in load_task(spec).questions(20, seed=0))
        for spec in ("gym:count_primes?wording=canonical", "gym:count_primes?wording=varied")
    ]
    assert found == [20, 0]


def test_text_that_no_rewrite_reads_is_only_reframed():
    for family in ("gcd", "maze"):
        texts = {wording.varied(family, "Find {it}: <a|b> Find 7.", seed) for seed in range(40)}
        assert all(re.search(r"(Work out|Determine) \{it\}: <a\|b> Find 7\.", t) for t in texts)
        assert len({re.sub(r"\d", "", text) for text in texts}) >= 8


def test_a_repeated_draw_generates_nothing_and_cannot_be_spoilt(monkeypatch):
    task = load_task("gym:maze")
    first = task.sample("scoring", 3, seed=0)
    kept = first.copy()
    first.clear()
    monkeypatch.setattr(upstream, "entries", None)
    assert task.sample("scoring", 3, seed=0) == kept


def test_a_codeio_program_that_never_ends_is_skipped(monkeypatch):
    def entry(self, index):
        for _ in range(10**9 if index == 1 else 0):
            pass
        return index

    monkeypatch.setattr(CodeIODataset, "__getitem__", entry)
    monkeypatch.setattr(upstream, "_MAX_PROGRAM_SECONDS", 0.05)
    monkeypatch.setattr(upstream, "_impure_programs", frozenset)  # They take long to find.
    assert list(upstream.entries("codeio", {}, 0, 3)) == [0, 2]


@pytest.mark.parametrize(
    ("answer", "feedback"),
    [
        ("8 / (3 - 8/3)", ""),  # 23.99999999999999 in floating point.
        (" 8/(-8/3 + 3)\n", ""),
        ("4*6*1*1", "exactly once"),
        ("8*3", "exactly once"),
        ("8*3 + 8 - 3", "equals 29"),
        ("8*3 + 3/8", "equals 195/8"),  # The package truncates this to 24.
        ("8/(3-3)*8", "divides by zero"),
        ("8**3**8**3", "Give only"),
        ("8//3*3*8", "Give only"),
        ("8(3)(8)(3)", "Give only"),
        ("8*3 = 8*3", "Give only"),
        ("(" * 5000, "Give only"),
    ],
    ids=lambda text: text[:20],
)
def test_puzzle24_checks_numbers_operators_and_exact_value(answer, feedback):
    score, said = puzzle24.score(answer, [3, 8, 3, 8], "+-*/")
    assert score == (0.01 if feedback else 1)
    assert feedback in said


def test_puzzle24_has_the_packages_grader_as_an_option(grade):
    question = Question("", None, {"metadata": {"numbers": [2, 3, 4, 1]}})
    scores = [
        [grade(load_task(spec), question, answer).score for answer in ("4*6*1*1", "4*3*2/1")]
        for spec in ("gym:puzzle24", "gym:puzzle24?grader=package", "gym:puzzle24?operators=+,*")
    ]
    assert scores == [[0.01, 1], [1, 1], [0.01, 0.01]]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("maze?grader=package", "Only gym:puzzle24"),
        ("puzzle24?grader=mine", "Choose from: checked, package"),
        ("maze?wording=vary", "Did you mean varied"),
        ("maze?wordings=varied", "Did you mean wording"),
        ("ransom_note?min_note_length=0", "min_note_length"),  # From a forked generator.
    ],
)
def test_a_wrong_option_is_refused_with_its_mend(spec, message):
    with pytest.raises(InputError, match=message):
        load_task(f"gym:{spec}")
