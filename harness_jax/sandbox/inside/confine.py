"""The steps by which a fork gives up its rights, for good. Linux only."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

from harness_jax.sandbox.inside import syscalls
from harness_jax.sandbox.inside.files import FileRules
from harness_jax.sandbox.limits import MAX_FILES, Limits

_libc = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 1, 22, 2
_CAPABILITY_HEADER = (ctypes.c_uint32 * 2)(0x20080522, 0)  # Version 3, for this process.
_NO_CAPABILITIES = (ctypes.c_uint32 * 6)()


class _Program(ctypes.Structure):
    _fields_ = (("instructions", ctypes.c_ushort), ("code", ctypes.c_char_p))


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
        code = syscalls.compile_filter()
        self._filter = _Program(len(code) // 8, code)

    def __call__(self, folder: Path, limits: Limits) -> None:
        with contextlib.suppress(OSError):  # Containers and some distributions forbid it.
            _mount_private_disk(folder, limits)
        _check(_libc.capset(_CAPABILITY_HEADER, _NO_CAPABILITIES))
        _check(_libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))
        self._files.enforce(folder)
        _check(_libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(self._filter), 0, 0))


def _mount_private_disk(folder: Path, limits: Limits) -> None:
    """With this the kernel bounds the folder exactly. Without, only `Usage` does, once a tick."""
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
    Path("/proc/self/setgroups").write_bytes(b"deny")
    Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user, user))
    Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group, group))
    options = b"size=%dm,nr_inodes=%d" % (limits.disk_mb, MAX_FILES + 1)
    _check(_libc.mount(b"scratch", bytes(folder), b"tmpfs", 0, options))


def _check(status: int) -> None:
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
