"""Wrong input exits 2 with a line or two, before any weights load or any folder is made."""

import shlex
import subprocess

import pytest

from harness_jax.commands import local_models
from tests.commands import COMMAND, harness_jax, write_jsonl, write_sums
from tests.tiny import write_checkpoint

ADAPT = "adapt --task=sums.jsonl --solver=./model --proposer=./model --workdir=run"
TRAIN = "train --workdir=run --config.proposer=./model"
GRPO = f"{TRAIN} --config.solver=./model --config.tasks=sums.jsonl"
SFT = f"{TRAIN} --config.method=sft"
HIDES_MISSING_TOOLS = """
def solve(model, question):
    try:
        return model.tools.add(question)
    except Exception:
        return "0"
"""
CASES = {
    "": "command is missing",
    "rnu": "'rnu' is not a command",
    "run": "needs --task",
    "run --tsak=sums.jsonl": "Did you mean --task?",
    "run --task": "Missing value for flag --task",
    "run sums.jsonl": "belongs to no flag",
    "run --task=sums.jsonl": "needs --solver",
    "run --task=absent.jsonl --solver=./model": "absent.jsonl",
    "run --task=gym:prodcts --solver=./model": "products",
    "run --task=sums.jsonl --solver=./model --limit=0": "--limit",
    "run --task=sums.jsonl --solver=./model --limit=many": "--limit",
    "run --task=sums.jsonl --solver=./model --trial_timeout=-1": "trial.seconds",
    "run --task=sums.jsonl --solver=./model --harness=syntax.py": "syntax.py, line 1",
    "run --task=sums.jsonl --solver=./model --harness=imports.py": "no_such_package",
    "run --task=sums.jsonl --harness=asks.py": "--solver",
    "run --task=sums.jsonl --harness=hides.py": "--tools",
    f"{GRPO} --harness=hides.py": "--tools",
    "run --task=sums.jsonl --solver=./absent": "is not a folder",
    "run --task=sums.jsonl --solver=./bare": "tokenizer.json",
    "run --task=sums.jsonl --solver=./longrope": "'longrope'",
    f"{ADAPT} --rounds=0": "rounds",
    f"{ADAPT} --task=two.jsonl": "at least 3 rows",
    f"{ADAPT} --workdir=model": "is not a run",
    f"{ADAPT} --proposer=./absent": "is not a folder",
    f"{ADAPT} --config=quikstart": "quickstart",
    f"{ADAPT} --config=syntax.py": "syntax.py, line 1",
    "train --config=quickstart": "needs --workdir",
    "train --workdir=run": "needs `proposer`",
    f"{GRPO} --config.stpes=3": "Did you mean steps?",
    f"{GRPO} --config.learning_rate=1": "Did you mean learner.learning_rate?",
    f"{GRPO} --config.steps=1.5": "whole number",
    f"{GRPO} --config.group_size=1": "at least 2",
    f"{GRPO} --config.learner.learning_rate=nan": "a number above 0",
    f"{GRPO} --config.method=ppo": "one of grpo, sft",
    f"{GRPO} --config.reward=absent.py:f": "absent.py",
    f"{GRPO} --config.reward=eq6": "FILE.py:NAME",
    f"{GRPO} --config.proposer=m@http://127.0.0.1:1": "cannot be trained",
    f"{GRPO} --config.proposer_sampling.top_p=0.8": "top_p=1",
    f"{GRPO} --config.proposer_sampling.top_k=20": "top_k=0",
    f"{GRPO} --config.devices.model=64": "64 devices",
    f"{GRPO} --workdir=run/[1]": "path with `[`",
    f"{GRPO} --config.revision.attempts=3": "revision.attempts=1",
    f"{GRPO} --config.proposer=sft#10": "There is no run sft.",
    f"{GRPO} --config.proposer=runs/sft": "There is no run runs/sft.",
    f"{SFT} --config.examples=runs/corpus": "make it with `collect`",
    "collect --teacher=scripted --solver=./model --workdir=run": "needs --task",
    "collect --task=sums.jsonl --solver=./model --workdir=run": "needs --teacher",
    "evaluate --task=sums.jsonl --proposer=a --proposers=b": "either",
    SFT: "needs `examples`",
    f"{SFT} --config.examples=sums.jsonl": "sums.jsonl, line 1",
    "sample --model=./model": "--prompt",
    "sample --model=./model --prompt=a --prompt_ids=1": "either",
    "sample --model=./model --prompt_ids=1,x": "whole numbers",
    "sample --model=./model --prompt_ids=1,999": "from 0 to 263",
    "sample --model=./model --prompt=a --temperature=-1": "temperature",
    "sample --model=./bare --prompt=a": "--prompt_ids",
    f"sample --model=./model --prompt={'a' * 5000}": "4095",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_sums(folder / "sums.jsonl")
    write_jsonl(folder / "two.jsonl", [{"question": q, "answer": q} for q in "ab"])
    write_checkpoint(folder / "model")
    write_checkpoint(folder / "bare", tokenizer=False)
    write_checkpoint(folder / "longrope", rope_scaling={"rope_type": "longrope", "factor": 4.0})
    (folder / "syntax.py").write_text("def solve(:\n")
    (folder / "imports.py").write_text("import no_such_package\ndef solve(model, q): ...\n")
    (folder / "asks.py").write_text("def solve(model, q): return model(q)\n")
    (folder / "hides.py").write_text(HIDES_MISSING_TOOLS)
    return folder


@pytest.mark.parametrize("line", CASES, ids=lambda line: line[-60:])
def test_wrong_input_is_named(line, files, monkeypatch):
    monkeypatch.chdir(files)
    monkeypatch.setattr(local_models, "load_params", lambda *_: pytest.fail("Weights were loaded."))
    finished = harness_jax(*shlex.split(line))
    message = finished.stderr.partition("harness-jax: ")[2]
    assert (finished.status, finished.stdout) == (2, "")
    assert CASES[line] in message and len(message.splitlines()) <= 2
    assert not (files / "run").exists()


def test_the_process_exits_2_without_a_traceback():
    finished = subprocess.run([*COMMAND, "run", "--bogus"], capture_output=True, text=True)
    assert finished.returncode == 2
    assert finished.stderr.startswith("harness-jax: `run` has no flag --bogus.")


@pytest.mark.parametrize("command", ["run", "adapt", "train", "sample"])
def test_help_lists_the_commands_and_their_flags(command):
    assert f"  {command} " in harness_jax("--help").stdout
    assert "--seed=N" in harness_jax(command, "--help").stdout


def test_help_says_what_a_flag_means_to_that_command():
    assert "rubric" in harness_jax("audit", "--help").stdout
    assert "rubric" not in harness_jax("run", "--help").stdout
