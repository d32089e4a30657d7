"""`model.choose` returns one of its options, whatever the solver can do."""

import json

import pytest

import harness_jax
from tests.endpoint.providers import error, prompt_of
from tests.mock_endpoint import serve

OPTIONS = ["card", "card lost", "top up"]
CHAT = [
    {"role": "user", "content": "Add money"},
    {"role": "assistant", "content": "top up"},
    {"role": "user", "content": "It is gone"},
]


@pytest.fixture
def choose(tmp_path):
    def choose(solver, arguments=f"{CHAT}, {OPTIONS}", times=1):
        source = f"def solve(model, question):\n    return model.choose({arguments})\n"
        (tmp_path / "h.py").write_text(source)
        in_process = callable(solver)  # The endpoints' tests go through the sandbox.
        with harness_jax.load_harness(tmp_path / "h.py", solver, in_process=in_process) as harness:
            return [harness.trace("") for _ in range(times)][-1]

    return choose


def test_an_endpoint_is_held_to_the_options_in_one_call(choose):
    with serve(lambda _: '{"answer": "card lost"}') as server:
        trial = choose(f"m@{server.url}")
    [request] = server.requests
    schema = request["response_format"]["json_schema"]["schema"]
    assert (trial.answer, trial.model_calls, request["temperature"]) == ("card lost", 1, 0)
    assert schema["properties"]["answer"]["enum"] == OPTIONS
    assert json.loads(request["messages"][1]["content"]) == {"answer": "top up"}


def test_an_endpoint_that_refuses_a_schema_is_asked_in_words_from_then_on(choose):
    def reply(request):
        if "response_format" in request:
            return error(400, "This response_format type is unavailable.")
        return "Card lost." if "card lost\ntop up" in prompt_of(request) else "?"

    with serve(reply) as server:
        assert choose(f"m@{server.url}", times=3).answer == "card lost"
    assert ["response_format" in request for request in server.requests] == [True] * 2 + [False] * 3


def test_one_filtered_prompt_leaves_the_others_their_schema(choose):
    def reply(request):
        first = "It is gone" in prompt_of(request) and len(server.requests) == 1
        return error(400, "Flagged") if first else '{"answer": "card"}'

    with serve(reply) as server:
        assert choose(f"m@{server.url}", times=2).answer == "card"
    assert "response_format" in server.requests[-1]


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("I think it is **card lost**.", "card lost"),
        ("It is not card lost, but top up", "top up"),
        ("topup", "top up"),
        ("", "card"),
    ],
)
def test_any_other_reply_becomes_the_nearest_option(reply, option, choose):
    assert choose(lambda messages: reply).answer == option


@pytest.mark.parametrize("options", ["[]", "'yes'", "[1, 2]"])
def test_bad_options_are_the_harnesss_error(options, choose):
    trial = choose(lambda messages: "yes", f"'Well?', {options}")
    assert trial.outcome == "error" and "options must be" in trial.detail
