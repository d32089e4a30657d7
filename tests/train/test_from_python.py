"""Training from Python, with validation and with listeners for its metrics."""

import asyncio
import json
import os
import threading

import numpy as np
import pytest

import harness_jax
from examples import grpo_loop
from harness_jax.cli.configs import extend
from harness_jax.commands.local_models import find_adapter
from harness_jax.commands.train import train
from harness_jax.learner.update import Learner
from harness_jax.sampler.local import on_devices
from harness_jax.settings.load import read_settings
from harness_jax.stats import best_validation
from tests.commands import harness_jax as command
from tests.commands import journal, write_jsonl, write_sums

pytestmark = pytest.mark.slow


def config_of(command):
    return dict(flag.removeprefix("--config.").split("=", 1) for flag in command[1:])


def test_a_notebook_trains_and_resumes_as_the_command_does(grpo_command, grpo_run, tmp_path):
    heard = []

    async def cell(steps):
        return harness_jax.train_proposer(
            extend("", config_of(grpo_command)),
            workdir=tmp_path,
            overrides={"steps": steps},
            on_metrics=lambda step, metrics: heard.append((step, metrics["reward"])),
        )

    assert [asyncio.run(cell(steps)).json["steps"] for steps in (1, 2)] == [1, 2]
    updates = journal(grpo_run, "update")[:2]
    assert heard == [(each["step"], each["metrics"]["reward"]) for each in updates]


def test_an_error_in_the_callback_loses_no_update(sft_command, tmp_path):
    config = config_of(sft_command) | {"steps": 2}
    with pytest.raises(ZeroDivisionError):
        harness_jax.train_proposer(config, workdir=tmp_path, on_metrics=lambda *_: 1 / 0)
    assert harness_jax.train_proposer(config, workdir=tmp_path).json["steps"] == 2
    assert [each["step"] for each in journal(tmp_path, "update")] == [1, 2]


def test_an_interrupted_update_writes_nothing_once_the_call_has_ended(
    sft_command, tmp_path, monkeypatch
):
    async def interrupt():
        loop, ended = asyncio.get_running_loop(), threading.Event()

        def step(learner, state, *_):
            loop.call_soon_threadsafe(call.cancel)
            ended.wait()
            return state, {}

        monkeypatch.setattr(Learner, "step", step)
        call = asyncio.create_task(train(read_settings(config_of(sft_command), {}), str(tmp_path)))
        await asyncio.wait([call])
        ended.set()
        await on_devices(lambda: None)
        return call.cancelled()

    assert asyncio.run(interrupt()) and journal(tmp_path, "update") == []
    assert [each.name for each in (tmp_path / "checkpoints").iterdir()] == ["0"]


def test_a_loop_of_the_public_parts_gives_a_model_that_has_moved(grpo_command, sft_run, tmp_path):
    grpo_loop.main(config_of(grpo_command) | {"steps": 1, "method": "roft"}, tmp_path / "out")
    (_, before), (_, after) = map(find_adapter, (str(sft_run), str(tmp_path / "out")))
    moved = max(np.abs(after[name] - before[name]).max() for name in before)
    assert moved == pytest.approx(0.003, rel=0.01)  # Adam's first step is the learning rate.


@pytest.mark.parametrize("field", [{"environment": "workbench"}, {"joint": True}])
def test_a_loop_of_ones_own_refuses_what_it_would_ignore(field):
    with pytest.raises(harness_jax.InputError, match="train_proposer"):
        harness_jax.load_proposer({"proposer": "p", "solver": "s", "task": "a.csv"}, field)


@pytest.fixture
def validated(sft_command, grpo_command, tmp_path):
    """SFT towards NO CHANGE, validated on a task whose starting harness is always right."""
    (harness := tmp_path / "sum.py").write_text(
        "def solve(model, question):\n    return str(sum(map(int, question.split('+'))))\n"
    )
    task = {"task": write_sums(tmp_path / "other.jsonl"), "harness": harness}
    fields = {"validation.tasks": [task], "validation.problems": 2, "questions.heldout": 2}
    return config_of(grpo_command) | fields


def test_the_best_checkpoint_on_other_tasks_is_kept_and_named(
    validated, sft_command, tmp_path, monkeypatch
):
    scores = iter([0.0, 0.0, 0.9, 0.9, 0.2, 0.2, 0.1, 0.1])  # Two problems at steps 0, 2, 4 and 6.

    async def attempt(problem):
        return {"name": problem.name, "score": next(scores), "solved": False, "tokens": 1}

    monkeypatch.setattr("harness_jax.train.heldout._attempt", attempt)
    config = validated | config_of(sft_command) | {"keep_every": 0, "validation.every": 2}
    run, heard = tmp_path / "run", {}
    for steps in 4, 6:  # The resumed run must know which to keep.
        result = harness_jax.train_proposer(
            config,
            workdir=run,
            overrides={"steps": steps},
            on_metrics=lambda step, metrics: heard.setdefault(step, {}).update(metrics),
        )
    assert result.json["validation"]["best"] == 2 and heard[2]["validation/score"] == 0.9
    assert sorted(each.name for each in (run / "checkpoints").iterdir()) == ["0", "2", "5", "6"]
    best, second, last = (find_adapter(f"{run}{step}")[1] for step in ("#best", "#2", ""))
    assert all((best[n] == second[n]).all() and (best[n] != last[n]).any() for n in best)
    assert b"validation/score" in b"".join(f.read_bytes() for f in (run / "tensorboard").iterdir())


def test_joint_training_keeps_the_solver_of_the_best_step(validated, tmp_path, monkeypatch):
    scores = iter([0.0, 0.9, 0.2, 0.1])

    async def attempt(problem):
        return {"name": problem.name, "score": next(scores), "solved": False, "tokens": 1}

    monkeypatch.setattr("harness_jax.train.heldout._attempt", attempt)
    fields = {"joint": True, "steps": 3, "contexts": 1, "validation": {"every": 1, "problems": 1}}
    fields["lora_rank"] = 4  # As in test_joint.py, to share its programs.
    fields["solver_sampling"] = {"temperature": 0.4, "top_p": 1, "top_k": 0}
    result = harness_jax.train_proposer(validated, workdir=tmp_path / "run", overrides=fields)
    solver = f"{tmp_path}/run/solver#1"
    assert solver in str(result) and find_adapter(solver)


def test_validation_changes_no_update_and_trains_on_none_of_its_tasks(
    validated, grpo_run, tmp_path, caplog
):
    result = harness_jax.train_proposer(validated | {"steps": 2}, workdir=tmp_path / "run")
    for ours, plain in zip(
        journal(tmp_path / "run", "update"), journal(grpo_run, "update")[:2], strict=True
    ):
        assert ours["metrics"]["reward"] == plain["metrics"]["reward"]
    assert {group["task"] for group in journal(tmp_path / "run", "group")} == {"sums.jsonl"}
    assert "other.jsonl are in `tasks`" in caplog.text  # The two files hold the same sums.
    records = journal(tmp_path / "run", "validation")
    assert [each["step"] for each in result.json["validation"]["scores"]] == [0, 2]
    for problem in (problem for record in records for problem in record["problems"]):
        assert "other.jsonl" in problem["name"]
        assert problem["score"] == (not problem["steps"][0]["error"])


def test_a_validation_that_lost_problems_is_not_the_best():
    lucky = {"step": 2, "score": 1.0, "problems": [{"score": 1.0}, {"score": None}]}
    whole = [{"step": n, "score": 0.5, "problems": [{"score": 0.5}] * 2} for n in (4, 6)]
    assert best_validation([lucky, *whole])["step"] == 4


def test_a_task_cannot_be_trained_and_validated_on(grpo_command, files, tmp_path):
    same = {"validation.tasks": os.path.relpath(files / "sums.jsonl")}
    with pytest.raises(harness_jax.InputError, match="both"):
        harness_jax.train_proposer(config_of(grpo_command) | same, workdir=tmp_path)


def test_sft_takes_the_flags_that_its_validation_tasks_need(sft_command, files, tmp_path):
    flags = f"--config.validation.tasks={files / 'sums.jsonl'}", f"--solver={files / 'model'}"
    refused = command(*sft_command, *flags, "--answer_columns=absent", f"--workdir={tmp_path}")
    assert refused.status == 2 and "sums.jsonl" in refused.stderr and "absent" in refused.stderr


def test_sft_leaves_out_the_examples_of_validation_tasks(validated, sft_command, files, tmp_path):
    row = json.loads((files / "examples.jsonl").read_text())
    spellings = tmp_path / "other.jsonl", os.path.relpath(tmp_path / "other.jsonl") + "#2"
    examples = write_jsonl(tmp_path / "all.jsonl", [row | {"task": str(x)} for x in spellings])
    config = validated | config_of(sft_command) | {"examples": examples}
    with pytest.raises(harness_jax.InputError, match=r"validation\.tasks"):
        harness_jax.train_proposer(config, workdir=tmp_path / "run")
