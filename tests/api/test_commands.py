import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import harness_jax
from harness_jax import InputError, UnavailableError, adapt_harness, run_harness
from harness_jax.api.functions import AdaptFlags, Flags
from harness_jax.settings.flags import COMMANDS
from tests.commands import result_of, write_sums
from tests.mock_endpoint import serve

pytestmark = pytest.mark.slow

ROWS = [{"Sum, to do": f"{n}+{n}", "total": 2 * n} for n in range(1, 41)]
COLUMNS = {"question_columns": ["Sum, to do"], "answer_columns": ["total"]}
SMALL = {"questions.feedback": 2, "questions.scoring": 3, "questions.heldout": 6}
ADDS = "def solve(model, question):\n    return str(sum(map(int, question.split('+'))))\n"


def propose(messages):
    return f"Add them.\n```python\n{ADDS}```"


def test_run_gives_the_commands_result_inside_a_running_loop(tmp_path):
    async def notebook():
        return run_harness(task, solver=f"m@{server.url}", limit=4, seed=3)

    task = write_sums(tmp_path / "sums.jsonl")
    with serve(lambda request: "1008") as server:
        result = asyncio.run(notebook())
        printed = result_of("run", "--task", task, f"--solver=m@{server.url}", "--limit=4")
    assert result.score == printed["score"] == 0.25 and result.json.keys() == printed.keys()
    assert [(t.question, t.score) for t in result.trials[:2]] == [("1000+0", 0), ("1001+7", 1)]
    assert str(result).endswith("Score 0.250 on 4 questions (4 ok)")


def test_rows_a_solver_a_grader_and_tools_may_be_objects(tmp_path):
    (tmp_path / "h.py").write_text("def solve(model, q): return model(model.tools.left(q))\n")
    result = run_harness(
        ROWS[:4],
        harness=tmp_path / "h.py",
        solver=lambda messages: messages[0]["content"],
        tools={"left": lambda question: question.partition("+")[0]},
        grader=lambda answer, item: int(answer) / 4,
        **COLUMNS,
    )
    assert [trial.score for trial in result.trials] == [0.25, 0.5, 0.75, 1]


def test_ctrl_c_stops_adapt_and_the_same_call_resumes_without_paying_twice(tmp_path, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's & ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    asked, interrupted = [], threading.Event()

    def solver(messages):
        asked.append(messages[0]["content"])
        return "0"

    async def proposer(messages):
        if not interrupted.is_set():
            interrupted.set()
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.Event().wait()
        return propose(messages)

    def call():
        sizes = {"rounds": 1, "candidates": 1, "overrides": SMALL}
        models = {"solver": solver, "proposer": proposer}
        return adapt_harness(ROWS, workdir=tmp_path / "run", **models, **sizes, **COLUMNS)

    with pytest.raises(KeyboardInterrupt):
        call()
    paid = set(asked)
    asked.clear()
    result = call()
    assert paid and not paid & set(asked)
    assert (result.seed_heldout, result.final_heldout, result.rounds) == (0, 1, 1)
    assert result.gain_interval[0] > 0 and Path(result.harness).read_text() == ADDS


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({}, InputError, "needs --solver"),
        ({"solver": propose, "limt": 3}, InputError, "Did you mean --limit"),
        ({"solver": propose, "limit": 2.5}, InputError, "--limit"),
        ({"solver": propose, "trial_timeout": -1}, InputError, "trial.seconds"),
        ({"solver": propose, "judge": propose}, InputError, "judge is a function"),
        ({"solver": lambda messages: 1 / 0}, UnavailableError, "ZeroDivisionError"),
    ],
)
def test_what_makes_the_command_fail_is_raised(keywords, error, cause):
    with pytest.raises(error, match=cause):
        run_harness(ROWS[:1], **COLUMNS, **keywords)


def test_every_flag_of_the_commands_is_a_typed_keyword():
    def keywords(command):
        return {*COMMANDS[command].flags, "overrides"} - {"json"}

    named = {"task", "solver", "examples", "split", "limit", "out"}
    assert {*Flags.__annotations__, *named} == keywords("run")
    named = {"task", "solver", "proposer", "workdir", "estimate"}
    assert {*AdaptFlags.__annotations__, *named} == keywords("adapt")


def test_no_public_name_is_also_a_submodule():
    modules = {path.stem for path in Path(harness_jax.__file__).parent.iterdir()}
    assert all(getattr(harness_jax, name) and name not in modules for name in harness_jax.__all__)


NOTEBOOK = """
import sys, harness_jax
from harness_jax.cli.main import execute
task, model, folder = sys.argv[1:]
assert execute(["run", f"--task={task}", f"--solver={model}", f"--out={folder}/out.csv"]) == 0
sizes = {"rounds": 1, "candidates": 1}
harness_jax.adapt_harness(task, solver=model, proposer=model, workdir=f"{folder}/run", **sizes)
assert execute(["export", "--help"]) == 0
assert "jax" not in sys.modules
"""


def test_run_and_adapt_on_endpoints_never_import_jax(tmp_path):
    task = write_sums(tmp_path / "sums.jsonl", count=9)
    with serve(propose) as server:
        command = [sys.executable, "-c", NOTEBOOK, task, f"m@{server.url}", tmp_path]
        finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_a_harness_that_holds_the_heldout_rows_gets_no_heldout_figures(tmp_path):
    rows = [{"question": f"Who keeps key number {n}?", "answer": f"keeper{n}"} for n in range(40)]
    table = {row["question"]: row["answer"] for row in rows}
    (tmp_path / "h.py").write_text(f"def solve(model, question):\n    return {table}[question]\n")
    result = adapt_harness(
        rows,
        harness=tmp_path / "h.py",
        solver=lambda messages: "",
        proposer=lambda messages: "NO CHANGE",
        rounds=1,
        candidates=1,
        workdir=tmp_path / "run",
        overrides=SMALL,
    )
    assert (result.seed_heldout, result.final_heldout, result.gain_interval) == (None, None, None)
