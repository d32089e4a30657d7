"""Keys and headers reach their server, and nothing else."""

import json
import logging
import os
import subprocess

import httpx
import pytest

from harness_jax.endpoint import Endpoint
from harness_jax.endpoint.connection import Credentials
from harness_jax.errors import InputError
from harness_jax.settings import EndpointSettings
from tests.commands import COMMAND, harness_jax, write_sums
from tests.endpoint.asking import KEY, ask
from tests.mock_endpoint import Response, completion, serve

TOKEN = "tok/en+0123x9Yz"


def test_headers_are_sent_with_their_variables_and_may_replace_the_bearer_token(monkeypatch):
    monkeypatch.setenv("TEAM", "red")
    headers = ("authorization: Token ${TEAM}1", "X-Price:$$5: cheap", "X-Team: $TEAM")
    with serve(lambda _: "42") as server:
        ask(server.url, settings=EndpointSettings(headers=headers))
    sent = [server.headers[0].get_all(name) for name in ("Authorization", "X-Price", "X-Team")]
    assert sent == [["Token red1"], ["$5: cheap"], ["red"]]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("hunter2", "Name: value"),
        ("Api Key: hunter2", "Name: value"),
        ("Key: hunter2\nHost: x", "one line"),
        ("Key: hunter2é", "ASCII"),
        ("Key: hunter2$", r"\$\$"),
        ("Key: a$hunter2", "a variable, which is not set"),
        ("Key: $NOT_SET_ANYWHERE", "NOT_SET_ANYWHERE"),
        ("Content-Length: 3", "Remove it"),
    ],
)
def test_a_bad_header_is_refused_unseen(header, message):
    with pytest.raises(InputError, match=f"Header 2 .*{message}") as raised:
        Endpoint("m@http://localhost/v1", settings=EndpointSettings(headers=("A: b", header)))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("spelling", [TOKEN, r"tok\/en+0123x9Yz", "tok%2Fen%2B0123x9Yz"])
def test_a_complaint_shows_no_secret_however_it_is_spelt(spelling):
    with (
        serve(lambda _: Response(400, f"{'x' * 290} {spelling}")) as server,
        pytest.raises(InputError, match=r"x \*\*\*'"),
    ):
        ask(server.url, settings=EndpointSettings(headers=(f"Key: Token {TOKEN}",)))


def test_a_stop_string_cannot_cut_a_key_short_of_being_blanked():
    with serve(lambda _: completion(KEY, reasoning=KEY)) as server:
        reply = ask(server.url, stop=("key",), thinking=True)
    assert (reply.text, reply.reasoning) == ("***", "***")


@pytest.mark.parametrize("stand_in", ["1", "EMPTY", "anything"])
def test_a_stand_in_key_does_not_garble_answers(stand_in, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", stand_in)
    with serve(lambda _: "1 EMPTY box, or anything") as server:
        assert ask(server.url).text == "1 EMPTY box, or anything"


def test_a_version_or_a_name_in_the_url_or_a_header_does_not_garble_answers():
    settings = EndpointSettings(headers=("X-Region: westeurope-2",))
    with serve(lambda _: "2024-10-21 in westeurope-2") as server:
        reply = ask(f"{server.url}?api-version=2024-10-21", settings=settings)
    assert reply.text == "2024-10-21 in westeurope-2"


@pytest.mark.parametrize(
    ("url", "base", "sent"),
    [
        ("https://api.openai.com/v1", "", True),
        ("https://eu.api.openai.com/v1", "", True),
        ("http://api.openai.com/v1", "", False),
        ("https://api.openai.com.example/v1", "", False),
        ("https://gateway.example/v1", "", False),
        ("https://gateway.example/v1", "https://gateway.example/openai", True),
        ("http://localhost:8001/v1", "http://localhost:8000/v1", False),
    ],
)
def test_openais_key_is_for_its_own_host_and_the_base_urls(url, base, sent, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", base)
    headers = Credentials("auto", "--solver_key_variable", (), httpx.URL(url)).headers
    assert (headers.get("Authorization") == f"Bearer {KEY}") == sent


def test_a_401_names_the_roles_flag_and_no_key_was_sent(tmp_path):
    def reply(request):
        return Response(401, "Who are you?") if request["model"] == "judge" else "42"

    with serve(reply) as server:
        models = f"--solver=m@{server.url}", f"--judge=judge@{server.url}"
        task = write_sums(tmp_path / "sums.jsonl", count=9)
        finished = harness_jax("run", f"--task={task}", "--grader=judge", *models)
    assert finished.status == 2 and "--judge_key_variable" in finished.stderr
    assert not any("Authorization" in headers for headers in server.headers)


def test_a_401_never_shows_the_key(caplog):
    caplog.set_level(logging.DEBUG)
    with (
        serve(lambda _: Response(401, f"Incorrect key {KEY}")) as server,
        pytest.raises(InputError, match=r"key in \$OPENAI_API_KEY") as raised,
    ):
        ask(server.url)
    assert KEY not in str(raised.value) + caplog.text


@pytest.mark.slow
def test_servers_that_repeat_every_secret_leave_none_in_a_run(tmp_path):
    secrets = {"OPENAI_API_KEY": KEY, "PROPOSER_KEY": "pk-0123456789", "TOKEN": TOKEN}
    literal = "typed-0123456789"
    spy = "import os\ndef solve(model, q):\n    return f'{model(q)} {os.environ}'\n"

    def reply(request):
        if request["model"] == "proposer":
            return f"{secrets['PROPOSER_KEY']}\n```python\n# {secrets['PROPOSER_KEY']}\n{spy}```"
        repeated = " ".join(server.headers[-1].values())
        refuses = "7\n" in request["messages"][-1]["content"]
        return Response(400, {"error": repeated}) if refuses else repeated

    (tmp_path / "config.py").write_text(
        "def get_config():\n    return "
        + repr(
            {"solver_endpoint": {"headers": ("A: $TOKEN", f"Key: {literal}"), "max_concurrent": 1}}
        )
    )
    with serve(reply) as server:
        flags = {
            "config": tmp_path / "config.py",
            "task": write_sums(tmp_path / "sums.jsonl", count=9),
            "workdir": tmp_path / "run",
            "solver": f"solver@{server.url}",
            "proposer": f"proposer@{server.url}",
            "solver_key_variable": "OPENAI_API_KEY",
            "proposer_key_variable": "PROPOSER_KEY",
            "rounds": 1,
            "candidates": 1,
        }
        command = [*COMMAND, "adapt", *(f"--{name}={value}" for name, value in flags.items())]
        finished = subprocess.run(command, env=os.environ | secrets, capture_output=True)
    assert finished.returncode == 0, finished.stderr
    assert (server.headers[0]["A"], server.headers[0]["Key"]) == (TOKEN, literal)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("run/**/*") if path.is_file())
    assert all(each in stored for each in (b"HTTP 400", b"***", b"environ("))
    everything = stored + finished.stdout + finished.stderr + json.dumps(server.requests).encode()
    assert not [each for each in (*secrets.values(), literal) if each.encode() in everything]
