import json
from collections import Counter

import pytest

from harness_jax.errors import InputError
from harness_jax.formats.table import question_text
from harness_jax.tasks.rows import is_graded
from tests.tasks.rows import SUFFIXES, load, pairs, write

SPLITS = ("feedback", "scoring", "heldout")
LABELS = ["common"] * 80 + ["some"] * 15 + ["rare"] * 5


def texts(task, split, seed=0, count=1000):
    return [question.text for question in task.sample(split, count, seed)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_several_columns_are_one_object_under_the_users_names(tmp_path, suffix):
    header = ("ID", " SUBJECT", "Ticket Body", "Team", "Priority")
    path = write(tmp_path / f"rows{suffix}", header, (1, "Hi", "Two\nlines", "billing", 2))
    ((text, gold),) = pairs(
        path, question_columns="subject,ticket_body", answer_columns="team,priority"
    )
    assert text == '{"subject": "Hi", "ticket_body": "Two\\nlines"}'
    assert text == question_text({"subject": "Hi ", "ticket_body": "Two\nlines"})
    assert gold == '{"team": "billing", "priority": "2"}'


@pytest.mark.parametrize(
    ("header", "flags", "mend"),
    [
        (("id", "Ticket text", "label"), {}, "--question_columns='Ticket text'.*columns=label"),
        (("question", "x", "Answers"), {}, "Did you mean --answer_columns=Answers"),
        (("question", "x", "y"), {}, "--answer_columns=NAME"),
        (("title", "body", "answer"), {"question_columns": "title,bodi"}, "columns=title,body"),
        (("question", "x", "answer"), {"question_columns": "x,Answer"}, "shown the answer"),
    ],
)
def test_missing_columns_come_with_the_flag_to_write(tmp_path, header, flags, mend):
    with pytest.raises(InputError, match=mend):
        load(write(tmp_path / "rows.csv", header, (1, 2, 3)), **flags)


def test_a_label_is_not_taken_for_the_header(tmp_path):
    path = write(tmp_path / "rows.csv", ("text", "kind"), ("Why?", "question"), ("No!", "rant"))
    with pytest.raises(InputError, match=r"It has \['text', 'kind'\]"):
        load(path, unanswered=True)


@pytest.mark.parametrize(
    ("cell", "separator"),
    [(["UK", "Britain"], ""), ("UK | Britain|", "|"), ("['UK', 'Britain']", "list")],
)
def test_any_of_several_answers_is_accepted(grade, cell, separator):
    task = load([{"question": "q", "answer": cell}], answer_separator=separator)
    (question,) = task.questions(None, 0)
    assert [grade(task, question, a).score for a in ("uk", "Britain", "", "France")] == [1, 1, 0, 0]


def test_doubtful_rows_are_pointed_out(capsys):
    load([{"question": "q", "answer": '["a", "b"]'}, {"question": "q", "answer": "c"}])
    said = capsys.readouterr().err
    assert "look like lists: 1." in said and "asked again with another answer: 1." in said


def test_rows_without_answers_keep_their_columns_and_order(tmp_path):
    path = write(
        tmp_path / "rows.csv", ("Id", "question", "answer"), ("07", "b", ""), (), (8, "a", 1)
    )
    task = load(path, unanswered=True)
    assert task.table.columns == ("Id", "question", "answer")
    assert [row["Id"] for row in task.table.rows] == ["07", "8"]
    assert [is_graded(task, question) for question in task.questions(None, 0)] == [False, True]
    assert pairs([{"question": "q"}], unanswered=True, grader="numeric") == [("q", None)]


def test_flags_for_rows_are_refused_for_other_tasks(tmp_path):
    (tmp_path / "mine.py").write_text("questions = lambda *_: [{'question': 'q', 'answer': 1}]")
    with pytest.raises(InputError, match=r"--grader .* rows"):
        load(tmp_path / "mine.py", grader="f1")


@pytest.mark.parametrize("seed", range(3))
def test_every_split_and_every_sample_has_each_label_in_proportion(seed):
    task = load([{"question": n, "answer": label} for n, label in enumerate(LABELS)])

    def counts(split, count):
        found = Counter(question.expected for question in task.sample(split, count, seed))
        return found["common"], found["some"], found["rare"]

    assert [counts(split, 100) for split in SPLITS] == [(16, 3, 1), (32, 6, 2), (32, 6, 2)]
    assert counts("scoring", 20) == (16, 3, 1)
    assert set(texts(task, "heldout", seed)) != set(texts(task, "heldout", seed + 1))


def test_rows_that_differ_in_case_or_spacing_stay_together_across_columns():
    bodies = [(n, body) for n in range(30) for body in ("a b", "A\n\tb")]
    rows = [{"n": n, "body": body, "answer": body[0]} for n, body in bodies]
    task = load(rows, question_columns="n,body")
    numbers = [{json.loads(text)["n"] for text in texts(task, split)} for split in SPLITS]
    assert list(map(len, numbers)) == [6, 12, 12]


def test_saved_splits_can_be_given_and_draw_the_same(tmp_path):
    rows = [{"question": n, "answer": label, "email": "a@b"} for n, label in enumerate(LABELS)]
    task, path = load(rows), tmp_path / "splits.jsonl"
    path.write_text(task.saved_splits(seed=4))
    again = load(path, split_column="split")
    assert all(texts(again, split, 4, 9) == texts(task, split, 4, 9) for split in SPLITS)
    assert set(texts(again, "heldout", seed=5)) == set(texts(task, "heldout", seed=4))
    assert "email" not in path.read_text()


def given(*splits, questions="abcdefgh"):
    rows = [{"question": q, "answer": 1, "Set": s} for q, s in zip(questions, splits, strict=False)]
    task = load(rows, split_column="set")
    return [sorted(texts(task, split)) for split in SPLITS]


def test_given_splits_take_their_usual_names():
    assert given("Train", "train", "dev", "Held-out") == [["a", "b"], ["c"], ["d"]]
    feedback, scoring, heldout = given(*["train"] * 6, "test")
    assert (len(feedback), len(scoring), heldout) == (2, 4, ["g"])


@pytest.mark.parametrize(
    ("splits", "questions", "message"),
    [
        (("train", "dev", "tset"), "abc", "row 3: `set` is 'tset'"),
        (("train", "dev", "dev"), "abc", "no row to heldout"),
        (("train", "dev", "test", "test"), "abcA", "row 1 and row 4 ask the same"),
    ],
)
def test_wrong_given_splits_are_refused(splits, questions, message):
    with pytest.raises(InputError, match=message):
        given(*splits, questions=questions)


@pytest.mark.parametrize("text", ["Größe „groß“", "« été\xa0» à côté", "CAFÉ\u2019s menú olé"])
def test_windows_1252_is_read_though_some_of_its_bytes_pass_for_utf_8(tmp_path, text):
    (path := tmp_path / "rows.csv").write_text(f"question,answer\n{text},é\n", encoding="cp1252")
    assert pairs(path) == [(text, "é")]


@pytest.mark.parametrize("unanswered", [False, True])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"answer_columns": "lable"}, "no column `lable`(?s:.*)--answer_columns=label"),
        ({"answer_columns": "answer"}, "no column `answer`(?s:.*)--answer_columns=label"),
        ({"answer_columns": "lable,fodl"}, "`lable` or `fodl`(?s:.*)label,fodl.*lable,fold"),
        ({"question_columns": "qestion"}, "`qestion`(?s:.*)--question_columns=question"),
        ({"split_column": "flod"}, "`flod`(?s:.*)--split_column=fold"),
    ],
)
def test_a_mistyped_column_is_refused_even_where_answers_are_optional(flags, message, unanswered):
    with pytest.raises(InputError, match=message):
        load([{"question": "q", "label": "a", "fold": "test"}], unanswered=unanswered, **flags)


@pytest.mark.parametrize("flags", [{}, {"question_columns": "subject"}])
def test_a_mistyped_field_of_a_template_is_refused_with_the_close_match(tmp_path, flags):
    (template := tmp_path / "prompt.txt").write_text("Route {subjcet}")
    with pytest.raises(InputError, match=r"Did you mean \{subject\} for \{subjcet\}"):
        load([{"subject": "q"}], template=template, unanswered=True, **flags)


def test_a_title_above_a_single_column_is_skipped(tmp_path):
    path = write(tmp_path / "new.csv", ["New tickets"], ["Question"], ["a"], ["b"])
    assert pairs(path, unanswered=True) == [("a", None), ("b", None)]


def test_a_flag_or_a_column_that_would_go_unused_is_named(capsys):
    rows = [{"question": "q", "a": "x|y", "b": "z"}]
    with pytest.raises(InputError, match="--answer_separator"):
        load(rows, answer_columns="a,b", answer_separator="|")
    load(rows, answer_columns="a", judge="large")
    assert "add --grader=judge" in capsys.readouterr().err
    load(rows, function=lambda answer, item: 1)
    assert "graded without a gold answer: 1" in capsys.readouterr().err
