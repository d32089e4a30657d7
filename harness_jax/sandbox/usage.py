"""What a live process has used, as the kernel tells it.

Its clock is CPU time plus time asleep. A process that waits for a core is neither running nor
asleep, so load on the machine costs it nothing. Sleep is sampled once a tick, and a late tick
counts no more than a punctual one, so neither does load on us.
"""

import contextlib
import sys
import time
from pathlib import Path
from typing import Literal

from harness_jax.sandbox import scratch
from harness_jax.sandbox.limits import MAX_FILES, MAX_THREADS, Limits

TICK = 0.1


class Usage:
    def __init__(self, pid: int, folder: Path, limits: Limits):
        self._proc = Path(f"/proc/{pid}")
        self._cpu_clock = ~pid << 3 | 2  # What clock_getcpuclockid(3) returns.
        self._folder, self._limits = folder, limits
        self._cpu = self._slept = 0.0
        self._has_run()
        self._cpu_at_start = self._cpu

    def tick(self) -> None:
        """Call once a tick, unless the process was waiting for us."""
        if not any(_is_busy(thread) for thread in self._threads()):
            self._slept += TICK

    def excess(self) -> tuple[Literal["error", "timeout", "memory"], str] | None:
        """The outcome and its cause, if a limit has been passed."""
        if self._has_run():  # Most live processes are waiting, and cost us one system call.
            if self._bytes_written() > self._limits.disk_mb << 20:
                return "error", f"wrote more than {self._limits.disk_mb} MB"
            if scratch.holds_more_than(self._folder, MAX_FILES):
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
        """Unlike the folder's size, this takes in files that are deleted and still held open."""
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
