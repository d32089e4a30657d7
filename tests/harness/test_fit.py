"""`model.examples.fit` runs a harness's own training once, apart from every question."""

import asyncio
import json

import pytest

import harness_jax
from harness_jax.chat import Sampling
from harness_jax.harness.examples import ExampleStore
from harness_jax.harness.memorising import is_lookup_table
from harness_jax.harness.runner import TrialRunner
from harness_jax.settings import TrialLimits
from harness_jax.tasks.duplicates import duplicate_groups
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Question
from tests.adapt.requests import write_requests
from tests.commands import harness_jax as command

pytestmark = pytest.mark.slow

SEEN = """\
import json, time
ASKED = []

def train(rows):
    return {"rows": [row.question for row in rows], "when": time.time_ns(), "asked": ASKED}

def solve(model, question):
    ASKED.append(question)
    fitted = model.examples.fit(train)
    fitted["asked"].append("changed")
    near = [row.question for row in model.examples.nearest(question, k=1000)]
    return json.dumps(fitted | {"near": near})
"""

COUNTER = """\
import numpy as np

class Model:
    def __init__(self, rows):
        self.ones = np.ones(len(rows))

def solve(model, question):
    fitted = model.examples.fit(Model)
    return f"{isinstance(fitted, Model)} {fitted.ones.sum():g}"
"""


@pytest.fixture
def trials_of(run, sandbox, tmp_path):
    task = load_task(str(write_requests(tmp_path, 30)))
    rows = task.questions(None, 0)

    def trials_of(source, count=30, **limits):
        examples = ExampleStore(rows, duplicate_groups(rows))
        runner = TrialRunner(sandbox, None, Sampling(), TrialLimits(**limits), examples=examples)
        return run(runner.trials(source, task, rows[:count], 0))

    return trials_of


def test_it_runs_once_for_each_fold_on_the_rows_that_a_trial_may_see(trials_of):
    trials = trials_of(SEEN)
    answers = [json.loads(trial.answer) for trial in trials]
    assert len({answer["when"] for answer in answers}) == 5
    for trial, answer in zip(trials, answers, strict=True):
        assert trial.question not in answer["rows"]
        assert sorted(answer["rows"]) == sorted(answer["near"]) != []
        assert answer["asked"] == ["changed"]  # No question, and no other trial's change.


@pytest.mark.parametrize(
    ("body", "argument", "cause"),
    [
        ("return 1 / 0", "train", "ZeroDivisionError: division by zero (line 2"),
        ("return lambda: 1", "train", "pickle"),
        ("return bytes(7 << 20)", "train", "more than 8192 KB"),
        ("while True: pass", "train", "ran for more than 0.5 s"),
        ("return open('/etc/passwd').read()", "train", ": '/etc/passwd'"),
        ("return 1", "lambda rows: 1", "top level"),
    ],
)
def test_a_failure_is_the_trials_error_and_names_its_cause(body, argument, cause, trials_of):
    source = f"def train(rows):\n    {body}\n"
    source += f"def solve(model, question):\n    return str(model.examples.fit({argument}))\n"
    (trial,) = trials_of(source, count=1, seconds=0.5)
    assert trial.outcome == "error" and cause in trial.detail


@pytest.mark.parametrize("in_process", [False, True])
def test_a_loaded_harness_gets_its_own_class_fitted_to_all_rows(in_process, tmp_path):
    (path := tmp_path / "h.py").write_text(COUNTER)
    rows = write_requests(tmp_path, 1200)  # More than `nearest` returns.
    with harness_jax.load_harness(path, examples=rows, in_process=in_process) as harness:
        assert harness("x") == "True 1200"


def test_in_process_it_hashes_as_the_trials_do(tmp_path):
    source = "def train(rows):\n    return hash('word')\n"
    source += "def solve(model, question):\n    return str(model.examples.fit(train))\n"
    (path := tmp_path / "h.py").write_text(source)
    with harness_jax.load_harness(path, examples=write_requests(tmp_path), in_process=True) as own:
        assert own("x") == str(hash("word"))


def test_on_all_rows_it_has_more_room_than_when_it_was_scored(tmp_path):
    source = "def train(rows):\n    return bytes(7 << 20)\n"
    source += "def solve(model, question):\n    return str(len(model.examples.fit(train)))\n"
    (path := tmp_path / "h.py").write_text(source)
    with harness_jax.load_harness(path, examples=write_requests(tmp_path)) as harness:
        assert harness("x") == str(7 << 20)


def test_a_caller_that_gives_up_does_not_make_the_next_one_start_afresh():
    view, starts = ExampleStore([], {}).seen_by(Question("x", None)), []

    async def run():
        started, released = asyncio.Event(), asyncio.Event()

        async def fit(rows):
            starts.append(started.set())
            return await released.wait()

        first = asyncio.create_task(view.fitted(0, fit))
        await started.wait()
        first.cancel()
        await asyncio.wait([first])
        released.set()
        return await view.fitted(0, fit)

    assert asyncio.run(run()) and len(starts) == 1


def test_a_table_of_questions_is_found_inside_it():
    questions = [Question(f"What is {n} * 34?", str(n * 34)) for n in range(12, 24)]
    table = {each.text: each.expected for each in questions}
    source = f"def train(rows):\n    return {table}\n"
    source += "def solve(model, question):\n    return model.examples.fit(train).get(question)\n"
    assert is_lookup_table(source, questions)


def test_the_dry_run_behind_an_estimate_serves_it(tmp_path):
    (path := tmp_path / "h.py").write_text(SEEN)
    flags = f"--task={write_requests(tmp_path)}", "--solver=m@http://127.0.0.1:9/v1"
    finished = command("adapt", *flags, f"--harness={path}", "--estimate", "--json")
    assert finished.status == 0 and not json.loads(finished.stdout)["rehearsal_error"]
