"""Every family that the paper names, in both wordings."""

import collections
import csv
import functools
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness_jax.errors import InputError
from harness_jax.tasks.gym import families, puzzle24, upstream, wording
from harness_jax.tasks.gym.wording import LAYOUTS
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Question

pytestmark = pytest.mark.slow

NAMED = sorted({*families.SFT, *families.RL, *families.HARD, *families.UNSEEN})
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


def test_a_codeio_program_that_never_ends_is_skipped():
    code = (
        "from reasoning_gym.code.codeio import CodeIODataset as Programs\n"
        "from harness_jax.tasks.gym import upstream\n"
        "def entry(self, index):\n"
        "    while index == 1: pass\n"
        "    return index\n"
        "Programs.__getitem__, upstream._MAX_PROGRAM_SECONDS = entry, 0.05\n"
        "print(list(upstream.entries('codeio', {}, 0, 3)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], timeout=120) == b"[0, 2]\n"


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
    ],
)
def test_a_wrong_option_is_refused_with_its_mend(spec, message):
    with pytest.raises(InputError, match=message):
        load_task(f"gym:{spec}")
