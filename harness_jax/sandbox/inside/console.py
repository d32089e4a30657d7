"""Runs commands in one persistent bash, and holds them to their limits.

The clock is as in `sandbox/limits.py`: CPU time, plus the ticks at which everything is asleep.
Between two commands all processes are stopped, so how long the policy thinks changes nothing.
"""

import contextlib
import functools
import os
import re
import resource
import select
import shlex
import signal
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness_jax.sandbox.inside import kernel
from harness_jax.sandbox.limits import TICK, ShellLimits, lower_limit

CONTROL = 0  # The socket that leads to the trainer.
_STATUS, _OPEN_FILES = 99, 256
_BASH_ARGV = ("bash", "--norc", "--noprofile", "--noediting", "+H", "+m", "+o", "history", "-i")

_HERTZ, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_STATE, _TIMES, _RESIDENT = 0, slice(11, 15), 21  # In proc_pid_stat(5), after the name.

_GRACE = 0.5  # For a command to heed Ctrl-C.
_LEAST_TICK = TICK / 100  # Children that no one waits for take their CPU time with them.


class _Bash:
    """An interactive bash, with pipes for its input, its output and exit statuses."""

    def __init__(
        self, folder: str, variables: Mapping[str, str], limits: ShellLimits, calls: bytes
    ):
        typed, self._typing = os.pipe()
        self._output, printed = os.pipe()
        self._statuses, reported = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                for source, target in ((typed, 0), (printed, 1), (reported, _STATUS)):
                    os.dup2(source, target)  # Prompts go to 2, which is /dev/null.
                with contextlib.suppress(OSError):  # An earlier shell may have removed it.
                    os.chdir(folder)
                _confine(limits, calls)
                os.execve("/bin/bash", _BASH_ARGV, variables)
            finally:
                os._exit(127)
        # With every end held here, no pipe ever closes, whatever a command does with its own.
        self._ends = (typed, self._typing, self._output, printed, self._statuses, reported)
        for end in (self._typing, self._output, self._statuses):
            os.set_blocking(end, False)
        self._untyped = self._reported = b""
        self._count = 0

    def type(self, command: str) -> None:
        self._count += 1
        quoted = shlex.quote(command + "\n")  # The newline has it quoted, and ends a here-document.
        # Control characters are spelled out, since an interactive shell would act on some.
        quoted = re.sub(r"[\0-\x1f\x7f]", lambda c: rf"'$'\x{ord(c[0]):02x}''", quoted)
        line = rf"\builtin eval -- {quoted} </dev/null 2>&1 {_STATUS}>&-; "
        line += rf'\builtin echo "{self._count}:$?" >&{_STATUS}' + "\n"
        self._untyped += line.encode(errors="replace")

    def wait(self, seconds: float) -> int | None:
        """Waits until something happens. Returns the last command's status, if that has come."""
        typing = [self._typing] if self._untyped else []
        sources = [CONTROL, self._output, self._statuses]
        readable, writable, _ = select.select(sources, typing, [], seconds)
        if CONTROL in readable:  # The trainer says nothing during a command, so it has hung up.
            raise EOFError
        if writable:
            with contextlib.suppress(BlockingIOError):
                self._untyped = self._untyped[os.write(self._typing, self._untyped) :]
        self._reported = (self._reported + _read(self._statuses))[-64:]
        found = re.search(rb"\b%d:(\d+)\n" % self._count, self._reported)
        return int(found[1]) if found else None

    def read(self) -> bytes:
        return _read(self._output)

    def close(self) -> None:
        for end in self._ends:
            os.close(end)


class Console:
    """Runs one command at a time, and starts bash again if it has died."""

    def __init__(
        self, folder: str, variables: Mapping[str, str], limits: ShellLimits, calls: bytes
    ):
        self._folder, self._limits = folder, limits
        self._start_bash = functools.partial(_Bash, folder, variables, limits, calls)
        self._bash: _Bash | None = None
        self._cpu_at_rest = 0.0

    def run(self, command: str, seconds: float) -> list[Any]:
        """Runs a command, and returns the fields of a `ShellResult`."""
        bash = self._bash = self._bash or self._start_bash()
        _signal_all(signal.SIGCONT)
        outcome, status, output = self._follow(bash, command, seconds)
        lives = outcome == "ok"
        if outcome in ("timeout", "output"):
            _signal_all(signal.SIGINT)
            lives = self._follow(bash, ":", _GRACE)[0] == "ok"
        _signal_all(signal.SIGSTOP)
        folder = self._folder
        if lives:
            folder = _folder_of(bash.pid) or folder
        else:
            self._end()
        self._cpu_at_rest = _Usage.take().cpu_seconds
        text = output[: self._limits.output_kb << 10].decode(errors="replace")
        return [text, status, outcome, folder, not lives]

    def check_idle(self) -> None:
        """Ends the shell if it has computed between commands, as a timer could make it do."""
        if self._bash and _Usage.take().cpu_seconds > self._cpu_at_rest + TICK:
            self._end()

    def _follow(self, bash: _Bash, command: str, seconds: float) -> tuple[str, int | None, bytes]:
        bash.type(command)
        output, waited, began = b"", 0.0, _Usage.take().cpu_seconds
        tick = time.monotonic() + TICK
        while True:
            status = bash.wait(max(0, tick - time.monotonic()))
            died = _reap().get(bash.pid)
            output += bash.read()
            if len(output) > self._limits.output_kb << 10:
                return "output", None, output
            if died is not None:
                return "exited", died, output
            if status is not None or time.monotonic() >= tick:
                # The end is checked too, or passing would depend on when we happened to look.
                usage, tick = _Usage.take(), time.monotonic() + TICK
                if status is None:
                    waited += _LEAST_TICK if usage.busy else TICK
                if usage.resident_bytes > self._limits.memory_mb << 20:
                    return "memory", None, output
                if usage.cpu_seconds - began + waited > seconds:
                    return "timeout", None, output
                if status is not None:
                    return "ok", status, output

    def _end(self) -> None:
        _signal_all(signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        if self._bash:
            self._bash.close()
        self._bash = None


@dataclass(frozen=True)
class _Usage:
    """What all other processes of the namespace have used."""

    cpu_seconds: float  # Of the living and the dead.
    resident_bytes: int
    busy: bool  # Some thread is running, or waiting for a core.

    @classmethod
    def take(cls) -> Self:
        own = os.times()
        seconds, pages, busy = own.children_user + own.children_system, 0, False
        # Parents come first, so one that is reaped meanwhile is not counted twice.
        for process in Path("/proc").iterdir():
            if process.name.isdigit() and process.name != "1":
                with contextlib.suppress(OSError):
                    seconds += sum(map(int, _stat(process)[_TIMES])) / _HERTZ
                    threads = [_stat(thread) for thread in (process / "task").iterdir()]
                    pages += max((int(thread[_RESIDENT]) for thread in threads), default=0)
                    busy |= any(thread[_STATE] == b"R" for thread in threads)
        return cls(seconds, pages * _PAGE, busy)


def _folder_of(pid: int) -> str:
    try:
        return os.fsencode(Path(f"/proc/{pid}/cwd").readlink()).decode(errors="replace")
    except OSError:
        return ""


def _read(pipe: int) -> bytes:
    try:
        return os.read(pipe, 1 << 20)
    except BlockingIOError:
        return b""


def _confine(limits: ShellLimits, calls: bytes) -> None:
    os.setsid()
    lower_limit(resource.RLIMIT_NPROC, limits.processes + 2)  # Two are ours.
    lower_limit(resource.RLIMIT_DATA, limits.memory_mb << 20)
    lower_limit(resource.RLIMIT_STACK, 8 << 20)
    lower_limit(resource.RLIMIT_FSIZE, limits.disk_mb << 20)
    lower_limit(resource.RLIMIT_NOFILE, _OPEN_FILES)
    lower_limit(resource.RLIMIT_CORE, 1)  # Unlike 0, this keeps a dump from the host's collector.
    kernel.drop_capabilities()
    kernel.filter_calls(calls)


def _signal_all(number: signal.Signals) -> None:
    assert os.getpid() == 1, "Anywhere else, this would signal all of the user's processes."
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)


def _reap() -> dict[int, int]:
    """The exit status of each child that has died, as a shell would give it."""
    dead = {}
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(child[1])
            dead[child[0]] = code if code >= 0 else 128 - code
    return dead


def _stat(folder: Path) -> list[bytes]:
    return (folder / "stat").read_bytes().rpartition(b") ")[2].split()
