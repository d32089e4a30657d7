"""Resuming, outages, and the naming of proposers."""

import subprocess
import sys

import pytest

from harness_jax.models import lora
from tests import tiny
from tests.commands import harness_jax, journal, result_of
from tests.evaluate.scripted import (
    Sums,
    asked,
    command,
    in_turn,
    last_message,
    measures,
    models,
    program,
)
from tests.mock_endpoint import Response, no_back_off

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick")]

ASKS = program("def solve(model, question):\n    return model('Add ' + question)\n")
ONCE = {"protocol": "independent", "proposals": 1}


def adder(request):
    """Right for `ASKS`, and wrong for the seed."""
    asks, _, terms = last_message(request).partition("Add ")
    return "no idea" if asks else str(sum(map(int, terms.split("+"))))


def test_a_resume_pays_only_for_new_rounds_and_new_proposers_at_any_address(tmp_path, sums):
    def evaluate(proposers, rounds):
        with models(adder, a=lambda _: ASKS, b=lambda _: ASKS) as server:
            flags = f"--rounds={rounds}", "--candidates=1"
            run = command(server, tmp_path / "run", [sums.path], proposers, *flags, proposals=2)
            return result_of(*run), [len(asked(server, name)) for name in ("solver", "a", "b")]

    first, calls = evaluate("a", 1)
    assert calls == [16, 3, 0]
    segments = len(list((tmp_path / "run" / "journal" / "host0").iterdir()))
    assert evaluate("a", 1) == (first, [0, 0, 0])
    assert len(list((tmp_path / "run" / "journal" / "host0").iterdir())) == segments
    last, calls = evaluate("ab", 2)
    assert calls == [0, 1, 4] and measures(last, "b")["round_2"] == 1
    assert evaluate("a", 1) == (first, [0, 0, 0])


def test_a_run_cut_off_after_any_record_repeats_nothing_that_it_had_finished(tmp_path, sums):
    flags = "--rounds=1", "--candidates=1", "--config.at_once=1"
    with models(adder, a=lambda _: ASKS) as server:
        run = command(server, tmp_path / "run", [sums.path], "a", *flags, proposals=2)
        whole = result_of(*run)
        names = [path.name for path in sorted((tmp_path / "run" / "journal" / "host0").iterdir())]
        replies = [number for number, name in enumerate(names) if "reply" in name]
        heldout = [number for number, name in enumerate(names) if "heldout" in name]
        for last, calls in [(heldout[0], [4, 0]), (replies[2], [12, 0]), (replies[0], [12, 2])]:
            for path in sorted((tmp_path / "run" / "journal" / "host0").iterdir())[last + 1 :]:
                path.unlink()
            server.requests.clear()
            assert result_of(*run) == whole
            assert [len(asked(server, name)) for name in ("solver", "a")] == calls


def test_a_label_keeps_its_model_once_that_has_answered(tmp_path, sums):
    with models(typo=lambda _: Response(404, "no such model"), a=lambda _: "NO CHANGE") as server:

        def evaluate(proposer):
            return harness_jax(*command(server, tmp_path / "run", [sums.path], [proposer], **ONCE))

        assert evaluate("RL=typo").status == 2
        assert evaluate("RL=a").status == 0
        refused = evaluate("RL=b")
    assert refused.status == 2 and "'RL' is a, and is now b" in refused.stderr


def test_a_solver_that_refuses_every_call_leaves_no_scores_behind(tmp_path, sums):
    reply = Response(400, "Unsupported: seed")
    with models(lambda _: reply, a=lambda _: "NO CHANGE") as server:
        run = command(server, tmp_path / "run", [sums.path], "a", **ONCE)
        assert harness_jax(*run).status == 2
        reply = "no idea"
        assert harness_jax(*run).status == 0


def test_an_outage_decides_no_round_and_leaves_its_task_out_for_every_proposer(
    tmp_path, sums, monkeypatch
):
    no_back_off(monkeypatch)
    other = Sums(tmp_path / "other.jsonl", first=2000)
    down = {f"Add {next(iter(other.scoring))}"}

    def solver(request):
        return Response(503) if last_message(request) in down else adder(request)

    with models(
        solver, a=lambda _: "NO CHANGE", b=in_turn(ASKS, "NO CHANGE", ASKS, "NO CHANGE")
    ) as server:
        flags = "--rounds=1", "--candidates=2", "--config.at_once=1", "--json"
        tasks = sums.path, other.path
        run = command(server, tmp_path / "run", tasks, "ab", *flags, protocol="sequential")
        partial = harness_jax(*run)
        assert (partial.status, partial.json["left_out"]) == (1, ["other.jsonl"])
        assert list(partial.json["proposers"]["a"]["families"]) == ["sums.jsonl"]
        assert len(journal(tmp_path / "run", "round")) == 3
        assert "other.jsonl" in (tmp_path / "run" / "report.md").read_text()
        down.clear()
        whole = harness_jax(*run)
    assert whole.status == 0
    assert whole.json["proposers"]["b"]["groups"]["All (2)"]["final"]["value"] == 1


def test_held_out_trials_lost_to_an_outage_are_counted_and_alone_run_again(
    tmp_path, sums, monkeypatch
):
    no_back_off(monkeypatch)
    lost = f"Add {next(iter(sums.heldout))}"
    reply = Response(503)
    with models(
        lambda r: reply if last_message(r) == lost else adder(r), a=in_turn(ASKS)
    ) as server:
        run = command(server, tmp_path / "run", [sums.path], "a", **ONCE)
        partial = harness_jax(*run, "--json")
        assert (partial.status, partial.json["unavailable"]) == (1, 1)
        assert measures(partial.json, "a")["mean"] == 1
        assert "An outage cost 1 held-out" in harness_jax(*run).stdout
        reply = "wrong"
        server.requests.clear()
        result = result_of(*run)
    assert (result["unavailable"], measures(result, "a")["mean"]) == (0, 3 / 4)
    assert len(server.requests) == 1


def test_a_held_out_row_that_the_provider_refuses_is_named_and_counts_for_nobody(tmp_path, sums):
    flagged = next(iter(sums.heldout))

    def solver(request):
        return Response(403, "Flagged") if flagged in last_message(request) else adder(request)

    with models(solver, a=in_turn(ASKS)) as server:
        result = result_of(*command(server, tmp_path / "run", [sums.path], "a", **ONCE))
    assert (result["refused"], measures(result, "a")["mean"]) == (1, 1)
    assert flagged in (tmp_path / "run" / "report.md").read_text()
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Refused, and left out" in page and server.url not in page


def test_a_proposer_that_is_down_makes_no_failed_edits_and_is_soon_given_up(
    tmp_path, sums, monkeypatch
):
    no_back_off(monkeypatch)
    with models(a=lambda _: Response(503)) as server:
        flags = "--config.at_once=1", "--config.evaluate.reports=50"
        failed = harness_jax(*command(server, tmp_path / "run", [sums.path], "a", *flags, **ONCE))
    assert failed.status == 1 and "503" in failed.stderr
    assert len(asked(server, "a")) == 8 and not journal(tmp_path / "run", "proposals")


def test_a_bare_endpoint_is_labelled_without_its_url_and_jax_is_never_imported(tmp_path, sums):
    script = (
        "import sys; from harness_jax.cli.main import execute; "
        "import harness_jax.commands.evaluate; assert 'matplotlib' not in sys.modules; "
        "sys.exit(execute(sys.argv[1:]) or 'jax' in sys.modules)"
    )
    with models(a=lambda _: "NO CHANGE") as server:
        run = ["evaluate", f"--task={sums.path}", f"--workdir={tmp_path / 'run'}", "--rounds=1"]
        run += [f"--solver=solver@{server.url}", f"--proposer=a@{server.url}"]
        assert subprocess.run([sys.executable, "-c", script, *run]).returncode == 0
        assert harness_jax(*run, f"--proposer=a@{server.url}?key=SECRET").status == 0
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert {path.name for path in files} >= {"families.png", "oracle.png", "calls.png"}
    assert not any(b"SECRET" in path.read_bytes() for path in files)
    assert journal(tmp_path / "run", "plan")[0]["proposers"] == ["a"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--proposers=a@http://127.0.0.1:1,a@http://127.0.0.1:2", "Two proposers are called 'a'"),
        ("--proposers=RL=a,RL=a", "same seed twice"),
        ("--proposers=RL=scripted,RL=portfolio", "its own label"),
        ("--proposers=twin:RL,RL=scripted", "listed before it"),
        ("--proposers=portfolio,greedy:portfolio", "listed before it"),
        ("--proposers=scripted,twin:scripted", "another `solver`"),
        ("--proposers=scripted,other:scripted", "a different task"),
        ("--proposers=scripted,B=blank:scripted,blank:B", "a second time"),
        ("--proposers=missing.py", "missing.py"),
        ("--proposers=RL=", "lacks its label or its model"),
        ("--rounds=1", "needs --proposers"),
    ],
)
def test_arms_that_cannot_be_made_are_wrong_input(tmp_path, sums, flag, message):
    run = "evaluate", f"--task={sums.path}", f"--workdir={tmp_path / 'run'}", "--solver=unused"
    refused = harness_jax(*run, flag)
    assert refused.status == 2 and message in refused.stderr
    assert not (tmp_path / "run").exists()


def test_two_local_adapters_share_their_base_and_are_known_by_their_weights(tmp_path, sums):
    base = tiny.write_checkpoint(tmp_path / "base", num_hidden_layers=1)

    def write_adapter(name, seed):
        tensors = tiny.random_adapter(base, rank=2, seed=seed)
        lora.write_peft(tmp_path / name, str(base), tensors)
        return tmp_path / name

    proposers = f"--proposers=solver={write_adapter('one', 1)},{write_adapter('lr=2', 2)}"
    flags = "--config.proposer_sampling.max_tokens=8", "--config.report.failures=0"
    flags += "--config.sampler.max_batch=1", "--config.sampler.cache_tokens=2048"
    with models() as server:
        run = [*command(server, tmp_path / "run", [sums.path], "a", *flags, **ONCE), proposers]
        finished = harness_jax(*run, "--json")
        assert finished.status == 0 and finished.stderr.count("Loading") == 1
        assert list(finished.json["proposers"]) == ["solver", str(tmp_path / "lr=2")]
        replies = journal(tmp_path / "run", "reply")
        assert replies[0]["request"] == replies[1]["request"]
        assert replies[0]["completion"]["text"] != replies[1]["completion"]["text"]
        write_adapter("one", 3)
        refused = harness_jax(*run)
    assert refused.status == 2 and "'solver' is" in refused.stderr


def test_the_teacher_is_sent_its_own_key(tmp_path, sums, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "common-key")
    monkeypatch.setenv("TEACHERS_KEY", "teachers-key")
    with models(a=lambda _: "NO CHANGE", b=lambda _: "NO CHANGE") as server:
        a, b = f"a@{server.url}", f"b@{server.url}"
        result_of(
            *("evaluate", f"--task={sums.path}", f"--workdir={tmp_path / 'run'}", "--rounds=1"),
            *(f"--solver=solver@{server.url}", f"--proposers={a},{b}", f"--config.teacher={b}"),
            "--config.teacher_key_variable=TEACHERS_KEY",
        )
    sent = zip(server.requests, server.headers, strict=True)
    keys = {(request["model"], headers["Authorization"]) for request, headers in sent}
    assert keys == {("solver", None), ("a", None), ("b", "Bearer teachers-key")}
