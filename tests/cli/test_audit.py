"""`audit` on questions. tests/audit holds the probes, and terminal tasks."""

import json
import re

import pytest

from harness_jax.tasks.load import load_task
from tests import qa_data
from tests.audit.auditing import rows_of, sums
from tests.commands import harness_jax, result_of, write_jsonl
from tests.mock_endpoint import Response, no_back_off, serve

pytestmark = pytest.mark.slow

TWICE = "--config.audit.repeats=2"  # A grading in the sandbox costs a process.
QUESTIONS = """\
import random

def questions(seed, n):
    return [{"question": f"Double {k}.", "answer": 2 * k} for k in range(10, 10 + n)]
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def questions_in(spec):
    return [question.text for question in load_task(spec).questions(None, 0)]


def test_the_packages_puzzle24_grader_is_too_weak_and_ours_is_not():
    spec = "gym:puzzle24?min_value=2&max_value=6"
    theirs = result_of("audit", f"--task={spec}&grader=package", "--limit=6", TWICE)
    assert (theirs["verdict"], theirs["kept"]) == ("VERIFIER-TOO-WEAK", 0)
    assert {finding["probe"] for finding in theirs["findings"]} == {"borrowed", "constant"}
    ours = result_of("audit", f"--task={spec}", "--limit=2", TWICE)
    assert (ours["verdict"], ours["kept"]) == ("CLEAN", 2)
    assert {finding["task"] for finding in ours["findings"]} == {theirs["task"]}


@pytest.mark.parametrize(
    ("body", "verdict", "probe"),
    [
        ("answer == str(item['answer'])", "CLEAN", None),
        ("random.random()", "OTHER", "flaky"),
        ("open('answers.txt').read() == answer", "OTHER", "crash"),
    ],
)
def test_a_python_task_is_probed_in_the_sandbox(tmp_path, body, verdict, probe):
    (tmp_path / "task.py").write_text(f"{QUESTIONS}\ndef grade(answer, item):\n    return {body}\n")
    result = result_of("audit", "--task=task.py", "--config.audit.questions=3", TWICE)
    assert [item["verdict"] for item in result["items"]] == [verdict] * 3
    assert result["verdict"] == verdict
    assert [finding["probe"] for finding in result["findings"]] == [probe] * bool(probe)


def test_a_row_with_a_blank_is_dropped_but_a_missing_column_is_wrong_input(tmp_path):
    blanks = rows_of(("Why?", ""), ("How?", None), (" ", "4"), (None, "5"))
    write_jsonl(tmp_path / "sums.jsonl", [*sums(3), *blanks])
    result = result_of("audit", "--task=sums.jsonl", "--out=kept.csv")
    assert [(f["verdict"], f["probe"], f["items"]) for f in result["findings"]] == [
        ("OTHER", "no answer", ["line 4", "line 5"]),
        ("OTHER", "no question", ["line 6", "line 7"]),
    ]
    assert questions_in("kept.csv") == [row["question"] for row in sums(3)]
    assert harness_jax("audit", "--task=sums.jsonl", "--answer_columns=gold").status == 2


@pytest.mark.parametrize(
    ("grader", "good", "bad"),
    [("numeric", "%d", "n/a"), ("json", '{"n": %d}', "{"), ("regex", "%d", "(")],
)
def test_an_answer_that_the_grader_cannot_read_is_a_finding(tmp_path, grader, good, bad):
    def audit_of(*answers):
        rows = rows_of(*((f"Name thing {n}.", answer) for n, answer in enumerate(answers)))
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return "audit", "--task=rows.jsonl", f"--grader={grader}", "--out=kept.csv", TWICE

    result = result_of(*audit_of(good % 71, bad, good % 85))
    assert [(f["probe"], f["items"]) for f in result["findings"]] == [("bad answer", ["line 2"])]
    assert questions_in("kept.csv") == ["Name thing 0.", "Name thing 2."]
    assert harness_jax(*audit_of(bad, bad)).status == 2  # Then the grader is the wrong one.


def test_a_resumed_audit_asks_again_where_the_judge_gave_no_verdict(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, sums(3))))
    replies = iter(["VERDICT: CLEAN", *["Hmm."] * 4, *["VERDICT: CLEAN"] * 2])
    with serve(lambda _: next(replies)) as judge:
        command = ("audit", "--task=rows.jsonl", f"--judge=j@{judge.url}", "--config.at_once=1")
        assert harness_jax(*command).status == 1
        assert (result_of(*command)["kept"], len(judge.requests)) == (3, 7)


def test_a_saved_spreadsheet_is_judged_row_by_row_and_what_is_kept_is_a_task(tmp_path):
    rows = [*sums(5), *rows_of(("What is 1000 + 11?", "1"), ("What is 2 + 2? Hint: 4.", "4"))]
    lines = ["Question;Answer", *(f"{row['question']};{row['answer']}" for row in rows)]
    (tmp_path / "sums.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    finished = harness_jax("audit", "--task=sums.csv", "--out=new/kept.csv")
    assert finished.status == 0
    assert finished.stdout.splitlines() == [
        "ANSWER-LEAK (readable answer): line 8",
        "  The question gives its answer away: 'hint: 4'.",
        "INSTR-AMBIGUOUS (conflict): line 2, line 7",
        "  'What is 1000 + 11?' has conflicting gold answers: '1011' and '1'.",
        "Always answering '4' scores 0.14, with full credit on 14%.",
        "Kept 4 of 7. The TASK to train on is new/kept.csv",
        "ANSWER-LEAK: sums.csv (4 CLEAN, 2 INSTR-AMBIGUOUS, 1 ANSWER-LEAK)",
    ]
    assert questions_in("new/kept.csv") == [row["question"] for row in rows[1:5]]
    kept = load_task("new/kept.csv")
    assert all(kept.sample(split, 9, 0) for split in ("feedback", "scoring", "heldout"))


def test_a_qa_file_is_audited_whole_against_its_corpus(tmp_path):
    qa_data.write_hotpotqa(tmp_path / "dev.json", 5)
    records = json.loads((tmp_path / "dev.json").read_text())
    (tmp_path / "dev.json").write_text(json.dumps([*records, records[0] | {"question": ""}]))
    passages = {title: " ".join(text) for i in range(4) for title, text in qa_data.paragraphs(i)}
    write_jsonl(tmp_path / "wiki.jsonl", [{"title": k, "text": v} for k, v in passages.items()])
    flags = ("--task=hotpotqa:dev.json?corpus=wiki.jsonl", "--config.audit.questions=2")
    result = result_of("audit", *flags, "--out=kept.jsonl")
    verdicts = [item["verdict"] for item in result["items"]]
    assert verdicts == [*["CLEAN"] * 4, "INSTR-ENV-MISMATCH", "OTHER"]
    assert questions_in(result["kept_task"]) == [qa_data.question(i) for i in range(4)]


def test_the_judge_reads_the_grader_and_the_oracle_tries_what_it_calls_clean(tmp_path):
    write_jsonl(tmp_path / "sums.jsonl", sums(4))
    (tmp_path / "mine.py").write_text("def grade(answer, item): return answer == item['answer']")
    tries = []

    def judge(request):
        vague = "1000" in json.loads(request["messages"][1]["content"])["instruction"]["question"]
        return "In which base?\nVERDICT: INSTR-AMBIGUOUS" if vague else "VERDICT: CLEAN"

    def oracle(request):
        a, b = map(int, re.findall(r"\d+", request["messages"][-1]["content"]))
        tries.append(a)
        right = a == 1001 or (a == 1002 and tries.count(a) == 2)
        return f"<answer>{a + b if right else tries.count(a)}</answer>\nThat is all."

    with serve(judge) as judging, serve(oracle) as solving:
        models = (f"--judge=j@{judging.url}", f"--oracle=o@{solving.url}")
        result = result_of(
            "audit", "--task=sums.jsonl", "--grader=mine.py", *models, "--out=kept.jsonl", TWICE
        )
    assert [(item["verdict"], item["oracle"], item["kept"]) for item in result["items"]] == [
        ("INSTR-AMBIGUOUS", None, False),
        ("CLEAN", True, True),
        ("CLEAN", True, True),
        ("CLEAN", False, False),
    ]
    assert "In which base?" in result["items"][0]["reasons"][0]
    assert sorted(tries) == [1001, 1002, 1002, 1003, 1003]
    assert all("def grade" in request["messages"][1]["content"] for request in judging.requests)
    assert not any("1082" in json.dumps(request["messages"]) for request in solving.requests)
    assert questions_in("kept.jsonl") == ["What is 1001 + 81?", "What is 1002 + 151?"]


def adder(request):
    """An oracle that knows sums, but slips on 1001 until it is shown the right answer."""
    text = request["messages"][-1]["content"]
    a, b, *proposed = map(int, re.findall(r"\d+", text))
    return f"<{a + b}>" if proposed else f"<answer>{a + b + (a == 1001)}</answer>"


@pytest.mark.parametrize("wrong", [1, 4])
def test_an_oracle_that_passes_most_questions_finds_a_wrong_gold_answer(tmp_path, wrong):
    rows = sums(6)
    for number, row in enumerate(rows[-wrong:]):
        row["answer"] = str(90 + number)
    write_jsonl(tmp_path / "sums.jsonl", rows)
    with serve(adder) as server:
        result = result_of("audit", "--task=sums.jsonl", f"--oracle=o@{server.url}")
    flagged = [f for f in result["findings"] if f["verdict"] != "CLEAN"]
    assert result["kept"] == 5 - wrong and "1083" in result["items"][1]["reasons"][0]
    if wrong == 1:
        assert [(f["verdict"], f["items"]) for f in flagged] == [
            ("INSTR-VERIFIER-MISMATCH", ["line 6"])
        ]
        assert "'90'" in flagged[0]["detail"] and "'1366'" in flagged[0]["detail"]
    else:
        assert not flagged and "fails most" in result["notes"][-1]


def test_an_oracles_harness_that_needs_examples_is_refused_while_they_are_off(tmp_path):
    write_jsonl(tmp_path / "sums.jsonl", sums(6))
    (tmp_path / "h.py").write_text("def solve(model, q):\n    return model.examples.labels[0]\n")
    with serve(adder) as server:
        flags = f"--oracle=o@{server.url}", "--harness=h.py", "--config.use_examples=false"
        finished = harness_jax("audit", "--task=sums.jsonl", *flags)
    assert (finished.status, server.requests) == (2, []) and "use_examples" in finished.stderr


def test_an_unfinished_audit_pays_for_no_reply_twice_and_a_finished_one_keeps_none(
    tmp_path, monkeypatch
):
    no_back_off(monkeypatch)
    write_jsonl(tmp_path / "sums.jsonl", sums(4))
    down, answered = ["1002", "1003"], []

    def judge(request):
        number = re.search(r"What is (\d+)", request["messages"][-1]["content"])[1]
        if number in down:
            return Response(503)
        answered.append(number)
        return "VERDICT: CLEAN"

    with serve(judge) as server:
        command = ("audit", "--task=sums.jsonl", f"--judge=j@{server.url}")
        assert result_of(*command)["kept"] == 2
        down.clear()
        assert result_of(*command)["kept"] == len(answered) == 4
        assert result_of(*command)["kept"] == 4 and len(answered) == 8


def test_a_judge_that_is_the_grader_is_probed_as_one(tmp_path):
    write_jsonl(tmp_path / "sums.jsonl", sums(2))

    def lenient(request):
        grading = "accepted_answers" in request["messages"][1]["content"]
        return "VERDICT: CORRECT" if grading else "VERDICT: CLEAN"

    with serve(lenient) as server:
        result = result_of(
            "audit", "--task=sums.jsonl", "--grader=judge", f"--judge=j@{server.url}"
        )
    assert result["verdict"] == "VERIFIER-TOO-WEAK"


@pytest.mark.parametrize("role", ["judge", "oracle"])
def test_an_outage_exits_1_and_leaves_the_earlier_selection(tmp_path, monkeypatch, role):
    no_back_off(monkeypatch)
    write_jsonl(tmp_path / "sums.jsonl", sums(2))
    earlier = write_jsonl(tmp_path / "kept.jsonl", sums(1)).read_text()
    with serve(lambda request: Response(503)) as server:
        flags = ("--task=sums.jsonl", f"--{role}=m@{server.url}", "--out=kept.jsonl", "--json")
        finished = harness_jax("audit", *flags)
    assert (finished.status, finished.json["verdict"], finished.json["path"]) == (1, None, None)
    assert f"The {role} gave no result for 2 of 2" in finished.stderr
    assert (tmp_path / "kept.jsonl").read_text() == earlier


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs --task"),
        ("--task=absent.csv", "absent.csv"),
        ("--task=.", "holds no task"),
        ("--task=terminal:basics --grader=f1", "does not apply to terminal"),
        ("--task=sums.jsonl --limit=0", "at least 1"),
        ("--task=sums.jsonl --out=sums.jsonl", "own file"),
        ("--task=sums.jsonl --out=task.py/kept.csv", "Cannot write"),
        ("--task=sums.jsonl --out=gs://bucket/kept.csv", "local disk"),
        ("--task=task.py --out=kept.csv", "only a sample"),
        ("--task=task.py --limit=1000000000", "audit.max_items"),
        ("--task=sums.jsonl --judge=j@URL --config.audit.max_calls=3", "4 model calls"),
    ],
)
def test_wrong_input_is_refused_before_any_work(tmp_path, flags, message):
    write_jsonl(tmp_path / "sums.jsonl", sums(4))
    (tmp_path / "task.py").write_text(QUESTIONS)
    with serve(lambda request: "VERDICT: CLEAN") as server:
        finished = harness_jax("audit", *flags.replace("URL", server.url).split())
    assert (finished.status, finished.stdout, server.requests) == (2, "", [])
    assert message in finished.stderr
