"""All the other processes of a PID namespace, as its first process sees and commands them."""

import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_HERTZ, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_STATE, _TIMES, _RESIDENT = 0, slice(11, 15), 21  # In proc_pid_stat(5), after the name.


@dataclass(frozen=True)
class Census:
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


def send(number: signal.Signals) -> None:
    assert os.getpid() == 1, "Anywhere else, this would signal all of the user's processes."
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)


def reap() -> dict[int, int]:
    """The exit status of each child that has died, as a shell would give it."""
    dead = {}
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(child[1])
            dead[child[0]] = code if code >= 0 else 128 - code
    return dead


def end() -> None:
    send(signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def _stat(folder: Path) -> list[bytes]:
    return (folder / "stat").read_bytes().rpartition(b") ")[2].split()
