import asyncio
import email.utils
import logging
import threading
import time

import pytest

from harness_jax.chat import Completion, Sampling
from harness_jax.endpoint import Endpoint, is_endpoint, split_spec
from harness_jax.errors import BadRequestError, InputError, UnavailableError
from harness_jax.settings import EndpointSettings
from tests.endpoint.asking import KEY, QUESTION, ask, in_turn
from tests.mock_endpoint import Response, completion, no_back_off, serve


def test_a_plain_request_has_only_the_fields_that_every_api_knows():
    with serve(lambda _: "42") as server:
        assert ask(server.url, temperature=0.5, key=2**62 + 9) == Completion("42", "stop", 7, 3)
    assert server.requests == [
        {
            "model": "org/model",
            "messages": QUESTION,
            "temperature": 0.5,
            "max_tokens": 256,
            "seed": 9,
        }
    ]
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"


def test_another_key_variable_never_falls_back_on_the_default_key():
    with serve(lambda _: "42") as server:
        ask(server.url, key_variable="A_VARIABLE_THAT_IS_NOT_SET")
    assert "Authorization" not in server.headers[0]


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions"])
def test_the_usual_spellings_of_a_url_work(path):
    with serve(lambda _: "42") as server:
        assert ask(server.url.removesuffix("/v1") + path).text == "42"


@pytest.mark.parametrize("content", ["6 * 7)", "print(6 * 7)"])
def test_a_prefill_is_continued_and_not_returned(content):
    with serve(lambda _: content) as server:
        assert ask(server.url, prefill="print(").text == "6 * 7)"
    [request] = server.requests
    assert request["messages"] == [*QUESTION, {"role": "assistant", "content": "print("}]
    assert (request["continue_final_message"], request["add_generation_prompt"]) == (True, False)
    assert request["chat_template_kwargs"] == {"enable_thinking": False}


def test_the_reply_ends_at_the_first_stop_string_even_past_the_servers_four():
    with serve(lambda _: completion("42e and a", "length")) as server:
        reply = ask(server.url, stop=tuple("abcde"), top_k=20, top_p=0.9)
    assert (reply.text, reply.finish_reason) == ("42", "stop")
    assert [server.requests[0][key] for key in ("stop", "top_k", "top_p")] == [[*"abcd"], 20, 0.9]


@pytest.mark.parametrize(
    "body",
    [
        completion("42", reasoning="hm"),
        completion("42", reasoning_content="hm"),
        completion("<think>\nhm\n</think>\n\n42"),
        completion("hm\n</think>\n\n42"),
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(body):
    with serve(lambda _: body) as server:
        reply = ask(server.url, thinking=True, stop=("h",))
    assert (reply.reasoning, reply.text) == ("hm", "42")
    assert server.requests[0]["chat_template_kwargs"] == {"enable_thinking": True}
    assert "stop" not in server.requests[0]


@pytest.mark.parametrize(
    ("body", "thinking"),
    [
        (completion("", "length", reasoning="so 41"), False),
        (completion("<think>so 41", "length"), False),
        (completion("so 41", "length"), True),
    ],
)
def test_unfinished_thinking_is_not_an_answer(body, thinking):
    with serve(lambda _: body) as server:
        assert ask(server.url, thinking=thinking) == Completion("", "length", 7, 3, "so 41")


def test_an_answer_filed_as_reasoning_is_diagnosed_once(caplog):
    with serve(lambda _: completion(None, reasoning_content="42")) as server:
        assert ask(server.url, times=2) == Completion("", "stop", 7, 3, "42")
    assert caplog.text.count("reasoning parser") == 1


def test_a_model_that_thinks_unasked_is_told_not_to_from_then_on():
    def reply(request):
        return "42" if "chat_template_kwargs" in request else completion("41", reasoning="hm")

    with serve(reply) as server:
        assert ask(server.url, times=2).text == "42"
    assert len(server.requests) == 3


def test_a_thinking_model_without_the_switch_still_answers():
    with serve(in_turn(completion("42", reasoning="hm"), Response(400, "unknown field"))) as server:
        assert ask(server.url).text == "42"


def test_rate_limits_are_waited_out_for_as_long_as_the_server_asks(waits):
    later = email.utils.formatdate(time.time() + 100, usegmt=True)
    limits = [Response(429, headers={"Retry-After": wait}) for wait in ("7", later)]
    with serve(in_turn(*limits, "42")) as server:
        assert ask(server.url).text == "42"
    assert waits == [7, pytest.approx(80, abs=20)]


@pytest.mark.parametrize(
    "failure",
    [Response(429), Response(503), Response(200, "{"), {"choices": []}, completion("4", "abort")],
)
def test_an_outage_backs_off_and_ends_as_our_fault(failure, waits):
    with serve(lambda _: failure) as server, pytest.raises(UnavailableError, match="HTTP"):
        ask(server.url)
    assert len(server.requests) == 6
    assert len(waits) == 5
    assert waits == sorted(waits)


def test_a_dropped_connection_is_retried(waits):
    with serve(in_turn(None, "42")) as server:
        assert ask(server.url).text == "42"


def test_a_wait_of_hours_is_not_sat_out(waits):
    refusal = Response(429, headers={"Retry-After": "7200"})
    with serve(lambda _: refusal) as server, pytest.raises(UnavailableError):
        ask(server.url)
    assert not waits


@pytest.mark.parametrize(
    ("response", "error", "message"),
    [
        (Response(400, "This model's maximum context length is 8"), BadRequestError, "length"),
        (Response(401, f"Incorrect key {KEY}"), InputError, r"key in \$OPENAI_API_KEY"),
        (Response(404, "Not Found"), InputError, "name and the URL"),
        (Response(400, "model 'org/model' not found"), InputError, "name and the URL"),
        (Response(200, "<html>", {"Content-Type": "text/html"}), InputError, "the URL"),
    ],
)
def test_a_refusal_is_not_retried_and_never_shows_the_key(response, error, message, caplog):
    caplog.set_level(logging.DEBUG)
    with serve(lambda _: response) as server, pytest.raises(error, match=message) as raised:
        ask(server.url)
    assert len(server.requests) == 1
    assert KEY not in str(raised.value) + caplog.text


def test_requests_overlap_up_to_the_bound():
    three, live, counts = threading.Barrier(3, timeout=30), [], []

    def reply(_):
        live.append(None)
        three.wait()
        time.sleep(0.05)  # Time for a fourth request to arrive, if one could.
        counts.append(len(live))
        live.pop()
        return "42"

    async def main(url):
        async with Endpoint(f"m@{url}", settings=EndpointSettings(max_concurrent=3)) as model:
            await asyncio.gather(*(model.complete(QUESTION, Sampling()) for _ in range(9)))

    with serve(reply) as server:
        asyncio.run(main(server.url))
    assert (len(counts), max(counts)) == (9, 3)


@pytest.mark.parametrize(
    "spec",
    ["http://localhost", "@http://localhost", "m@http://", "m@http://localhost:port"],
)
def test_a_malformed_endpoint_is_told_its_form(spec):
    assert is_endpoint(spec)
    with pytest.raises(InputError, match="NAME@URL"):
        Endpoint(spec)


def test_other_models_are_not_endpoints():
    assert not any(map(is_endpoint, ["org/model", "runs/a@b#3", "gs://bucket/run", "starter"]))


def test_a_key_in_the_url_or_with_a_line_break_is_refused_unseen(monkeypatch):
    with pytest.raises(InputError, match="environment") as in_url:
        Endpoint(f"m@http://me:{KEY}@localhost/v1")
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    with pytest.raises(InputError, match="OPENAI_API_KEY") as broken:
        Endpoint("m@http://localhost/v1")
    assert KEY not in f"{in_url.value}{broken.value}"


def test_a_spec_splits_into_its_model_and_its_url_without_the_query():
    assert split_spec("org/m@2@https://host/v1?key=secret") == ("org/m@2", "https://host/v1")


def test_the_pool_holds_more_connections_than_httpx_would_by_itself():
    everyone = threading.Barrier(110, timeout=30)

    async def main(url):
        async with Endpoint(f"m@{url}", settings=EndpointSettings(max_concurrent=110)) as model:
            return await asyncio.gather(*(model.complete(QUESTION, Sampling()) for _ in range(110)))

    with serve(lambda _: str(everyone.wait())) as server:
        assert {int(reply.text) for reply in asyncio.run(main(server.url))} == set(range(110))


def test_a_reply_that_outlasts_the_timeout_is_an_outage(monkeypatch):
    no_back_off(monkeypatch)
    given_up = threading.Event()
    with serve(lambda _: str(given_up.wait(30))) as server:
        with pytest.raises(UnavailableError, match=r"no reply in 0\.05 seconds"):
            ask(server.url, settings=EndpointSettings(timeout=0.05))
        given_up.set()


def test_a_retry_after_that_says_nothing_leaves_the_back_off(waits):
    limits = [Response(429, headers={"Retry-After": wait}) for wait in ("0", "soon")]
    with serve(in_turn(*limits, "42")) as server:
        assert ask(server.url).text == "42"
    assert 0.5 <= waits[0] <= 0.75 and 1 <= waits[1] <= 1.5


def test_content_in_parts_is_joined_and_missing_counts_are_zero():
    parts = [{"type": "text", "text": "4"}, {"type": "other"}, {"type": "text", "text": "2"}]
    with serve(lambda _: completion(parts) | {"usage": None}) as server:
        assert ask(server.url) == Completion("42", "stop", 0, 0)


def test_body_fields_are_added_replace_ours_and_remove_them():
    body = '{"min_p": 0.1, "temperature": 0.3, "seed": null, "chat_template_kwargs": {"a": 1}}'
    with serve(lambda _: "42") as server:
        ask(server.url, settings=EndpointSettings(body=body), thinking=True)
    assert server.requests == [
        {
            "model": "org/model",
            "messages": QUESTION,
            "temperature": 0.3,
            "max_tokens": 256,
            "chat_template_kwargs": {"enable_thinking": True, "a": 1},
            "min_p": 0.1,
        }
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{'a': 1}", "not JSON"),
        ('{"a": NaN}', "not JSON"),
        ("[1]", "not a JSON object"),
        ('{"stream": true}', "may not set stream"),
    ],
)
def test_a_bad_body_is_refused_before_any_request(body, message):
    with pytest.raises(InputError, match=message):
        Endpoint("m@http://localhost/v1", settings=EndpointSettings(body=body))
