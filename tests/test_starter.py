"""The shipped adapters, on the real SmolLM2-135M."""

import hashlib
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from harness_jax.adapt.scored import _is_its_solver
from harness_jax.commands.local_models import STARTER, find_adapter
from harness_jax.errors import InputError
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.resume import open_workdir, stored_form
from harness_jax.runs.upgrade import with_own_starter
from harness_jax.settings import Settings
from tests.commands import COMMAND, journal

pytestmark = pytest.mark.slow


TICKETS = Path(__file__).parents[1] / "examples" / "tickets"
DEMO = [f"--config={TICKETS.parent}/demo.py", f"--task={TICKETS}/tickets.csv"]
DEMO += ["--question_columns=ticket", "--answer_columns=team", f"--harness={TICKETS}/broken.py"]


@pytest.mark.parametrize("flags", [DEMO, ["--config=quickstart", "--task=gym:lcm"]])
def test_each_starter_writes_a_revision_that_runs_for_todays_prompt(flags, tmp_path):
    sizes = ["questions.feedback=2", "questions.scoring=1", "questions.heldout=1"]
    sizes += ["sampler.max_batch=1", "proposer_sampling.temperature=0"]
    flags = [*flags, "--candidates=1", *(f"--config.{field}" for field in sizes)]
    # This model is not tiny, so it is compiled as a user's is.
    optimised = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "XLA_FLAGS": ""}
    subprocess.run([*COMMAND, "adapt", f"--workdir={tmp_path}", *flags], env=optimised, check=True)
    ((candidate,),) = [record["candidates"] for record in journal(tmp_path, "round")]
    assert candidate["status"] in ("edited", "rewritten")
    assert [trial["outcome"] for trial in candidate["trials"]] == ["ok"]


def test_the_first_starter_is_the_one_that_was_released():
    weights = STARTER / "1" / "adapter_model.safetensors"
    assert hashlib.sha256(weights.read_bytes()).hexdigest().startswith("ebe23601d1c10789")


@pytest.mark.parametrize(("stored", "resumed"), [("starter", "#1"), ("starter#2", "")])
def test_a_stored_run_resumes_with_its_own_starter(stored, resumed, tmp_path):
    arms = (stored, f"Before={stored}", "After=runs/grpo")
    config = stored_form(Settings(solver="small")) | {"proposer": stored, "proposers": arms}
    config["contents"] = {}
    with (folder := RunFolder.open(tmp_path, "evaluate", config)).in_use():
        folder.journal.append("proposer", label="Before")
    arms = ("starter", "Before=starter", "After=runs/grpo", "New=starter")
    given = Settings(solver="small", proposer="starter", proposers=arms)

    for _ in range(2):  # A resume stores its config.
        settings = with_own_starter(given, str(tmp_path))
        assert settings.proposer == f"starter{resumed}"
        models = [arm.rpartition("=")[2] for arm in settings.proposers]
        assert models == [f"starter{resumed}", f"starter{resumed}", "runs/grpo", "starter"]
        with open_workdir(str(tmp_path), "evaluate", settings, {}).in_use():
            pass


def test_a_released_evaluation_keeps_its_label_when_a_config_names_the_old_starter(tmp_path):
    config = stored_form(Settings(solver="small")) | {"proposers": ["starter"], "contents": {}}
    with (folder := RunFolder.open(tmp_path, "evaluate", config)).in_use():
        folder.journal.append("proposer", label="starter")
    for _ in range(2):
        settings = with_own_starter(Settings(solver="small", proposers=("starter#1",)), tmp_path)
        assert settings.proposers == ("starter=starter#1",)
        with open_workdir(str(tmp_path), "evaluate", settings, {}).in_use():
            pass


def test_a_new_run_on_the_old_starter_does_not_take_one_starter_for_the_other(tmp_path):
    began = Settings(solver="small", proposer="starter#1", proposers=("RL=starter#1", "RL=starter"))
    with (folder := open_workdir(str(tmp_path), "evaluate", began, {})).in_use():
        folder.journal.append("proposer", label="RL")
    assert with_own_starter(began, tmp_path) == began
    changed = with_own_starter(replace(began, proposer="starter"), tmp_path)
    with pytest.raises(InputError, match="proposer was 'starter#1'"):
        open_workdir(str(tmp_path), "evaluate", changed, {})


@pytest.mark.parametrize(("stored", "own"), [("starter", "starter#1"), ("starter#2", "starter")])
def test_a_run_knows_which_starter_was_its_solver(stored, own, tmp_path):
    run = RunFolder(tmp_path, "adapt", {"solver": stored})
    assert [name for name in ("starter", "starter#1") if _is_its_solver(name, run)] == [own]


def test_a_new_run_stores_which_starter_it_has():
    stored = [stored_form(Settings(proposer=name))["proposer"] for name in ("starter", "starter#1")]
    assert stored == ["starter#2", "starter#1"]


def test_the_names_of_the_starters_give_their_weights():
    bare, first, second = (
        {key: tensor.tobytes() for key, tensor in find_adapter(name)[1].items()}
        for name in ("starter", "starter#1", "starter#2")
    )
    assert bare == second != first
