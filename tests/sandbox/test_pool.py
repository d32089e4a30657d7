import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from harness_jax.errors import UnavailableError
from harness_jax.sandbox import pool
from harness_jax.sandbox.limits import Limits
from harness_jax.sandbox.pool import Sandbox
from harness_jax.sandbox.process import Result
from tests.sandbox.machine import works

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux confines.")

JOBS = """
import os
IMPORTED_BY = os.getpid()
seen = []

def remember(value):
    seen.append(value)
    return {"seen": seen, "imported_by": IMPORTED_BY, "pid": os.getpid()}

def execute(ask, code):
    exec(code, {"ask": ask, "os": os})
"""


@pytest.fixture(autouse=True)
def scratch_root(tmp_path, monkeypatch):
    (tmp_path / "jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    (root := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    monkeypatch.setitem(pool._chosen, True, ())  # So `unconfined` plays a host with no guards.
    return root


@pytest.fixture(params=["this host's guards", "namespaces"])
def both_ways(request, monkeypatch):
    if request.param == "namespaces":
        if not works("unshare", "-rm", "true"):
            pytest.skip("This machine forbids user namespaces.")
        monkeypatch.setitem(pool._chosen, False, ("namespaces", "seccomp"))


def within_sandbox(work, **options):
    async def main():
        async with Sandbox(**options) as sandbox:
            return await asyncio.wait_for(work(sandbox), 60)

    return asyncio.run(main())


def execute(code, serve=None, limits=None, **options):
    async def echo(request):
        return request

    return within_sandbox(
        lambda sandbox: sandbox.call(
            "jobs:execute", code, serve=serve or echo, limits=limits or Limits()
        ),
        **options,
    )


def alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_each_call_is_a_fresh_fork_of_one_import():
    async def work(sandbox):
        return [(await sandbox.call("jobs:remember", value)).value for value in ("a", ["é", 1.5])]

    first, second = within_sandbox(work)
    assert (first["seen"], second["seen"]) == (["a"], [["é", 1.5]])
    assert first["imported_by"] == second["imported_by"] != os.getpid()
    assert first["pid"] != second["pid"]


def test_a_slow_import_is_not_on_the_clock(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(0.8)\nf = lambda: 1")
    result = within_sandbox(lambda sandbox: sandbox.call("slow:f", limits=Limits(seconds=0.3)))
    assert result == Result("ok", 1)


def test_a_package_is_readable_only_to_those_whose_module_imports_it(tmp_path, both_ways):
    (tmp_path / "answers").mkdir()
    (tmp_path / "answers/__init__.py").write_text("")
    (tmp_path / "answers/gold.py").write_text("GOLD = 42")
    (tmp_path / "grader.py").write_text("import answers\nrun = eval")
    code = "__import__('answers.gold').gold.GOLD"

    async def work(sandbox):
        return [await sandbox.call(function, code) for function in ("grader:run", "builtins:eval")]

    grader, other = within_sandbox(work)
    assert grader.value == 42
    assert other.detail == "ModuleNotFoundError: No module named 'answers'"


def test_exits_crashes_and_junk_become_outcomes():
    details = {
        "exit(3)": "SystemExit: 3",
        "os._exit(0)": "exited with status 0 and no result",
        "import ctypes; ctypes.string_at(0)": "crashed (Segmentation fault)",
        "ask('x' * 2**20)": "sent more than 256 KB at once",
        "ask.__self__.send(['memory', 7])": "wrote to the sandbox's own pipe",
        "ask.__self__._outgoing.write(b'\\x80junk\\n')": "wrote to the sandbox's own pipe",
        "ask.__self__._outgoing.write(b'[' * 10**5 + b'\\n')": "wrote to the sandbox's own pipe",
        "os.closerange(3, 64); import time; time.sleep(30)": "ran for more than 1 s",
    }

    async def work(sandbox):
        async def serve(request):
            return None

        return {
            code: (await sandbox.call("jobs:execute", code, serve=serve, limits=Limits(1))).detail
            for code in details
        }

    assert within_sandbox(work) == details


def test_a_lone_surrogate_never_reaches_us():
    received = []

    async def serve(request):
        received.append(request)

    execute(
        "channel = ask.__self__\n"
        """channel._outgoing.write(b'["ask", 0, "a\\\\ud800"]\\n'); channel._outgoing.flush()\n"""
        "channel.receive()",
        serve,
    )
    assert received == ["a?"]


@pytest.mark.parametrize("unconfined", [False, True])
def test_a_timeout_ends_the_work_and_not_only_the_wait(unconfined):
    pids = []

    async def work(sandbox):
        async def serve(pid):
            pids.append(pid)

        code = "import signal, subprocess, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        if unconfined:
            code += "ask(subprocess.Popen(['/bin/sleep', '60']).pid)\n"
        code += "ask(os.getpid())\nwhile time.process_time() < 30: pass"
        result = await sandbox.call("jobs:execute", code, serve=serve, limits=Limits(seconds=0.4))
        assert not Path(f"/proc/{pids[-1]}").exists()  # Reaped, while the sandbox is still open.
        assert eventually(lambda: not any(map(alive, pids)))
        return result.outcome

    assert within_sandbox(work, unconfined=unconfined) == "timeout"
    assert len(pids) == 1 + unconfined


def test_a_sleeper_that_often_wakes_runs_out_of_time():
    code = "import time\nfor _ in range(3000): time.sleep(0.01)"
    assert execute(code, limits=Limits(seconds=0.3)).outcome == "timeout"


@pytest.mark.slow
def test_waiting_for_a_core_is_free():
    """Sixteen processes on one core each take several times their limit on the wall."""
    code = "import time\nwhile time.process_time() < 0.05: pass"
    cores = os.sched_getaffinity(0)

    async def work(sandbox):
        limits = Limits(seconds=0.3)
        calls = [sandbox.call("builtins:exec", code, {}, limits=limits) for _ in range(16)]
        return {result.outcome for result in await asyncio.gather(*calls)}

    os.sched_setaffinity(0, {min(cores)})
    try:
        assert within_sandbox(work) == {"ok"}
    finally:
        os.sched_setaffinity(0, cores)


def test_a_stall_of_our_event_loop_is_free():
    async def serve(request):
        asyncio.get_running_loop().call_later(0.01, time.sleep, 0.5)

    code = "import time\nfor _ in range(3): ask(None); time.sleep(0.03)"
    assert execute(code, serve, Limits(seconds=0.45)).outcome == "ok"


def test_too_many_threads_end_the_process():
    code = (
        "import threading, time\nthreading.stack_size(1 << 16)\n"
        "for _ in range(300): threading.Thread(target=time.sleep, args=[9]).start()"
    )
    assert execute(code) == Result("memory", detail="started more than 256 threads")


def test_processes_cannot_see_each_others_scratch_folders(both_ways):
    async def work(sandbox):
        results = []

        async def serve(path):
            results.append(await sandbox.call("jobs:execute", f"open({path!r})", serve=serve))

        await sandbox.call(
            "jobs:execute", "ask(os.path.abspath(open('note', 'w').name))", serve=serve
        )
        return results[0]

    assert within_sandbox(work).detail.startswith(("PermissionError", "FileNotFoundError"))
    assert within_sandbox(work, unconfined=True).outcome == "ok"


def test_no_more_than_max_live_are_alive():
    pids, most = [], 0

    async def serve(pid):
        nonlocal most
        pids.append(pid)
        await asyncio.sleep(0.3)
        most = max(most, sum(map(alive, pids)))

    async def work(sandbox):
        await asyncio.gather(
            *(sandbox.call("jobs:execute", "ask(os.getpid())", serve=serve) for _ in range(7))
        )

    within_sandbox(work, max_live=3)
    assert (len(pids), most) == (7, 3)


@pytest.mark.parametrize("victim", ["os.getppid()", "os.getpid()"])
def test_a_process_killed_from_outside_is_our_fault_and_the_next_call_works(
    victim, scratch_root, both_ways
):
    pids = []

    async def serve(request):
        pids.extend(request)
        os.kill(request[0], signal.SIGKILL)
        await asyncio.sleep(30)

    async def work(sandbox):
        with pytest.raises(UnavailableError):
            await sandbox.call("jobs:execute", f"ask([{victim}, os.getpid()])", serve=serve)
        return await sandbox.call("jobs:remember", 1)

    assert within_sandbox(work).outcome == "ok"
    assert eventually(lambda: not any(map(alive, pids)))
    assert list(scratch_root.iterdir()) == []


def test_a_module_that_cannot_be_imported_is_our_fault():
    with pytest.raises(UnavailableError, match="No module named 'absent'"):
        within_sandbox(lambda sandbox: sandbox.call("absent:f"))


def test_cancelling_a_call_ends_its_process():
    async def work(sandbox):
        born = asyncio.Queue()
        code = "ask(os.getpid()); import time; time.sleep(30)"
        call = asyncio.create_task(sandbox.call("jobs:execute", code, serve=born.put))
        pid = await born.get()
        call.cancel()
        await asyncio.wait([call])
        return alive(pid)

    assert not within_sandbox(work)


def test_a_deep_tree_of_folders_is_removed(scratch_root):
    execute("for _ in range(1500): os.mkdir('deep'); os.chdir('deep')", unconfined=True)
    assert list(scratch_root.iterdir()) == []


@pytest.mark.parametrize("unconfined", [False, True])
def test_killing_the_trainer_leaves_no_process_and_no_folder(
    tmp_path, scratch_root, unconfined, both_ways
):
    script = f"""
import asyncio, sys
from harness_jax.sandbox.pool import Sandbox, _chosen
_chosen.update({pool._chosen})
sys.path.append({str(tmp_path)!r})
async def serve(pids):
    print(*pids, flush=True)
async def main():
    code = "open('file', 'w'); ask([os.getpid(), os.getppid()]); import time; time.sleep(60)"
    async with Sandbox(unconfined={unconfined}) as sandbox:
        await sandbox.call("jobs:execute", code, serve=serve)
asyncio.run(main())
"""
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | {"TMPDIR": str(scratch_root)},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as trainer:
        pids = trainer.stdout.readline().decode().split()
        before = [*map(alive, pids), any(scratch_root.iterdir())]
        os.killpg(trainer.pid, signal.SIGKILL)
    assert before == [True, True, True]
    assert eventually(lambda: not any(map(alive, pids)))
    assert list(scratch_root.iterdir()) == []


def test_a_warm_process_that_dies_before_it_forks_is_our_fault():
    async def work(sandbox):
        warm = (await sandbox.call("jobs:remember", 1)).value["imported_by"]
        os.kill(warm, signal.SIGSTOP)
        asyncio.get_running_loop().call_later(0.05, os.kill, warm, signal.SIGKILL)
        with pytest.raises(UnavailableError, match="warm process died"):
            await sandbox.call("jobs:remember", 2)
        return await sandbox.call("jobs:remember", 3)

    assert within_sandbox(work).value["seen"] == [3]


def test_the_sandbox_closes_while_a_fork_of_ours_holds_its_sockets():
    holders = []

    async def work(sandbox):
        await sandbox.call("jobs:remember", 1)
        sockets = [warm._control.fileno() for warm in sandbox._warm.values()]
        holders.append(subprocess.Popen(["sleep", "30"], pass_fds=sockets))

    within_sandbox(work)
    with holders[0] as holder:
        outlived = holder.poll() is None
        holder.kill()
    assert outlived
