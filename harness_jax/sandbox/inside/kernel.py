"""The system calls for confinement that Python has no functions for, and why hosts refuse them."""

import contextlib
import ctypes
import errno
import os
import re
import signal
from pathlib import Path

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, NO_SETUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8  # statvfs uses the same bits.
_REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x20, 0x1000, 0x4000, 0x40000

libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _PR_SET_NO_NEW_PRIVS = 1, 22, 2, 38
_CAPABILITY_HEADER = (ctypes.c_uint32 * 2)(0x20080522, 0)  # Version 3, for this process.
_NO_CAPABILITIES = (ctypes.c_uint32 * 6)()

_DOCKER_FLAGS = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined"
_UNMASK_FLAG = "--security-opt systempaths=unconfined"


class _Program(ctypes.Structure):
    _fields_ = (("instructions", ctypes.c_ushort), ("code", ctypes.c_char_p))


def unshare(namespaces: int, user: int, group: int) -> None:
    """Enters those namespaces, and a user namespace in which it goes by `user` and `group`."""
    outside = os.geteuid(), os.getegid()
    check(libc.unshare(NEW_USERS | namespaces), "unshare")
    if (setgroups := Path("/proc/self/setgroups")).exists():  # gVisor has none.
        setgroups.write_bytes(b"deny")
    Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user, outside[0]))
    Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group, outside[1]))


def mount(kind: str, target: Path, flags: int = 0, options: str = "") -> None:
    """Mounts a new file system of that kind."""
    name = kind.encode()
    status = libc.mount(name, bytes(target), name, ctypes.c_ulong(flags), options.encode())
    check(status, f"mount {kind}")


def make_mounts_private() -> None:
    """Keeps what the host mounts later out of this namespace."""
    mount("none", Path("/"), _RECURSIVE | _PRIVATE)


def bind(source: Path, target: Path) -> None:
    """Shows `source`, and all that is mounted in it, at `target`, which is made if need be."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            target.mkdir()
        else:
            target.touch()
    flags = ctypes.c_ulong(_BIND | _RECURSIVE)
    check(libc.mount(bytes(source), bytes(target), None, flags, None), f"bind {source}")


def make_read_only(folder: Path) -> None:
    """Makes each mount at or under `folder` read-only. One call for all would need Linux 5.12."""
    for point in _mount_points(folder):
        try:
            locked = os.statvfs(point).f_flag & (NO_DEVICES | NO_EXEC)
        except (FileNotFoundError, PermissionError):
            continue  # It is covered or closed, and so out of reach.
        mount("none", point, _REMOUNT | _BIND | READ_ONLY | NO_SETUID | locked)


def drop_capabilities() -> None:
    """Drops them for good: running a program brings none back."""
    check(libc.capset(_CAPABILITY_HEADER, _NO_CAPABILITIES), "capset")
    check(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs")


def die_with_parent() -> None:
    check(libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0), "prctl")


def filter_calls(code: bytes) -> None:
    """Installs a filter from `sandbox/seccomp.py`. Call `drop_capabilities` first."""
    program = ctypes.byref(_Program(len(code) // 8, code))
    check(libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0), "seccomp")


def check(status: int, call: str | None = None) -> None:
    """Raises if a call has failed. The error's `filename` is `call`."""
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), call)


def is_gvisor() -> bool:
    """Whether the kernel is gVisor, which always claims the same date of building."""
    return os.uname().version.endswith("Sun Jan 10 15:06:54 PST 2016")


def explain(error: OSError) -> str:
    """Why this host refused a step in setting up namespaces, and the remedy."""
    denied, unsharing = isinstance(error, PermissionError), error.filename == "unshare"
    if unsharing and error.errno == errno.ENOSPC:
        limits = Path("/proc/sys/user").glob("max_*_namespaces")
        names = [limit.name for limit in limits if _read(limit) == "0"] or ["max_user_namespaces"]
        settings = " ".join(f"user.{name}=15000" for name in names)
        return f"it allows no more namespaces. Run `sudo sysctl {settings}`"
    if unsharing and error.errno in (errno.EINVAL, errno.ENOSYS):
        return "its kernel was built without namespaces. Use another kernel or a virtual machine"
    if unsharing and denied and _read("/proc/sys/kernel/unprivileged_userns_clone") == "0":
        return "user namespaces are off. Run `sudo sysctl kernel.unprivileged_userns_clone=1`"
    if denied and error.filename == "mount proc" and _mount_points(Path("/proc"))[1:]:
        return (
            "parts of /proc are masked, as in a container, so the kernel refuses to mount a new "
            f"one. Start the container with {_UNMASK_FLAG}"
        )
    container = f"Start the container with {_DOCKER_FLAGS}, and for terminal tasks {_UNMASK_FLAG}"
    if unsharing and denied and "Seccomp:\t2" in _read("/proc/self/status"):
        return f"a seccomp profile, such as Docker's default, forbids user namespaces. {container}"
    profile = _read("/proc/self/attr/current")
    if denied and profile.endswith("(enforce)") and "unprivileged_userns" not in profile:
        return f"the AppArmor profile {profile.split()[0]} forbids mounts. {container}"
    if denied and _read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        return (
            "AppArmor restricts user namespaces, as it does from Ubuntu 24.04 on. Run "
            "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
        )
    return f"namespaces could not be set up ({error})" if error.errno else str(error)


def _mount_points(folder: Path) -> list[Path]:
    """The mount points at or under `folder`. The kernel writes a space in one as \\040."""
    lines = Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]
    fields = (line.split(b" ")[4] for line in lines)
    names = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), f) for f in fields)
    prefix = bytes(folder) + b"/"
    return [Path(os.fsdecode(name)) for name in names if (name + b"/").startswith(prefix)]


def _read(path: str | Path) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text().strip()
    return ""
