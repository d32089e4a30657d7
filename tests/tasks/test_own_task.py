"""A user's file, template and grader, through the commands."""

import json

import pytest

from tests.commands import harness_jax, journal, result_of
from tests.mock_endpoint import Response, no_back_off, serve
from tests.tasks.rows import write

TICKETS = [(f"Ticket {n}", "Help", ("billing", "sales")[n % 2]) for n in range(10)]
SMALL = ("--rounds=1", "--candidates=1", "--workdir=run")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "tickets.xlsx", ("Subject", "Body", "Team"), *TICKETS)
    (tmp_path / "prompt.txt").write_text("Route {subject}: {body}")


def flags(server, *roles):
    own = ("--task=tickets.xlsx", "--template=prompt.txt", "--answer_columns=team")
    return (*own, *(f"--{role}={role}@{server.url}" for role in roles))


def models(request):
    case = request["messages"][-1]["content"]
    if request["model"] == "judge":
        return "VERDICT: CORRECT" if '"billing"' in case else "VERDICT: INCORRECT"
    return "It is for Billing." if request["model"] == "solver" else "NO CHANGE"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["adapt", "evaluate"])
def test_a_judged_workbook_is_scored_and_its_splits_are_saved(tmp_path, command):
    with serve(models) as server:
        roles = flags(server, "solver", "proposer", "judge")
        result = result_of(command, *roles, *SMALL, "--grader=judge")
    saved = [json.loads(line) for line in (tmp_path / "run/splits.jsonl").read_text().splitlines()]
    assert [row["Subject"] for row in saved] == [ticket[0] for ticket in TICKETS]
    heldout = [row for row in saved if row["split"] == "heldout"]
    assert sorted(row["Team"] for row in heldout) == ["billing", "billing", "sales", "sales"]
    assert f"Route {heldout[0]['Subject']}: Help" in str(server.requests)
    shown = str([request for request in server.requests if request["model"] == "proposer"])
    assert not any(row["Subject"] in shown for row in heldout)
    if command == "adapt":
        assert result["seed_heldout"] == 0.5
        assert len(journal(tmp_path / "run", "round")) == 1


def test_an_outage_of_the_judge_is_no_score(monkeypatch):
    no_back_off(monkeypatch)
    with serve(lambda r: Response(503) if r["model"] == "judge" else "billing") as server:
        roles = flags(server, "solver", "judge")
        finished = harness_jax("run", *roles, "--grader=judge", "--limit=1", "--json")
    (trial,) = finished.json["trials"]
    assert (finished.status, trial["outcome"], trial["score"]) == (1, "unavailable", None)


def test_a_grader_that_needs_a_file_is_refused_before_any_call(tmp_path):
    (tmp_path / "mine.py").write_text("def grade(answer, item): return len(open(__file__).read())")
    with serve(models) as server:
        finished = harness_jax("run", *flags(server, "solver"), "--grader=mine.py")
    assert (finished.status, server.requests) == (2, [])
    assert "cannot grade in the sandbox" in finished.stderr


def test_training_takes_a_file_and_its_grader():
    grpo = ("train", "--workdir=run", "--proposer=./absent", "--solver=./absent")
    wrong = harness_jax(
        *grpo,
        "--task=tickets.xlsx",
        "--question_columns=body",
        "--grader=numeric",
        "--answer_columns=team",
    )
    assert all(each in wrong.stderr for each in ("tickets.xlsx, row 2", "'billing'", "number"))
    assert "no use for --grader" in harness_jax(*grpo, "--config.method=sft", "--grader=f1").stderr
