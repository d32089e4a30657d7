"""The door to the sandbox: call a function in a fresh confined process."""

import asyncio
import resource
import sys
from typing import Any, Self

from harness_jax.errors import InputError, UnavailableError
from harness_jax.sandbox.limits import Limits
from harness_jax.sandbox.process import Result, Serve
from harness_jax.sandbox.warm import WarmProcess

__all__ = ["Limits", "Result", "Sandbox"]

_MAX_BRIEF = 32  # These only compute, so more of them would add memory and no speed.


class Sandbox:
    """Use as `async with Sandbox() as sandbox`. Nothing that it started outlives the block.

    `max_landlock_abi` makes the kernel look older than it is, to test what seccomp must cover.
    """

    def __init__(
        self, *, max_live: int = 128, unconfined: bool = False, max_landlock_abi: int | None = None
    ):
        if max_live < 1:
            raise InputError(f"max_live is {max_live}, so no trial could run. Make it 1 or more.")
        self.max_live, self._unconfined = max_live, unconfined
        self._max_landlock_abi = max_landlock_abi
        self._warm: dict[tuple[str, ...], WarmProcess] = {}
        # A served process may wait for a brief one, so they must not queue for the same slots.
        self._served_slots = asyncio.Semaphore(max_live)
        self._brief_slots = asyncio.Semaphore(min(max_live, _MAX_BRIEF))

    async def __aenter__(self) -> Self:
        _allow_descriptors(2 * (self.max_live + _MAX_BRIEF) + 512)
        if self._unconfined:
            return self
        try:
            if sys.platform != "linux":
                system = "macOS" if sys.platform == "darwin" else sys.platform
                raise UnavailableError(f"the sandbox needs Linux, and this is {system}")
            result = await self.call("builtins:exec", "import colorsys")
            if result.outcome != "ok":
                raise UnavailableError(f"a confined process cannot read Python ({result.detail})")
        except UnavailableError as error:
            raise InputError(
                f"Generated code cannot be confined on this machine: {error}. "
                "Pass --unconfined to let it run with all your rights."
            ) from error
        finally:
            await self._close()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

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
            async with warm.fork() as process:
                return await process.run(function, args, limits, serve)

    async def _warm_process(self, modules: tuple[str, ...]) -> WarmProcess:
        warm = previous = self._warm.get(modules)
        if warm is None or warm.dead:
            warm = WarmProcess(modules, self._unconfined, self._max_landlock_abi)
            self._warm[modules] = warm
            if previous:
                await previous.close()
        return warm

    async def _close(self) -> None:
        closing, self._warm = self._warm.values(), {}
        await asyncio.gather(*(warm.close() for warm in closing))


def _allow_descriptors(count: int) -> None:
    """A live process takes two of ours, and the usual allowance is as low as 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))
