"""A provider's failure is never a score: it is a row's own, the account's, or an outage."""

import asyncio
import email.utils
import itertools
import threading
import time

import pytest

from harness_jax.chat import Sampling
from harness_jax.errors import InputError, UnavailableError
from harness_jax.settings import EndpointSettings
from tests.commands import harness_jax, journal, result_of, write_sums
from tests.endpoint.asking import QUESTION, ask, in_turn, using
from tests.endpoint.providers import adds, error, prompt_of
from tests.mock_endpoint import Response, completion, no_back_off, serve

pytestmark = pytest.mark.slow

BRIEF = "```python\ndef solve(model, question):\n    return model(question + ' Be brief.')\n```"
ACCOUNT_FAILURES = [
    error(400, "Your credit balance is too low."),
    Response(400, [{"error": {"code": 400, "message": "API key not valid."}}]),
    error(402, "Insufficient Balance"),
    error(403, "This country is not served."),
    error(429, "No more.", code="insufficient_quota"),
    error(200, "No credits.", code=402),
]


@pytest.fixture
def sums(tmp_path):
    return write_sums(tmp_path / "sums.jsonl", count=9)


def adapt(sums, server, *flags):
    return harness_jax(
        *("adapt", f"--task={sums}", f"--workdir={sums.parent}/run", "--json", "--rounds=1"),
        *(f"--solver=solver@{server.url}", f"--proposer=proposer@{server.url}", *flags),
    )


def adds_if_brief(request):
    """The seed scores 0, and `BRIEF` 1."""
    if request["model"] == "proposer":
        return BRIEF
    return adds(request) if "Be brief" in prompt_of(request) else "no idea"


@pytest.mark.parametrize("failure", ACCOUNT_FAILURES)
def test_the_accounts_failure_stops_at_once_with_the_servers_words(failure, sums):
    with serve(lambda _: failure) as server:
        finished = harness_jax("run", f"--task={sums}", f"--solver=m@{server.url}")
    words = (failure.body[0] if isinstance(failure.body, list) else failure.body)["error"]
    assert (finished.status, finished.stdout) == (2, "")
    assert words["message"] in finished.stderr


@pytest.mark.parametrize("credit", [2, 12, 24])  # The portfolio takes 21 requests.
def test_credit_that_runs_out_stores_nothing_false(credit, sums):
    served = itertools.count()

    def reply(request):
        return adds_if_brief(request) if next(served) < credit else ACCOUNT_FAILURES[0]

    with serve(reply) as server:
        assert adapt(sums, server, "--candidates=1").status == 2
        assert not journal(sums.parent / "run", "result")
        credit = 10_000
        result = adapt(sums, server, "--candidates=1").json
    assert (result["seed_heldout"], result["final_heldout"]) == (0, 1)


@pytest.mark.parametrize("status", [400, 403, 451])
def test_a_rows_own_refusal_is_named_and_left_out_of_the_score(status, sums):
    def reply(request):
        return error(status, "Flagged") if "1003+" in prompt_of(request) else adds(request)

    with serve(reply) as server:
        result = result_of("run", f"--task={sums}", f"--solver=m@{server.url}")
    [refused] = [trial for trial in result["trials"] if trial["outcome"] != "ok"]
    assert (result["score"], refused["outcome"], refused["question"]) == (1, "refused", "1003+21")
    assert "key" not in refused["detail"]


@pytest.mark.parametrize("refusal", [error(400, "Flagged"), "I cannot help with that."])
def test_a_row_that_the_judge_refuses_does_not_end_the_run(refusal, sums):
    def reply(request):
        if request["model"] != "judge":
            return adds(request)
        return refusal if "1003+" in prompt_of(request) else "VERDICT: CORRECT"

    with serve(reply) as server:
        models = f"--solver=m@{server.url}", f"--judge=judge@{server.url}"
        result = result_of("run", f"--task={sums}", "--grader=judge", *models)
    assert result["score"] == 1
    assert [t["question"] for t in result["trials"] if t["outcome"] == "refused"] == ["1003+21"]


def test_adapt_stops_before_it_pays_the_proposer_if_every_row_is_refused(sums):
    def reply(request):
        return error(403, "Flagged") if "+" in prompt_of(request) else "OK"

    with serve(reply) as server:
        finished = adapt(sums, server)
    assert finished.status == 2 and "Flagged" in finished.stderr
    assert {request["model"] for request in server.requests} == {"solver"}


def test_one_filtered_proposal_does_not_cost_the_others(sums):
    proposals, flags = itertools.count(), ("--candidates=2", "--config.portfolio=false")

    def reply(request):
        if request["model"] == "proposer" and next(proposals) == 0:
            return completion(None, "content_filter")
        return adds_if_brief(request)

    with serve(reply) as server:
        assert adapt(sums, server, *flags).json["final_heldout"] == 1
    assert next(proposals) == 3  # With the control.


def test_under_a_rate_limit_nothing_is_lost_and_fewer_are_sent_at_once(waits):
    live, counting = [], threading.Lock()

    def reply(_):
        with counting:
            if len(live) >= 2:
                return Response(429)
            live.append(None)
        time.sleep(0.005)
        live.pop()
        return "42"

    async def use(model):
        return await asyncio.gather(*(model.complete(QUESTION, Sampling()) for _ in range(60)))

    with serve(reply) as server:
        assert [each.text for each in using(server.url, use)] == ["42"] * 60
    assert len(server.requests) < 3 * 60


def test_rate_limits_are_waited_out_for_as_long_as_the_server_asks(waits):
    later = email.utils.formatdate(time.time() + 100, usegmt=True)
    limits = [Response(429, headers={"Retry-After": wait}) for wait in ("7", later)]
    with serve(in_turn(*limits, "42")) as server:
        assert ask(server.url).text == "42"
    assert waits == [pytest.approx(7, abs=2), pytest.approx(80, abs=20)]


def test_a_limit_by_the_minute_is_outlasted_without_a_retry_after(waits):
    with serve(lambda _: "42" if sum(waits) > 60 else Response(429)) as server:
        assert ask(server.url).text == "42"
    assert len(server.requests) < 15


def test_a_wait_of_hours_is_not_sat_out(waits):
    refusal = Response(429, headers={"Retry-After": "7200"})
    with serve(lambda _: refusal) as server, pytest.raises(UnavailableError):
        ask(server.url)
    assert not waits


@pytest.mark.parametrize(
    "failure",
    [
        *(Response(503), Response(200, "{"), {"choices": []}, None),
        *(completion("4", ending) for ending in ("abort", "insufficient_system_resource")),
    ],
)
def test_an_outage_gets_six_requests_within_fifteen_seconds(failure, waits):
    with serve(lambda _: failure) as server, pytest.raises(UnavailableError):
        ask(server.url)
    assert len(server.requests) == 6
    assert waits == sorted(waits) and 5 < sum(waits) < 12


def test_a_dropped_connection_is_retried(waits):
    with serve(in_turn(None, "42")) as server:
        assert ask(server.url).text == "42"


def test_a_dead_endpoint_is_not_asked_for_every_row(tmp_path, waits):
    task = write_sums(tmp_path / "sums.jsonl", count=60)
    with serve(lambda _: Response(503)) as server:
        flags = f"--solver=m@{server.url}", "--config.sandbox.max_live=8"
        finished = harness_jax("run", f"--task={task}", *flags)
    assert finished.status == 1
    assert len({prompt_of(request) for request in server.requests}) < 2 * 8


def test_a_reply_that_outlasts_the_timeout_is_an_outage(monkeypatch):
    no_back_off(monkeypatch)
    given_up = threading.Event()
    with serve(lambda _: str(given_up.wait(30))) as server:
        with pytest.raises(UnavailableError, match=r"no reply in 0\.05 seconds"):
            ask(server.url, settings=EndpointSettings(timeout=0.05))
        given_up.set()


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response(404, "Not Found"), "name and the URL"),
        (Response(400, "model 'org/model' not found"), "name and the URL"),
        (Response(200, "<html>", {"Content-Type": "text/html"}), "the URL"),
    ],
)
def test_a_wrong_name_or_address_is_said_to_be(response, message):
    with serve(lambda _: response) as server, pytest.raises(InputError, match=message):
        ask(server.url)
    assert len(server.requests) <= 2
