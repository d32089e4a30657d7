"""Runs one command as several hosts: processes on the loopback interface, with two devices each."""

import atexit
import contextlib
import functools
import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.commands import Finished

# For each request it forks `python -m MODULE ...`, and prints the child's id and then its status.
_FORK_SERVER = """
import json, os, runpy, sys
import harness_jax.cli.main, harness_jax.commands.collect, harness_jax.pod

for request in sys.stdin:
    if child := os.fork():
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    outputs, sys.argv = json.loads(request)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    runpy.run_module(sys.argv[0], run_name="__main__")
    break
"""


@functools.cache
def _fork_server(rank):
    """It spares a host the imports. Each rank has its own, so that their string hashes differ."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    server = subprocess.Popen([sys.executable, "-c", _FORK_SERVER], env=environment, **pipes)
    atexit.register(server.communicate)
    return server


class Host:
    """The process of `python -m MODULE ...`, with a part of `Popen`'s interface."""

    def __init__(self, rank, command, folder):
        self._server, self._status = _fork_server(rank), None
        self._outputs = [Path(folder, f"{rank}.{name}") for name in ("stdout", "stderr")]
        for output in self._outputs:
            output.touch()
        request = self._outputs, [*command, f"--host_rank={rank}", "--json"]
        self._server.stdin.write(f"{json.dumps(request, default=str)}\n".encode())
        self.pid = int(self._server.stdout.readline())

    def poll(self, timeout=0):
        if self._status is None and select.select([self._server.stdout], [], [], timeout)[0]:
            self._status = int(self._server.stdout.readline())
        return self._status

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):  # It may have just ended.
                os.kill(self.pid, number)

    def finished(self):
        assert self.poll(timeout=600) is not None
        return Finished(self._status, *(output.read_text() for output in self._outputs))

    def close(self):
        self.send_signal(signal.SIGKILL)
        self.finished()


@contextlib.contextmanager
def pod(*arguments, second=(), module="harness_jax"):
    """Two hosts. The `second` has some flags of its own."""
    gc.collect()  # A command that ran in this process holds its folder's lock until then.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [module, *arguments, f"--coordinator=127.0.0.1:{port}", "--host_count=2"]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Host(0, command, folder)) as zero,
        contextlib.closing(Host(1, [*command, *second], folder)) as one,
    ):
        yield zero, one


def result_on_two_hosts(*arguments):
    with pod(*arguments) as hosts:
        first, second = (host.finished() for host in hosts)
    assert (first.status, second.status) == (0, 0), first.stderr + second.stderr
    assert first.json == second.json
    return first.json


def wait_until(condition, *hosts):
    for _ in range(30_000):
        if condition():
            return
        for host in hosts:
            assert host.poll() is None, host.finished().stderr
        time.sleep(0.02)
    raise TimeoutError


def kinds_by_host(workdir):
    """The kinds of record in each series of the journal."""
    return [
        {segment.stem.partition("-")[2] for segment in series.glob("*.json")}
        for series in sorted((workdir / "journal").iterdir())
    ]
