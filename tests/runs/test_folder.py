import gc
import json
import signal
import subprocess
import sys

import pytest

from harness_jax.errors import InputError
from harness_jax.runs.folder import RunFolder, digest, is_run_folder
from tests.bucket import use_bucket

CONFIG = {"steps": 4, "tasks": ("a", "b"), "lora": {"rank": 8, "alpha": 8.0}}


def in_another_process(code, path):
    prelude = "import os, sys\nfrom harness_jax.runs.folder import RunFolder\n"
    prelude += f"folder = RunFolder.open(sys.argv[1], 'train', {CONFIG})\n"
    command = [sys.executable, "-c", prelude + code, path]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_run_is_created_and_resumed(tmp_path):
    path = tmp_path / "runs" / "first"
    assert not is_run_folder(path)
    RunFolder.open(path, "train", CONFIG).journal.append("update", step=0)
    assert is_run_folder(path)
    assert list(RunFolder.open(path, "train", CONFIG).journal.read("update")) == [{"step": 0}]
    assert json.loads((path / "run.json").read_text()) == {
        "format": 1,
        "command": "train",
        "config": {"steps": 4, "tasks": ["a", "b"], "lora": {"rank": 8, "alpha": 8.0}},
    }


def test_a_run_works_in_a_bucket(monkeypatch):
    path = f"{use_bucket(monkeypatch)}/run"
    for step in range(2):
        folder = RunFolder.open(path, "train", CONFIG)
        folder.journal.append("update", step=step, harness=folder.save_harness(f"x = {step}"))
    folder = RunFolder.read(path)
    sources = [folder.harness(record["harness"]) for record in folder.journal.read("update")]
    assert sources == ["x = 0", "x = 1"]


def test_a_changed_config_is_refused_by_field_unless_the_field_may_change(tmp_path):
    RunFolder.open(tmp_path, "train", CONFIG).journal.append("update")
    changed = CONFIG | {"steps": 9, "lora": {"rank": 16, "alpha": 8.0}}
    with pytest.raises(InputError, match=r"config: lora\.rank was 8 and is now 16\. "):
        RunFolder.open(tmp_path, "train", changed, may_change=["steps"])
    assert RunFolder.read(tmp_path).config["steps"] == 4
    RunFolder.open(tmp_path, "train", changed, may_change=["steps", "lora.rank"])
    assert RunFolder.read(tmp_path).config["steps"] == 9


def test_another_commands_run_is_refused(tmp_path):
    RunFolder.open(tmp_path, "train", CONFIG)
    with pytest.raises(InputError, match="`train`, not of `adapt`"):
        RunFolder.open(tmp_path, "adapt", CONFIG)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("harness.py", "mine", "is not a run"),
        ("run.json", '{"name": "mine"}', "another program's"),
        ("run.json", '{"format": 1, "comm', "damaged"),
        ("run.json", '{"format": 2}', "Upgrade"),
    ],
)
def test_a_folder_that_is_not_our_run_is_left_untouched(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        RunFolder.open(tmp_path, "train", CONFIG)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: text}


@pytest.mark.parametrize("name", ["file", "file/below"])
def test_a_path_that_cannot_be_a_folder_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot keep a run"):
        RunFolder.open(tmp_path / name, "train", CONFIG)


def test_reading_creates_nothing(tmp_path):
    with pytest.raises(InputError, match=r"no readable run\.json"):
        RunFolder.read(tmp_path / "absent")
    assert not list(tmp_path.iterdir())


def test_a_second_command_is_refused_only_while_the_first_lives(tmp_path):
    folder = RunFolder.open(tmp_path, "train", CONFIG)
    assert "Another command is using" in in_another_process("", tmp_path).stderr
    del folder
    assert in_another_process("", tmp_path).returncode == 0


def test_a_folder_in_use_is_closed_to_this_process_and_then_open_to_all(tmp_path):
    first, second = (RunFolder.open(tmp_path, "train", CONFIG) for _ in range(2))
    with first.in_use():
        with pytest.raises(InputError, match="Another command"), second.in_use():
            pass
        with pytest.raises(InputError, match="Another command"):
            RunFolder.open(tmp_path, "train", CONFIG)
    with second.in_use():
        pass
    gc.collect()  # The refusals' tracebacks.
    assert in_another_process("", tmp_path).returncode == 0


def test_a_kill_in_mid_write_tears_nothing(tmp_path):
    code = "folder.write('best.py', 'old')\nos.fsync = lambda _: os.kill(os.getpid(), 9)\n"
    ended = in_another_process(code + "folder.write('best.py', 'new')", tmp_path)
    assert ended.returncode == -signal.SIGKILL
    assert (tmp_path / "best.py").read_text() == "old"
    (tmp_path / "best.py").unlink()
    (tmp_path / "run.json").unlink()  # What is left is what a kill in the very first write leaves.
    assert RunFolder.open(tmp_path, "train", CONFIG).command == "train"


def test_harnesses_are_stored_by_their_hash_and_checked(tmp_path):
    folder = RunFolder.open(tmp_path, "adapt", {})
    assert folder.save_harness("abc") == digest("abc") == "ba7816bf8f01"  # SHA-256's test vector.
    assert folder.harness(folder.save_harness("é\r\n")) == "é\r\n"
    (tmp_path / "harnesses" / "ba7816bf8f01.py").write_text("abd")
    for name in ("ba7816bf8f01", "000000000000"):
        with pytest.raises(InputError, match=f"{name}.py is missing or was changed"):
            folder.harness(name)
