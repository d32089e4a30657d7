"""`adapt` from the command line, with scripted models on a loopback endpoint."""

import random
import re
import subprocess
import sys

import pytest

from harness_jax.harness.seeds import SEED
from harness_jax.tasks.load import load_task
from tests.adapt.adapting import CALCULATOR, adapt_command, models, program, prompts
from tests.adapt.unforked import no_forks
from tests.commands import harness_jax, journal, result_of
from tests.mock_endpoint import Response, no_back_off

pytestmark = pytest.mark.slow


@pytest.fixture
def command(tmp_path, monkeypatch):
    no_forks(monkeypatch)
    return adapt_command(tmp_path)


def test_a_program_and_then_an_edit_of_it_are_kept(tmp_path):
    command = adapt_command(tmp_path)  # With the real sandbox.
    half = "def solve(model, question):\n    return str(eval(question) // 16 * 16)\n"
    mend = "<<<<<<< SEARCH\neval(question) // 16 * 16\n=======\neval(question)\n>>>>>>> REPLACE"

    def propose(request):
        return mend if "// 16" in request["messages"][-1]["content"] else program(half)

    with models(propose) as server:
        result = result_of(*command(server, "--rounds=2"))
    assert (result["seed_heldout"], result["final_heldout"], result["rounds"]) == (0, 1, 2)
    assert 0 < result["gain_interval"][0] <= result["gain_interval"][1] <= 1
    assert result["harness"] == str(tmp_path / "run" / "harness.py")
    assert (tmp_path / "run" / "harness.py").read_text() == CALCULATOR


def test_a_harness_that_copies_the_report_gains_nothing(command, tmp_path):
    def memorise(request):
        report = request["messages"][-1]["content"]
        table = dict(re.findall(r"Question: (\S+)\n.*?Expected: '(\d+)'", report, re.DOTALL))
        assert len(table) == 6
        return program(f"def solve(model, question):\n    return {table}.get(question, '')\n")

    with models(memorise) as server:
        result = result_of(*command(server, "--rounds=1"))
    (round_,) = journal(tmp_path / "run", "round")
    assert [(each["status"], each["score"]) for each in round_["candidates"]] == [
        ("rewritten", 0)
    ] * 2
    assert result["final_heldout"] == 0
    assert result["gain_interval"] == [0, 0]


def test_held_out_questions_reach_no_prompt_and_no_selection(command, tmp_path):
    with models(lambda request: "NO CHANGE") as server:
        result_of(*command(server, "--rounds=3"))
    rounds, (heldout,) = journal(tmp_path / "run", "round"), journal(tmp_path / "run", "heldout")
    secret = {trial["question"]: trial["expected"] for trial in heldout["seed"]}
    scoring = {t["question"] for r in rounds for c in r["candidates"] for t in c["trials"]}
    shown = set(re.findall(r"Question: (\d+\+\d+)", "".join(prompts(server))))
    assert (len(shown), len(scoring), len(secret), len({*shown, *scoring, *secret})) == (
        6,
        12,
        12,
        30,
    )

    # A harness that is perfect on the held-out questions, and only there, is not chosen.
    cheat = program(f"def solve(model, question):\n    return {secret}.get(question, '')\n")
    with models(lambda request: cheat) as server:
        result = result_of(*command(server, "--rounds=1", f"--workdir={tmp_path / 'second'}"))
    assert result["final_heldout"] == 0
    assert (tmp_path / "second" / "harness.py").read_text() == SEED


def test_scoring_and_held_out_results_are_both_printed_with_intervals(command):
    with models(lambda request: program(CALCULATOR)) as server:
        printed = harness_jax(*command(server, "--rounds=1")).stdout
    assert "+    return str(eval(question))" in printed
    for split in ("Scoring", "Held-out"):  # 12 of 12 becomes 14 of 16.
        assert re.search(rf"{split} +0.000 -> 1.000 \(95% interval 0.71 to 1.00\)", printed)


def test_an_unchanged_harness_cannot_gain_from_a_noisy_solver(command, tmp_path):
    rng = random.Random(0)

    def coin(request):
        question = request["messages"][-1]["content"].split("\n")[0]
        return str(sum(map(int, question.split("+")))) if rng.random() < 0.5 else "no idea"

    with models(lambda request: program(SEED), coin) as server:
        result = result_of(*command(server, "--rounds=3", "--candidates=6"))
    rounds = journal(tmp_path / "run", "round")
    scores = {candidate["score"] for each in rounds for candidate in each["candidates"]}
    assert scores == {result["seed_scoring"]} and 0 < result["seed_scoring"] < 1
    assert result["final_heldout"] == result["seed_heldout"]


def test_a_run_resumes_after_a_round_in_which_every_proposal_failed(command, tmp_path):
    replies = ["Nonsense."] * 2 + [program(CALCULATOR)] * 2
    with models(lambda request: replies.pop(0)) as server:
        assert result_of(*command(server, "--rounds=1"))["final_heldout"] == 0
        result = result_of(*command(server, "--rounds=2"))
        calls = len(server.requests)
        assert result_of(*command(server, "--rounds=2")) == result
        assert len(server.requests) == calls
    first, _ = journal(tmp_path / "run", "round")
    assert [candidate["status"] for candidate in first["candidates"]] == ["no_edit"] * 2
    assert (result["rounds"], result["final_heldout"], replies) == (2, 1, [])


def test_an_outage_is_not_stored_as_a_score(command, tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    down = True

    def solve(request):
        question = request["messages"][-1]["content"].split("\n")[0]
        return Response(503) if down else str(sum(map(int, question.split("+"))))

    with models(lambda request: "NO CHANGE", solve) as server:
        failed = harness_jax(*command(server, "--rounds=1"))
        assert failed.status == 1 and "503" in failed.stderr
        down = False
        assert result_of(*command(server, "--rounds=1"))["seed_scoring"] == 1


def test_an_outage_that_hits_only_the_candidates_does_not_use_up_the_round(command, monkeypatch):
    no_back_off(monkeypatch)
    revision = program("def solve(model, q):\n    return model('Add') and str(eval(q))\n")
    reply = Response(503)
    with models(lambda _: revision, lambda asked: reply if "Add" in str(asked) else "") as server:
        assert harness_jax(*command(server, "--rounds=1")).status == 1
        reply = "Gladly."
        assert result_of(*command(server, "--rounds=1"))["final_heldout"] == 1


def test_held_out_questions_lost_to_an_outage_are_counted_and_retried(
    command, tmp_path, monkeypatch
):
    no_back_off(monkeypatch)
    lost = [q.text for q in load_task(str(tmp_path / "sums.jsonl")).sample("heldout", 5, seed=0)]

    def solve(request):
        return Response(503) if request["messages"][-1]["content"].split()[0] in lost else "0"

    with models(lambda request: "NO CHANGE", solve) as server:
        partial = harness_jax(*command(server, "--rounds=1"))
        assert partial.status == 1 and "An outage cost 5 held-out" in partial.stderr
        assert "on 7 of 12 other questions: an outage cost the rest" in partial.stdout
        lost.clear()
        assert result_of(*command(server, "--rounds=1"))["heldout_questions"] == 12


def test_a_solver_that_refuses_every_call_is_wrong_input(command):
    with models(lambda _: "NO CHANGE", lambda _: Response(400, "Unsupported: seed")) as server:
        refused = harness_jax(*command(server))
    assert refused.status == 2 and "Unsupported: seed" in refused.stderr


def test_a_resume_keeps_the_users_edit_of_the_harness(command, tmp_path):
    with models(lambda request: program(CALCULATOR)) as server:
        result_of(*command(server, "--rounds=1"))
        (tmp_path / "run" / "harness.py").write_text("# Mine.\n")
        result_of(*command(server, "--rounds=2"))
    files = sorted((tmp_path / "run").glob("*.py"))
    assert [file.read_text() for file in files] == ["# Mine.\n", CALCULATOR]


def test_a_prompt_that_is_too_long_shows_fewer_failures(command):
    def propose(request):
        too_long = request["messages"][-1]["content"].count("Question:") > 2
        return Response(400, "The prompt is too long.") if too_long else program(CALCULATOR)

    with models(propose) as server:
        assert result_of(*command(server, "--rounds=1"))["final_heldout"] == 1
    assert prompts(server)[-1].count("Question:") == 2


def test_a_resume_with_another_answer_in_the_file_is_refused(command, tmp_path):
    with models(lambda request: "NO CHANGE") as server:
        result_of(*command(server, "--rounds=1"))
        task = tmp_path / "sums.jsonl"
        (question,) = load_task(str(task)).sample("heldout", 1, seed=0)
        task.write_text(task.read_text().replace(f": {question.expected}", ": 0"))
        refused = harness_jax(*command(server, "--rounds=2"))
    assert refused.status == 2 and "contents.task" in refused.stderr


def test_a_resume_may_move_its_endpoint_and_a_run_without_work_may_change_anything(command):
    with models(lambda request: Response(404, "no such model")) as server:
        assert harness_jax(*command(server, "--seed=5")).status == 2
    for rounds in (1, 2):
        with models(lambda request: "NO CHANGE") as server:
            assert result_of(*command(server, f"--rounds={rounds}"))["rounds"] == rounds
            assert len(prompts(server)) == 2


def test_adapting_against_endpoints_never_imports_jax(command):
    script = (
        "import sys; from harness_jax.cli.main import execute; "
        "sys.exit(execute(sys.argv[1:]) or 'jax' in sys.modules)"
    )
    with models(lambda request: "NO CHANGE") as server:
        finished = subprocess.run([sys.executable, "-c", script, *command(server, "--rounds=1")])
    assert finished.returncode == 0
