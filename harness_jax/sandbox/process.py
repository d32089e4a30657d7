"""Our side of one confined process: hand it a job, answer its requests, and hold it to its limits.

Two sockets lead to it. The *channel* ends in the process, so nothing on it can be trusted.
The *lifeline* ends in the warm process, which kills it when we hang up, and tells how it ended.
"""

import asyncio
import contextlib
import dataclasses
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from harness_jax.errors import UnavailableError
from harness_jax.sandbox import wire
from harness_jax.sandbox.limits import MAX_THREADS, TICK, Limits, Usage

Serve = Callable[[Any], Awaitable[Any]]


@dataclass(frozen=True)
class Result:
    """How a confined call ended."""

    outcome: Literal["ok", "error", "timeout", "memory"]
    value: Any = None  # What the function returned, if the outcome is "ok".
    detail: str = ""  # Otherwise, the cause.


class Process:
    """One forked process, which runs one job."""

    def __init__(self, channel: socket.socket, lifeline: socket.socket, pid: int, folder: Path):
        self._channel, self._lifeline = channel, lifeline
        self._pid, self._folder = pid, folder
        self._ending = asyncio.create_task(self._read_ending())
        self._requests: set[asyncio.Task[None]] = set()
        self._served = False  # Whether it has waited for us since the last tick.

    @classmethod
    async def fork(cls, control: socket.socket) -> Self:
        """Has the warm process behind `control` fork. `ConnectionError` says that it is dead."""
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            channel, lifeline = (_socket_pair(ours, theirs) for _ in range(2))
            socket.send_fds(control, [b"f"], [channel[1].fileno(), lifeline[1].fileno()])
            # macOS may lose a socket that is closed on its way, so theirs stay open until then.
            if (born := await _read_birth(lifeline[0], control)) is None:
                raise ConnectionError
            ours.pop_all()
        return cls(channel[0], lifeline[0], born["pid"], Path(born["folder"]))

    async def run(
        self, function: str, args: Sequence[Any], limits: Limits, serve: Serve | None
    ) -> Result:
        reader, writer = await asyncio.open_unix_connection(
            sock=self._channel, limit=limits.output_kb << 10
        )
        job = {"function": function, "args": args, "served": serve is not None}
        try:
            writer.write(wire.encode(dataclasses.asdict(limits)))
            # No untrusted code has run yet, so this line is true, and any failure is ours.
            try:
                failure = wire.decode(await reader.readline())
            except (ConnectionError, ValueError):
                failure = "a process of the sandbox died as it started"
            if failure:
                raise UnavailableError(failure)
            usage = Usage(self._pid, self._folder, limits)
            writer.write(wire.encode(job))
            async with asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(self._listen(reader, writer, limits, serve, tasks))
                result = await self._watch(listening, usage)
                for task in (listening, *self._requests):
                    task.cancel()
            return result
        except ExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__
        finally:
            writer.transport.abort()

    async def end(self) -> dict[str, Any] | None:
        """Kills the process and waits until it is gone. None if the warm process went first."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        self._channel.close()
        return await asyncio.shield(self._ending)

    async def _watch(self, listening: asyncio.Task[Result], usage: Usage) -> Result:
        while True:
            await asyncio.wait([listening], timeout=TICK)
            if not listening.done() and not self._served:
                usage.tick()
            self._served = bool(self._requests)
            # A result is checked too, or passing would depend on when we happened to look.
            if excess := usage.excess():
                return Result(excess[0], detail=excess[1])
            if listening.done():
                return listening.result()

    async def _listen(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        limits: Limits,
        serve: Serve | None,
        tasks: asyncio.TaskGroup,
    ) -> Result:
        async def answer(serve: Serve, number: int, request: Any) -> None:
            reply = await serve(request)
            if not writer.is_closing():
                writer.write(wire.encode([number, reply]))

        while True:
            try:
                message = wire.decode(await reader.readuntil())
            except (asyncio.IncompleteReadError, ConnectionError):
                return _cause_of_death(await asyncio.shield(self._ending), limits)
            except asyncio.LimitOverrunError:
                return Result("error", detail=f"sent more than {limits.output_kb} KB at once")
            except ValueError:
                message = None
            match message:
                case ["ok", value]:
                    return Result("ok", value)
                case ["error" | "memory" as outcome, str(detail)]:
                    return Result(outcome, detail=detail[:2000])
                case ["ask", int(number), request] if serve and len(self._requests) < MAX_THREADS:
                    self._served = True
                    task = tasks.create_task(answer(serve, number, request))
                    self._requests.add(task)
                    task.add_done_callback(self._requests.discard)
                case _:
                    return Result("error", detail="wrote to the sandbox's own pipe")

    async def _read_ending(self) -> dict[str, Any] | None:
        with self._lifeline:
            ending = await _read_line(self._lifeline)
        if ending is None:  # A confined process dies with the warm one; an unconfined one does not.
            with contextlib.suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
        return ending


def start_python(
    code: str, argument: str, variables: Mapping[str, str]
) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """A fresh interpreter that runs `code`, and the socket that is its standard input.

    A fork would inherit the gold answers and the user's secrets. This gets only `variables`.
    """
    # Some interpreters cannot find their own libpython without this.
    loader = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    try:
        control, theirs = socket.socketpair()
        with theirs:
            return control, subprocess.Popen(
                [sys.executable, "-S", "-P", "-Xutf8", "-c", code, argument],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={**variables, **loader},
                start_new_session=True,  # What kills our group must leave it to clean up.
            )
    except OSError as error:
        raise UnavailableError(f"the sandbox cannot start a process ({error})") from error


def seccomp_filter(*, shell: bool = False) -> str:
    """The filter of a computation or a shell, in hexadecimal. No sandbox then loads libseccomp."""
    try:
        from harness_jax.sandbox import seccomp
    except (ImportError, OSError, RuntimeError) as error:
        remedy = "Install libseccomp2 (on RHEL, libseccomp)"
        raise UnavailableError(f"it has no libseccomp. {remedy}") from error
    try:
        return (seccomp.compile_shell_filter() if shell else seccomp.compile_filter()).hex()
    except Exception as error:  # libseccomp may not know a system call, or lack a temporary file.
        cause = f"{type(error).__name__}: {error}"
        raise UnavailableError(f"it cannot build a filter with libseccomp ({cause})") from error


def _cause_of_death(ending: dict[str, Any] | None, limits: Limits) -> Result:
    if ending is None:
        raise UnavailableError("the sandbox's warm process died")
    if ending["cpu_seconds"] > limits.seconds:
        return Result("timeout", detail=limits.timeout_detail)
    if ending["status"] == -signal.SIGKILL:  # A confined process cannot send this, even to itself.
        raise UnavailableError("a process of the sandbox was killed from outside")
    if ending["status"] < 0:
        return Result("error", detail=f"crashed ({signal.strsignal(-ending['status'])})")
    return Result("error", detail=f"exited with status {ending['status']} and no result")


def _socket_pair(
    ours: contextlib.ExitStack, theirs: contextlib.ExitStack
) -> tuple[socket.socket, socket.socket]:
    near, far = socket.socketpair()
    near.setblocking(False)
    return ours.enter_context(near), theirs.enter_context(far)


async def _read_birth(lifeline: socket.socket, control: socket.socket) -> Any:
    """The new process's id and folder, or None if the warm process died.

    While we hold both ends of the lifeline, only `control` shows that death.
    """
    reading = asyncio.create_task(_read_line(lifeline))
    try:
        while not (await asyncio.wait([reading], timeout=TICK))[0]:
            with contextlib.suppress(BlockingIOError):
                if not control.recv(1, socket.MSG_PEEK):
                    return None
        return reading.result()
    finally:
        if reading.cancel():
            await asyncio.wait([reading])  # It must let go of the socket before that is closed.


async def _read_line(lifeline: socket.socket) -> Any:
    try:
        return wire.decode(await asyncio.get_running_loop().sock_recv(lifeline, 4096))
    except (ConnectionError, ValueError):
        return None
