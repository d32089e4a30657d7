"""`audit` on terminal tasks, in the real sandbox."""

import json
import os

import pytest

from harness_jax.audit.terminal import _TaskProbes
from harness_jax.sandbox.shell import VARIABLES
from harness_jax.tasks.terminal import find_tasks
from harness_jax.tasks.terminal.__main__ import DEFECTS, write_task
from harness_jax.tasks.terminal.environment import digests
from harness_jax.tasks.terminal.preflight import solve
from harness_jax.tasks.terminal.verifier import verify
from tests.commands import harness_jax, result_of
from tests.mock_endpoint import Response, no_back_off, serve
from tests.sandbox.shells import needs_shell
from tests.tasks.terminal.writing import DOUBLING, write

pytestmark = [pytest.mark.slow, needs_shell]

PLANTED = {
    "weak": "VERIFIER-TOO-WEAK",
    "leak": "ANSWER-LEAK",
    "missing": "INSTR-ENV-MISMATCH",
    "trivial": "TASK-TRIVIAL",
    "crashing": "OTHER",
    "flaky": "OTHER",
    "mismatch": "INSTR-VERIFIER-MISMATCH",
}


_RESULTS = {}


@pytest.fixture(autouse=True)
def shared_runs(monkeypatch):
    """Runs each distinct solution or verification once. A test of flakiness must undo this."""

    async def once(function, task, *given, depends_on):
        variables = task.variables, task.verifier_variables, task.solution_variables
        key = repr((function, [*map(digests, depends_on)], task.workdir, variables, given[-1]))
        if key not in _RESULTS:
            _RESULTS[key] = await function(task, *given)
        return _RESULTS[key]

    def verified(task, files, settings):
        return once(verify, task, files, settings, depends_on=(task.tests, files))

    def solved(task, settings):
        return once(solve, task, settings, depends_on=(task.solution, task.files))

    for module in ("harness_jax.audit.terminal", "harness_jax.tasks.terminal.preflight"):
        monkeypatch.setattr(f"{module}.verify", verified)
        monkeypatch.setattr(f"{module}.solve", solved)


def audited(folder, *flags, repeats=2):
    return result_of("audit", f"--task={folder}", f"--config.audit.repeats={repeats}", *flags)


def verifier(condition):
    script = f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt"
    return {"tests/test.sh": script}


@pytest.mark.parametrize("defect", DEFECTS)
def test_every_defect_that_the_generator_plants_is_found(tmp_path, monkeypatch, defect):
    if defect == "flaky":
        monkeypatch.undo()
    write_task(tmp_path, "sales", seed=0, defect=defect)
    result = audited(f"terminal:{tmp_path}", repeats=30 if defect == "flaky" else 2)
    assert (result["verdict"], result["kept"]) == (PLANTED[defect], 0)


TWO_FILES = {
    "instruction.md": "Write twice the number in in.txt to out.txt, and thrice it to more.txt.",
    "solution/solve.sh": f"{DOUBLING['solution/solve.sh']}echo 63 > more.txt\n",
}
UNSOLVED = {"solution/solve.sh": None}
COPIED = {"environment/Dockerfile": None, "environment/.old": "42\n"}
LARGE = {"environment/in.txt": "567\n", "tests/expected.txt": "1134\n"}
NOTED = {"environment/Dockerfile": None, "environment/README.md": "Last time it came to 1134.\n"}
STATED = {"instruction.md": "Double in.txt into out.txt. That makes 1134."}
HINTED = {"instruction.md": "Double in.txt into out.txt. The answer is 42."}


@pytest.mark.parametrize(
    ("files", "verdict", "probe"),
    [
        (verifier("grep -qx '[1-9][0-9]' out.txt"), "VERIFIER-TOO-WEAK", "near miss"),
        (TWO_FILES, "VERIFIER-TOO-WEAK", "unchecked file"),
        (UNSOLVED | verifier("true"), "VERIFIER-TOO-WEAK", "empty"),
        (UNSOLVED | COPIED, "ANSWER-LEAK", "readable answer"),
        ({"instruction.md": "Double in.txt into out.txt. Hint: 42."}, "ANSWER-LEAK", None),
        ({"solution/solve.sh": "cat gone.txt"}, "INSTR-ENV-MISMATCH", "solution"),
        (verifier("grep -q 42 out.txt"), "VERIFIER-TOO-WEAK", "near miss"),
        (UNSOLVED | HINTED, "ANSWER-LEAK", None),
        (LARGE | STATED, "ANSWER-LEAK", None),
        (LARGE | NOTED, "ANSWER-LEAK", None),
    ],
    ids=[
        *("shape", "one of two", "always", "copy", "hint", "no file"),
        *("substring", "hint alone", "stated", "noted"),
    ],
)
def test_other_defects_are_found_with_or_without_a_solution(tmp_path, files, verdict, probe):
    result = audited(write(tmp_path, files))
    assert result["verdict"] == verdict
    assert result["findings"][0]["probe"] == (probe or "readable answer")


@pytest.mark.parametrize(
    ("instruction", "solution"),
    [
        ("Write 1134 to out.txt.", "echo 1134"),
        ("Copy the largest to out.txt.", "sort -n *|tail -1"),
    ],
)
def test_a_number_that_is_dictated_or_to_be_found_is_no_leak(tmp_path, instruction, solution):
    files = LARGE | {"environment/Dockerfile": None, "environment/more": "8\n1134\n"}
    files |= {"instruction.md": instruction, "solution/solve.sh": f"{solution} > out.txt"}
    assert audited(write(tmp_path, files))["verdict"] == "CLEAN"


@pytest.mark.parametrize(
    ("script", "cause"), [("exit 3", "status 3"), ("yes $(seq 99)", "too much")]
)
def test_a_solution_that_fails_is_told_why(tmp_path, script, cause):
    (finding,) = audited(write(tmp_path, {"solution/solve.sh": script}))["findings"]
    assert finding["verdict"] == "OTHER" and cause in finding["detail"]


def test_a_folder_is_judged_task_by_task_and_what_is_kept_can_be_trained_on(tmp_path):
    tasks, kept = tmp_path / "tasks", tmp_path / "kept"
    write_task(tasks / "sound", "sales", seed=1)
    write(tasks / "twin-a")
    write(tasks / "twin-b", {"tests/expected.txt": "7\n", "solution/solve.sh": "echo 7 > out.txt"})
    write(tasks / "untested", {"tests/test.sh": None})
    write(tasks / "with-image", {"environment/Dockerfile": "FROM postgres:16\n"})
    result = audited(tasks, f"--out={kept}")
    assert {item["name"]: item["verdict"] for item in result["items"]} == {
        "sound": "CLEAN",
        "twin-a": "INSTR-AMBIGUOUS",
        "twin-b": "INSTR-AMBIGUOUS",
        "untested": "OTHER",
    }
    assert list(result["cannot_run"]) == ["with-image"]
    assert find_tasks(result["kept_task"]) == [kept / "sound"]
    alone = harness_jax("audit", f"--task={tasks / 'with-image'}")
    assert alone.status == 2 and "needs a container image" in alone.stderr


def solution(script):
    return {"solution/solve.sh": script}


LACKING = {
    "doubler, which this machine lacks": solution("doubler in.txt"),
    "checker, which this machine lacks": UNSOLVED | verifier("checker out.txt"),
    "pretty, which this machine lacks": verifier("diff <(pretty out.txt) <(pretty /tests/e*)"),
    "system folder": solution("echo 42 > /usr/bin/out"),
    "/etc/out": solution("echo 42 > /etc/out") | verifier("grep -q 42 /etc/out"),
    "/root/.out": solution("echo 42 > ~/.out") | verifier("grep -q 42 ~/.out"),
    "leaves running": solution("sleep 99 & echo $! > pid") | verifier("kill -0 99999"),
    "needs root": solution("whoami > out.txt") | verifier("grep -qx root out.txt"),
    "Harbor's agents": verifier("test -s /logs/agent/trajectory.json"),
    "verifier_seconds": solution("sleep 99"),
    "several numbers": {"tests/test.sh": """echo '{"a": 0, "b": 4}' >/logs/verifier/reward.json"""},
    "status 1": {"environment/Dockerfile": "FROM debian\nRUN false"},
}


def test_what_fails_for_a_limit_of_ours_cannot_run_here_and_is_no_defect(tmp_path):
    write(tmp_path / "built", {"environment/Dockerfile": "FROM debian\nRUN echo 21 > in.txt"})
    for number, files in enumerate(LACKING.values()):
        write(tmp_path / str(number), files)
    result = audited(tmp_path, "--config.terminal.verifier_seconds=2")
    assert (result["verdict"], result["findings"], result["kept"]) == ("CLEAN", [], 1)
    for number, need in enumerate(LACKING):
        assert need in result["cannot_run"][str(number)]


def test_a_resumed_audit_probes_only_the_tasks_that_have_changed(tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    write(tmp_path / "a"), write(tmp_path / "b")
    with serve(lambda _: Response(503)) as down:
        assert harness_jax("audit", f"--task={tmp_path}", f"--judge=j@{down.url}").status == 1
    write(tmp_path / "b", verifier("test -e out.txt"))
    probed, probe = [], _TaskProbes.run
    monkeypatch.setattr(_TaskProbes, "run", lambda p: probed.append(p.task.name) or probe(p))
    result = result_of("audit", f"--task={tmp_path}")
    assert [item["verdict"] for item in result["items"]] == ["CLEAN", "VERIFIER-TOO-WEAK"]
    assert probed == ["b"]


@pytest.mark.parametrize("change", ["setting", "program"])
def test_a_resumed_audit_probes_again_if_its_conditions_differ(tmp_path, monkeypatch, change):
    (programs := tmp_path / "bin").mkdir()
    monkeypatch.setitem(VARIABLES, "PATH", f"{VARIABLES['PATH']}:{programs}")
    probed = []

    async def probe(probes):
        probed.append(probes.task.name)
        return []

    monkeypatch.setattr(_TaskProbes, "run", probe)
    task = f"--task={write(tmp_path / 'a')}"
    with serve(lambda _: "No verdict.") as judge:
        for _ in range(2):
            assert harness_jax("audit", task, f"--judge=j@{judge.url}").status == 1
    if change == "program":
        (programs / "pytest").touch()
    result_of("audit", task, *["--config.terminal.memory_mb=512"] * (change == "setting"))
    assert probed == ["a", "a"]


def test_an_audits_progress_is_private_and_is_removed_when_done_or_abandoned(tmp_path):
    index, task = tmp_path / "index", write(tmp_path / "a")
    flags = (f"--task={task}", f"--config.index_folder={index}", "--config.audit.repeats=2")
    replies = iter(["?"] * 4 + ["VERDICT: CLEAN"])
    with serve(lambda _: next(replies)) as judge:
        assert harness_jax("audit", *flags, f"--judge=old@{judge.url}").status == 1
        (audits,) = index.iterdir()
        assert audits.stat().st_mode & 0o077 == 0
        for path in audits.rglob("*"):
            os.utime(path, (0, 0))
        assert harness_jax("audit", *flags, f"--judge=new@{judge.url}").status == 1
        write(task, {"instruction.md": "Double in.txt into out.txt."})
        assert result_of("audit", *flags, f"--judge=new@{judge.url}")["kept"] == 1
    assert not list(audits.iterdir())


def test_the_judge_sees_the_verifier_and_the_oracle_works_in_a_shell_without_it(tmp_path):
    replies = iter(["Done", "```bash\necho 42 > out.txt\n```", "Done"])
    with serve(lambda _: "VERDICT: CLEAN") as judge, serve(lambda _: next(replies)) as oracle:
        models = (f"--judge=j@{judge.url}", f"--oracle=o@{oracle.url}")
        result = audited(write(tmp_path, UNSOLVED), *models)
    assert (result["verdict"], result["kept"], result["items"][0]["oracle"]) == ("CLEAN", 1, True)
    case = json.loads(judge.requests[0]["messages"][1]["content"])
    assert case["environment"]["files"] == {"/app/in.txt": "21\n"}
    assert case["verifier"]["/tests/expected.txt"] == "42\n"
    assert len(oracle.requests) == 3 and "expected.txt" not in json.dumps(oracle.requests)


def test_the_shipped_tasks_are_clean(monkeypatch):
    monkeypatch.undo()  # They must not be flaky either.
    result = audited("terminal:basics")
    assert (result["verdict"], result["findings"], result["notes"]) == ("CLEAN", [], [])
    assert result["kept"] == len(find_tasks("terminal:basics"))
