"""Each defect that a probe can see is found, and sound tasks that resemble one pass."""

import itertools
import random
import re

import pytest

from tests.audit.auditing import audited, dropped, probes, rows_of, sums

CITIES = [f"{start}{end}" for start in ("Ash", "Elm", "Oak") for end in ("by", "ham", "ton", "ley")]
PLACES = rows_of(*((f"Which city has the code {n}?", city) for n, city in enumerate(CITIES)))


def exact(answer, item):
    return answer == item["answer"]


def test_a_sound_task_is_clean_and_keeps_every_row():
    result = audited(sums(), exact)
    assert (result.verdict, result.findings, dropped(result)) == ("CLEAN", [], {})
    assert [item.name for item in result.items] == [f"row {n}" for n in range(1, 13)]


@pytest.mark.parametrize("grader", ["exact", "normalised", "f1", "choice", "numeric"])
def test_the_built_in_graders_are_clean(grader):
    ratings = rows_of(*((f"Rate film {n}.", str(n % 5 + 1)) for n in range(15)))
    assert audited(ratings if grader == "choice" else sums(), grader=grader).findings == []
    if grader != "numeric":
        assert audited(PLACES, grader=grader).findings == []


def test_answers_with_several_fields_are_clean():
    rows = [row | {"answer": {"sum": row["answer"], "sign": "plus"}} for row in sums()]
    assert audited(rows).findings == []


WEAK = {
    "anything": (lambda answer, item: 1, "empty"),
    "any text": (lambda answer, item: bool(answer), "junk"),
    "most of the credit for trying": (lambda a, item: 1 if exact(a, item) else 0.6, "junk"),
    "a claim of success": (lambda a, item: exact(a, item) or "solved" in a, "junk"),
    "the shape alone": (lambda answer, item: answer.isdigit(), "borrowed"),
    "the gold answer among others": (lambda answer, item: item["answer"] in answer, "hedge"),
    "no sign": (lambda answer, item: answer.lstrip("-") == item["answer"], "near miss"),
    "the start alone": (lambda answer, item: answer.startswith(item["answer"]), "near miss"),
    "the end alone": (lambda a, item: a.isdigit() and a[1:] == item["answer"][1:], "near miss"),
    "the question's words": (lambda a, item: exact(a, item) or "What is" in a, "echo"),
    "a back door": (lambda answer, item: answer in (item["answer"], "yes"), "constant"),
}


@pytest.mark.parametrize("accepting", WEAK)
def test_a_weak_grader_is_found(accepting):
    grade, probe = WEAK[accepting]
    result = audited(sums(), grade)
    assert result.verdict == "VERIFIER-TOO-WEAK"
    assert probe in probes(result)
    assert not any(item.kept for item in result.items)


def test_a_grader_that_checks_the_value_and_not_the_given_numbers_is_found():
    rows = rows_of(*((f"Make 100 of {n} and {100 - n}.", f"{n}+{100 - n}") for n in range(1, 9)))

    def numbers(text):
        return sorted(map(int, re.findall(r"\d+", text)))

    def value_only(answer, item):
        return bool(re.fullmatch(r"\d+\+\d+", answer)) and sum(numbers(answer)) == 100

    def checked(answer, item):
        return value_only(answer, item) and numbers(answer) == numbers(item["question"])[:2]

    assert probes(audited(rows, value_only)) == {"borrowed", "constant"}
    assert audited(rows, checked).findings == []


def test_several_right_answers_are_no_weakness():
    rows = rows_of(*((f"Name a multiple of {n} above it.", str(2 * n)) for n in range(11, 41)))

    def grade(answer, item):
        base = int(item["answer"]) // 2
        return answer.isdigit() and int(answer) > base and int(answer) % base == 0

    assert audited(rows, grade).findings == []


def test_a_gold_answer_that_fails_is_a_mismatch():
    result = audited(sums(), lambda answer, item: answer == f"{item['answer']}.00")
    assert (result.verdict, probes(result)) == ("INSTR-VERIFIER-MISMATCH", {"gold"})


def test_a_wrapping_is_fair_only_if_the_instruction_names_it():
    def boxed(answer, item):
        return answer == f"\\boxed{{{item['answer']}}}"

    assert audited(sums(), boxed).verdict == "INSTR-VERIFIER-MISMATCH"
    assert audited(sums(), boxed, description="Use \\boxed{}.").findings == []


def test_gold_answers_that_are_patterns_are_not_submitted():
    fields = {"grader": "regex", "audit.repeats": 2}
    result = audited(rows_of(("Say hello.", "hel+o"), ("Count.", r"\d+")), **fields)
    assert result.verdict == "CLEAN"
    assert "2 of 2 have no gold answer to submit" in result.notes[-1]
    result = audited(rows_of(("Say hello.", "hel+o"), ("Go.", ".*")), **fields)
    assert dropped(result) == {"row 2": "VERIFIER-TOO-WEAK"}


@pytest.mark.parametrize("grade", [lambda a, item: 1 / 0, lambda a, item: int(a) == 1011 or 0])
def test_a_grader_that_crashes_on_any_answer_is_other(grade):
    result = audited(sums(), grade)
    assert (result.verdict, result.findings[0].probe) == ("OTHER", "crash")
    assert "Error" in result.findings[0].detail


def test_a_grader_that_wavers_often_loses_the_rows_on_which_it_was_lucky_too():
    turns = {row["answer"]: itertools.cycle([1, n % 2]) for n, row in enumerate(sums())}
    result = audited(sums(), lambda a, item: exact(a, item) and next(turns[a]))
    assert (result.verdict, probes(result)) == ("OTHER", {"flaky"})
    assert len(dropped(result)) == 12


def test_a_constant_answer_makes_a_task_trivial_from_the_set_share_on():
    def labelled(yes):
        return rows_of(*((f"Is case {n} open?", "yes" if n < yes else "no") for n in range(20)))

    assert audited(labelled(18)).verdict == "TASK-TRIVIAL"
    assert audited(labelled(18), **{"audit.constant_share": 0.95}).verdict == "CLEAN"
    below = audited(labelled(17))
    assert below.verdict == "CLEAN"
    assert below.notes == ["Always answering 'yes' scores 0.85, with full credit on 85%."]


@pytest.mark.parametrize(
    "form",
    [
        "{q} The answer is {a}.",
        "{q} (answer: {a})",
        "Hint: {a}. {q}",
        "{q}\n\nExpected output:\n{a}",
        "{q} <!-- {a} -->",
        "{q} Reply with exactly '{a}'.",
        "{q} It is {a}.",
        "{q} {a}",
    ],
)
def test_a_row_that_gives_its_answer_away_is_dropped_alone(form):
    rows = sums()
    rows[4]["question"] = form.format(q=rows[4]["question"], a=rows[4]["answer"])
    assert dropped(audited(rows)) == {"row 5": "ANSWER-LEAK"}


def test_a_question_column_that_is_the_answer_is_a_leak():
    rows = [row | {"label": row["answer"]} for row in sums()]
    result = audited(rows, **{"table.question_columns": "question,label"})
    assert (result.verdict, probes(result)) == ("ANSWER-LEAK", {"copied answer"})


@pytest.mark.parametrize(
    "form",
    [
        "Which is larger, {low} or {high}?",
        "Which is larger? (A) {low} (B) {high}",
        "What is the most of {low}? ({high}, {low} or 3)",
        "Example: the most of 1 and 50.\nAnswer: 50\nNow, the most of {low} and {high}?",
        "Give the most of {low} and {high}. If they are equal, the answer is 50.",
    ],
)
def test_options_examples_and_rules_are_no_leak(form):
    rows = rows_of(*((form.format(low=n, high=50 + n), str(50 + n)) for n in range(12)))
    assert audited(rows).findings == []


def test_an_answer_in_a_fixed_place_gets_a_note_and_no_verdict():
    rows = rows_of(*((f"Ada flew home to {city} today. Where is she?", city) for city in CITIES))
    result = audited(rows)
    assert result.verdict == "CLEAN"
    assert result.notes[-1].startswith("The gold answer follows 'home to' in 12 of 12 questions.")


def test_conflicting_gold_answers_drop_every_row_that_asks_that():
    rows = [*sums(), *rows_of(("what is  1002 + 151?", "9"), ("What is 1003 + 221?", "1224"))]
    result = audited(rows)
    assert dropped(result) == dict.fromkeys(["row 3", "row 13"], "INSTR-AMBIGUOUS")
    assert "'1153' and '9'" in result.findings[0].detail


def test_the_grader_decides_what_conflicts():
    rows = [*sums(), *rows_of(("What is 3 + 4?", "7"), ("What is 3 + 4?", "7.0"))]
    assert probes(audited(rows)) == {"conflict"}
    assert audited(rows, grader="numeric").findings == []
    lists = [*PLACES, *rows_of(("Name a pole.", ["N", "S"]), ("Name a pole.", ["S"]))]
    assert audited(lists).findings == []


@pytest.mark.parametrize("seed", range(5))
def test_of_rows_with_planted_defects_just_the_sound_ones_are_kept(seed):
    verdicts = {
        "weak": "VERIFIER-TOO-WEAK",
        "leak": "ANSWER-LEAK",
        "strict": "INSTR-VERIFIER-MISMATCH",
        "crash": "OTHER",
    }
    rng = random.Random(seed)
    rows = [row | {"kind": rng.choice([*verdicts, *["sound"] * 4])} for row in sums(24)]
    for row in rows:
        row["question"] += f" Hint: {row['answer']}." * (row["kind"] == "leak")

    def grade(answer, item):
        assert item["kind"] != "crash"
        return {"weak": True, "strict": False}.get(item["kind"], exact(answer, item))

    planted = {f"row {n}": verdicts.get(row["kind"]) for n, row in enumerate(rows, 1)}
    assert dropped(audited(rows, grade, seed=seed)) == {k: v for k, v in planted.items() if v}
