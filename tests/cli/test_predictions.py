import csv
import json

import pytest

from tests.adapt.unforked import no_forks
from tests.commands import harness_jax, result_of, write_jsonl, write_sums
from tests.mock_endpoint import Response, no_back_off, serve

pytestmark = pytest.mark.slow

ECHO = "def solve(model, question):\n    assert question != 'crash'\n    return question\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    no_forks(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "echo.py").write_text(ECHO)
    return tmp_path


def run(task, out):
    return result_of("run", f"--task={task}", "--harness=echo.py", f"--out={out}")


def read_sheet(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("new/out.TSV", "\t")])
def test_predictions_stand_beside_their_rows_and_only_answered_rows_count(folder, name, delimiter):
    rows = 'id,question,answer,Score\n007,a,a,x\n8,"é\nb",,y\n9,crash,,\n10,c,d,z\n11,a,a,\n'
    (folder / "in.csv").write_text(rows)
    result = run("in.csv", name)
    assert (result["score"], result["path"]) == (2 / 3, name)
    assert [row[:7] for row in read_sheet(folder / name, delimiter)] == [
        ["id", "question", "answer", "Score", "prediction", "score_2", "outcome"],
        ["007", "a", "a", "x", "a", "1.0", "ok"],
        ["8", "é\nb", "", "y", "é\nb", "", "ok"],
        ["9", "crash", "", "", "", "", "error"],
        ["10", "c", "d", "z", "c", "0.0", "ok"],
        ["11", "a", "a", "", "a", "1.0", "ok"],
    ]


def test_a_file_without_answers_gets_predictions_and_no_score_again_and_again(folder):
    write_jsonl(folder / "in.jsonl", [{"question": "=1", "tags": ["x", 2]}])
    assert run("in.jsonl", "out.jsonl")["score"] is run("in.jsonl", "out.jsonl")["score"] is None
    added = {"prediction": "=1", "score": None, "outcome": "ok", "detail": ""}
    written = json.loads((folder / "out.jsonl").read_text())
    assert written == {"question": "=1", "tags": ["x", 2], **added}
    assert harness_jax("run", "--task=in.jsonl", "--harness=echo.py").status == 2


def test_a_spreadsheet_runs_none_of_the_text(folder):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"]
    write_jsonl(folder / "in.jsonl", [{"question": q, "=x": q} for q in [*formulas, "-5.0"]])
    run("in.jsonl", "out.csv")
    header, *rows = read_sheet(folder / "out.csv")
    assert header[1] == "'=x" and rows.pop()[:3] == ["-5.0"] * 3
    assert [row[1] for row in rows] == [f"'{text}" for text in formulas]
    assert all(row[2].startswith("'") for row in rows)


def test_a_generated_task_gets_its_questions_as_columns(folder):
    (folder / "t.py").write_text(
        "def questions(seed, n): return [{'question': 'q', 'answer': 'q'}]"
    )
    run("t.py", "out.csv")
    assert read_sheet(folder / "out.csv") == [
        ["question", "expected", "prediction", "score", "outcome", "detail"],
        ["q", "q", "q", "1.0", "ok", ""],
    ]


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("sums.jsonl", "the task's own file"),
        ("link.jsonl", "the task's own file"),
        ("other.jsonl", "no earlier predictions"),
        ("out.xls", "Name a .csv"),
        ("echo.py/out.csv", "Cannot write"),
        ("~nosuchuser/out.csv", "no user's home"),
    ],
)
def test_a_wrong_out_is_refused_before_any_call(folder, out, cause):
    files = [write_sums(folder / "sums.jsonl"), write_sums(folder / "other.jsonl")]
    (folder / "link.jsonl").symlink_to("sums.jsonl")
    before = [file.read_bytes() for file in files]
    with serve(lambda request: "1") as server:
        finished = harness_jax("run", "--task=sums.jsonl", f"--solver=m@{server.url}", "--out", out)
    assert (finished.status, server.requests) == (2, []) and cause in finished.stderr
    assert [file.read_bytes() for file in files] == before


def test_an_outage_leaves_earlier_predictions(folder, monkeypatch):
    no_back_off(monkeypatch)
    run(write_sums(folder / "sums.jsonl", count=1), "out.csv")
    before = (folder / "out.csv").read_bytes()
    with serve(lambda request: Response(503)) as server:
        flags = ["--task=sums.jsonl", f"--solver=m@{server.url}", "--out=out.csv"]
        assert harness_jax("run", *flags).status == 1
    assert (folder / "out.csv").read_bytes() == before


ROWS = [{"question": word, "answer": word} for word in ("ant", "bee", "cat")]


def change(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("out", ["out.csv", "out.tsv", "out.jsonl"])
@pytest.mark.parametrize(
    ("happens", "cause"),
    [
        (lambda task, out: write_jsonl(task, ROWS[:2]), "holds 3 rows, and this run has 2"),
        (lambda task, out: change(task, '"ant"', '"elk"'), "holds questions that this run lacks"),
        (lambda task, out: change(out, '"detail"', '"checked"'), "not write: ['checked']"),
        (lambda task, out: change(out, '"ok"', '"wrong"'), "was edited"),
    ],
)
def test_a_file_that_holds_more_is_refused_before_any_call(folder, out, happens, cause):
    run(write_jsonl(folder / "in.jsonl", ROWS), out)
    happens(folder / "in.jsonl", folder / out)
    before = (folder / out).read_bytes()
    with serve(lambda request: "1") as server:
        finished = harness_jax("run", "--task=in.jsonl", f"--solver=m@{server.url}", "--out", out)
    assert (finished.status, server.requests) == (2, []) and cause in finished.stderr
    assert (folder / out).read_bytes() == before


def test_a_reviewers_key_in_a_late_row_is_seen_in_a_file_that_was_copied(folder):
    run(write_jsonl(folder / "in.jsonl", ROWS), "out.jsonl")
    rows = [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]
    write_jsonl(folder / "copy.jsonl", [*rows[:2], rows[2] | {"seen_by": "me"}])
    finished = harness_jax("run", "--task=in.jsonl", "--harness=echo.py", "--out=copy.jsonl")
    assert finished.status == 2 and "seen_by" in finished.stderr


def test_its_own_file_gives_way_to_more_rows_mended_answers_and_other_predictions(folder):
    run(write_jsonl(folder / "in.jsonl", ROWS[1:]), "out.csv")
    write_jsonl(folder / "in.jsonl", [row | {"answer": "fly", "id": 1} for row in ROWS])
    (folder / "echo.py").write_text("def solve(model, question):\n    return 'fly'\n")
    assert run("in.jsonl", "out.csv")["score"] == 1
    assert [row[3] for row in read_sheet(folder / "out.csv")] == ["prediction", *["fly"] * 3]
    assert [path.name for path in folder.glob("out*")] == ["out.csv"]


def test_predictions_that_may_hold_edits_are_copied_before_they_are_replaced(folder):
    run(write_jsonl(folder / "in.jsonl", ROWS), "out.csv")
    edited = (folder / "out.csv").read_bytes().replace(b'"ok"', b'"no"')
    (folder / "moved.csv").write_bytes(edited)
    run("in.jsonl", "moved.csv")
    assert (folder / "moved.earlier.csv").read_bytes() == edited
    assert (folder / "moved.csv").read_bytes() == (folder / "out.csv").read_bytes()


def test_fewer_predictions_go_to_a_file_beside_the_earlier_ones(folder):
    run(write_jsonl(folder / "in.jsonl", ROWS), "out.csv")
    before = (folder / "out.csv").read_bytes()
    change(folder / "echo.py", "crash", "bee")
    (folder / "out.new.csv").write_text("mine")
    for _ in range(2):
        finished = harness_jax("run", "--task=in.jsonl", "--harness=echo.py", "--out=out.csv")
        assert finished.status == 1 and "are in out.new-2.csv" in finished.stderr
    assert [row[2] for row in read_sheet(folder / "out.new-2.csv")[1:]] == ["ant", "", "cat"]
    assert (folder / "out.csv").read_bytes() == before
    assert (folder / "out.new.csv").read_text() == "mine"


def test_a_file_that_is_edited_during_the_run_stays(folder):
    run(write_jsonl(folder / "in.jsonl", ROWS[:1]), "out.csv")

    def reply(request):
        change(folder / "out.csv", '"ok"', '"seen"')
        return "ant"

    with serve(reply) as server:
        finished = harness_jax(
            "run", "--task=in.jsonl", f"--solver=m@{server.url}", "--out=out.csv"
        )
    assert finished.status == 1 and "seen" in (folder / "out.csv").read_text()
    assert read_sheet(folder / "out.new.csv")[1][2:5] == ["ant", "1.0", "ok"]
