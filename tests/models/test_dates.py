"""A chat template's date stays that of a run's first start."""

import asyncio
import datetime
import types

import pytest
from etils import epath

from harness_jax.commands import local_models, training
from harness_jax.commands.models import RunReplies
from harness_jax.models import tokenizer
from harness_jax.settings import Settings
from tests import tiny
from tests.commands import harness_jax, setting, write_jsonl, write_sums

DATED = "{{ strftime_now('%d %B %Y') }}" + tiny.CHATML
CHAT = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ho"}]


class NoWeightsError(OSError):
    """Ends a command once it would load weights, which is after it has fixed its date."""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a command on a day of July. Returns the dates that templates print, or the error."""
    monkeypatch.chdir(tmp_path)
    tiny.write_tokenizer(tiny.write_checkpoint(tmp_path / "model"), DATED)
    write_sums(tmp_path / "sums.jsonl")
    write_jsonl(tmp_path / "chats.jsonl", [{"messages": CHAT}])
    made = []

    def find_tokenizer(folder):
        made.append(tokenizer.Tokenizer(folder))
        return made[-1]

    def load_base(*_):
        raise NoWeightsError("No weights")

    monkeypatch.setattr(local_models, "find_tokenizer", find_tokenizer)
    for module in local_models, training:
        monkeypatch.setattr(module, "load_base", load_base)

    def start(day, *command):
        today = types.SimpleNamespace(today=lambda: datetime.date(2025, 7, day))
        monkeypatch.setattr(tokenizer, "datetime", types.SimpleNamespace(date=today))
        made.clear()
        finished = harness_jax(*command)
        if "No weights" not in finished.stderr:
            return finished.stderr
        return {each.render(CHAT[:1], thinking=False).partition("<")[0] for each in made}

    return start


SFT = ["train", *setting("method=sft", "proposer=./model", "examples=chats.jsonl")]
ADAPT = ["adapt", "--task=sums.jsonl", "--solver=./model", "--proposer=./model"]


@pytest.mark.slow
@pytest.mark.parametrize("command", [SFT, ADAPT])
def test_a_resume_prints_the_first_day_and_a_new_run_its_own(start, tmp_path, command):
    assert start(8, *command, "--workdir=first") == {"08 July 2025"}
    manifest = (tmp_path / "first" / "run.json").read_text()
    assert start(9, *command, "--workdir=first") == {"08 July 2025"}
    assert (tmp_path / "first" / "run.json").read_text() == manifest  # With its hash of SFT's ids.
    assert start(9, *command, "--workdir=second") == {"09 July 2025"}


def test_a_damaged_date_is_wrong_input(start, tmp_path):
    start(8, *SFT, "--workdir=run")
    (tmp_path / "run" / "date.txt").write_text("July")
    assert "date.txt is damaged" in start(9, *SFT, "--workdir=run")


def test_predictions_keep_their_date_until_they_are_complete(tmp_path):
    tiny.write_tokenizer(tiny.write_checkpoint(tmp_path), DATED)
    replies = RunReplies(Settings(), epath.Path(tmp_path / "out.csv"))

    async def date_used(day):
        solver = local_models.find_local_model(str(tmp_path), Settings())
        solver.tokenizer.date = datetime.date(2025, 7, day)
        async with replies.keeping({"solver": solver}, {}):
            return solver.tokenizer.date.day

    assert [asyncio.run(date_used(day)) for day in (8, 9)] == [8, 8]
    replies.discard()
    assert not replies.folder.exists()
