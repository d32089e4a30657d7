"""What needs a process of its own: Weights & Biases, which stays loaded, and `kill -9`."""

import os
import subprocess
import sys

import pytest

from tests.commands import journal, result_of
from tests.train.test_from_python import config_of
from tests.train.test_grpo import assert_same_run

pytestmark = pytest.mark.slow

SCRIPT = """
import harness_jax
from harness_jax.cli.main import main
from tests.train import small

with small.one_width():
    harness_jax.train_proposer({config}, workdir="{workdir}")
    import wandb
    wandb.teardown()
    small.die_after(4)
    main()
"""


@pytest.fixture(scope="module")
def folder(sft_command, grpo_command, tmp_path_factory):
    """It has the run `logged`, which is finished, and `killed`, which is half done."""
    folder = tmp_path_factory.mktemp("process")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    offline |= {f"WANDB_{name}_DIR": str(folder) for name in ("CONFIG", "CACHE", "DATA")}
    offline |= {"WANDB_X_DISABLE_STATS": "true", "WANDB_X_DISABLE_META": "true"}
    config = config_of(sft_command) | {"steps": 1, "wandb": "tests"}
    script = SCRIPT.format(config=config, workdir=folder / "logged")
    command = [sys.executable, "-c", script, *grpo_command, f"--workdir={folder / 'killed'}"]
    assert subprocess.run(command, env=os.environ | offline).returncode == -9
    return folder


def test_weights_and_biases_gets_the_metrics_offline(folder):
    (log,) = (folder / "logged" / "wandb").glob("offline-run-*/*.wandb")
    (update,) = journal(folder / "logged", "update")
    assert repr(update["metrics"]["grad_norm"]).encode() in log.read_bytes()


def test_a_killed_run_resumes_to_the_unbroken_runs_result(folder, grpo_command, grpo_run, sft_run):
    run = folder / "killed"
    assert len(journal(run, "update")) == 2
    assert result_of(*grpo_command, f"--workdir={run}")["steps"] == 4
    assert_same_run(run, grpo_run, sft_run)
    assert len(journal(run, "group")) == 8  # None was sampled twice.
