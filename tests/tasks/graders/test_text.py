import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.tasks.graders.scoring import SEEDED, score
from tests.tasks.rows import load

GRADERS = ("stated", "normalised", "f1", "choice")
PIECES = [*"xy12+-#<>=$%*/:;!?'\"()[]_&^|~.,", " x", " 1", "The ", "图", "**", "²"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).map(str.strip)


@SEEDED
@given(texts, texts, texts, st.sampled_from(GRADERS))
def test_two_different_gold_answers_are_never_equal(stem, end, other_end, grader):
    golds = f"w{stem}{end}", f"w{stem}{other_end}"
    assume(len({gold.removesuffix(".").replace(",", "").strip() for gold in golds}) == 2)
    scores = [[score(grader, gold, answer, golds) == 1 for answer in golds] for gold in golds]
    assert scores == [[True, False], [False, True]]


@SEEDED
@given(texts, st.sampled_from(GRADERS))
def test_a_gold_answer_is_right(gold, grader):
    assert score(grader, gold, gold) == 1


@SEEDED
@given(st.text() | texts, st.sampled_from([*GRADERS, "numeric", "json"]))
def test_any_answer_gets_a_score(answer, grader):
    assert 0 <= score(grader, '{"a": 1}' if grader == "json" else "1", answer) <= 1


@pytest.mark.parametrize("grader", GRADERS)
@pytest.mark.parametrize(
    "pair",
    [
        *(("F#", "F"), ("G++", "G#"), ("AB+", "AB-"), ("<9", ">9"), ("<9", "<=9"), ("3-4", "34")),
        *(("-€2", "€2"), ("4,5", "45"), ("8%", "8"), ("x+y", "x-y"), ("10²", "102")),
        ("[1,234]", "[1234]"),
    ],
)
def test_a_sign_counts_even_if_the_file_lacks_the_other_answer(grader, pair):
    assert score(grader, *pair) == score(grader, *pair[::-1]) == 0


@pytest.mark.parametrize("grader", GRADERS)
def test_careless_typing_makes_no_other_answer_but_the_case_of_a_symbol_does(grader):
    golds = ("Refund", "refund.", "REFUND", "No", "NO", "mW", "MW", "Co", "CO")
    right = {
        a: [g for g in golds if score(grader, g, a, golds)] for a in ("refund", "no", "mW", "CO")
    }
    assert right == {"refund": [*golds[:3]], "no": ["No", "NO"], "mW": ["mW"], "CO": ["CO"]}


@pytest.mark.parametrize(
    ("gold", "answer", "expected"),
    [
        ("-4", "\u22124", 1),
        ("lost_card", r"lost\_card", 1),
        ("3-4", "3 \u2013 4", 1),
        ("<9", "< 9", 1),
        ("$2,500", "2500", 1),
        ("follow-up", "Follow up!", 1),
        ("follow-up", "followup", 1),
        ("the harbour", "harbour", 1),
        ("Hepatitis A", "hepatitis", 0),
        ("大阪城", "「大阪 城」。", 1),
    ],
)
def test_normalised_ignores_only_what_has_no_meaning(gold, answer, expected):
    assert score("normalised", gold, answer, ["harbour"]) == expected


def test_f1_counts_characters_in_a_script_without_spaces():
    assert score("f1", "火车站", "旧火车站") == pytest.approx(6 / 7)
    assert score("f1", "old mill", "**Answer:** the mill") == pytest.approx(2 / 3)


def test_the_default_grader_ignores_presentation_and_exact_does_not(grade):
    right = [
        "**17**",
        "17.",
        "Answer: 17",
        "**Final answer:** 17",
        r"So the answer is $\boxed{17}$.",
    ]
    wrong = ["-17", "1.7", "not 17", "17 or 18", "'17'", "The answer is not 17"]
    for grader, expected in (("", right), ("exact", [])):
        task = load([{"question": "q", "answer": "17"}], grader=grader)
        question = task.questions(1, 0)[0]
        assert [each for each in right + wrong if grade(task, question, each).score] == expected


@pytest.mark.parametrize("grader", [*GRADERS, "numeric", "json"])
def test_long_and_hostile_answers_end(grader):
    """A pattern that backtracked on one of these would take hours."""
    gold = json.dumps({"a": 1}) if grader == "json" else "7"
    units = ("{", '{"', '\\"', "\\boxed{", "1,", "**a ", "(", "answer to ", "\u0301\u0323")
    assert not any(score(grader, gold, unit * (50_000 // len(unit))) for unit in units)
