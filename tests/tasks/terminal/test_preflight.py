"""Training never takes what this machine lacks for the policy's failure, nor the reverse."""

import asyncio

import pytest

from harness_jax.agents.terminal import TerminalEnvironment
from harness_jax.errors import InputError, UnavailableError
from harness_jax.settings import TerminalSettings
from harness_jax.tasks.terminal.environment import find_program
from tests.sandbox.shells import needs_shell
from tests.tasks.terminal.writing import write

pytestmark = needs_shell
needs_python = pytest.mark.skipif(not find_program("python3"), reason="The system has no Python.")

UNSOLVED = {"solution/solve.sh": None}
WORK = "echo 42 > out.txt"


def verifier(condition, shell="bash"):
    script = f"#!/bin/{shell}\nif {condition}; then echo 1; else echo 0; fi"
    return {"tests/test.sh": f"{script} > /logs/verifier/reward.txt"}


def load(folder):
    return asyncio.run(TerminalEnvironment.load([f"terminal:{folder}"], TerminalSettings(), 0))


def score(terminal, command):
    async def play():
        async with terminal.open(await terminal.problem(0)) as attempt:
            await attempt.act(f"```bash\n{command}\n```")
            return (await attempt.verify()).score

    return asyncio.run(play())


@pytest.mark.parametrize(
    ("files", "need"),
    [
        (verifier("test -e out.txt && zqx out.txt"), "zqx"),
        (verifier("zqx out.txt &> /dev/null") | UNSOLVED, "zqx"),
        (verifier("timeout 5 zqx") | UNSOLVED | {"instruction.md": "Make zqx pass."}, "zqx"),
        (verifier("timeout 5 /usr/bin/zqx >/dev/null 2>&1"), "zqx"),
        (verifier("zqx out.txt 2> /dev/null", "sh") | UNSOLVED, "zqx"),
        (verifier("sh -c 'cd /; zqx' &>/dev/null") | UNSOLVED, "zqx"),
        (verifier("diff <(zqx out.txt) <(zqx /tests/expected.txt)"), "zqx"),
        pytest.param(verifier("python3 -I -m zqx 2>/dev/null"), "zqx", marks=needs_python),
        (verifier("false") | UNSOLVED | {"tests/a.py": "urlopen(url)"}, "a network"),
        (verifier("false") | {"task.toml": 'agent.user = "kim"'}, "a second user"),
    ],
)
def test_a_verifier_that_cannot_work_here_is_refused_at_the_start(tmp_path, files, need):
    with pytest.raises(InputError, match=f"cannot run here.* needs {need}"):
        load(write(tmp_path, files))


@pytest.mark.parametrize("call", ["zqx", "env A=b zqx"])
def test_a_program_that_only_finished_work_reaches_gives_no_score(tmp_path, call):
    files = verifier(f"test -e out.txt && {call} 2>/dev/null") | UNSOLVED
    terminal = load(write(tmp_path, files))
    assert score(terminal, "ls") == 0
    with pytest.raises(UnavailableError, match="needs zqx"):
        score(terminal, WORK)


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (verifier("zqx || grep -qsx 42 out.txt"), "ls"),
        (verifier("bash run.sh | grep zqx") | UNSOLVED, "echo zqx > run.sh"),
        (verifier("./run.sh", "sh") | UNSOLVED, "ls"),
        (verifier("timeout 5 ./run.sh") | UNSOLVED, "ls"),
        (verifier('sh -c "$(cat line)" 2>/dev/null | grep zqx') | UNSOLVED, "echo zqx > line"),
        (verifier(". ./lib.sh; greet") | UNSOLVED | {"instruction.md": "Define greet."}, "ls"),
        pytest.param(
            verifier("python3 -m zqx") | UNSOLVED | {"instruction.md": "Write /app/zqx.py."},
            "ls",
            marks=needs_python,
        ),
    ],
    ids=["optional", "a call", "a script", "with a limit", "a command", "a function", "a module"],
)
def test_what_the_agent_left_missing_scores_zero(tmp_path, files, command):
    assert score(load(write(tmp_path, files)), command) == 0


def test_a_task_of_the_release_runs_and_its_stored_run_resumes(tmp_path):
    config = """agent.user = "kim"
        [environment]
        docker_image = "debian"
        skills_dir = "/skills"
        env.PLACES = "${A:-a}:${B:-b}" """
    files = {
        "instruction.md": "# canary 1\nDouble /app/in.txt.",
        "task.toml": config,
        "environment/Dockerfile": None,
        "tests/unused.py": "requests.get = mock\nrequests.get(url)",
        "solution/solve.sh": f"# canary 1\n{WORK}",
    }
    for file in write(tmp_path / "old", files).rglob("*.*"):
        file.chmod(0o644)
    terminal = load(tmp_path)
    assert terminal.contents == {"terminal tasks": {"old": 2050682407329620062}}  # 3d5bb96's.
    assert score(terminal, WORK) == 1
