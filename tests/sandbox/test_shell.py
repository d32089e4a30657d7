"""The shell profile: what a command can do, what it cannot, and what it leaves behind."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import harness_jax.sandbox.shell
from harness_jax.errors import InputError, UnavailableError
from harness_jax.sandbox.limits import ShellLimits
from harness_jax.sandbox.process import start_python
from harness_jax.sandbox.shell import FilesError, open_shell
from harness_jax.sandbox.tree import FOLDER, File
from tests.sandbox.shells import needs_shell

SMALL = ShellLimits(memory_mb=64, disk_mb=2, files=100, processes=12, output_kb=64)


@pytest.fixture
def loop():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def shell(loop, monkeypatch):
    monkeypatch.setenv("USERS_SECRET", "hush")
    stack = contextlib.AsyncExitStack()
    yield loop.run(stack.enter_async_context(open_shell(SMALL, variables={"GIVEN": "a b"})))
    loop.run(stack.aclose())


@pytest.fixture
def sh(loop, shell):
    return lambda command, seconds=20: loop.run(shell.run(command, seconds))


def living(marker):
    """The host's processes that have `marker` among their arguments."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [path] * (marker.encode() in path.read_bytes().split(b"\0"))
    return found


@needs_shell
def test_the_shell_lasts_from_one_command_to_the_next(sh):
    sh("x=3; twice() { echo $1$1; }; cd /tmp")
    result = sh('twice $x; echo "$GIVEN" >&2; false')
    assert (result.output, result.status, result.outcome) == ("33\na b\n", 1, "ok")
    assert (result.folder, result.restarted) == ("/tmp", False)


@needs_shell
def test_no_text_confuses_the_shell(sh):
    assert sh("cat <<'E'\n\té!x 'q' \\\x04\nE").output == "\té!x 'q' \\\x04\n"
    assert sh("echo 'never closed").status == 2
    assert sh("cat; read line").status == 1  # Neither waits for input.
    assert sh(r"printf 'a\377'").output == "a\ufffd"
    assert sh(f"echo {'x' * 100_000} | wc -c").output.strip() == "100001"
    assert sh("exec >&- 2>&-; echo lost").outcome == "ok"


@needs_shell
def test_after_an_exit_a_new_shell_has_the_files_and_not_the_variables(sh):
    result = sh("x=3; echo kept > /tmp/f; cd /tmp; exit 7")
    assert (result.outcome, result.status, result.restarted) == ("exited", 7, True)
    assert sh('cat /tmp/f; echo "$x$PWD"').output == "kept\n/agent\n"


@needs_shell
@pytest.mark.parametrize(
    "command", ["sleep 1000", "while :; do :; done", "trap '' INT; sleep 1000", "kill -STOP $$"]
)
def test_a_command_that_never_ends_is_stopped(sh, command):
    result = sh(f"echo begun; {command}", 0.2)
    assert (result.output, result.status, result.outcome) == ("begun\n", None, "timeout")
    assert sh("echo next").output.strip() == "next"


@needs_shell
def test_endless_output_is_cut(sh):
    result = sh("yes")
    assert (result.outcome, len(result.output)) == ("output", 64 << 10)
    assert sh("echo next").output == "next\n"


@needs_shell
def test_the_disk_holds_so_many_bytes_and_files(sh):
    assert "No space left" in sh("for f in a b c; do head -c 1M /dev/zero > /tmp/$f; done").output
    assert "No space left" in sh("rm /tmp/?; touch /tmp/{1..200}").output
    assert 100 <= int(sh("ls /tmp | wc -l").output) < 200


@needs_shell
def test_processes_are_bounded(sh):
    """One shell and eleven sleepers are twelve. Bash then waits to try again."""
    assert sh("for n in {1..11}; do sleep 1000 & done 2> /dev/null").status == 0
    assert "fork: retry" in sh("sleep 1000 &", 0.5).output


@needs_shell
def test_memory_is_bounded_for_one_process_and_for_all_together(sh):
    hold = "dd if=/dev/zero bs={}M count=1 | sleep {}"
    assert "memory exhausted" in sh(hold.format(100, 0)).output
    assert sh("dd if=/dev/zero of=/dev/null bs=40M count=1").status == 0
    result = sh(f"{hold.format(40, 1000)} & {hold.format(40, 1000)}")
    assert (result.outcome, result.restarted) == ("memory", True)


@needs_shell
def test_it_sees_nothing_of_the_users(sh, tmp_path):
    (secret := tmp_path / "secret").write_text("hush")
    for path in (secret, __file__, harness_jax.sandbox.shell.__file__):
        assert "No such file" in sh(f"cat {path}").output
    assert "hush" not in sh("env; cat /proc/*/environ").output
    assert sh("echo /proc/[0-9]*").output == sh("echo /proc/$$").output


@needs_shell
def test_the_system_is_read_only_and_it_has_no_powers(sh):
    assert sh("grep -c ' /usr/bin ro,' /proc/self/mountinfo; test -w /usr/bin").status == 1
    status = sh("cat /proc/self/status").output
    for line in ("CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"):
        assert line in status
    for kind in ("user", "mnt", "pid", "net", "ipc", "uts"):
        own = sh(f"readlink /proc/self/ns/{kind}").output.strip()
        assert own.startswith(kind) and own != str(Path(f"/proc/self/ns/{kind}").readlink())


@needs_shell
def test_it_cannot_reach_a_server_on_this_machine(loop, sh):
    server = loop.run(asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0))
    with contextlib.closing(server):
        command = f": > /dev/tcp/127.0.0.1/{server.sockets[0].getsockname()[1]}"
        assert subprocess.run(["bash", "-c", command]).returncode == 0
        assert "Operation not permitted" in sh(command).output


@needs_shell
def test_a_hidden_folder_is_empty_even_among_the_systems(loop):
    folder = next(
        p for p in Path("/usr/share").iterdir() if not p.is_symlink() and any(p.glob("*"))
    )

    async def listing(hidden):
        async with open_shell(SMALL, hidden=hidden) as shell:
            return (await shell.run(f"ls {folder}", 20)).output

    assert loop.run(listing([])) and not loop.run(listing([folder]))


@needs_shell
def test_files_come_back_as_they_went_in(loop, shell, sh):
    files = {
        "/app": FOLDER,
        "/app/" + os.fsdecode(b"\xff\n"): File(bytes(range(256)), mode=0o000, mtime=5.0),
        "/app/link": File(b"./nowhere/", "link", 0o777),
    }
    loop.run(shell.put(files))
    assert {name: f for name, f in loop.run(shell.get()).items() if name != "/tmp"} == files
    sh("mkfifo /app/pipe; touch -d @9000000000000000000 /app/late")
    again = loop.run(shell.get())
    assert set(again) - set(files) == {"/tmp", "/app/late"}
    loop.run(shell.put(again))


@needs_shell
def test_files_that_are_too_large_are_refused_both_ways(loop, shell, sh):
    sh("truncate -s 1M /tmp/{a,b,c}")
    with pytest.raises(FilesError, match="too large"):
        loop.run(shell.get())
    with pytest.raises(FilesError, match="No space"):
        loop.run(shell.put({"/big": File(b"x" * (3 << 20))}))


@needs_shell
def test_a_job_stands_still_between_commands_and_goes_on_in_the_next(loop, shell, sh):
    sh("(while :; do echo >> /tmp/beats; sleep 0.01; done) &")
    sh("until [ -s /tmp/beats ]; do sleep 0.01; done")

    def beats():
        return len(loop.run(shell.get())["/tmp/beats"].content)

    before = beats()
    loop.run(asyncio.sleep(0.2))
    assert beats() <= before + 1  # One write may have been under way.
    assert sh(f"until (($(wc -l < /tmp/beats) > {before + 3})); do sleep 0.01; done").status == 0


@needs_shell
def test_no_process_outlives_the_block_even_if_a_command_is_cancelled(loop):
    marker = f"1000.{os.getpid()}"

    async def leave():
        async with open_shell(SMALL) as shell:
            command = asyncio.create_task(shell.run(f"setsid sleep {marker} & sleep {marker}", 60))
            while len(living(marker)) < 2:
                await asyncio.sleep(0.05)
            command.cancel()
            await asyncio.wait([command])
            with pytest.raises(UnavailableError):
                await shell.run("echo next", 20)

    loop.run(asyncio.wait_for(leave(), 120))
    assert not living(marker)


@needs_shell
def test_a_sandbox_that_is_killed_from_outside_is_our_fault(loop, monkeypatch):
    started = []

    def start(*arguments):
        control, process = start_python(*arguments)
        started.append(process)
        return control, process

    monkeypatch.setattr("harness_jax.sandbox.shell.start_python", start)

    async def kill():
        async with open_shell(SMALL) as shell:
            started[0].kill()
            await shell.run("sleep 1000", 60)

    with pytest.raises(UnavailableError, match="died"):
        loop.run(kill())


def test_outside_linux_it_refuses(loop, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(InputError, match="does not run Linux"):
        loop.run(open_shell(SMALL).__aenter__())
