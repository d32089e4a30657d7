"""The seccomp filters: an allow-list for a computation, and a deny-list for a shell.

The allow-list lacks, and so closes on any kernel: sockets, io_uring, signals, ptrace, new
processes, links, changes to a file's mode, owner, times or attributes, System V IPC, memfd, mounts
and keys.
"""

import errno
import fcntl
import functools
import mmap
import os
import socket
import tempfile
import termios
from collections.abc import Iterator

import pyseccomp
from pyseccomp import EQ, MASKED_EQ, NE, Arg

from harness_jax.sandbox.inside import kernel

_ALLOWED = {
    # `inside/confine.py` decides which paths these may touch.
    "files": "read readv pread64 write writev pwrite64 lseek close close_range dup dup2 dup3 "
    "ftruncate getdents64 getcwd chdir fchdir unlink unlinkat rmdir rename renameat",
    "metadata": "stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat",
    "memory": "brk munmap mremap mprotect madvise",
    "threads": "futex set_robust_list rseq sched_yield sched_getaffinity exit exit_group",
    "waiting": "pipe pipe2 poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait "
    "epoll_pwait recvfrom sendto nanosleep clock_nanosleep pause restart_syscall",
    "own signals": "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer getitimer",
    "facts": "clock_gettime clock_getres gettimeofday time times getrusage getrandom getpid gettid "
    "getppid getuid geteuid getgid getegid getcpu uname sysinfo",
}
_CLONE_THREAD = 0x10000
_CLONE_FILES = 0x400  # Threads share one table of descriptors, and so one limit on them.

_DENIED_TO_SHELL = {
    "new powers": "unshare setns",
    "the user's keys and the kernel's log": "keyctl add_key request_key syslog",
    "memory that no process is charged": "memfd_create memfd_secret shmget msgget semget mq_open",
    "large attack surfaces in the kernel": "bpf perf_event_open userfaultfd io_uring_setup",
}


@functools.cache
def compile_filter() -> bytes:
    """The allow-list as BPF."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ERRNO(errno.EPERM))
    for name in " ".join(_ALLOWED.values()).split():
        rules.add_rule(pyseccomp.ALLOW, name)
    for name, conditions in _allowed_in_part():
        rules.add_rule(pyseccomp.ALLOW, name, *conditions)
    # Its flags lie in memory, where seccomp cannot look. On ENOSYS, libc falls back on `clone`.
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
    for name in ("fsync", "fdatasync"):  # Nothing here need last, and the clock ignores disk waits.
        rules.add_rule(pyseccomp.ERRNO(0), name)
    return _export(rules)


@functools.cache
def compile_shell_filter() -> bytes:
    """The deny-list as BPF."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)  # Another architecture's calls are fatal.
    deny = pyseccomp.ERRNO(errno.EPERM)
    for name in " ".join(_DENIED_TO_SHELL.values()).split():
        rules.add_rule(deny, name)
    rules.add_rule(deny, "clone", Arg(0, MASKED_EQ, kernel.NEW_USERS, kernel.NEW_USERS))
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")  # libc falls back on `clone`.
    for name in ("socket", "socketpair"):  # A network namespace does not hold every family.
        rules.add_rule(deny, name, Arg(0, NE, socket.AF_UNIX))
    rules.add_rule(deny, "prlimit64", Arg(0, NE, 0))  # Or it could starve the first process.
    return _export(rules)


def _allowed_in_part() -> Iterator[tuple[str, list[Arg]]]:
    # Before ABI 3, Landlock lets O_TRUNC empty a file that is not being opened for writing.
    for name, flags in (("open", 1), ("openat", 2)):
        yield name, [Arg(flags, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, os.O_RDONLY)]
        yield name, [Arg(flags, MASKED_EQ, os.O_ACCMODE, os.O_WRONLY)]
        yield name, [Arg(flags, MASKED_EQ, os.O_ACCMODE, os.O_RDWR)]
    # A folder that its owner cannot list could be neither counted nor removed.
    for name, mode in (("mkdir", 1), ("mkdirat", 2)):
        yield name, [Arg(mode, MASKED_EQ, 0o700, 0o700)]
    # Shared pages outlive their mapping, and reach files uncounted: a way round both bounds.
    yield "mmap", [Arg(3, MASKED_EQ, mmap.MAP_SHARED, 0)]
    yield "clone", [Arg(0, MASKED_EQ, _CLONE_THREAD | _CLONE_FILES, _CLONE_THREAD | _CLONE_FILES)]
    # Only to read: a lower CPU limit would bring a SIGKILL, which we take for a fault of ours.
    yield "prlimit64", [Arg(0, EQ, 0), Arg(2, EQ, 0)]
    # asyncio wakes itself through such a pair. It leads nowhere and cannot be redirected.
    yield "socketpair", [Arg(0, EQ, socket.AF_UNIX), Arg(1, MASKED_EQ, 0xF, socket.SOCK_STREAM)]
    # Not F_SETOWN or FIOSETOWN, for instance, which would have the kernel signal another process.
    for command in ("DUPFD", "DUPFD_CLOEXEC", "GETFD", "SETFD", "GETFL", "SETFL"):
        yield "fcntl", [Arg(1, EQ, getattr(fcntl, f"F_{command}"))]
    for request in (termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX):
        yield "ioctl", [Arg(1, EQ, request)]


def _export(rules: pyseccomp.SyscallFilter) -> bytes:
    with tempfile.TemporaryFile() as file:  # conda's Python has no `os.memfd_create`.
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
