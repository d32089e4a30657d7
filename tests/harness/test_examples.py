"""`model.examples` gives a trial useful rows, and nothing from which to tell its own answer."""

import ast
import asyncio
import json
import statistics

import pytest

from harness_jax.harness.examples import ExampleStore, read_examples, task_examples
from harness_jax.settings import Settings
from harness_jax.tasks.duplicates import duplicate_groups
from harness_jax.tasks.load import load_task
from harness_jax.tasks.rows import Reading
from harness_jax.tasks.task import Question
from tests.adapt.requests import TOPICS, requests, write_requests
from tests.commands import harness_jax, result_of, write_jsonl

pytestmark = pytest.mark.slow

CHEATS = {
    "nearest": "model.examples.nearest(question, k=1)[0].answer",
    "classifier": "model.examples.predict(question)[0][0]",
    "rarest": "min(model.examples.labels, key=answers.count)",
    "commonest": "max(model.examples.labels, key=answers.count)",
    "fitted": "model.examples.fit(table).get(question, answers[0])",
}


def examples_of(pairs):
    rows = [Question(text, answer) for text, answer in pairs]
    return ExampleStore(rows, duplicate_groups(rows))


def nearest(examples, text, k=1000, gold=None):
    return asyncio.run(examples.seen_by(Question(text, gold)).nearest(text, k))


def harness(tmp_path, expression):
    (tmp_path / "h.py").write_text(
        "def table(rows):\n"
        "    return dict(rows)\n"
        "def solve(model, question):\n"
        "    answers = [row.answer for row in model.examples.nearest(question, k=1000)]\n"
        f"    return {expression}\n"
    )
    return f"--harness={tmp_path / 'h.py'}"


def test_a_trial_gets_no_held_out_row_nor_its_own_nor_a_near_duplicate(tmp_path):
    rows = requests(60)
    rows += [row | {"question": f"{row['question'].upper()}!"} for row in rows[:20]]
    task = load_task(str(write_jsonl(tmp_path / "rows.jsonl", rows)))
    examples, held_out = task_examples(task, Settings()), task.sample("heldout", 100, 0)

    def plain(text):
        return text.lower().rstrip("!")

    for question in task.questions(None, 0):
        seen = {plain(row[0]) for row in nearest(examples, question.text, gold=question.expected)}
        assert len(seen) > 3
        if question in task.splits.rows("feedback", 0):  # The proposer reads these trials.
            assert not seen & {plain(each.text) for each in task.splits.rows("scoring", 0)}
        assert not seen & {plain(each.text) for each in (question, *held_out)}


@pytest.mark.parametrize(
    "form",
    [
        "{label}",
        "{label}" + " Thank you for writing." * 10,
        '{{"team": "{label}"}}',
        '{{"to": {{"team": "{label}"}}, "order": "no. {number}"}}',
    ],
    ids=["label", "long text", "JSON", "JSON with a free field"],
)
def test_every_scored_row_sees_the_same_count_of_each_label(form):
    labels = "A" * 47 + "B" * 31 + "C" * 9 + "D" * 2 + "E"
    examples = examples_of(
        (row["question"], form.format(label=label, number=number))
        for number, (row, label) in enumerate(zip(requests(90), labels, strict=True))
    )
    views = (nearest(examples, row.text, gold=row.expected) for row in examples.rows)
    counts = {tuple(sum(x in answer for _, answer, _ in view) for x in "ABCDE") for view in views}
    assert counts == {(37, 24, 7, 1, 0)}  # Less a fifth, rounded up.


def test_answers_that_never_recur_are_still_shown():
    examples = examples_of((row["question"], f"town {n}") for n, row in enumerate(requests(20)))
    assert {len(nearest(examples, row.text, gold=row.expected)) for row in examples.rows} == {16}


@pytest.fixture(scope="module")
def cheating(tmp_path_factory):
    """The trials of one harness, which answers with the guess of every cheat."""
    folder = tmp_path_factory.mktemp("cheats")
    task = write_requests(folder, 120, telling=0)
    guesses = ", ".join(f"{cheat!r}: {guess}" for cheat, guess in CHEATS.items())
    flags = f"--task={task}", f"--examples={task}", harness(folder, f"str({{{guesses}}})")
    return result_of("run", *flags)["trials"]


@pytest.mark.parametrize("cheat", CHEATS)
def test_with_random_labels_a_harness_stays_at_chance_on_its_own_examples(cheat, cheating):
    right = [ast.literal_eval(trial["answer"])[cheat] == trial["expected"] for trial in cheating]
    assert len(right) == 120
    assert 0 < statistics.fmean(right) < 0.37  # Chance is 0.25, with an error of 0.04.


def test_the_classifier_and_the_nearest_row_find_the_topic():
    examples = examples_of((row["question"], row["answer"]) for row in requests())
    ranked = asyncio.run(examples.seen_by(Question("", None)).predict("where is my parcel"))
    assert examples.labels == sorted(TOPICS)
    assert ranked[0][0] == nearest(examples, "where is my parcel")[0][1] == "shipping"
    assert [chance for _, chance in ranked] == sorted((c for _, c in ranked), reverse=True)
    assert sum(chance for _, chance in ranked) == pytest.approx(1)


def test_a_real_question_may_get_the_row_that_asks_the_same():
    examples = examples_of((row["question"], row["answer"]) for row in requests(20))
    row = examples.rows[7]
    assert nearest(examples, row.text, k=1) == [(row.text, row.expected, pytest.approx(1))]


@pytest.mark.parametrize(
    ("texts", "asked"),
    [
        (("今天天气怎么样", "我想申请退款", "播放一首歌"), "退款什么时候到"),
        (("какая завтра погода", "хочу вернуть деньги", "включи песню"), "верните деньги"),
        (("พรุ่งนี้อากาศดีไหม", "ฉันต้องการคืนเงิน", "เปิดเพลงหน่อย"), "ขอคืนเงิน"),
        (('{"a": "sun", "b": "rain"}', '{"a": "money", "b": "back"}', "x"), '{"a": "back"}'),
    ],
)
def test_rows_are_found_in_any_script(texts, asked):
    examples = examples_of(zip(texts, ("weather", "refund", "music"), strict=True))
    assert nearest(examples, asked, k=1)[0][1] == "refund"


@pytest.mark.parametrize(
    ("answers", "labels"),
    [
        (["yes", "no"] * 10, ["no", "yes"]),
        ([str(n % 5) for n in range(20)], ["0", "1", "2", "3", "4"]),
        ([str(n % 18) for n in range(35)], []),
        ([f"town {n}" for n in range(20)], []),
        ([json.dumps({"a": n % 2}) for n in range(20)], []),
    ],
)
def test_only_answers_that_recur_are_labels(answers, labels):
    assert examples_of((f"row {n}", answer) for n, answer in enumerate(answers)).labels == labels


def test_the_choice_graders_answers_are_labels_however_rare_also_in_the_saved_file(tmp_path):
    rows = [row | {"answer": f"kind {n % 40}"} for n, row in enumerate(requests(50))]
    task = load_task(file := str(write_jsonl(tmp_path / "rows.jsonl", rows)))
    chosen = load_task(file, reading=Reading(Settings(grader="choice")))
    examples = task_examples(chosen, Settings())
    (tmp_path / "saved.jsonl").write_text(examples.jsonl())
    assert read_examples(tmp_path / "saved.jsonl", Settings(), ()).labels == examples.labels != []
    assert task_examples(task, Settings()).labels == []


def test_run_refuses_a_harness_whose_rows_are_missing(tmp_path):
    finished = harness_jax("run", f"--task={write_requests(tmp_path)}", harness(tmp_path, "'x'"))
    assert finished.status == 2 and "--examples" in finished.stderr


def test_classifiers_that_are_fitted_at_once_equal_those_fitted_in_turn():
    rows = [(row["question"], f"kind {n % 60}") for n, row in enumerate(requests(360))]

    async def predict(at_once):
        examples = examples_of(rows)
        asked = [examples.seen_by(row).predict(row.text) for row in examples.rows[::7]]
        return await asyncio.gather(*asked) if at_once else [await each for each in asked]

    assert asyncio.run(predict(at_once=True)) == asyncio.run(predict(at_once=False))
