import asyncio
import logging
import sys
import threading
import time

import pytest

from harness_jax.chat import Completion, Sampling
from harness_jax.endpoint import Endpoint, is_endpoint, split_spec
from harness_jax.errors import InputError
from harness_jax.settings import EndpointSettings
from tests.endpoint.asking import KEY, QUESTION, ask, using
from tests.mock_endpoint import Response, completion, serve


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


def test_thinking_that_was_cut_off_without_any_tag_gets_more_room():
    def reply(request):
        return "so</think>42" if request["max_tokens"] > 4000 else completion("so 41", "length")

    with serve(reply) as server:
        assert ask(server.url, thinking=True, times=2).text == "42"
    assert [request["max_tokens"] for request in server.requests] == [256, 4352, 4352]


def test_an_answer_filed_as_reasoning_is_diagnosed():
    with (
        serve(lambda _: completion(None, reasoning_content="42")) as server,
        pytest.raises(InputError, match="reasoning parser"),
    ):
        ask(server.url)


def test_a_model_that_thinks_unasked_is_told_not_to_from_then_on():
    def reply(request):
        return "42" if "chat_template_kwargs" in request else completion("41", reasoning="hm")

    with serve(reply) as server:
        assert ask(server.url, times=2).text == "42"
    assert len(server.requests) == 3


def test_a_thinking_model_without_any_switch_still_answers():
    def reply(request):
        plain = len(request) == len(server.requests[0])
        return completion("42", reasoning="hm") if plain else Response(400, "unknown field")

    with serve(reply) as server:
        assert ask(server.url, times=3).text == "42"
    assert len(server.requests) == 3 + 3  # Each switch is tried once.


@pytest.mark.usefixtures("no_head_start")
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
        Endpoint("m@http://localhost/v1", "OPENAI_API_KEY")
    assert KEY not in f"{in_url.value}{broken.value}"


def test_a_spec_splits_into_its_model_and_its_url_without_the_query():
    assert split_spec("org/m@2@https://host/v1?key=secret") == ("org/m@2", "https://host/v1")


@pytest.mark.usefixtures("no_head_start")
def test_the_pool_holds_more_connections_than_httpx_would_by_itself():
    everyone = threading.Barrier(110, timeout=30)

    async def main(url):
        async with Endpoint(f"m@{url}", settings=EndpointSettings(max_concurrent=110)) as model:
            return await asyncio.gather(*(model.complete(QUESTION, Sampling()) for _ in range(110)))

    with serve(lambda _: str(everyone.wait())) as server:
        assert {int(reply.text) for reply in asyncio.run(main(server.url))} == set(range(110))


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


def test_a_slow_first_reply_is_reported_as_a_wait_and_not_as_an_outage(monkeypatch):
    warned, said = threading.Event(), []

    def warning(text, *parts):
        said.append(text % parts)
        warned.set()

    monkeypatch.setattr("harness_jax.endpoint.model._SILENCE", 0)
    monkeypatch.setattr(logging.getLogger("harness_jax.endpoint.model"), "warning", warning)
    with serve(lambda _: str(warned.wait(30))) as server:
        assert ask(server.url, settings=EndpointSettings(timeout=14 * 86_400)).text == "True"
    [line] = said
    assert "1,209,600 seconds" in line and "solver_endpoint.timeout" in line
    assert "unavailable" not in line


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("all_proxy", f"socks5://{KEY}@127.0.0.1", "socksio"),
        ("all_proxy", f"socks://{KEY}@127.0.0.1", "ALL_PROXY"),
        ("https_proxy", f"http://{KEY}@127.0.0.1:port", "HTTPS_PROXY"),
        ("SSL_CERT_FILE", "absent.pem", "SSL_CERT_FILE"),
    ],
)
def test_an_unusable_proxy_or_certificate_is_wrong_input(monkeypatch, variable, value, cause):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=cause) as refusal:
        using("http://127.0.0.2/v1", lambda model: asyncio.sleep(0))  # Nothing is sent.
    assert KEY not in str(refusal.value)
