"""The user's functions, and `response_format`, from inside a real trial."""

import json

import pytest

from harness_jax import load_harness
from harness_jax.chat import Sampling, format_in_words
from harness_jax.endpoint import Endpoint
from harness_jax.errors import InputError, UnavailableError
from harness_jax.harness.report import execution_report
from harness_jax.harness.runner import TrialRunner
from harness_jax.harness.tools import load_tools
from harness_jax.harness.trial import Call
from harness_jax.revise.prompt import Context
from harness_jax.settings import ReportSettings, Settings, TrialLimits
from tests.adapt.adapting import adapt_command, models, program, prompts
from tests.commands import result_of
from tests.mock_endpoint import Response, serve

TOOLS = '''
import datetime, sqlite3, threading
from os.path import join
from harness_jax.errors import UnavailableError

_DB = sqlite3.connect(":memory:")  # It refuses any thread but the one that made it.

def add(a: int, b: int = 5, key="secret") -> int:
    """Adds two numbers."""
    return _DB.execute("select ? + ?", (a, b)).fetchone()[0]

async def due():
    return {"day": datetime.date(2030, 1, 2), "tags": {"b", "a"}}

def fail(how):
    raise {"key": KeyError("x"), "exit": SystemExit(3), "down": UnavailableError("down")}[how]

def repeat(count):
    return "x" * count

def hang():
    threading.Event().wait()
'''


@pytest.fixture
def tools(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    return load_tools(str(tmp_path / "tools.py"))


@pytest.fixture
def answer(run, sandbox, tools):
    def answer(expression, solver=None, **limits):
        runner = TrialRunner(sandbox, solver, Sampling(), TrialLimits(**limits), tools=tools)
        source = f"def solve(model, question):\n    return str({expression})\n"
        return run(runner.answer(source, "Why?"))

    return answer


def test_a_tool_runs_outside_and_is_in_the_trace_and_the_report(answer):
    trial = answer("[model.tools.add(1, b=2), model.tools.due()]")
    assert trial.answer == "[3, {'day': '2030-01-02', 'tags': ['a', 'b']}]"
    assert trial.calls[0] == Call("tool", "add(1, b=2)", "3")
    assert "model.tools.add(1, b=2) -> 3" in execution_report([trial], ReportSettings())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("fail('key')", "fail raised KeyError: 'x'"),
        ("fail('exit')", "SystemExit(3)"),
        ("add()", "missing 1 required positional argument"),
        ("join('a')", "no tool 'join'. The tools are: add, due, fail, repeat, hang"),
        ("repeat(300_000)", "more than 256 KB"),
    ],
)
def test_a_tools_failure_is_an_error_of_the_harness(answer, call, cause):
    trial = answer(f"model.tools.{call}")
    assert trial.outcome == "error" and cause in trial.detail and cause in trial.calls[0].reply


def test_a_harness_in_our_own_process_calls_tools_too(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "h.py").write_text("def solve(model, q):\n    return str(model.tools.add(1, b=2))")
    with load_harness(tmp_path / "h.py", tools=tmp_path / "tools.py", in_process=True) as harness:
        assert harness("Why?") == "3"


def test_a_tool_may_declare_an_outage_which_is_no_score(answer):
    with pytest.raises(UnavailableError):
        answer("model.tools.fail('down')")


def test_calls_of_tools_are_metered(answer):
    calls = "[model.tools.add(n) for n in range(3)]"
    assert [answer(calls, tool_calls=most).outcome for most in (3, 2)] == ["ok", "budget"]


def test_a_tool_that_hangs_does_not_hold_up_the_others(run, tools):
    with pytest.raises(Exception, match="hang raised TimeoutError"):
        run(tools.call("hang", [], {}, 0.01))
    assert run(tools.call("repeat", [2], {}, 30)) == '"xx"'


@pytest.mark.parametrize(
    ("source", "cause"),
    [("X = 1", "must offer 1 to 64"), ("def f(:", "SyntaxError"), ("exit()", "fails to load")],
)
def test_a_file_without_tools_is_wrong_input(tmp_path, source, cause):
    (tmp_path / "bad.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        load_tools(str(tmp_path / "bad.py"))


def test_the_proposer_is_told_of_the_tools_and_its_harness_uses_them(tmp_path, tools):
    source = "def solve(model, q):\n    return str(model.tools.add(*map(int, q.split('+'))))\n"
    with models(lambda _: program(source)) as server:
        flags = "--rounds=1", f"--tools={tmp_path / 'tools.py'}"
        assert result_of(*adapt_command(tmp_path)(server, *flags))["final_heldout"] == 1
    told = "model.tools.add(a: int, b: int = ..., key=...) -> int: Adds two numbers."
    assert told in prompts(server)[0]


SCHEMA = {"type": "object", "properties": {"why": {}, "temperature": {}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}


def test_a_response_format_reaches_the_endpoint_as_written_and_so_does_its_refusal(run, answer):
    def reply(request):
        refusal = Response(400, f"Unsupported response_format: {request.get('response_format')}")
        return refusal if request["messages"][0]["content"] == "No" else "{}"

    with serve(reply) as server:
        solver = run(Endpoint(f"m@{server.url}").__aenter__())
        assert (
            answer(f"model('Hi', response_format={FORMAT}) + model('Hi')", solver).answer == "{}{}"
        )
        assert "Unsupported" in answer(f"model('No', response_format={FORMAT})", solver).detail
        assert "must be a dict" in answer("model('Hi', response_format='json')", solver).detail
        run(solver.__aexit__())
    formatted, plain, *_ = server.requests
    assert json.dumps(formatted["response_format"]) == json.dumps(FORMAT)
    assert "response_format" not in plain


def test_a_model_without_formats_is_asked_in_words():
    messages = [{"role": "user", "content": "Hi"}]
    (asked,) = format_in_words(messages, Sampling(response_format=json.dumps(FORMAT)))
    assert asked["content"].startswith("Hi\n\n") and json.dumps(SCHEMA) in asked["content"]
    assert format_in_words(messages, Sampling(response_format='{"type": "text"}')) == messages


def test_only_a_proposer_whose_parent_has_a_response_format_is_told_of_it():
    def told(parent):
        task = type("Task", (), {"corpus": None, "description": ""})
        return "response_format" in Context(task, parent, []).messages(Settings())[0]["content"]

    assert told("model(q, response_format=F)") and not told("model(q)")
