"""The steps by which a fork gives up its rights, for good. Linux only."""

import contextlib
import multiprocessing.context
import os
import threading
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

from harness_jax.sandbox.inside import kernel, syscalls
from harness_jax.sandbox.inside.files import FileRules
from harness_jax.sandbox.limits import MAX_FILES, Limits


class Confinement:
    """Built once, in the warm process, so that a fork has little left to do."""

    def __init__(
        self,
        stdlib: Sequence[str],
        packages: Mapping[str, ModuleSpec],
        root: Path,
        max_landlock_abi: int | None,
    ):
        self._files = FileRules(stdlib, packages, root, max_landlock_abi)
        self._filter = syscalls.compile_filter()
        # `ThreadPool` takes a lock between processes, which needs shared memory. A fork can start
        # no process, so a lock between threads does the same job.
        multiprocessing.context.BaseContext.Lock = lambda _: threading.Lock()  # type: ignore

    def __call__(self, folder: Path, limits: Limits) -> None:
        with contextlib.suppress(OSError):  # Containers and some distributions forbid it.
            _mount_private_disk(folder, limits)
        kernel.drop_capabilities()
        kernel.die_with_parent()
        self._files.enforce(folder)
        kernel.filter_calls(self._filter)


def _mount_private_disk(folder: Path, limits: Limits) -> None:
    """With this the kernel bounds the folder exactly. Without, only `Usage` does, once a tick."""
    kernel.unshare(kernel.NEW_MOUNTS, os.geteuid(), os.getegid())
    options = b"size=%dm,nr_inodes=%d" % (limits.disk_mb, MAX_FILES + 1)
    kernel.check(kernel.libc.mount(b"scratch", bytes(folder), b"tmpfs", 0, options))
