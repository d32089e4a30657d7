"""The first process of a shell's namespaces: it serves the trainer until that hangs up.

When it ends, the kernel kills all the others and frees the disk. They cannot signal or trace it.
"""

import contextlib
import errno
import json
import os
import select
import signal
import sys
from pathlib import Path
from typing import Any

from harness_jax.sandbox import tree
from harness_jax.sandbox.inside import world
from harness_jax.sandbox.inside.bash import CONTROL
from harness_jax.sandbox.inside.console import Console
from harness_jax.sandbox.limits import ShellLimits

_REST = 1.0  # Seconds between two looks at a stopped shell.
_PASSING = (errno.EAGAIN, errno.ENOMEM)  # A busy machine has not refused.


def main() -> None:
    """Unlike `wire`, plain JSON keeps names that are not UTF-8."""
    try:
        with os.fdopen(CONTROL, "rb") as requests:
            order = json.loads(requests.readline())
            limits = ShellLimits(**order["limits"])
            try:
                _prepare(limits, order["hidden"])
            except OSError as error:
                if error.errno not in _PASSING:
                    _reply({"failure": str(error)})
                return
            _reply({})
            calls = bytes.fromhex(order["calls"])
            console = Console(order["folder"], order["variables"], limits, calls)
            while True:
                while not select.select([CONTROL], [], [], _REST)[0]:
                    console.keep_still()
                _reply(_serve(json.loads(requests.readline()), console, limits))
    finally:
        os._exit(0)


def _prepare(limits: ShellLimits, hidden: list[str]) -> None:
    for number in signal.valid_signals():  # With no handler, the first process gets no signal.
        with contextlib.suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(0o022)
    sys.meta_path.clear()  # From here on, an import would read the agent's files.
    world.enter()
    world.furnish(limits, hidden)
    os.dup2(null := os.open(os.devnull, os.O_RDWR), 2)  # The old one is the host's own file.
    os.close(null)
    if not os.access("/bin/bash", os.X_OK):
        raise OSError("it has no /bin/bash")


def _serve(request: list[Any], console: Console, limits: ShellLimits) -> dict[str, Any]:
    if request[0] == "run":
        return {"result": console.run(*request[1:])}
    try:
        if request[0] == "put":
            tree.write_tree(tree.from_json(request[1]))
            return {}
        skip = tree.UNCOPIED if request[1] == "/" else ()
        found = tree.read_tree(Path(request[1]), limits.disk_mb << 20, 2 * limits.files, skip)
        return {"tree": tree.to_json(found)}
    except OSError as error:
        return {"failure": error.strerror}


def _reply(message: dict[str, Any]) -> None:
    with os.fdopen(CONTROL, "wb", closefd=False) as control:
        control.write(json.dumps(message).encode() + b"\n")
