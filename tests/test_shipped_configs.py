"""Every shipped config takes a step, with only its models and sizes overridden.

The paper's are reached through the scripts in experiments/paper. Their commands are written down,
and then run in this process, which saves compiling for each.
"""

import contextlib
import json
import re
from pathlib import Path

import pytest

from harness_jax.settings.load import read_settings
from tests import qa_data
from tests.commands import journal, result_of
from tests.mock_endpoint import serve
from tests.paper_scripts import SCRIPTS, commands_of
from tests.tiny import write_checkpoint
from tests.widths import few_widths

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
OTHERS = (
    ("collect", "laptop_sft", "runs/laptop_corpus"),
    ("train", "laptop_sft", "runs/laptop_sft"),
    ("train", "laptop_grpo", "runs/laptop_grpo"),
    ("train", "quickstart", "runs/quickstart"),
    ("train", "starter", "runs/starter"),
)
SIZES = (
    *("steps=1", "contexts=1", "group_size=2", "lora_rank=4", "rounds=1", "candidates=1"),
    *("collect.contexts=1", "collect.revisions=1", "sft.folds=2", "evaluate.reports=1"),
    *("evaluate.proposals=1", "evaluate.runs=1", "proposer_sampling.max_tokens=4"),
    *("questions.feedback=1", "questions.scoring=1", "questions.heldout=1", "report.failures=0"),
    # One shape each for prefill and decoding.
    *("sampler.max_batch=1", "sampler.prefill_pages=1", "sampler.page_size=256"),
    *("sampler.cache_tokens=4096", "revision.attempts=1", "learner.micro_batch_tokens=16"),
)
TEACHERS_PROGRAM = """\
```python
import re

def solve(model, question):
    numbers = [int(text) for text in re.findall(r"\\d+", question)]
    return str(numbers[0] * numbers[1] if "*" in question else bin(max(numbers)).count("1"))
```"""


def reply(request):
    """The teacher mends two families. The solver is wrong, but can write a product in Python."""
    texts = [message["content"] for message in request["messages"]]
    if texts[-1] == "print(" and (product := re.search(r"\d+ \* \d+", texts[-2])):
        return f"{product[0]})"
    return {"teacher": TEACHERS_PROGRAM, "judge": "VERDICT: ACCEPT"}.get(request["model"], "?")


def write_model(folder, family, **sizes):
    """A tiny model that reads only the initial of each word. With bytes, prompts are long."""
    file = write_checkpoint(folder, family, **sizes) / "tokenizer.json"
    initials = {"type": "Replace", "pattern": {"Regex": r"(?<=[A-Za-z])[a-z]+ ?"}, "content": ""}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"normalizer": initials}))
    return str(folder)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A working directory with the data where the configs expect it, and the models' names."""
    folder = tmp_path_factory.mktemp("paper")
    (folder / "data" / "2wiki").mkdir(parents=True)
    qa_data.write_hotpotqa(folder / "data" / "hotpot_train_v1.1.json", 40)
    qa_data.write_musique(folder / "data" / "musique_ans_v1.0_dev.jsonl", 20)
    qa_data.write_2wiki(folder / "data" / "2wiki" / "dev.json", 20)
    qa_data.write_abstracts(folder / "data" / "abstracts.tar.bz2", [("Firm1x", "It was founded.")])
    model = write_model(folder / "m", "qwen3", num_hidden_layers=1)
    with serve(reply) as server, contextlib.chdir(folder), few_widths(prompt=768, response=192):
        yield {
            **dict.fromkeys(("GYM_MODEL", "QA_MODEL"), model),
            **dict.fromkeys(("GYM_SOLVER", "QA_SOLVER"), f"solver@{server.url}"),
            **{role.upper(): f"{role}@{server.url}" for role in ("teacher", "judge")},
        }


def shortened(script, environment):
    """The script's commands at the least sizes, where every reported update is the first.

    A config's evaluations become one, of both protocols. test_paper_scripts.py has their arms.
    """
    flags = [f"--config.{size}" for size in SIZES]
    for command in commands_of(script, Path.cwd(), environment, flags):
        if command[0] == "evaluate":
            command += [
                f"--workdir=runs/{flag(command, 'config')}",
                "--config.evaluate.protocol=both",
            ]
        yield [re.sub(r"#\d+", "#1", word) for word in command]


def flag(command, name):
    return [each.partition("=")[2] for each in command if each.startswith(f"--{name}=")][-1]


def take_a_step(command):
    if command[0] == "evaluate":  # Some families take seconds a question, and have their own tests.
        command = [
            *command,
            f"--config.tasks={read_settings(flag(command, 'config'), {}).tasks[:3]}",
        ]
    result, workdir = result_of(*command), Path(flag(command, "workdir"))
    if command[0] == "train":
        assert result["steps"] == len(journal(workdir, "update")) == 1
    elif command[0] == "collect":
        assert result["accepted"] > 0
    else:
        labels = [each.partition("=")[0] for each in flag(command, "proposers").split(",")]
        assert list(result["proposers"]) == labels


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_script_goes_from_data_to_its_table(home, script):
    commands = [*shortened(script, home)]
    assert commands[-1][0] == "evaluate"
    for command in commands:
        if not Path(flag(command, "workdir")).exists():  # An earlier script may have made it.
            take_a_step(command)


def test_the_laptop_configs_take_a_step_on_qwen3_5(home, tmp_path):
    models = (f"proposer={write_model(tmp_path, 'qwen3_5')}", f"solver={home['QA_SOLVER']}")
    for command, config, workdir in OTHERS:
        flags = [f"--config.{field}" for field in (*SIZES, *models, "sft.folds=0")]
        flags += ["--task=gym:products"] * (config == "starter")  # It names no task.
        take_a_step([command, f"--config={config}", f"--workdir={workdir}", *flags])


def test_no_shipped_config_is_left_out(home):
    used = {flag(command, "config") for each in SCRIPTS for command in shortened(each, home)}
    shipped = {path.stem for path in (ROOT / "configs").glob("*.py")}
    assert used | {config for _, config, _ in OTHERS} == shipped
