"""Runs a reviewed harness in the caller's own process, with none of the sandbox's protection."""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness_jax.errors import InputError
from harness_jax.harness import inside
from harness_jax.harness.entry import Entry
from harness_jax.sandbox.process import Result, Serve


class InProcess:
    """The harness is loaded once, and each trial is a call of it on a thread."""

    def __init__(self, source: str, entry: Entry, threads: int) -> None:
        self._module = f"harness_{id(self):x}"
        try:
            self._function = inside.load(source, entry, self._module)
        except Exception as error:
            raise InputError(f"The harness does not load: {error!r}") from error
        self._entry, self._threads = entry, ThreadPoolExecutor(threads, "harness")

    async def trial(self, question: str, serve: Serve) -> Result:
        """As in the sandbox, an error of `serve` ends the trial, whatever the harness catches."""
        loop = asyncio.get_running_loop()
        faults: list[BaseException] = []

        def run() -> Result:
            own = threading.current_thread()

            def ask(request: Any) -> Any:
                request["threaded"] = threading.current_thread() is not own
                if not faults:
                    try:
                        return asyncio.run_coroutine_threadsafe(served(request), loop).result()
                    except BaseException as error:
                        faults.append(error)
                raise faults[0]

            return _result(inside.answer, self._function, ask, self._entry, question)

        async def served(request: Any) -> Any:
            return await serve(request)

        try:
            result = await loop.run_in_executor(self._threads, run)
        except asyncio.CancelledError as error:
            faults.append(error)  # The thread ends at its next request.
            raise
        if faults:
            raise faults[0]
        return result

    async def fit(self, name: str, rows: list[tuple[str, str]]) -> Result:
        """Runs here too, so that it hashes strings as the trials do."""

        def run() -> str:
            return inside.fitted(getattr(sys.modules[self._module], name), rows)

        return await asyncio.to_thread(_result, run)  # The trials' threads may all wait for it.

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _result(function: Callable[..., str], *arguments: Any) -> Result:
    try:
        return Result("ok", function(*arguments))
    except Exception as error:
        return Result("error", detail=f"{type(error).__name__}: {error}")
