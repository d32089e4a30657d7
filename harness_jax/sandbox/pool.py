"""Calls a function in a fresh confined process, forked from a warm one.

We never fork ourselves: we hold JAX's threads, the gold answers and the user's secrets.
"""

import asyncio
import contextlib
import functools
import json
import logging
import os
import resource
import secrets
import socket
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from harness_jax.errors import InputError, UnavailableError
from harness_jax.sandbox import wire
from harness_jax.sandbox.limits import Guard, Limits, remove
from harness_jax.sandbox.process import Process, Result, Serve, seccomp_filter, start_python

logger = logging.getLogger(__name__)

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

_MAX_BRIEF = 32  # A brief call is one without `serve`. It only computes, so more add no speed.

_Guards = tuple[Guard, ...]
_COMPLETE: tuple[_Guards, ...] = (("Landlock", "seccomp"), ("namespaces", "seccomp"))
_PARTIAL: tuple[_Guards, ...] = (("Landlock",), ("namespaces",), ("seccomp",))
_chosen: dict[bool, _Guards] = {}  # This host's guards, with and without `unconfined`.


class WarmProcess:
    """Our handle on an interpreter that has imported `modules`, and forks on request."""

    def __init__(self, modules: tuple[str, ...], guards: _Guards):
        # The warm process makes this folder, so there is always someone left to remove it.
        self._folder = Path(tempfile.gettempdir(), f"harness-jax-{secrets.token_hex(8)}").resolve()
        settings = {
            "path": [str(Path(entry).resolve()) for entry in [_PACKAGE_ROOT, *sys.path]],
            "modules": modules,
            "folder": str(self._folder),
            "guards": guards,
            "calls": seccomp_filter() if "seccomp" in guards else "",
            "private": [os.path.realpath("/proc/self/cwd")],  # `getcwd` fails if it is deleted.
        }
        self._control, self._popen = start_python(_BOOT, json.dumps(settings), _ENVIRONMENT)
        self._control.setblocking(False)
        self._failure = asyncio.create_task(self._start_up_failure())
        self._forking = asyncio.Semaphore(16)  # So that the control socket never fills.
        self._failed = False

    @property
    def dead(self) -> bool:
        return self._failed or self._popen.poll() is not None

    async def call(
        self, function: str, args: Sequence[Any], limits: Limits, serve: Serve | None = None
    ) -> Result:
        """Runs a job in a new process, which is dead and its folder gone when this returns."""
        try:
            if failure := await asyncio.shield(self._failure):
                self._failed = True
                raise UnavailableError(failure)
            async with self._forking:
                process = await Process.fork(self._control)
        except ConnectionError as error:
            self._failed = True
            raise UnavailableError("the sandbox's warm process died") from error
        except OSError as error:  # Running out of descriptors is our fault, and not the code's.
            raise UnavailableError(f"the sandbox cannot start a process ({error})") from error
        try:
            return await process.run(function, args, limits, serve)
        finally:
            if await process.end() is None:
                self._failed = True

    async def aclose(self) -> None:
        if not self._failure.done():
            self._popen.kill()  # It is still importing, and has no children to clean up after.
            await self._failure
        with contextlib.suppress(OSError):  # A fork of our process may hold a copy of the socket.
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        await asyncio.to_thread(self._popen.wait)
        remove(self._folder)

    async def _start_up_failure(self) -> str | None:
        try:
            return wire.decode(await asyncio.get_running_loop().sock_recv(self._control, 1 << 16))
        except (OSError, ValueError):
            return "the sandbox's warm process died as it started"


class Sandbox:
    """Runs functions in confined processes. Use it as `async with Sandbox() as sandbox`.

    Nothing that it started outlives the block. It refuses a host on which it cannot confine them
    completely. With `unconfined`, it goes on with the guards that the host has.
    """

    def __init__(self, *, max_live: int = 128, unconfined: bool = False):
        if max_live < 1:
            raise InputError(f"max_live is {max_live}, so no trial could run. Make it 1 or more.")
        self.max_live, self._unconfined = max_live, unconfined
        self._choosing = asyncio.Lock()
        self._warm: dict[tuple[str, ...], WarmProcess] = {}
        # A served process may wait for a brief one, so they must not queue for the same slots.
        self._served_slots = asyncio.Semaphore(max_live)
        self._brief_slots = asyncio.Semaphore(min(max_live, _MAX_BRIEF))

    @property
    def confined(self) -> bool:
        """Whether every guarantee holds. Ask inside the block."""
        return _chosen[self._unconfined] in _COMPLETE

    async def __aenter__(self) -> Self:
        _allow_descriptors(2 * (self.max_live + _MAX_BRIEF) + 512)
        await self._guards()
        return self

    async def __aexit__(self, *_: object) -> None:
        closing, self._warm = self._warm.values(), {}
        await asyncio.gather(*(warm.aclose() for warm in closing))

    async def call(
        self,
        function: str,
        *args: Any,
        limits: Limits = Limits(),  # noqa: B008 (it is frozen)
        preload: tuple[str, ...] = (),
        serve: Serve | None = None,
    ) -> Result:
        """Runs `function`, a "module:name" of trusted code, on JSON-like arguments.

        The process is forked from a warm one that has imported that module and `preload`. It may
        read the packages which they imported, the standard library, NumPy and SymPy.

        With `serve`, the function's first argument is `ask`: `ask(request)` returns
        `await serve(request)`, and the clock stops meanwhile. If `serve` raises, the process is
        killed and the exception comes out here. `UnavailableError` is a fault of ours.
        """
        modules = (function.partition(":")[0], *preload)
        async with self._served_slots if serve else self._brief_slots:
            warm = await self._warm_process(modules)
            return await warm.call(function, args, limits, serve)

    async def _guards(self) -> _Guards:
        async with self._choosing:
            if self._unconfined not in _chosen:
                _chosen[self._unconfined] = await _choose_guards(self._unconfined)
        return _chosen[self._unconfined]

    async def _warm_process(self, modules: tuple[str, ...]) -> WarmProcess:
        guards = await self._guards()
        warm = previous = self._warm.get(modules)
        if warm is None or warm.dead:
            warm = self._warm[modules] = WarmProcess(modules, guards)
            if previous:
                await previous.aclose()
        return warm


async def _choose_guards(unconfined: bool) -> _Guards:
    """The best guards that work on this host."""
    guards, cause = await _first_working(_COMPLETE)
    if unconfined:
        guards = guards or (await _first_working(_PARTIAL))[0]
        logger.warning(_in_force(guards, cause))
    elif not guards:
        raise InputError(
            f"Generated code cannot be confined on this machine: {cause}. Or pass --unconfined "
            "to run it with only the protection that there is; see docs/harnesses.md#hosts."
        )
    return guards


async def _first_working(choices: tuple[_Guards, ...]) -> tuple[_Guards, str]:
    """The first choice that works, or else no guards and the cause."""
    if sys.platform != "linux":
        system = "macOS" if sys.platform == "darwin" else sys.platform
        return (), f"the sandbox needs Linux, and this is {system}. Use the Dockerfile"
    causes = []
    for guards in choices:
        try:
            await _probe(guards)
            return guards, ""
        except UnavailableError as error:
            causes.append(str(error))
    return (), ", and ".join(dict.fromkeys(causes))


async def _probe(guards: _Guards) -> None:
    """Raises unless a process can confine itself, and can then read Python's files but not ours."""
    async with contextlib.aclosing(WarmProcess(("builtins",), guards)) as warm:
        run = functools.partial(warm.call, "builtins:exec", limits=Limits())
        if (result := await run(["import colorsys"])).outcome != "ok":
            raise UnavailableError(f"a confined process cannot read Python ({result.detail})")
        if guards != ("seccomp",) and (await run([f"open({__file__!r})"])).outcome == "ok":
            raise UnavailableError(f"its kernel accepts {guards[0]} but does not enforce it")


def _in_force(guards: _Guards, cause: str) -> str:
    """What `unconfined` comes to on this host. `cause` is why it has no more guards."""
    names = " and ".join(guards)
    if guards in _COMPLETE:
        return f"--unconfined is not needed here: generated code is fully confined, by {names}."
    files = "read or change your files, which may hold the answers and your keys"
    calls = "use the network, or start and signal processes"
    if not guards:
        state = f"not confined. It can {files}, and {calls}"
    elif "seccomp" in guards:
        state = f"confined only by seccomp. It cannot itself {calls}, but it can {files}"
    else:
        state = f"confined only by {names}. It cannot open your files, but it can {calls}"
    return f"Generated code is {state}. This machine offers no more: {cause}."


def _allow_descriptors(count: int) -> None:
    """Raises the limit on open files, which may be 256. A live process takes two."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))
