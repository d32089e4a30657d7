"""One interactive bash, and the pipes by which a command goes in and its output and status out."""

import contextlib
import os
import re
import resource
import select
import shlex
from collections.abc import Mapping

from harness_jax.sandbox.inside import kernel
from harness_jax.sandbox.limits import ShellLimits

CONTROL = 0  # The socket that leads to the trainer.
_STATUS, _OPEN_FILES = 99, 256
_PR_SET_NO_NEW_PRIVS = 38
_ARGUMENTS = ("bash", "--norc", "--noprofile", "--noediting", "+H", "+m", "+o", "history", "-i")


class Bash:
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
                os.execve("/bin/bash", _ARGUMENTS, variables)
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
        # Control characters are spelled out, since an interactive shell would act on some.
        quoted = re.sub(r"[\0-\x1f\x7f]", lambda c: rf"'$'\x{ord(c[0]):02x}''", _quote(command))
        line = rf"\builtin eval -- {quoted} </dev/null 2>&1 {_STATUS}>&-; "
        line += rf'\builtin echo "{self._count}:$?" >&{_STATUS}' + "\n"
        self._untyped += line.encode(errors="replace")

    def wait(self, seconds: float) -> int | None:
        """Until something happens. Gives the last command's status, if that has come."""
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


def _quote(command: str) -> str:
    return shlex.quote(command + "\n")  # The newline has it quoted, and ends a here-document.


def _read(pipe: int) -> bytes:
    try:
        return os.read(pipe, 1 << 20)
    except BlockingIOError:
        return b""


def _confine(limits: ShellLimits, calls: bytes) -> None:
    os.setsid()
    bounds = {
        resource.RLIMIT_NPROC: limits.processes + 2,  # Two are ours.
        resource.RLIMIT_DATA: limits.memory_mb << 20,
        resource.RLIMIT_STACK: 8 << 20,
        resource.RLIMIT_FSIZE: limits.disk_mb << 20,
        resource.RLIMIT_NOFILE: _OPEN_FILES,
        resource.RLIMIT_CORE: 1,  # Unlike 0, this also keeps a dump from the host's collector.
    }
    for kind, bound in bounds.items():
        hard = resource.getrlimit(kind)[1]
        lowest = bound if hard == resource.RLIM_INFINITY else min(bound, hard)
        resource.setrlimit(kind, (lowest, lowest))
    kernel.drop_capabilities()
    kernel.check(kernel.libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    kernel.filter_calls(calls)
