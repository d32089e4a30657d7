import errno
import json
import signal
import subprocess
import threading

import pytest

from harness_jax import UnavailableError, run_harness
from harness_jax.runs import storage
from tests.commands import COMMAND, harness_jax, result_of, write_jsonl
from tests.mock_endpoint import Response, no_back_off, serve

pytestmark = pytest.mark.slow

WORDS = [f"word{number}" for number in range(6)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "in.jsonl", [{"question": word, "answer": word} for word in WORDS])
    (tmp_path / "ask.py").write_text("def solve(model, question):\n    return model(question)\n")
    return tmp_path


def flags(server, *more):
    solver = f"--solver=m@{server.url}"
    return ["run", "--task=in.jsonl", "--harness=ask.py", solver, "--out=out.jsonl", *more]


def echo(request):
    return request["messages"][-1]["content"]


def predictions(path):
    return [json.loads(line)["prediction"] for line in path.read_text().splitlines()]


def asked(server):
    """The rows that were asked for since the last call of this."""
    words, server.requests[:] = sorted(w for w in map(echo, server.requests) if w in WORDS), []
    return words


def flaky(down):
    """A solver that fails on the words in `down`."""

    def solver(messages):
        solver.asked.append(word := messages[-1]["content"])
        assert word not in down, "it is down"
        return word

    solver.asked = []
    return solver


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_and_pays_only_for_what_it_lacks(folder, stop):
    waiting, go_on = threading.Event(), threading.Event()

    def reply(request):
        if len(server.requests) == 4 and not go_on.is_set():
            while len(list(folder.glob("out.jsonl.replies/*/*.json"))) < 3:
                go_on.wait(0.01)
            waiting.set()
            go_on.wait(60)
        return echo(request)

    with serve(reply) as server:
        command = [*COMMAND, *flags(server, "--config.solver_endpoint.max_concurrent=1")]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert waiting.wait(60)
            process.send_signal(stop)
            waited = any("replies under way" in line for line in process.stderr)
            go_on.set()
            said = process.stderr.read()
        assert len(asked(server)) == 4 and waited == (stop != signal.SIGKILL)
        if waited:
            assert process.returncode == 1 and "Replies kept in out.jsonl.replies: 4." in said
            assert said.endswith("Interrupted. The same command resumes.\n")
        assert result_of(*flags(server))["reused"] == 3 + waited
        assert len(asked(server)) == 3 - waited
    assert predictions(folder / "out.jsonl") == WORDS
    assert not (folder / "out.jsonl.replies").exists()


def test_the_solvers_and_the_judges_replies_outlast_the_end_of_the_credit(folder):
    credit = [2]

    def judge(request):
        credit[0] -= 1
        return "VERDICT: CORRECT" if credit[0] >= 0 else Response(402, "No credit is left.")

    with serve(echo) as solver, serve(judge) as grader:
        judged = ["--grader=judge", f"--judge=j@{grader.url}"]
        command = flags(solver, *judged, "--config.judge_endpoint.max_concurrent=1")
        stopped = harness_jax(*command)
        assert stopped.status == 2 and "No credit is left." in stopped.stderr
        credit[0] = 4
        assert result_of(*command)["score"] == 1
    assert asked(solver) == WORDS


def test_a_finished_run_is_asked_again_since_its_model_may_have_changed():
    with serve(echo) as server:
        assert result_of(*flags(server))["score"] == 1
        server.reply = lambda request: "changed"
        again = result_of(*flags(server))
    assert (again["score"], again["reused"]) == (0, 0)


def test_a_changed_command_gets_none_of_the_kept_replies(folder, monkeypatch):
    (folder / "other.py").write_text("def solve(model, q):\n    return model(q, system='Hm.')\n")
    with serve(echo) as server:
        with monkeypatch.context() as patch:
            fill_disk(patch, lambda path: path.name == "out.jsonl")
            assert harness_jax(*flags(server)).status == 1
        server.reply = lambda request: "changed"
        for change in (
            "--config.solver_sampling.temperature=0.1",
            '--config.solver_endpoint.body={"min_p": 0.1}',
            "--config.solver_endpoint.headers=X-Route: other",
            f"--solver=other@{server.url}",
            f"--solver=m@{server.url}?deployment=other",
            "--harness=other.py",
        ):
            assert result_of(*flags(server, change))["score"] == 0, change
        assert result_of(*flags(server))["reused"] == 6


def test_an_outage_keeps_the_earlier_file_and_the_same_call_finishes_the_job(folder):
    solver = flaky(down := set())
    keywords = {"solver": solver, "harness": "ask.py", "out": "out.jsonl"}
    run_harness("in.jsonl", **keywords)
    down.update(WORDS[2:])
    with pytest.raises(UnavailableError, match=r"(?s)4 of 6 trials.*it is down.*out\.new\.jsonl"):
        run_harness("in.jsonl", **keywords)
    assert predictions(folder / "out.jsonl") == WORDS
    assert predictions(folder / "out.new.jsonl") == [*WORDS[:2], *[None] * 4]
    down.clear()
    solver.asked.clear()
    result = run_harness("in.jsonl", **keywords)
    assert (result.score, sorted(solver.asked)) == (1, WORDS[2:])
    assert "an earlier command had paid for: 2" in result.text


def test_a_named_cache_serves_every_run(folder, monkeypatch):
    no_back_off(monkeypatch)
    with serve(echo) as server:
        command = flags(server, "--config.reply_cache=cache")
        assert [result_of(*command)["reused"] for _ in range(3)] == [0, 6, 6]
    assert asked(server) == WORDS


def fill_disk(monkeypatch, no_room_for):
    write = storage._write_and_rename

    def write_if_room(path, data):
        if data and no_room_for(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    monkeypatch.setattr(storage, "_write_and_rename", write_if_room)


def test_a_full_disk_is_found_before_any_call(monkeypatch):
    fill_disk(monkeypatch, lambda path: True)
    with serve(echo) as server:
        finished = harness_jax(*flags(server))
    assert (finished.status, server.requests) == (1, [])
    assert "Cannot write out.jsonl: No space left" in finished.stderr


def test_without_room_for_the_predictions_the_score_is_shown_and_the_replies_stay(monkeypatch):
    with serve(echo) as server:
        with monkeypatch.context() as patch:
            fill_disk(patch, lambda path: path.name == "out.jsonl")
            finished = harness_jax(*flags(server))
        assert finished.status == 1 and "Score 1.000 on 6 questions" in finished.stdout
        assert "Cannot write out.jsonl: No space left" in finished.stderr
        assert result_of(*flags(server))["path"] == "out.jsonl"
    assert asked(server) == WORDS


def test_without_room_for_replies_no_more_are_paid_for(folder, monkeypatch):
    one_by_one = "--config.sandbox.max_live=1"
    with serve(echo) as server:
        with monkeypatch.context() as patch:
            fill_disk(patch, lambda path: len(server.requests) > 2)
            finished = harness_jax(*flags(server, one_by_one))
        assert (finished.status, len(asked(server))) == (1, 3)
        assert "replies: 2." in finished.stderr and "no room on the disk: 1." in finished.stderr
        assert result_of(*flags(server))["reused"] == 2
