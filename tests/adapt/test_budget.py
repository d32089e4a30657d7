"""Budgets, checked against what the server was sent. Each of its replies takes 7 + 3 tokens."""

import asyncio
import json
import re

import pytest

from harness_jax.adapt.budget import BudgetTracker
from harness_jax.adapt.records import Account
from harness_jax.chat import Completion
from harness_jax.endpoint import NoReplyError
from harness_jax.errors import UnavailableError
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import BudgetSettings, Settings
from tests.adapt.adapting import asking, careful_solver, models, sent
from tests.commands import harness_jax, journal, result_of

pytestmark = pytest.mark.slow


def by_seed(request):
    return asking(f"Try {request['seed']}")


def test_the_estimate_is_free_and_is_what_a_run_without_savings_pays(command, tmp_path):
    flags = "--rounds=2", "--config.drop_early=false"
    with models(by_seed) as server:
        estimate = result_of(*command(server, *flags, "--estimate"))
        assert server.requests == [] and not (tmp_path / "run").exists()
        spent = result_of(*command(server, *flags))["spent"]["roles"]
    # A probe, the seed's score, two rounds, and two held-out harnesses, which here are one.
    assert estimate["solver_calls"] == 1 + 12 + 2 * (6 + 2 * 12) + 2 * 12
    assert spent["solver"]["calls"] == len(sent(server, "solver")) == estimate["solver_calls"] - 12
    assert spent["proposer"]["calls"] == len(sent(server, "proposer")) == 4
    assert (estimate["proposer_calls"], spent["proposer"]["completion_tokens"]) == (4, 12)


def test_the_least_budget_is_named_and_a_larger_one_goes_on_without_paying_twice(command, tmp_path):
    with models(lambda r: asking(f"Careful {r['seed']}"), careful_solver) as server:
        refused = harness_jax(*command(server, "--rounds=2", "--budget_calls=54"))
        assert refused.status == 2 and "--budget_calls=55" in refused.stderr
        assert server.requests == []

        least = command(server, "--rounds=2", "--budget_calls=55")
        stopped = result_of(*least)
        assert (stopped["final_heldout"], stopped["heldout_questions"]) == (1, 12)
        assert re.search("round 2 of 2.* 55 calls", stopped["stopped"])
        assert result_of(*least) == stopped
        assert len(sent(server, "solver")) == 55

        finished = result_of(*command(server, "--rounds=2", "--budget_calls=100"))
    assert (finished["rounds"], finished["stopped"]) == (2, "")
    assert len(set(sent(server, "solver"))) == len(sent(server, "solver")) == 55 + 6


def test_a_winner_whose_held_out_trials_cannot_be_paid_for_waits_for_a_larger_budget(
    command, tmp_path
):
    with models(lambda _: asking("Careful", calls=3), careful_solver) as server:
        stopped = result_of(*command(server, "--rounds=1", "--budget_calls=90"))
        assert (stopped["verdict"], stopped["heldout_questions"]) == ("unchanged", 12)
        (stop,) = journal(tmp_path / "run", "stop")
        assert [each["ended_early"] for each in stop["round"]["candidates"]] == ["budget"] * 2
        finished = result_of(*command(server, "--rounds=1", "--budget_calls=103"))
    assert (finished["final_heldout"], finished["heldout_questions"]) == (1, 12)
    assert len(sent(server, "solver")) == 1 + 12 + 6 + 3 * 12 + 12 + 3 * 12


def test_other_candidates_do_not_spend_what_a_dearer_winner_needs(command):
    def propose(request):
        return asking(f"Careful {request['seed']}", calls=2)

    def solve(request):  # Some questions stay wrong, so siblings could still win.
        hard = re.search(r"[048]\+", request["messages"][-1]["content"])
        return "no idea" if hard else careful_solver(request)

    with models(propose, solve) as server:
        result = result_of(*command(server, "--rounds=1", "--budget_calls=79"))
    assert (result["final_cost"]["calls"], result["heldout_questions"]) == (2, 12)
    assert len(sent(server, "solver")) == 1 + 12 + 6 + 2 * 12 + 12 + 2 * 12


def test_held_out_questions_that_cost_more_than_foreseen_are_left_out(command, tmp_path):
    harness = tmp_path / "harness.py"
    harness.write_text(
        "def solve(model, q):\n    return ''.join(model(q) for _ in range(model(q).count('!')))\n"
    )

    def solve(request):  # A trial takes one call until the rounds are over, and then eight.
        return "!" * 7 if journal(tmp_path / "run", "round") else ""

    with models(lambda _: "NO CHANGE", solve) as server:
        flags = "--rounds=1", "--budget_calls=55", f"--harness={harness}"
        printed = harness_jax(*command(server, *flags)).stdout
    assert len(sent(server, "solver")) == 55
    assert "on 4 other questions" in printed and "left out 8 held-out" in printed


def test_a_budget_of_tokens_holds_for_all_models_together(command):
    def long(content):
        usage = {"prompt_tokens": 100, "completion_tokens": 400}
        return {"choices": [{"message": {"content": content}}], "usage": usage}

    with models(lambda r: long(by_seed(r)), lambda _: long("no idea")) as server:
        result = result_of(*command(server, "--budget_tokens=45000"))
    assert 30_000 < 500 * len(server.requests) <= 45_000
    assert "45,000 tokens" in result["stopped"] and result["heldout_questions"] == 12


def test_a_budget_of_time_spans_resumes(command, monkeypatch):
    now = [0.0]
    for module in ("adapt.budget", "commands.adapt"):
        monkeypatch.setattr(f"harness_jax.{module}.monotonic", lambda: now[0])

    def taking(seconds):
        def reply(request):
            now[0] += seconds
            return "NO CHANGE"

        return reply

    # Three rounds and a comparison take 3 * 3060 + 250 seconds, and 151 are kept back.
    with models(taking(3000), taking(10)) as server:
        flags = "--candidates=1", "--budget_seconds=9500"
        assert result_of(*command(server, *flags, "--rounds=2"))["stopped"] == ""
        now[0] += 5000  # Between starts, the clock stands still.
        spent = harness_jax(*command(server, *flags, "--rounds=9"))
    assert len(sent(server, "proposer")) == 3
    assert re.search("round 4 of 9.* 9,500 seconds", spent.stdout)


@pytest.fixture
def tracker(tmp_path):
    def open_tracker(**budget):
        tracker = BudgetTracker(
            Settings(budget=BudgetSettings(**budget)), RunFolder.open(tmp_path, "adapt", {}), 0
        )
        tracker.accounts.setdefault("solver", Account("m"))
        return tracker

    return open_tracker


def test_a_call_is_on_disk_before_it_is_sent_and_only_a_sure_failure_is_refunded(tracker, tmp_path):
    first, after_a_kill = tracker(calls=5), []

    async def pay(outcome):
        async def ask():
            after_a_kill.append(tracker().spent[:2])
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        await asyncio.gather(first.charge("solver", 40, 32, ask), return_exceptions=True)
        return first.spent[:2]

    async def spend():
        refusal, silence = UnavailableError(), NoReplyError("m", "no reply")
        counted, uncounted = Completion("", "stop", 7, 3), Completion("x" * 20, "stop", 0, 0)
        return [await pay(each) for each in (refusal, counted, silence, uncounted)]

    assert asyncio.run(spend()) == [(0, 0), (1, 10), (2, 210), (3, 225)]
    assert after_a_kill == [(1, 200), (1, 200), (2, 210), (3, 410)]


def test_a_torn_account_is_taken_from_the_journal(tracker, tmp_path):
    spent = {"seconds": 1, "roles": {"solver": {"model": "m", "calls": 9}}}
    RunFolder.open(tmp_path, "adapt", {}).journal.append("round", spent=spent)
    (tmp_path / "spent.json").write_text(json.dumps(spent)[:20])
    assert tracker().spent.calls == 9


def test_a_start_that_indexes_a_tools_result_needs_the_tool_and_puts_the_estimate_in_doubt(
    command, tmp_path
):
    (tmp_path / "tools.py").write_text("def find(q): return {'a': q}\n")
    (tmp_path / "h.py").write_text("def solve(model, q): return model(model.tools.find(q)['a'])\n")
    with models(by_seed) as server:
        arguments = command(server, f"--harness={tmp_path / 'h.py'}")
        refused = harness_jax(*arguments)
        assert refused.status == 2 and "--tools=FILE.py" in refused.stderr
        estimate = harness_jax(*arguments, f"--tools={tmp_path / 'tools.py'}", "--estimate")
        assert "It may be more" in estimate.stdout and server.requests == []
