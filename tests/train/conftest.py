"""A tiny proposer, taught by SFT to declare NO CHANGE often enough for GRPO to run harnesses."""

import pytest

from harness_jax.harness.seeds import SEED
from harness_jax.harness.trial import Trial
from harness_jax.revise.prompt import Context
from harness_jax.settings import ReportSettings, Settings
from harness_jax.tasks.load import load_task
from tests.commands import result_of, setting, write_jsonl, write_sums
from tests.train import corridor, small

ONE_ROW = "learner.micro_batch_tokens=16"  # One response at a time, so one shape to compile.
REWARD = """
def reward(candidate):
    noise = sum(map(ord, "".join(trial.answer for trial in candidate.trials))) % 7 / 70
    return {"loads": candidate.loads, "solver": noise, "short": -len(candidate.response) / 100}
"""


@pytest.fixture(autouse=True, scope="module")
def _few_widths():
    with small.one_width():
        yield


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    small.write_model(folder / "model")
    (folder / "reward.py").write_text(REWARD)
    task = load_task(str(write_sums(folder / "sums.jsonl")))
    context = Context(task, SEED, [Trial("q", "a", "b", 0.0, "ok")] * 2)
    messages = context.messages(Settings(report=ReportSettings(failures=0)))
    reply = {"role": "assistant", "content": "NO CHANGE"}
    write_jsonl(folder / "examples.jsonl", [{"messages": [*messages, reply]}])
    return folder


@pytest.fixture(scope="session")
def sft_command(files):
    fields = [
        *("method=sft", f"proposer={files / 'model'}", f"examples={files / 'examples.jsonl'}"),
        *("steps=25", "contexts=1", "lora_rank=4", "learner.learning_rate=0.03", "keep_every=10"),
    ]
    return ["train", *setting(*fields)]


@pytest.fixture(scope="session")
def sft_run(files, sft_command):
    assert result_of(*sft_command, f"--workdir={files / 'sft'}")["steps"] == 25
    return files / "sft"


@pytest.fixture(scope="session")
def grpo_command(files, sft_run):
    fields = [
        *(f"proposer={sft_run}", f"solver={files / 'model'}", f"tasks={files / 'sums.jsonl'}"),
        *("steps=4", "contexts=2", "group_size=4", f"reward={files / 'reward.py'}:reward"),
        *("proposer_sampling.temperature=0.4", "proposer_sampling.max_tokens=12"),
        *("solver_sampling.max_tokens=4", "questions.feedback=2", "questions.scoring=2"),
        *("report.failures=0", "sampler.max_batch=4", "sampler.cache_tokens=4096"),
        *("learner.learning_rate=0.003", "learner.kl_weight=0.1", ONE_ROW),
    ]
    return ["train", *setting(*fields)]


@pytest.fixture(scope="session")
def grpo_run(files, grpo_command):
    assert result_of(*grpo_command, f"--workdir={files / 'grpo'}")["steps"] == 4
    return files / "grpo"


@pytest.fixture(scope="session")
def agent_command(files):
    fields = [
        *(f"proposer={files / 'model'}", "lora_rank=4", "steps=1", "contexts=2", "group_size=4"),
        *("agent.turns=3", "proposer_sampling.temperature=1", "proposer_sampling.max_tokens=3"),
        *("sampler.max_batch=4", "sampler.cache_tokens=4096", "learner.learning_rate=0.01"),
        ONE_ROW,
    ]
    flag = f"--environment={corridor.__file__}:Corridor"
    return ["train", flag, *setting(*fields)]


@pytest.fixture(scope="session")
def redrawing_command(agent_command):
    return [*agent_command, *setting("steps=2", "agent.heldout=4", "resample=2", "group_size=2")]


@pytest.fixture(scope="session")
def redrawn(redrawing_command, tmp_path_factory):
    """The run's folder, and its result."""
    run = tmp_path_factory.mktemp("redrawn")
    return run, result_of(*redrawing_command, f"--workdir={run}")
