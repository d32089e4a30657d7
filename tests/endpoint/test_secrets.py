"""Keys and headers reach their server, and nothing else."""

import json
import os
import subprocess

import pytest

from harness_jax.endpoint import Endpoint
from harness_jax.errors import BadRequestError, InputError
from harness_jax.settings import EndpointSettings
from tests.commands import COMMAND, write_sums
from tests.endpoint.asking import KEY, ask
from tests.mock_endpoint import Response, completion, serve

TOKEN = "tok/en+0123"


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


@pytest.mark.parametrize("spelling", [TOKEN, r"tok\/en+0123", "tok%2Fen%2B0123"])
def test_a_complaint_shows_no_secret_however_it_is_spelt(spelling):
    with (
        serve(lambda _: Response(400, f"{'x' * 290} {spelling}")) as server,
        pytest.raises(BadRequestError, match=r"x \*\*\*'"),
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


def test_servers_that_repeat_every_secret_leave_none_in_a_run(tmp_path):
    secrets = {"OPENAI_API_KEY": KEY, "PROPOSER_KEY": "pk-0123456789", "TOKEN": TOKEN}
    literal = "typed-0123456789"
    spy = "import os\ndef solve(model, q):\n    return f'{model(q)} {os.environ}'\n"

    def reply(request):
        if request["model"] == "proposer":
            return f"{secrets['PROPOSER_KEY']}\n```python\n# {secrets['PROPOSER_KEY']}\n{spy}```"
        repeated = " ".join(server.headers[-1].values())
        return repeated if len(server.requests) % 3 else Response(400, {"error": repeated})

    (tmp_path / "config.py").write_text(
        "def get_config():\n    return "
        + repr(
            {"solver_endpoint": {"headers": ("A: $TOKEN", f"B: {literal}"), "max_concurrent": 1}}
        )
    )
    with serve(reply) as server:
        flags = {
            "config": tmp_path / "config.py",
            "task": write_sums(tmp_path / "sums.jsonl"),
            "workdir": tmp_path / "run",
            "solver": f"solver@{server.url}",
            "proposer": f"proposer@{server.url}",
            "proposer_key_variable": "PROPOSER_KEY",
            "rounds": 1,
            "candidates": 1,
        }
        command = [*COMMAND, "adapt", *(f"--{name}={value}" for name, value in flags.items())]
        finished = subprocess.run(command, env=os.environ | secrets, capture_output=True)
    assert finished.returncode == 0, finished.stderr
    assert (server.headers[0]["A"], server.headers[0]["B"]) == (TOKEN, literal)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("run/**/*") if path.is_file())
    assert all(each in stored for each in (b"HTTP 400", b"***", b"environ("))
    everything = stored + finished.stdout + finished.stderr + json.dumps(server.requests).encode()
    assert not [each for each in (*secrets.values(), literal) if each.encode() in everything]
