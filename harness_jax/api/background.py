"""An event loop on a thread of its own, so that it does not matter whether the caller has one."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Background(Generic[T]):
    """Starts `work` at once. The loop ends with it, and never keeps the process from exiting."""

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_DaemonThreads())
        self._task = self.loop.create_task(work)
        self._ended = threading.Event()  # After a Ctrl-C, `join` takes a live thread for dead.
        self._thread = threading.Thread(target=self._run, name="harness-jax", daemon=True)
        self._thread.start()

    def result(self) -> T:
        """On Ctrl-C the work is cancelled, and has cleaned up before the caller hears of it."""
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
            except (SystemExit, StopIteration) as error:  # An event loop cannot pass these on.
                future.set_exception(RuntimeError(repr(error)))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future
