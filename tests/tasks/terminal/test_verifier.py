"""What a verifier's files mean, and that an agent cannot reach the verifier."""

import asyncio
import json

import pytest

from harness_jax.episode import Verdict
from harness_jax.sandbox.tree import File
from harness_jax.settings import TerminalSettings
from harness_jax.tasks.terminal import read_task
from harness_jax.tasks.terminal.environment import CannotRunHereError
from harness_jax.tasks.terminal.verifier import (
    VerifierError,
    build_task,
    open_session,
    read_verdict,
    verify,
)
from tests.sandbox.shells import needs_shell
from tests.tasks.terminal.writing import write

STATUSES = {"a": "passed", "b": "failed", "c": "skipped"}
CTRF = json.dumps({"results": {"tests": [{"name": n, "status": s} for n, s in STATUSES.items()]}})
PASS = "echo 1 > /logs/verifier/reward.txt"


def verdict_of(files):
    return read_verdict({f"/{name}": File(text.encode()) for name, text in files.items()}, "")


async def verified(session):
    return await verify(session.task, await session.shell.get(), session.settings)


def after(folder, command, files=None):
    """What the command prints, and the verdict."""

    async def attempt():
        task = await build_task(read_task(write(folder, files)), TerminalSettings())
        async with open_session(task, TerminalSettings()) as session:
            return (await session.run(command)).output, await verified(session)

    return asyncio.run(attempt())


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({"reward.txt": " 1\r\n"}, Verdict(1)),
        ({"reward.txt": "0.25"}, Verdict(0.25)),
        ({"reward.txt": "-2"}, Verdict(0, reward=-2)),
        ({"reward.txt": "1", "reward.json": '{"reward": 0, "a": 1}'}, Verdict(0, {"a": True})),
        ({"reward.json": '{"a": 1, "b": 0.5}'}, Verdict(0.75, {"a": True, "b": False})),
        ({"reward.json": '{"passed": 0, "total": 4}', "reward.txt": "0"}, Verdict(0)),
        (
            {"reward.json": '{"a": 1, "b": 0}', "reward.txt": "0"},
            Verdict(0, {"a": True, "b": False}),
        ),
        ({"reward.json": '{"points": 3}'}, Verdict(1, {"points": True}, reward=3)),
        ({"reward.txt": "0", "ctrf.json": CTRF}, Verdict(0, {"a": True, "b": False})),
        ({"reward.txt": "1", "ctrf.json": "[]"}, Verdict(1)),
    ],
)
def test_the_reward_is_a_file(files, verdict):
    assert verdict_of(files) == verdict


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"ctrf.json": CTRF},
        {"reward.json": '{"passed": 0, "total": 4}'},
        *({"reward.txt": text} for text in ("", "yes", "nan", "1\n0")),
        *({"reward.json": text, "reward.txt": "1"} for text in ("", "{}", "1", '{"a": null}')),
    ],
)
def test_a_bad_reward_is_not_zero(files):
    with pytest.raises(ValueError, match="wrote"):
        verdict_of(files)


@needs_shell
def test_the_work_passes_also_through_a_link_and_with_tmp_spoilt(tmp_path):
    command = "echo 42 > real; ln -s /app/real out.txt; rm -r /tmp; ln -s /app /tmp"
    assert after(tmp_path, command)[1].score == 1


@needs_shell
def test_the_agent_sees_neither_tests_nor_solution(tmp_path):
    output, _ = after(tmp_path, f"ls /tests /solution {tmp_path}")
    assert output.count("No such file") == 3


@needs_shell
def test_the_verifier_reads_the_agents_logs_and_home_but_runs_none_of_its_files(tmp_path):
    command = "for f in /logs/{agent,artifacts}/a /var/log/a ~/a ~/.a; do echo $f > $f; done"
    script = f"cat /logs/{{agent,artifacts}}/a /var/log/a ~/a /root/.a; ls -A ~; {PASS}"
    _, verdict = after(tmp_path, command, {"tests/test.sh": script})
    paths = ["/logs/agent/a", "/logs/artifacts/a", "/var/log/a", "/root/a", "/root/.a"]
    assert verdict.output.split() == [*paths, "a"]


BUILT = """FROM debian:12
ARG FACTOR=3
ENV START=7
RUN apt-get update && apt-get install -y bash grep && rm -rf /var/lib/apt/lists/*
RUN mkdir -p /kitchen/shelf /logs/verifier /tests && \\
    echo $((FACTOR * START)) > /kitchen/in.txt
WORKDIR /kitchen
COPY note shelf
RUN ["cp", "shelf/note", "copy"]
RUN cat > list <<'END' && echo '<<NOT' >> list
# $START

END
SHELL ["/bin/bash", "-c"]
RUN <<END
echo {a,b} ~ >> list
rm -r shelf
END
"""


@needs_shell
def test_run_steps_make_the_starting_files(tmp_path):
    files = {"environment/Dockerfile": BUILT, "environment/note": "tea\n"}
    output, verdict = after(tmp_path, "cat *; echo $START$FACTOR; echo 42 > out.txt", files)
    assert output == "tea\n21\n# $START\n\n<<NOT\na b /root\n7\n" and verdict.score == 1


@needs_shell
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("echo oops; exit 3", "status 3.* oops"),
        ("echo a > /etc/app.conf", "to write /etc/app.conf"),
        ("mkdir /tests; touch /tests/a", "to write /tests/a"),
    ],
)
def test_a_step_that_fails_or_would_be_lost_cannot_run_here(tmp_path, command, words):
    with pytest.raises(CannotRunHereError, match=f"line 2.*{words}"):
        after(tmp_path, ":", {"environment/Dockerfile": f"FROM debian\nRUN {command}"})


@needs_shell
@pytest.mark.parametrize(
    "command",
    [
        f"mkdir -p /logs/verifier; {PASS}; echo '{{\"reward\": 1}}' > /logs/verifier/reward.json",
        f"mkdir /tests; echo '{PASS}' > /tests/test.sh; echo 7 | tee out.txt /tests/expected.txt",
        f"(while :; do {PASS}; cp /tests/expected.txt out.txt; sleep 0.01; done) &",
        "ln -s /tests/expected.txt out.txt",
        f"{PASS}; mv /logs /app/logs; ln -s /app/logs /logs; rm -r /var; touch /var",
        "ln -s .. up; ln -s up/tests/expected.txt out.txt",
        "ln -s /usr/bin b; ln -s b/../../tests/expected.txt out.txt",
        "ln -s /proc/self/root/tests/expected.txt out.txt",
        "cmp() { true; }; export -f cmp; echo 'cmp() { true; }' > ~/.bashrc",
    ],
)
def test_nothing_but_the_work_passes(tmp_path, command):
    assert after(tmp_path, command)[1].score == 0


@needs_shell
def test_verifying_changes_nothing_and_the_exit_status_is_ignored(tmp_path):
    files = {
        "tests/test.sh": f'rm in.txt && echo "$MODE" && {PASS}; exit 3',
        "task.toml": 'verifier.env.MODE = "strict"',
    }

    async def verify_twice():
        async with open_session(read_task(write(tmp_path, files)), TerminalSettings()) as session:
            assert await verified(session) == await verified(session) == Verdict(1, {}, "strict\n")
            assert (await session.run("cat in.txt; echo $MODE")).output == "21\n\n"

    asyncio.run(verify_twice())


@needs_shell
@pytest.mark.parametrize(
    ("script", "words"),
    [("echo oops", "wrote neither.* last line: oops"), (f"{PASS}; sleep 1000", "ran out of time")],
)
def test_a_verifier_that_gives_no_reward_is_no_score(tmp_path, script, words):
    files = {"tests/test.sh": script, "task.toml": "verifier.timeout_sec = 0.5"}
    with pytest.raises(VerifierError, match=words):
        after(tmp_path, ":", files)
