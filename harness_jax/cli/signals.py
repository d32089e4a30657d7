"""How a command's process ends: on Ctrl-C, on SIGTERM, and together with other hosts."""

import asyncio
import contextlib
import os
import re
import signal
import threading
import traceback
from collections.abc import Iterator
from typing import NoReturn

from harness_jax.errors import InputError, UnavailableError
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.runs import stopping
from harness_jax.settings import HostSettings


@contextlib.contextmanager
def patient_interrupt(paid: bool) -> Iterator[None]:
    """If `paid`, a first signal cancels the work, which stores its replies. A second ends it."""
    # Only the main thread may hear signals.
    if not paid or threading.current_thread() is not threading.main_thread():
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


@contextlib.contextmanager
def joined(settings: HostSettings) -> Iterator[Hosts]:
    """Joins the command's other hosts, if it has any, and sees that all of them end together.

    Input is checked inside the block, so that every host hears of one host's mistake.
    """
    _check(settings)
    if settings.count > 1 or settings.detect != "off":
        with _in_a_pod(settings) as pod:
            yield pod
    else:
        with stopping.gracefully(stopping.stop, signal.SIGTERM):
            yield ONE_HOST


@contextlib.contextmanager
def _in_a_pod(settings: HostSettings) -> Iterator[Hosts]:
    from harness_jax.pod import Ending, Pod  # JAX, which one host may do without.

    try:
        pod, finished = Pod(settings), threading.Event()
    except (RuntimeError, ValueError) as error:
        raise UnavailableError(f"The hosts could not be joined: {error!s:.300}") from None

    def end(message: str, status: int) -> NoReturn:
        pod.announce(Ending(message, status, pod.rank))
        stopping.stop(message, status)

    def interrupt(message: str, _: int) -> NoReturn:
        end(message, settings.interrupted_status)

    def watch() -> None:
        if ending := pod.watch(finished):
            who = "" if ending.host is None else f"{pod.name(ending.host)} ended the run: "
            stopping.stop(who + ending.message, ending.status)

    watcher = threading.Thread(target=watch, name="hosts", daemon=True)
    with _stdout_to_stderr(), stopping.gracefully(interrupt, signal.SIGTERM, signal.SIGINT):
        stopping.before_exit(pod.leave)
        watcher.start()
        try:
            yield pod
            pod.barrier()
        except (InputError, UnavailableError, FloatingPointError, OSError) as error:
            end(str(error), 2 if isinstance(error, InputError) else 1)
        except BaseException as error:
            traceback.print_exc()
            end(repr(error), 1)
        finished.set()
        watcher.join()


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Gloo and NCCL print from C++, and stdout is for the command's result."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _check(settings: HostSettings) -> None:
    if settings.detect != "off" and (settings.count > 1 or settings.rank):
        raise InputError("Give either --detect_hosts, or --host_count and --host_rank.")
    if settings.rank >= settings.count:
        raise InputError(
            f"--host_rank is {settings.rank}, and must be below --host_count={settings.count}."
        )
    address = re.fullmatch(r"\S+:(\d{1,5})", settings.coordinator)
    has_port = address and 0 < int(address[1]) < 2**16
    if (settings.count > 1 or settings.coordinator) and not has_port:
        raise InputError("Several hosts need --coordinator=HOST:PORT, a free port of host 0.")
    if settings.coordinator and settings.count == 1 and settings.detect == "off":
        raise InputError("--coordinator is for several hosts. Add --host_count and --host_rank.")
