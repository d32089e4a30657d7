"""The page of runs that did run: today's commands, and folders that a released version stored."""

import json
import shutil

import pytest

from harness_jax.runs.folder import RunFolder
from tests.commands import result_of, write_jsonl
from tests.evaluate import scripted
from tests.report.made_up import data_of, page_of
from tests.report.parsed import Parsed
from tests.runs.stored import FIXTURE

pytestmark = pytest.mark.slow

ASKS = scripted.program("def solve(model, question):\n    return model('JSON: ' + question)\n")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("adapt_finished", "The held-out score"),
        ("adapt_interrupted", "So far"),
        ("evaluate_interrupted", "under way"),
        ("sft", "The loss was"),
        ("grpo", "The reward was"),
    ],
)
def test_a_released_versions_run_has_a_page(tmp_path, name, words):
    shown = Parsed(RunFolder.read(shutil.copytree(FIXTURE / name, tmp_path / name)))
    assert words in shown.text and "could not be read" not in shown.text


def test_adapt_writes_a_page_that_agrees_with_its_result(tmp_path):
    rows = [{"question": f"Ticket {n}", "team": "a", "urgent": "no"} for n in range(14)]

    def solver(request):
        urgent = "no" if scripted.last_message(request).startswith("JSON: ") else "yes"
        return json.dumps({"team": "a", "urgent": urgent})

    with scripted.models(solver, proposer=lambda _: ASKS) as server:
        result = result_of(
            *("adapt", f"--task={write_jsonl(tmp_path / 'rows.jsonl', rows)}", "--rounds=1"),
            *(f"--{role}={role}@{server.url}" for role in ("solver", "proposer")),
            *("--answer_columns=team,urgent", "--candidates=1", f"--workdir={tmp_path / 'run'}"),
            *(f"--config.questions.{n}" for n in ("feedback=2", "scoring=2", "heldout=4")),
        )
    written = page_of(folder := RunFolder.read(tmp_path / "run"))
    shown = Parsed(folder)
    assert shown.html == written and "127.0.0.1" not in written
    assert f"rose from {result['seed_heldout']:.2f} to 1.00" in shown.text
    assert result["verdict"] == "noise" and "With 4 questions, no gain can be told" in shown.text
    assert ["team", "1.00", "1.00"] in shown.rows and ["urgent", "0.00", "1.00"] in shown.rows
    (paid,) = (row for row in shown.rows if row[0] == "Solver")
    assert int(paid[2]) == result["spent"]["roles"]["solver"]["calls"] > 0


def test_evaluate_writes_a_page_with_the_calls_of_held_out_trials(tmp_path, monkeypatch):
    monkeypatch.setattr("harness_jax.report.plots.plots", lambda summaries: {})
    task, once = scripted.Sums(tmp_path / "sums.jsonl"), {"protocol": "independent", "proposals": 1}
    with scripted.models(lambda _: "x" * 1000, a=lambda _: ASKS) as server:
        result_of(*scripted.command(server, tmp_path / "run", [task.path], "a", **once))
    texts = data_of(page_of(folder := RunFolder.read(tmp_path / "run")))["texts"]
    assert {f"JSON: {question}" for question in task.heldout} <= set(texts)
    assert ["Held-out", "8", "8", "80"] in Parsed(folder).rows
