"""Runs commands in one lasting shell, and holds them to their limits.

The clock is that of `usage`: CPU time, plus the ticks at which everything is asleep. Between two
commands all processes are stopped, so how long the policy thinks changes nothing.
"""

import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness_jax.sandbox.inside import crowd
from harness_jax.sandbox.inside.bash import Bash
from harness_jax.sandbox.inside.crowd import Census
from harness_jax.sandbox.limits import ShellLimits
from harness_jax.sandbox.usage import TICK

_GRACE = 0.5  # For a command to heed Ctrl-C.
_LEAST_TICK = TICK / 100  # Children that no one waits for take their CPU time with them.


class Console:
    def __init__(
        self, folder: str, variables: Mapping[str, str], limits: ShellLimits, calls: bytes
    ):
        self._folder, self._variables = folder, variables
        self._limits, self._calls = limits, calls
        self._bash: Bash | None = None
        self._cpu_at_rest = 0.0

    def run(self, command: str, seconds: float) -> list[Any]:
        """The fields of a `Result`."""
        bash = self._bash or Bash(self._folder, self._variables, self._limits, self._calls)
        self._bash = bash
        crowd.send(signal.SIGCONT)
        outcome, status, output = self._follow(bash, command, seconds)
        lives = outcome == "ok"
        if outcome in ("timeout", "output"):
            crowd.send(signal.SIGINT)
            lives = self._follow(bash, ":", _GRACE)[0] == "ok"
        crowd.send(signal.SIGSTOP)
        folder = self._folder
        if lives:
            folder = _folder_of(bash.pid) or folder
        else:
            self._end()
        self._cpu_at_rest = Census.take().cpu_seconds
        text = output[: self._limits.output_kb << 10].decode(errors="replace")
        return [text, status, outcome, folder, not lives]

    def keep_still(self) -> None:
        """Call now and then between commands: a process can set a timer to wake itself."""
        if self._bash and Census.take().cpu_seconds > self._cpu_at_rest + TICK:
            self._end()

    def _follow(self, bash: Bash, command: str, seconds: float) -> tuple[str, int | None, bytes]:
        bash.type(command)
        output, waited, began = b"", 0.0, Census.take().cpu_seconds
        tick = time.monotonic() + TICK
        while True:
            status = bash.wait(max(0, tick - time.monotonic()))
            died = crowd.reap().get(bash.pid)
            output += bash.read()
            if len(output) > self._limits.output_kb << 10:
                return "output", None, output
            if died is not None:
                return "exited", died, output
            if status is not None or time.monotonic() >= tick:
                # The end is checked too, or passing would depend on when we happened to look.
                census, tick = Census.take(), time.monotonic() + TICK
                if status is None:
                    waited += _LEAST_TICK if census.busy else TICK
                if census.resident_bytes > self._limits.memory_mb << 20:
                    return "memory", None, output
                if census.cpu_seconds - began + waited > seconds:
                    return "timeout", None, output
                if status is not None:
                    return "ok", status, output

    def _end(self) -> None:
        crowd.end()
        if self._bash:
            self._bash.close()
        self._bash = None


def _folder_of(pid: int) -> str:
    try:
        return os.fsencode(Path(f"/proc/{pid}/cwd").readlink()).decode(errors="replace")
    except OSError:
        return ""
