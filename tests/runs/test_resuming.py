"""What a resume may change."""

import contextlib
import shutil

import pytest

from harness_jax.errors import InputError
from harness_jax.runs.resume import open_workdir
from harness_jax.settings.load import read_settings
from tests.commands import setting
from tests.runs.stored import assert_as_released


@pytest.fixture
def start(tmp_path):
    def start(fields, command="adapt"):
        folder = open_workdir(str(tmp_path / "run"), command, read_settings(None, fields), {})
        folder.journal.append("round")
        return folder

    for model in ("model", "other"):
        (tmp_path / model).mkdir()
    with contextlib.chdir(tmp_path):
        yield start


def test_a_models_folder_may_be_spelled_another_way(start, tmp_path):
    (tmp_path / "link").symlink_to("model")
    for name in ("model#3", "./model/#3", f"{tmp_path}/model#3", "link#3"):
        assert start({"proposer": name}).config["proposer"] == name
    with contextlib.chdir("other"):
        start({"proposer": "../model#3"})
    for name in ("other#3", "model#4", "model"):
        with pytest.raises(InputError, match=r"proposer was '\.\./model#3'"):
            start({"proposer": name})


def test_a_released_runs_task_may_be_spelled_another_way(stored, resume):
    name = "adapt_interrupted"
    assert_as_released(resume(name, f"--task={stored}/parity.jsonl"), name)


def test_the_budget_and_the_cache_may_change_and_the_objective_may_not(start):
    start({"budget.calls": 100})
    start({"budget.seconds": 5, "reply_cache": "elsewhere", "drop_early": False})
    with pytest.raises(InputError, match=r"cost\.per_call was 0\.0"):
        start({"cost.per_call": 0.1})


@pytest.mark.parametrize("change", [{"judge": "other"}, {"judge_sampling.temperature": 1}])
def test_the_judge_may_change_unless_it_grades(start, change):
    start({"judge": "model"})
    start({"judge": "model"} | change)
    shutil.rmtree("run")
    start({"judge": "model", "grader": "judge?rubric=Kind"})
    with pytest.raises(InputError, match=f"{next(iter(change))} was"):
        start({"judge": "model", "grader": "judge?rubric=Kind"} | change)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "text", "edit"),
    [
        ("--template=mine.txt", "Think. {question}", ("Think", "Guess")),
        ("--tools=mine.py", 'def two():\n    """A number."""\n    return 2\n', ("2", "3")),
        ("--grader=mine.py:grade", "def grade(answer, item):\n    return 1\n", ("1", "0")),
    ],
    ids=["template", "tools", "grader"],
)
def test_an_edited_template_tool_or_grader_is_refused(stored, resume, flag, text, edit):
    file = stored / flag.partition("=")[2].partition(":")[0]
    sizes = setting("questions.scoring=2", "questions.heldout=2", "portfolio=false")
    flags = (flag, "--workdir=new", "--rounds=1", "--candidates=1", *sizes)
    file.write_text(text)
    assert resume("adapt_finished", *flags).status == 0
    file.write_text(text.replace(*edit))
    refused = resume("adapt_finished", *flags)
    assert refused.status == 2 and "contents." in refused.stderr
