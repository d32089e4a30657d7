"""Ctrl-C and SIGTERM for a command that has paid requests under way."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def patient_interrupt() -> Iterator[None]:
    """The first signal cancels the work, which stores the replies under way. A second ends it."""
    if threading.current_thread() is not threading.main_thread():  # No other may hear signals.
        yield
        return
    task, loop, process = asyncio.current_task(), asyncio.get_running_loop(), os.getpid()
    assert task is not None

    def restore() -> None:
        for number, handler in impatient.items():
            signal.signal(number, handler)

    def cancel(number: int, _: object) -> None:
        restore()
        if os.getpid() == process:
            loop.call_soon_threadsafe(task.cancel)
        else:  # A user's tool may fork workers, and end them by a signal.
            signal.raise_signal(number)

    impatient = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in impatient:
        signal.signal(number, cancel)
    try:
        yield
    except asyncio.CancelledError:
        if signal.getsignal(signal.SIGINT) is cancel:
            raise
        raise KeyboardInterrupt from None
    finally:
        restore()
