"""What can befall a run folder, for each command: it recovers or is refused, and loses nothing."""

import errno
import gc
import itertools
import logging
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from etils import epath

from harness_jax.errors import InputError
from harness_jax.learner.checkpoints import Checkpoints, _OrbaxSilencer
from harness_jax.runs import storage
from harness_jax.runs.folder import RunFolder
from tests.runs.stored import assert_as_released

pytestmark = pytest.mark.slow

COMMANDS = ["adapt_interrupted", "collect", "evaluate_interrupted", "sft"]


def contents(folder, pattern="**/*"):
    return {path: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def fill_disk(patch, after):
    """The disk takes this many more files."""
    written, sync = itertools.count(), os.fsync

    def fsync(descriptor):
        if next(written) >= after:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    patch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_stops_at_a_full_disk_and_goes_on_once_there_is_room(name, stored, resume):
    for room in (0, 1) if name == "sft" else (0, 2):
        before = contents(stored / name, "journal/*/*")
        with pytest.MonkeyPatch.context() as patch:
            fill_disk(patch, after=room)
            stopped = resume(name)
        last = stopped.stderr.splitlines()[-1]
        assert stopped.status == 1 and "No space left" in last and "same command again" in last
        assert before.items() <= contents(stored / name).items()
        assert not contents(stored / name, "**/.partial-*")
    assert_as_released(resume(name), name)


def test_a_run_stops_paying_when_its_replies_cannot_be_kept(resume, server, monkeypatch):
    def write(path, data, write=storage._write_and_rename):
        if "replies" in path.parts:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, data)

    shutil.rmtree("adapt_interrupted/replies")
    monkeypatch.setattr(storage, "_write_and_rename", write)
    stopped = resume("adapt_interrupted")
    assert stopped.status == 1 and "No space left" in stopped.stderr.splitlines()[-1]
    assert {request["model"] for request in server.requests} == {"solver"}  # Its first trials.
    assert len(RunFolder.read("adapt_interrupted").journal) == 1


def test_a_checkpoint_that_does_not_fit_is_named_in_two_lines(stored, resume):
    """TensorStore writes from C++, so this limit is the kernel's, in a process of its own."""
    script = """
import resource, types, numpy as np
from etils import epath
from harness_jax.errors import UnavailableError
from harness_jax.learner.checkpoints import Checkpoints
from harness_jax.models import lora
lora.to_host = dict
tensors = {str(n): np.random.rand(64, 64) for n in range(8)}
state = types.SimpleNamespace(adapter=tensors, mu=tensors, nu=tensors, count=2)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
writer = Checkpoints(epath.Path("sft"))
try:
    writer.save(2, state, "base")
    writer.wait()
except UnavailableError as error:
    exit(str(error))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert len(ended.stderr.splitlines()) == 2 and "File too large" in ended.stderr
    assert_as_released(resume("sft"), "sft")


@pytest.mark.parametrize("name", ["adapt_finished", *COMMANDS])
def test_a_torn_last_record_is_set_aside_and_its_work_repeated(name, stored, resume):
    *earlier, last = sorted((stored / name).glob("journal/host0/*"))
    last.write_bytes(half := last.read_bytes()[:40])
    finished = resume(name)
    assert_as_released(finished, name)
    assert f"{last.name}, was torn" in finished.stderr
    assert last.with_suffix(".torn").read_bytes() == half and all(map(os.path.exists, earlier))
    if name == "sft":
        assert [each["step"] for each in RunFolder.read(name).journal.read("update")] == [1, 2]


def test_torn_files_beside_the_journal_cost_only_calls(stored, resume):
    run = stored / "adapt_interrupted"
    assert resume(run.name).status == 0
    for file in (*run.glob("replies/*/*"), run / "spent.json", run / "report.html"):
        file.write_bytes(file.read_bytes()[:9])
    for file in sorted(run.glob("journal/host0/*"))[1:]:
        file.write_bytes(b"")
    assert_as_released(resume(run.name), run.name)


@pytest.mark.parametrize("pattern", ["**/*", "mu/**/d/*", "about/metadata"])
def test_a_damaged_newest_checkpoint_is_named_with_its_fix(pattern, stored, resume, caplog):
    gc.freeze()  # What earlier tests left must not speak up in this one.
    caplog.clear()
    for file in contents(stored / "sft/checkpoints/1", pattern):
        file.write_text("{}")
    before = contents(stored / "sft/checkpoints")
    refused = resume("sft")
    cause, fix = refused.stderr.splitlines()[-2:]
    assert refused.status == 2 and "checkpoints/1 cannot be read" in cause
    assert "Remove" in fix and "step 0" in fix
    assert contents(stored / "sft/checkpoints") == before
    gc.collect()  # A failed task speaks up when it is collected.
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_a_flipped_bit_in_a_checkpoint_is_noticed(tmp_path, monkeypatch):
    """Orbax alone loads it, since arrays of over 1 KB lie outside its checked index."""
    monkeypatch.setattr("harness_jax.models.lora.to_host", dict)
    tensors = {"weight": np.random.default_rng(0).standard_normal((64, 64), np.float32)}
    checkpoints = Checkpoints(epath.Path(tmp_path))
    checkpoints.save(0, SimpleNamespace(adapter=tensors, mu=tensors, nu=tensors, count=0), "base")
    checkpoints.wait()
    assert np.array_equal(checkpoints.adapter(0)[1]["weight"], tensors["weight"])
    largest = max(tmp_path.glob("checkpoints/0/adapter/*/d/*"), key=os.path.getsize)
    data = bytearray(largest.read_bytes())
    data[5000] ^= 1
    largest.write_bytes(data)
    with pytest.raises(InputError, match="adapter does not match its checksum"):
        checkpoints.adapter(0)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_second_command_is_refused_and_writes_nothing(name, stored, resume, server):
    before, first = (
        contents(stored / name),
        storage.FolderLock(stored / name),
    )  # As another process's.
    refused = resume(name)
    assert refused.status == 2 and "Another command is using" in refused.stderr
    assert contents(stored / name) == before and server.requests == [] and first


def test_a_second_call_in_the_same_process_is_refused(resume, server):
    second, answer = [], server.reply

    def reply(request):
        if request["model"] == "proposer" and not second:
            second.append(None)
            second[0] = resume("adapt_interrupted")
        return answer(request)

    server.reply = reply
    assert resume("adapt_interrupted").status == 0
    assert second[0].status == 2 and "Another command is using" in second[0].stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_a_changed_config_is_refused_by_name_and_writes_nothing(name, stored, resume, server):
    before = contents(stored / name)
    refused = resume(name, "--seed=1")
    assert refused.status == 2 and "seed was 0 and is now 1" in refused.stderr
    assert contents(stored / name) == before and server.requests == []


def test_orbax_is_silenced_only_while_a_checkpoint_is_written(tmp_path, monkeypatch):
    def hooks():
        return sys.unraisablehook, [*logging.getLogger("absl").filters]

    monkeypatch.setattr("harness_jax.models.lora.to_host", dict)
    fresh = _OrbaxSilencer()  # Other tests fail to save.
    monkeypatch.setattr("harness_jax.learner.checkpoints._SILENCER", fresh)
    before, tensors = hooks(), {"weight": np.zeros(2)}
    state = SimpleNamespace(adapter=tensors, mu=tensors, nu=tensors, count=0)
    first, second = (Checkpoints(epath.Path(tmp_path / name)) for name in "ab")
    assert hooks() == before
    first.save(0, state, "base")
    second.save(0, state, "base")
    first.wait()
    assert hooks() != before
    second.wait()
    assert hooks() == before
