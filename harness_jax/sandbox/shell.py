"""A persistent shell in namespaces of its own, which may run any program."""

import asyncio
import contextlib
import dataclasses
import json
import socket
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from harness_jax.errors import Error, InputError, UnavailableError
from harness_jax.sandbox import tree
from harness_jax.sandbox.limits import ShellLimits
from harness_jax.sandbox.process import seccomp_filter, start_python
from harness_jax.sandbox.tree import Tree

VARIABLES = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": tree.HOME,
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "PYTHONHASHSEED": "0",
}
_PACKAGE = Path(__file__).resolve().parents[1]
_BOOT = """
import sys
sys.path.append(sys.argv.pop())
from harness_jax.sandbox.inside.namespaces import main
main()
"""


class FilesError(Error):
    """Files could not pass into or out of a shell's sandbox, as when they are too large."""


@dataclass(frozen=True)
class ShellResult:
    """How one command ended."""

    output: str  # Both streams, as a terminal would mix them.
    status: int | None  # None if it was stopped.
    outcome: Literal["ok", "exited", "timeout", "memory", "output"]
    folder: str  # Where the next command starts.
    restarted: bool  # The shell is gone, with its variables and jobs. The files stay.


class Shell:
    """Our handle on a confined shell. If its sandbox dies, methods raise `UnavailableError`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self._reader, self._writer = reader, writer
        self._turn = asyncio.Lock()

    async def run(self, command: str, seconds: float) -> ShellResult:
        return ShellResult(*(await self.ask(["run", command, seconds]))["result"])

    async def put(self, files: Tree) -> None:
        await self._move(["put", tree.to_json(files)])

    async def get(self, folder: str = "/") -> Tree:
        """What is under `folder`, named as if that were /. The system's folders are left out."""
        return tree.from_json((await self._move(["get", folder]))["tree"])

    async def ask(self, request: Any) -> dict[str, Any]:
        async with self._turn:
            try:
                self._writer.write(json.dumps(request).encode() + b"\n")
                return json.loads(await self._reader.readuntil())
            except (ConnectionError, asyncio.IncompleteReadError) as error:
                raise UnavailableError("a shell's sandbox died") from error
            except asyncio.CancelledError:
                self._writer.transport.abort()  # Or the next request would get this one's reply.
                raise

    async def _move(self, request: Any) -> dict[str, Any]:
        if "failure" in (reply := await self.ask(request)):
            raise FilesError(reply["failure"])
        return reply


@contextlib.asynccontextmanager
async def open_shell(
    limits: ShellLimits,
    folder: str = tree.HOME,
    variables: Mapping[str, str] | None = None,
    hidden: Sequence[Path] = (),
) -> AsyncIterator[Shell]:
    """Starts a confined shell in `folder`. When the block ends, nothing of it is left.

    `hidden` are folders that it must not see even if they lie among the system's.
    """
    order = {
        "limits": dataclasses.asdict(limits),
        "folder": folder,
        "variables": VARIABLES | dict(variables or {}),
        "hidden": [str(path.resolve()) for path in (_PACKAGE, *hidden)],
        "calls": _filter(),
    }
    control, process = start_python(_BOOT, str(_PACKAGE.parent), {})
    try:
        reader, writer = await asyncio.open_unix_connection(sock=control, limit=sys.maxsize)
        with contextlib.closing(writer):
            shell = Shell(reader, writer)
            try:
                if failure := (await shell.ask(order)).get("failure"):
                    raise _refusal(failure)
                yield shell
            finally:
                with contextlib.suppress(OSError):  # A fork of ours may hold a copy of the socket.
                    control.shutdown(socket.SHUT_RDWR)
    finally:
        await asyncio.to_thread(process.wait)


def _filter() -> str:
    if sys.platform != "linux":
        raise _refusal("it does not run Linux. Use the Dockerfile")
    try:
        return seccomp_filter(shell=True)
    except UnavailableError as error:
        raise _refusal(str(error)) from None


def _refusal(cause: str) -> InputError:
    return InputError(
        f"A shell cannot be confined on this machine: {cause}. Terminal tasks never run "
        "unconfined; see docs/harnesses.md#hosts."
    )
