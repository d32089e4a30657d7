"""Runs async work on a thread of its own, and keeps a harness's resources open between calls."""

import asyncio
import contextlib
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from harness_jax.errors import InputError, UnavailableError

T = TypeVar("T")
R = TypeVar("R")


class Background(Generic[T]):
    """Runs `work` on an event loop in a thread of its own, which never holds up an exit."""

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_DaemonThreads())
        self._task = self.loop.create_task(work)
        self._ended = threading.Event()  # After a Ctrl-C, `join` takes a live thread for dead.
        self._thread = threading.Thread(target=self._run, name="harness-jax", daemon=True)
        self._thread.start()

    def result(self) -> T:
        """Waits for the result. On Ctrl-C, the work is cancelled and has cleaned up first."""
        try:
            self._ended.wait()
        except BaseException:
            self.cancel()
            self.wait()
            raise
        return self._task.result()

    def cancel(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended already.
            self.loop.call_soon_threadsafe(self._task.cancel)

    def wait(self) -> None:
        if threading.current_thread() is not self._thread:
            self._ended.wait()
            self._thread.join()

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
                runner.run(asyncio.wait([self._task]))
        finally:
            self._ended.set()


class _DaemonThreads(ThreadPoolExecutor):
    """A thread for each job. A pool would make slow solvers queue, hold up an exit for them, and
    refuse work once the main thread has ended, though a server's threads go on.
    """

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:  # An event loop can pass on only ordinary ones.
                ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
                future.set_exception(error if ordinary else RuntimeError(repr(error)))

        threading.Thread(target=work, daemon=True).start()
        return future


class Service(Generic[R]):
    """Keeps resources open between calls from any thread. Each process opens its own."""

    _background: Background[None] | None  # It starts with the process's first call.

    def __init__(self, opener: Callable[[], contextlib.AbstractAsyncContextManager[R]]) -> None:
        self._opener, self._closed = opener, False
        self._start_afresh()
        _services.add(self)
        try:
            self.call(lambda _: asyncio.sleep(0))  # What is wrong shows now, not in service.
        except BaseException:
            self.close()
            raise

    def submit(self, work: Callable[[R], Awaitable[T]]) -> Future[T]:
        with self._lock:
            if self._closed:
                raise InputError("This harness is closed. Load it again.")
            self._background = self._background or Background(self._hold())
            return asyncio.run_coroutine_threadsafe(self._do(work), self._background.loop)

    def call(self, work: Callable[[R], Awaitable[T]]) -> T:
        future = self.submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # On Ctrl-C.

    def close(self, *, wait: bool = True) -> None:
        with self._lock:
            background, self._background, self._closed = self._background, None, True
        if background:
            background.cancel()
            if wait:
                background.wait()

    def _start_afresh(self) -> None:
        """Sets all that belongs to one process."""
        self._lock, self._opening = threading.Lock(), asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()
        self._background = None
        self._resources: R | None = None
        self._calls: set[asyncio.Task[Any]] = set()

    async def _do(self, work: Callable[[R], Awaitable[T]]) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._calls.add(task)
        try:
            async with self._opening:
                if self._resources is None:
                    self._resources = await self._stack.enter_async_context(self._opener())
            return await work(self._resources)
        except asyncio.CancelledError:
            if self._closed:
                raise UnavailableError("The harness was closed during this call.") from None
            raise
        finally:
            self._calls.remove(task)

    async def _hold(self) -> None:
        """Waits to be cancelled, and then ends the calls under way and closes the resources."""
        async with self._stack:
            try:
                await asyncio.Event().wait()
            finally:
                for call in self._calls:
                    call.cancel()
                await asyncio.gather(*self._calls, return_exceptions=True)
                self._resources = None


_services: weakref.WeakSet[Service[Any]] = weakref.WeakSet()
_inherited: list[object] = []  # Kept from the collector: their descriptors are the parent's.


def _after_fork() -> None:
    for service in _services:
        _inherited.append(vars(service).copy())
        service._start_afresh()


os.register_at_fork(after_in_child=_after_fork)
