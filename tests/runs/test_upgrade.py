"""A resume corrects the release's wrong scores, and keeps its splits and its seed harness."""

import asyncio
import json

import pytest

from harness_jax.commands.starts import contents
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import Settings
from harness_jax.tasks.rows import ListTask
from harness_jax.tasks.task import Question, StartingPoint
from tests.commands import journal
from tests.runs.stored import assert_as_released

pytestmark = pytest.mark.slow

NO_CREDIT = "BadRequestError: solver@http://host/v1 answered HTTP 400 with 'No credit.'."
EMPTY_REPLY = {"kind": "model", "request": "Add them.", "reply": "", "cut_off": True}
FAILURES = [
    {"outcome": "error", "detail": NO_CREDIT, "calls": [], "answer": None, "score": 0.0},
    {"calls": [EMPTY_REPLY], "answer": "", "score": 0.0},
]


def edit(run, kind, change):
    """Changes the first record of that kind, and returns its file."""
    segment = sorted(run.glob(f"journal/host0/*-{kind}.json"))[0]
    record = json.loads(segment.read_text())
    change(record)
    segment.write_text(json.dumps(record))
    return segment


@pytest.mark.parametrize("failure", FAILURES)
def test_a_false_held_out_score_is_measured_again_once(failure, stored, resume, server):
    run = stored / "adapt_finished"
    (true,) = journal(run, "result")
    false = edit(run, "heldout", lambda record: [t.update(failure) for t in record["final"]])
    edit(run, "result", lambda record: record.update(final_heldout=0.0))
    assert resume("adapt_finished", "--rounds=1").json["final_heldout"] == true["final_heldout"] > 0
    assert false.exists() and len(journal(run, "round")) == 1
    server.requests.clear()
    assert resume("adapt_finished", "--rounds=1").status == 0
    assert server.requests == []


def test_a_round_that_a_failure_decided_is_played_again(stored, resume):
    def fail(record):
        for candidate in record["candidates"]:
            for trial in candidate["trials"]:
                trial.update(FAILURES[0])
        record["kept"] = record["parent"]

    edit(stored / "adapt_interrupted", "round", fail)
    assert_as_released(resume("adapt_interrupted"), "adapt_interrupted")


def test_evaluate_repeats_the_false_trials(stored, resume):
    run = stored / "evaluate_interrupted"
    false = edit(run, "trials", lambda record: [t.update(FAILURES[0]) for t in record["trials"]])
    assert_as_released(resume("evaluate_interrupted"), "evaluate_interrupted")
    (withdrawal,) = journal(run, "withdrawal")
    assert [name for name in withdrawal["names"] if "trials" in name] == [f"host0/{false.name}"]


def test_a_prompt_that_was_too_long_stays_the_harnesss_own_failure(stored, resume, server):
    too_long = FAILURES[0] | {"detail": NO_CREDIT.replace("No credit", "Exceeds context length")}
    edit(stored / "adapt_finished", "round", lambda record: record["feedback"][0].update(too_long))
    assert resume("adapt_finished", "--rounds=1").status == 0
    assert server.requests == []


def test_an_answer_that_todays_grader_scores_differently_is_measured_again_once(
    stored, resume, server
):
    def as_exact_scored(record):
        for trial in record["final"]:
            trial.update(answer=f"**{trial['answer']}**", score=0.0)

    run = stored / "adapt_finished"
    (true,) = journal(run, "result")
    edit(run, "heldout", as_exact_scored)
    edit(run, "result", lambda record: record.update(final_heldout=0.0))
    assert resume("adapt_finished", "--rounds=1").json["final_heldout"] == true["final_heldout"] > 0
    server.requests.clear()
    assert resume("adapt_finished", "--rounds=1").status == 0
    assert server.requests == []


@pytest.mark.parametrize("name", ["adapt_interrupted", "evaluate_interrupted", "collect"])
def test_a_run_keeps_its_seed_where_a_new_run_would_read_tags(name, resume, monkeypatch):
    monkeypatch.setattr("harness_jax.tasks.rows.RowsTask._needs_lines", lambda *_: True)
    assert_as_released(resume(name), name)


def test_a_cached_reply_without_text_is_asked_for_again(stored, resume):
    run = stored / "adapt_interrupted"
    for file in run.glob("replies/*/*"):
        if isinstance(reply := json.loads(file.read_text()), dict):
            file.write_text(json.dumps(reply | {"text": ""}))
    assert_as_released(resume(run.name), run.name)
    _, second = journal(run, "round")
    assert all(call["reply"] for trial in second["feedback"] for call in trial["calls"])


def test_a_list_of_questions_keeps_its_splits_though_its_config_names_none(tmp_path):
    spec = "tfds:numbers"

    def heldout_and_contents(workdir):
        rows = [Question(f"Is {n // 2} even{'?!'[n % 2]}", "yes") for n in range(30)]
        starts = {spec: StartingPoint(task := ListTask("rows", rows, None), "")}
        found = asyncio.run(contents("adapt", str(workdir), starts, Settings(task=spec)))
        return {row.text for row in task.sample("heldout", 30, 0)}, found

    def has_twins(texts):
        return all({f"{text[:-1]}?", f"{text[:-1]}!"} <= texts for text in texts)

    RunFolder.open(tmp_path / "released", "adapt", {"contents": {}}).journal.append("round")
    kept, found = heldout_and_contents(tmp_path / "released")
    assert "splits" not in found and not has_twins(kept)
    grouped, found = heldout_and_contents(tmp_path / "new")
    assert found["splits"] == "grouped" and has_twins(grouped)
