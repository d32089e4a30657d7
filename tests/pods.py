"""Runs one command as several hosts: processes on the loopback interface, with two devices each."""

import contextlib
import gc
import os
import socket
import subprocess
import tempfile
import time

from tests.commands import COMMAND, Finished


class Host(subprocess.Popen):
    def __init__(self, command):
        self._outputs = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        super().__init__(
            [*map(str, command), "--json"],
            stdout=self._outputs[0],
            stderr=self._outputs[1],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
        )

    def finished(self):
        status, texts = self.wait(timeout=600), []
        for output in self._outputs:
            with output:
                output.seek(0)
                texts.append(output.read())
        return Finished(status, *texts)


@contextlib.contextmanager
def pod(*arguments, second=(), program=COMMAND):
    """Two hosts. The `second` has some flags of its own."""
    gc.collect()  # A command that ran in this process holds its folder's lock until then.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    both = [*program, *arguments, f"--coordinator=127.0.0.1:{port}", "--host_count=2"]
    with Host([*both, "--host_rank=0"]) as zero, Host([*both, "--host_rank=1", *second]) as one:
        try:
            yield zero, one
        finally:
            zero.kill()
            one.kill()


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
