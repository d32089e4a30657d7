"""Held-out rows that a harness holds, or that another split gives away, make no score."""

import json
import re

import pytest

import harness_jax as api
from harness_jax.harness import memorising
from harness_jax.runs.folder import RunFolder
from harness_jax.tasks.load import load_task
from tests.adapt.adapting import PAPER, models, program
from tests.commands import harness_jax, journal, result_of, write_jsonl
from tests.report.parsed import Parsed
from tests.tasks.tickets import tickets

pytestmark = pytest.mark.slow

ROWS = {text: f"team {n % 5}" for n, text in enumerate(tickets(30))}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, ROWS)


def write(folder, rows):
    write_jsonl(folder / "rows.jsonl", [{"question": q, "answer": a} for q, a in rows.items()])


def adapt(server, *flags):
    roles = (f"--{role}={role}@{server.url}" for role in ("solver", "proposer"))
    return (
        "adapt",
        "--task=rows.jsonl",
        "--workdir=run",
        "--rounds=1",
        "--candidates=1",
        *PAPER,
        *roles,
        *flags,
    )


def lookup(rows):
    return f"def solve(model, q):\n    return {rows}.get(q.rstrip('!'), '')\n"


def page():
    return Parsed(RunFolder.read("run")).text


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--harness=mine.py", lookup(ROWS), "seed"),
        (
            "--template=mine.txt",
            "".join(f"{q}: {a}\n" for q, a in ROWS.items()) + "{question}",
            "seed",
        ),
        ("--corpus=mine.txt", "".join(f"{q}: {a}\n" for q, a in ROWS.items()), "corpus"),
        ("--tools=mine.py", f"def team(q):\n    return {ROWS}[q]\n", "tools"),
    ],
    ids=["harness", "template", "corpus", "tools"],
)
def test_a_start_that_holds_held_out_rows_gets_no_score_and_is_told_first(
    flag, text, cause, tmp_path
):
    (tmp_path / flag.partition("=")[2]).write_text(text)
    with models(lambda _: "NO CHANGE") as server:
        estimated = harness_jax(*adapt(server, flag, "--estimate"))
        assert "holds 12 held-out rows" in estimated.stderr and not server.requests
        printed, result = harness_jax(*adapt(server, flag)), result_of(*adapt(server, flag))
    assert "holds 12 held-out rows" in printed.stderr and "Held-out  No score" in printed.stdout
    assert (result["verdict"], result["heldout_void"]["cause"]) == ("void", cause)
    assert result["seed_heldout"] is result["final_heldout"] is None
    assert "There is no held-out score" in page() and not journal(tmp_path / "run", "heldout")


def test_a_final_harness_that_holds_them_gets_none_in_python_either():
    result = api.adapt_harness(
        "rows.jsonl",
        workdir="run",
        solver=lambda messages, **_: "",
        proposer=lambda messages, **_: program(lookup(ROWS)),
        rounds=1,
        candidates=1,
    )
    assert (result.final_heldout, result.gain_interval) == (None, None)
    assert result.json["heldout_void"]["cause"] == "final"
    assert result.json["copied_counts"] == {"feedback": 6, "scoring": 12, "heldout": 12}


def test_worked_examples_from_feedback_rows_are_not_accused():
    shots = [(q.text, q.expected) for q in load_task("rows.jsonl").sample("feedback", 6, 0)]
    source = (
        f"SHOTS = {shots}\ndef solve(model, q):\n    said = model(f'{{SHOTS}}\\n{{q}}')\n"
        "    return next((label for _, label in SHOTS if label in said), said)\n"
    )

    def solve(request):
        return ROWS.get(request["messages"][-1]["content"].rpartition("]\n")[2], "no idea")

    with models(lambda _: program(source), solve) as server:
        result = result_of(*adapt(server))
    assert (result["verdict"], result["heldout_questions"]) == ("better", 12)
    assert result["copied_counts"] == {"feedback": 6, "scoring": 0, "heldout": 0}
    assert not result["lookup_table"] and "in a table" not in page()


def test_a_row_that_an_invented_example_happens_to_contain_is_left_out(tmp_path):
    rows = {" ".join(text.split()[:7]): answer for text, answer in ROWS.items()}
    write(tmp_path, rows)
    (row,) = load_task("rows.jsonl").sample("heldout", 1, 0)
    source = f"def solve(model, q):\n    return model('Such as: {row.text} today.\\n' + q)\n"

    def solve(request):
        return rows.get(request["messages"][-1]["content"].rpartition(".\n")[2], "no idea")

    with models(lambda _: program(source), solve) as server:
        result = result_of(*adapt(server))
    assert (result["verdict"], result["heldout_questions"]) == ("better", 11)
    assert re.search(rf"1 held-out row .*wording.*\({re.escape(row.item['place'])}\)", page())


def store_an_older_run(server, monkeypatch, run):
    """As it was before near-duplicates were grouped and before results were judged as today."""
    with monkeypatch.context() as older:
        older.setattr("harness_jax.commands.starts.started_config", lambda _: {"contents": {}})
        unique = lambda rows: {row.text: n for n, row in enumerate(rows)}  # noqa: E731
        older.setattr("harness_jax.tasks.splits.duplicate_groups", unique)
        older.setattr(memorising, "held_in_source", lambda *_: [])
        older.setattr(memorising, "quoted_in_source", lambda *_: [])
        result = result_of(*adapt(server))
    (segment,) = run.glob("journal/*/*-result.json")
    stored = json.loads(segment.read_text())
    del stored["heldout_void"], stored["gain_p_value"], stored["copied_counts"]
    segment.write_text(json.dumps(stored))
    return result


def test_an_older_run_keeps_its_splits_and_their_twins_do_not_count(tmp_path, monkeypatch):
    write(tmp_path, ROWS | {f"{text}!": answer for text, answer in ROWS.items()})
    splits = load_task("rows.jsonl").splits
    splits.use("stratified")
    seen = [row for split in ("feedback", "scoring") for row in splits.rows(split, 0)]
    known = {row.text.rstrip("!"): row.expected for row in seen}
    fresh = sum(row.text.rstrip("!") not in known for row in splits.rows("heldout", 0))
    with models(lambda _: program(lookup(known))) as server:
        old = store_an_older_run(server, monkeypatch, tmp_path / "run")
        saved, calls = (tmp_path / "run" / "splits.jsonl").read_text(), len(server.requests)
        reported, new = page(), result_of(*adapt(server))
        assert len(server.requests) == calls
    assert (old["verdict"], old["heldout_questions"]) == ("better", 24)
    assert (new["verdict"], new["final_heldout"]) == ("noise", 0)
    assert (new["heldout_questions"], new["heldout_duplicates"]) == (fresh, 24 - fresh)
    assert (tmp_path / "run" / "splits.jsonl").read_text() == saved
    assert "no held-out score" in reported  # The journal alone lacks the rows that no round ran.
    assert "stayed at 0.00" in page() and "Fixed / broken 0 / 0" in page()


def test_an_older_result_of_a_harness_that_holds_the_rows_is_void(tmp_path, monkeypatch):
    with models(lambda _: program(lookup(ROWS))) as server:
        assert store_an_older_run(server, monkeypatch, tmp_path / "run")["final_heldout"] == 1
        assert "There is no held-out score" in page()
        assert result_of(*adapt(server))["final_heldout"] is None


def test_a_gain_up_to_the_constant_answer_is_shown_as_no_success(tmp_path):
    write(tmp_path, {text: "yes" if n % 5 else "no" for n, text in enumerate(ROWS)})
    with models(lambda _: program("def solve(model, q):\n    return 'yes'\n")) as server:
        printed = harness_jax(*adapt(server)).stdout
    assert all("no success" in text and "a constant answer" in text for text in (printed, page()))
