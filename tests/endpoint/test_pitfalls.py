"""Reasoning parsers, ignored switches and rate limits, as a user of the commands meets them."""

import pytest

from tests.commands import harness_jax, journal, result_of, write_sums
from tests.endpoint.asking import in_turn
from tests.mock_endpoint import Response, completion, no_back_off, serve

pytestmark = pytest.mark.slow

SWALLOWS = """
def solve(model, question):
    try:
        return model(question)
    except BaseException:
        return "a guess"
"""


@pytest.fixture
def run(tmp_path):
    return ["run", f"--task={write_sums(tmp_path / 'sums.jsonl')}", "--limit=1"]


def adapt(tmp_path, server, *flags):
    task = write_sums(tmp_path / "sums.jsonl", count=9)
    return harness_jax(
        *("adapt", f"--task={task}", f"--workdir={tmp_path}/run"),
        *(f"--solver=solver@{server.url}", f"--proposer=proposer@{server.url}"),
        *("--rounds=1", "--candidates=1", *flags),
    )


def proposers_prompt(server):
    [request] = [each for each in server.requests if each["model"] == "proposer"]
    return "\n".join(message["content"] for message in request["messages"])


def test_a_solver_that_never_finishes_thinking_stops_adapt_with_the_cause(tmp_path):
    with serve(lambda _: completion("", "length", reasoning="So it is 41")) as server:
        finished = adapt(tmp_path, server)
    assert finished.status == 2 and "solver_sampling.max_tokens" in finished.stderr
    assert not journal(tmp_path / "run", "round")


def test_two_rate_limits_do_not_cost_the_score(run, waits):
    with serve(in_turn(Response(429), Response(429), "1000")) as server:
        assert result_of(*run, f"--solver=m@{server.url}")["score"] == 1


def test_a_harness_that_swallows_a_rate_limit_still_has_no_score(run, tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    (tmp_path / "h.py").write_text(SWALLOWS)
    with serve(lambda _: Response(429)) as server:
        flags = f"--solver=m@{server.url}", f"--harness={tmp_path / 'h.py'}", "--json"
        result = harness_jax(*run, *flags).json
    assert result["score"] is None
    assert [(t["outcome"], t["score"]) for t in result["trials"]] == [("unavailable", None)]


def test_a_revision_that_swallows_a_rate_limit_has_no_reward(tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    swallows = SWALLOWS.replace("model(question)", "model('Limited')")
    proposals = in_turn(*(f"```python\n{each}```" for each in (swallows, SWALLOWS)))

    def reply(request):
        if request["model"] == "proposer":
            return proposals(request)
        return Response(429) if "Limited" in str(request) else "0"

    with serve(reply) as server:
        assert adapt(tmp_path, server, "--candidates=2", "--config.portfolio=false").status == 0
    (round_,) = journal(tmp_path / "run", "round")
    outcomes = {(each["trials"][0]["outcome"], each["score"]) for each in round_["candidates"]}
    assert outcomes == {("unavailable", None), ("ok", 0)}


@pytest.mark.parametrize("refuses", [True, False])
def test_the_proposer_is_told_when_the_solver_has_no_prefill(tmp_path, refuses):
    def reply(request):
        if refuses and request["messages"][-1]["role"] == "assistant":
            return Response(400, "The conversation must end with a user message.")
        return "NO CHANGE"

    with serve(reply) as server:
        assert adapt(tmp_path, server, "--config.portfolio=false").status == 0
    assert ("cannot continue a prefill" in proposers_prompt(server)) == refuses
