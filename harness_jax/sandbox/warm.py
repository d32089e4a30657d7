"""Our handle on a warm process: a fresh interpreter that imports once and forks on request.

We never fork ourselves: we hold JAX's threads, the gold answers and the user's secrets.
"""

import asyncio
import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from harness_jax.errors import UnavailableError
from harness_jax.sandbox import scratch, wire
from harness_jax.sandbox.process import Process

_PACKAGE_ROOT = str(Path(__file__).parents[2])  # An editable install is not on `sys.path`.
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # The order of a set must not change a prompt.
    "MALLOC_ARENA_MAX": "1",  # Or each thread reserves 64 MB of the memory limit.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_BOOT = """
import json, sys
settings = json.loads(sys.argv.pop())
stdlib = list(sys.path)
sys.path += settings.pop("path")
from harness_jax.sandbox.inside.server import main
main(stdlib, **settings)
"""


class WarmProcess:
    def __init__(self, modules: tuple[str, ...], unconfined: bool, max_landlock_abi: int | None):
        # The warm process makes this folder, so there is always someone left to remove it.
        self._folder = Path(tempfile.gettempdir(), f"harness-jax-{secrets.token_hex(8)}").resolve()
        settings = {
            "path": [str(Path(entry).resolve()) for entry in [_PACKAGE_ROOT, *sys.path]],
            "modules": modules,
            "folder": str(self._folder),
            "unconfined": unconfined,
            "max_landlock_abi": max_landlock_abi,
        }
        # Some interpreters cannot find their own libpython without this.
        loader = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
        with _as_unavailable():
            self._control, theirs = socket.socketpair()
            with theirs:
                self._popen = subprocess.Popen(
                    [sys.executable, "-S", "-P", "-Xutf8", "-c", _BOOT, json.dumps(settings)],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=_ENVIRONMENT | loader,
                    start_new_session=True,  # What kills our group must leave it to clean up.
                )
        self._control.setblocking(False)
        self._failure = asyncio.create_task(self._start_up_failure())
        self._forking = asyncio.Semaphore(16)  # So that the control socket never fills.
        self._failed = False

    @property
    def dead(self) -> bool:
        return self._failed or self._popen.poll() is not None

    @contextlib.asynccontextmanager
    async def fork(self) -> AsyncIterator[Process]:
        """A new process, which is dead and its folder gone when the block ends."""
        try:
            if failure := await asyncio.shield(self._failure):
                self._failed = True
                raise UnavailableError(failure)
            async with self._forking:
                with _as_unavailable():
                    process = await Process.fork(self._control)
        except ConnectionError as error:
            self._failed = True
            raise UnavailableError("the sandbox's warm process died") from error
        try:
            yield process
        finally:
            if await process.end() is None:
                self._failed = True

    async def close(self) -> None:
        if not self._failure.done():
            self._popen.kill()  # It is still importing, and has no children to clean up after.
            await self._failure
        with contextlib.suppress(OSError):  # A fork of our process may hold a copy of the socket.
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        await asyncio.to_thread(self._popen.wait)
        scratch.remove(self._folder)

    async def _start_up_failure(self) -> str | None:
        try:
            return wire.decode(await asyncio.get_running_loop().sock_recv(self._control, 1 << 16))
        except (OSError, ValueError):
            return "the sandbox's warm process died as it started"


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    """Running out of processes or descriptors is no fault of the code that was to run."""
    try:
        yield
    except ConnectionError:
        raise
    except OSError as error:
        raise UnavailableError(f"the sandbox cannot start a process ({error})") from error
