"""The limits of a confined process, and the measurement of what it has used.

Its clock is CPU time plus time asleep. A process that waits for a core is neither running nor
asleep, so load on the machine costs it nothing. Sleep is sampled once a tick, and a late tick
counts no more than a punctual one, so load on our own process costs it nothing either.
"""

import contextlib
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MAX_THREADS = 256
MAX_FILES = 256  # Files and folders in the scratch folder.
MAX_OPEN_FILES = 64
TICK = 0.1  # Seconds between two measurements.

Guard = Literal["Landlock", "namespaces", "seccomp"]
"""A means of confinement. Either of the first two guards files, and seccomp guards the rest."""


@dataclass(frozen=True)
class Limits:
    """What one confined process may use."""

    seconds: float = 10.0  # Computing or sleeping. Waiting for us, or for a core, is free.
    memory_mb: int = 512  # Address space, beyond what the warm process had.
    disk_mb: int = 64  # All that it writes, even if it deletes it again.
    output_kb: int = 256  # One message to us: a request, or the result.

    @property
    def timeout_detail(self) -> str:
        return f"ran for more than {self.seconds:g} s"


@dataclass(frozen=True)
class ShellLimits:
    """What a shell and all that it starts may use together. Time goes with each command."""

    memory_mb: int = 1024
    disk_mb: int = 64
    files: int = 4096  # Folders and links count too.
    processes: int = 64  # Threads count too.
    output_kb: int = 1024  # Of one command.


def lower_limit(kind: int, value: int) -> None:
    """Lowers one of this process's resource limits, for good."""
    _, hard = resource.getrlimit(kind)
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))


class Usage:
    """Measures one process against its limits, from outside."""

    def __init__(self, pid: int, folder: Path, limits: Limits):
        self._proc = Path(f"/proc/{pid}")
        self._cpu_clock = ~pid << 3 | 2  # What clock_getcpuclockid(3) returns.
        self._folder, self._limits = folder, limits
        self._cpu = self._slept = 0.0
        self._has_run()
        self._cpu_at_start = self._cpu

    def tick(self) -> None:
        """Counts a tick of sleep if no thread is busy. Not for a tick spent waiting for us."""
        if not any(_is_busy(thread) for thread in self._threads()):
            self._slept += TICK

    def excess(self) -> tuple[Literal["error", "timeout", "memory"], str] | None:
        """The outcome and its cause, if a limit has been passed."""
        if self._has_run():  # Most live processes are waiting, and cost us one system call.
            if self._bytes_written() > self._limits.disk_mb << 20:
                return "error", f"wrote more than {self._limits.disk_mb} MB"
            if _holds_more_than(self._folder, MAX_FILES):
                return "error", f"made more than {MAX_FILES} files"
            if len(self._threads()) > MAX_THREADS:
                return "memory", f"started more than {MAX_THREADS} threads"
        if self._cpu - self._cpu_at_start + self._slept > self._limits.seconds:
            return "timeout", self._limits.timeout_detail
        return None

    def _has_run(self) -> bool:
        before = self._cpu
        if sys.platform == "linux":  # Elsewhere no thread is seen busy, so all time is sleep.
            with contextlib.suppress(OSError):
                self._cpu = time.clock_gettime(self._cpu_clock)
        return self._cpu != before

    def _threads(self) -> list[Path]:
        try:
            return list((self._proc / "task").iterdir())
        except OSError:
            return []

    def _bytes_written(self) -> int:
        """All that it wrote, including files that are deleted and still held open."""
        for thread in self._threads():  # Any live one tells the total, and the first may be dead.
            with contextlib.suppress(OSError):
                words = Path("/proc", thread.name, "io").read_bytes().split()
                counters = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                return max(counters[b"wchar:"], counters[b"write_bytes:"])  # Bytes, or whole pages.
        return 0


def _is_busy(thread: Path) -> bool:
    """Whether it is running, waiting for a core, or waiting for the disk."""
    try:
        return (thread / "stat").read_bytes().rpartition(b") ")[2].startswith((b"R", b"D"))
    except OSError:
        return False


def _holds_more_than(folder: Path, entries: int) -> bool:
    unread = [str(folder)]
    while unread:
        try:
            with os.scandir(unread.pop()) as listing:
                for entry in listing:
                    entries -= 1
                    if entries < 0:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        unread.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue  # The process is still at work.
        except OSError:
            return True  # Nested too deeply to be counted.
    return False


def remove(folder: Path) -> None:
    """Deletes a scratch folder, however deep it is."""
    try:
        folder.rmdir()
    except FileNotFoundError:
        pass
    except OSError:  # `shutil.rmtree` overflows the stack on a deep tree.
        subprocess.run(["rm", "-rf", "--", folder], stderr=subprocess.DEVNULL, check=False)
