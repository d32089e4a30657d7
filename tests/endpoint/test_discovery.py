"""What an API lacks is found out once, and calls keep their meaning without it."""

import asyncio
import json

import pytest

from harness_jax.chat import Sampling
from harness_jax.errors import BadRequestError, InputError, UnavailableError
from harness_jax.settings import EndpointSettings
from tests.endpoint.asking import QUESTION, ask, in_turn, lacks, using
from tests.mock_endpoint import Response, completion, serve


def prefill_of(request):
    last = request["messages"][-1]
    return last["content"] if last["role"] == "assistant" else ""


def model_that(handles, continuation="42)"):
    """A token is a character, and a turn costs five more. Asked to count, it runs out of room."""

    def reply(request):
        prefill, turns = prefill_of(request), [each["content"] for each in request["messages"]]
        continued = bool(prefill) and handles in ("continues", "echoes")
        if prefill and handles == "drops":
            turns.pop()
        counting = turns[0].startswith("Count")
        if continued:
            text = prefill * (handles == "echoes") + (", 21, 22" if counting else continuation)
        else:
            text = "1, 2, 3" if counting else "print(42)" if "print(" in turns[0] else "It is 42."
        tokens = sum(len(turn) + 5 for turn in turns) + (0 if continued else 5)
        usage = {"prompt_tokens": tokens, "completion_tokens": len(text)}
        return completion(text, "length" if counting else "stop") | {"usage": usage}

    return reply


def refusing(complaints, otherwise=lambda _: "42"):
    """Complains of the first field of `complaints` that a request has."""

    def reply(request):
        for field, complaint in complaints.items():
            if field in request or (field == "prefill" and prefill_of(request)):
                return Response(400, {"error": {"message": complaint}})
        return otherwise(request)

    return reply


@pytest.mark.parametrize(
    ("handles", "lacking", "probes"),
    [
        ("continues", set(), 1),
        ("echoes", set(), 1),
        ("closes the turn", {"prefill"}, 2),
        ("drops", {"prefill"}, 2),
    ],
)
def test_hundreds_of_callers_share_one_discovery(handles, lacking, probes):
    async def use(model):
        return [*await asyncio.gather(*(model.lacks() for _ in range(300))), await model.lacks()]

    with serve(model_that(handles)) as server:
        assert using(server.url, use) == [lacking] * 301
    assert [request["max_tokens"] for request in server.requests] == [16] * probes


@pytest.mark.parametrize("handles", ["continues", "echoes", "closes the turn", "drops"])
def test_the_first_call_gets_the_continuation_alone_whatever_the_server_does(handles):
    with serve(model_that(handles)) as server:
        assert ask(server.url, prefill="print(").text == "42)"


@pytest.mark.parametrize("handles", ["continues", "echoes"])
def test_a_continuation_that_repeats_the_prefill_is_kept_whole(handles):
    with serve(model_that(handles, continuation="((1))")) as server:
        assert ask(server.url, prefill="(").text == "((1))"


def test_equal_token_counts_vouch_for_a_prefill_whatever_the_model_wrote():
    def reply(request):
        usage = model_that("continues")(request)["usage"]
        return completion(" and so on", "length") | {"usage": usage}

    with serve(reply) as server:
        assert lacks(server.url) == set()


@pytest.mark.parametrize(
    "reply",
    [
        lambda _: "42",
        lambda _: "1, 2, 3",
        lambda _: completion("42", "length") | {"usage": None},
        lambda asked: completion("42") | {"usage": {"prompt_tokens": len(json.dumps(asked))}},
        lambda _: None,
        lambda _: Response(500),
        lambda _: Response(404),
    ],
)
def test_a_server_that_is_no_model_costs_one_request_and_is_not_said_to_lack_anything(reply):
    with serve(reply) as server:
        assert lacks(server.url) == set()
    assert len(server.requests) == 1


def test_a_server_that_refuses_everything_is_not_said_to_lack_anything():
    with serve(lambda _: Response(400, "No.")) as server:
        assert lacks(server.url) == set()


def test_an_outage_is_shared_by_its_callers_and_then_forgotten(waits):
    async def use(model):
        return await asyncio.gather(*(model.lacks() for _ in range(50))), await model.lacks()

    replies = Response(503), Response(429), Response(400, "Unknown field: top_k"), "42"
    with serve(in_turn(*replies)) as server:
        assert using(server.url, use) == ([set()] * 50, {"top_k"})
    assert (len(server.requests), len(waits)) == (4, 1)


def test_a_caller_that_gives_up_does_not_end_the_discovery_for_the_others():
    async def use(model):
        first, second = (asyncio.create_task(model.lacks()) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        return await second

    with serve(model_that("drops")) as server:
        assert using(server.url, use) == {"prefill"}


@pytest.mark.parametrize(
    ("complaints", "lacking"),
    [
        ({"top_k": "Unrecognized request argument supplied: top_k"}, {"top_k"}),
        ({"prefill": "This model does not support assistant message prefill."}, {"prefill"}),
        ({"continue_final_message": "Unknown name continue_final_message"}, {"prefill"}),
        ({"chat_template_kwargs": "chat_template_kwargs is unsupported"}, set()),
        ({"top_k": "No."}, {"top_k"}),
        ({"prefill": "No."}, {"prefill"}),
        ({"chat_template_kwargs": "No."}, set()),
        ({"top_k": "No.", "prefill": "No."}, {"top_k", "prefill"}),
    ],
)
def test_a_refused_field_is_found_whether_or_not_the_refusal_names_it(complaints, lacking):
    with serve(refusing(complaints, model_that("continues"))) as server:
        assert lacks(server.url) == lacking
        assert ask(server.url, prefill="print(", top_k=20).text == "42)"
    assert ("top_k" in server.requests[-1]) == ("top_k" not in lacking)


def test_calls_that_start_together_are_refused_once_and_warned_once(caplog):
    async def use(model):
        calls = (model.complete(QUESTION, Sampling(top_k=20)) for _ in range(100))
        return {reply.text for reply in await asyncio.gather(*calls)}

    with serve(refusing({"top_k": "Extra inputs are not permitted: top_k"})) as server:
        assert using(server.url, use) == {"42"}
    assert ["top_k" in request for request in server.requests] == [True] + [False] * 100
    assert caplog.text.count("has no top_k") == 1


def test_a_strict_api_is_learnt_from_its_refusals_even_by_calls_that_were_queueing(caplog):
    complaints = {
        "max_tokens": "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature' does not support 0.5 with this model.",
        "stop": "Unsupported parameter: 'stop' is not supported with this model.",
        "top_p": "Unsupported parameter: 'top_p'",
        "seed": 'Unknown name "seed": Cannot find field.',
    }

    async def use(model):
        sampling = Sampling(temperature=0.5, top_p=0.9, stop=("2",))
        return await asyncio.gather(*(model.complete(QUESTION, sampling) for _ in range(3)))

    with serve(refusing(complaints)) as server:
        replies = using(server.url, use, settings=EndpointSettings(max_concurrent=1))
    assert [reply.text for reply in replies] == ["4"] * 3
    plain = {"model": "org/model", "messages": QUESTION, "max_completion_tokens": 256}
    assert server.requests[5:] == [plain] * 3
    assert caplog.text.count("fixed temperature") == 1


@pytest.mark.parametrize(
    "complaint",
    [
        "temperature must be in [0, 2], got 5.",
        "'max_tokens' or 'max_completion_tokens' is too large for the context.",
        "continue_final_message is set but the final message does not appear in the chat.",
    ],
)
def test_one_calls_bad_value_changes_nothing_for_the_next(complaint):
    def reply(request):
        return Response(400, complaint) if request["temperature"] == 5 else "42"

    async def use(model):
        with pytest.raises(BadRequestError):
            await model.complete(QUESTION, Sampling(temperature=5, prefill="4"))
        await model.complete(QUESTION, Sampling(prefill="4"))

    with serve(reply) as server:
        using(server.url, use)
    assert server.requests[-1] == server.requests[0] | {"temperature": 1}


def test_a_refusal_that_an_outage_leaves_unexplained_is_not_the_callers_fault():
    with serve(in_turn(Response(400), Response(503))) as server, pytest.raises(UnavailableError):
        ask(server.url, top_k=20)


def test_a_field_of_the_users_own_that_is_refused_stops_the_command():
    with (
        serve(refusing({"top_k": "Unknown field top_k"})) as server,
        pytest.raises(InputError, match="top_k"),
    ):
        ask(server.url, top_k=20, settings=EndpointSettings(body='{"top_k": 5}'))


@pytest.mark.parametrize(
    ("written", "continuation"),
    [
        ("```python\n    pass\n```\nDone.", "    pass\n"),
        ("\n```python\nx\n```", "x\n"),
        ("<think>hm</think>\n```python\nx\n```", "x\n"),
        ("x\n```", "x\n"),
    ],
)
def test_without_prefill_the_opening_is_asked_for_and_taken_off(written, continuation, caplog):
    with serve(refusing({"prefill": "No prefill: unsupported"}, lambda _: written)) as server:
        reply = ask(server.url, prefill="```python\n", stop=("```", "#"), max_tokens=10)
    assert reply.text == continuation
    [message], request = server.requests[1]["messages"], server.requests[1]
    assert message["content"].startswith("6 * 7?") and message["content"].endswith("\n```python\n")
    assert (request["stop"], request["max_tokens"]) == (["#"], 15)
    assert caplog.text.count("cannot continue a prefill") == 1
