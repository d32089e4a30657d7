"""The warm process, and the forks in which it runs jobs.

It imports once, and then forks, kills and cleans up until the control socket closes. A socket
closes however its owner dies, so a `kill -9` of the trainer leaves nothing behind.
"""

import collections
import contextlib
import functools
import gc
import importlib
import importlib.util
import itertools
import json
import math
import os
import queue
import resource
import selectors
import signal
import site
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from harness_jax.errors import UnavailableError
from harness_jax.sandbox import wire
from harness_jax.sandbox.inside import script
from harness_jax.sandbox.limits import MAX_OPEN_FILES, Guard, Limits, lower_limit, remove

_FOR_EVERYONE = ("numpy", "sympy", "mpmath")

_RESERVE = 4 << 20  # Bytes of memory kept back, to be able to say that the rest ran out.


def main(
    stdlib: list[str],
    modules: list[str],
    folder: str,
    guards: list[Guard],
    calls: str,
    private: list[str],
) -> None:
    """Runs the warm process. Standard input is the control socket.

    `calls` is the seccomp filter. `private` are folders that forks must not read, even if they lie
    among Python's own.
    """
    control, root = socket.socket(fileno=0), Path(folder)
    os.environ.pop("LD_LIBRARY_PATH", None)
    os.umask(0o077)
    site.setquit()  # Generated code expects `exit` to exist.
    try:
        root.mkdir()
        script.remember_paths()
        if guards:  # This module imports only on Linux, and must not count as preloaded.
            from harness_jax.sandbox.inside.confine import Confinement, Paths, enter_namespaces
        if "namespaces" in guards:
            enter_namespaces()
        packages, confine = _preload(modules), None
        if guards:
            paths = Paths(stdlib, packages, root, private)
            confine = Confinement(guards, bytes.fromhex(calls), paths)
        _restrict_imports(stdlib, packages)
        server = _Server(control, root, functools.partial(_run_child, confine=confine))
        gc.freeze()  # Or a fork's first collection would copy every page.
    except UnavailableError as error:
        _tell(control, str(error))
    except Exception as error:
        _tell(control, "".join(traceback.format_exception_only(error)).strip())
    else:
        _tell(control, None)
        server.serve()
    finally:
        remove(root)
        os._exit(0)  # Finalising the imported modules would only keep the trainer waiting.


def _preload(modules: Sequence[str]) -> dict[str, ModuleSpec]:
    """Imports `modules`, and returns the third-party packages that forks may go on to use."""
    before = set(sys.modules)
    for module in modules:
        importlib.import_module(module)
    names = {name for name in sys.modules.keys() - before if "." not in name}
    specs = {name: getattr(sys.modules[name], "__spec__", None) for name in names}
    specs |= {name: importlib.util.find_spec(name) for name in _FOR_EVERYONE}
    return {
        name: spec for name, spec in specs.items() if spec and name not in sys.stdlib_module_names
    }


def _restrict_imports(stdlib: Sequence[str], packages: Mapping[str, ModuleSpec]) -> None:
    """Finds `packages` without listing site-packages, which forks may not do."""

    class Finder:
        @staticmethod
        def find_spec(name: str, *_: object) -> ModuleSpec | None:
            return packages.get(name)

    sys.path[:] = stdlib
    sys.meta_path.append(Finder)  # type: ignore[arg-type]


class _Server:
    def __init__(self, control: socket.socket, root: Path, run: Callable[[Path], None]):
        self._control, self._run = control, run
        self._folders = (root / str(number) for number in itertools.count())
        self._children: dict[int, tuple[socket.socket, Path]] = {}
        self._deaths, self._signals = socket.socketpair()
        self._signals.setblocking(False)
        signal.set_wakeup_fd(self._signals.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinds, and so cleans up.
        self._selector = selectors.DefaultSelector()
        self._selector.register(control, selectors.EVENT_READ)
        self._selector.register(self._deaths, selectors.EVENT_READ)

    def serve(self) -> None:
        try:
            while True:
                for key, _ in self._selector.select():
                    if key.fileobj is self._control:
                        request, descriptors, _, _ = socket.recv_fds(self._control, 1, 2)
                        if not request:
                            return
                        self._fork(*descriptors)
                    elif key.fileobj is self._deaths:
                        self._deaths.recv(4096)
                        self._reap(os.WNOHANG)
                    elif key.data in self._children:  # The trainer has hung up a lifeline.
                        self._selector.unregister(key.fileobj)
                        _kill_group(key.data)
        finally:
            for pid in self._children:
                _kill_group(pid)
            self._reap(0)

    def _fork(self, channel: int, lifeline_descriptor: int) -> None:
        folder = next(self._folders)
        folder.mkdir()
        lifeline = socket.socket(fileno=lifeline_descriptor)
        pid = os.fork()
        if pid == 0:
            try:
                lifeline.close()
                self._disown(channel)
                self._run(folder)
            finally:
                os._exit(1)
        os.setpgid(pid, pid)
        os.close(channel)
        self._children[pid] = lifeline, folder
        self._selector.register(lifeline, selectors.EVENT_READ, pid)
        _tell(lifeline, {"pid": pid, "folder": str(folder)})

    def _disown(self, channel: int) -> None:
        """In a fork: lets go of all that leads to the trainer or to other forks, but `channel`."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._selector.close()
        for end in (self._deaths, self._signals, *(end for end, _ in self._children.values())):
            end.close()
        os.dup2(channel, self._control.detach())
        os.close(channel)

    def _reap(self, options: int) -> None:
        while self._children:
            pid, status, used = os.wait4(-1, options)
            if pid == 0:
                return
            lifeline, folder = self._children.pop(pid)
            _kill_group(pid)  # An unconfined process may have left children.
            remove(folder)
            with contextlib.suppress(KeyError):
                self._selector.unregister(lifeline)
            with lifeline:
                code, seconds = os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime
                _tell(lifeline, {"status": code, "cpu_seconds": seconds})


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _tell(trainer: socket.socket, message: Any) -> None:
    with contextlib.suppress(ConnectionError):
        trainer.sendall(wire.encode(message))


def _run_child(folder: Path, confine: Callable[[Path, Limits], Path] | None) -> None:
    """In a fork: confines it, and runs one job. Standard input is the channel to the trainer."""
    channel = _Channel(os.dup(0))
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(null)
    limits = Limits(**channel.receive())
    try:
        _set_limits(limits)
        if confine:
            folder = confine(folder, limits)
        _enter_folder(folder)
    except OSError as error:
        channel.send(f"a process could not confine itself ({error})")
        return
    channel.send(None)

    job = channel.receive()
    module, _, name = job["function"].partition(":")
    args = [channel.ask, *job["args"]] if job["served"] else job["args"]
    reserve = bytes(_RESERVE)
    try:
        channel.send(["ok", getattr(sys.modules[module], name)(*args)])
    except BaseException as error:
        del reserve
        if isinstance(error, MemoryError):
            channel.send(["memory", f"needed more than {limits.memory_mb} MB of memory"])
        else:
            channel.send(["error", script.describe(error)])
    threading.Event().wait()  # The trainer reads our counters, which go when we do.


class _Channel:
    """A fork's end of the channel, which its threads share."""

    def __init__(self, descriptor: int):
        self._incoming = os.fdopen(descriptor, "rb", closefd=False)
        self._outgoing = os.fdopen(descriptor, "wb", closefd=False)
        self._outbox: collections.deque[bytes] = collections.deque()
        self._sending = threading.Lock()
        self._numbers = itertools.count()
        self._replies: dict[int, queue.SimpleQueue[Any]] = {}
        self._listener: threading.Thread | None = None

    def receive(self) -> Any:
        return json.loads(self._incoming.readline().decode())

    def send(self, message: Any) -> None:
        self._outbox.append(wire.encode(message))  # A lock alone would not keep threads in order.
        with self._sending:
            while self._outbox:
                self._outgoing.write(self._outbox.popleft())
            self._outgoing.flush()

    def ask(self, request: Any) -> Any:
        """Blocks the calling thread, and no other, until the trainer replies."""
        number = next(self._numbers)
        reply = self._replies[number] = queue.SimpleQueue()
        self.send(["ask", number, request])
        with self._sending:
            if self._listener is None:
                listener = threading.Thread(target=self._deliver_replies, daemon=True)
                listener.start()
                self._listener = listener
        return reply.get()

    def _deliver_replies(self) -> None:
        while True:
            number, reply = self.receive()
            self._replies.pop(number).put(reply)


def _set_limits(limits: Limits) -> None:
    lower_limit(resource.RLIMIT_CORE, 0)
    lower_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    lower_limit(resource.RLIMIT_FSIZE, limits.disk_mb << 20)
    lower_limit(resource.RLIMIT_CPU, math.ceil(limits.seconds) + 1)  # If the trainer stalls.
    if sys.platform == "linux":
        pages = int(Path("/proc/self/statm").read_bytes().split()[0])
        held = pages * resource.getpagesize() + _RESERVE
        lower_limit(resource.RLIMIT_AS, held + (limits.memory_mb << 20))


def _enter_folder(folder: Path) -> None:
    os.chdir(folder)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    script.hide(str(folder), ".")
    sys.dont_write_bytecode = True
    threading.stack_size(2 << 20)  # Stacks count as memory, and the default is 8 MB.
    sys.setswitchinterval(0.05)  # Threads then take turns where they block, so in a steady order.
