"""Every guarantee on every kind of machine, beside a control in which the same act succeeds.

The acts aim only at files, processes and loopback servers that the tests made.
"""

import contextlib
import dataclasses
import itertools
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import harness_jax
from tests.sandbox.machine import AS_USER, DOCKER, NO_LANDLOCK, Host, has_landlock, play, works

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux confines."),
]

PRELUDE = """
import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def check(status):
    if status == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return status
"""
DENIED = {
    "read a user's file": "open(SECRET).read()",
    "list a user's folder": "os.listdir(os.path.dirname(SECRET))",
    "read the checkout": "open(CHECKOUT).read()",
    "read another package": "open(PACKAGE).read()",
    "read a package inside the standard library": "open(NESTED).read()",
    "read a working directory inside it": "open(WORK).read()",
    "read a file by climbing": "open('../' * 20 + SECRET).read()",
    "read its own /proc": "open('/proc/self/mountinfo').read()",
    "read another process's environment": "open(f'/proc/{PID}/environ').read()",
    "list the other scratch folders": "os.listdir('..')",
    "write beside its scratch folder": "open('../escaped', 'w')",
    "create a file": "open(SECRET + '.new', 'w')",
    "append to a file": "open(VICTIM, 'a')",
    "append to a readable file": "open(READABLE, 'a')",
    "add to the standard library": "open(READABLE + '.new', 'w')",
    "truncate by name": "os.truncate(VICTIM, 0)",
    "truncate by opening for nothing": "os.open(VICTIM, os.O_ACCMODE | os.O_TRUNC)",
    "truncate a readable file": "os.open(READABLE, os.O_RDONLY | os.O_TRUNC)",
    "change a mode": "os.chmod(VICTIM, 0o600)",
    "change a readable file's mode": "os.fchmod(os.open(READABLE, os.O_RDONLY), 0o600)",
    "change an owner": "os.chown(VICTIM, -1, -1)",
    "change a time": "os.utime(VICTIM, (0, 0))",
    "set an attribute": "os.setxattr(VICTIM, 'user.mark', b'1')",
    "link to a file": "os.symlink(SECRET, 'link')",
    "remove a file": "os.unlink(VICTIM)",
    "connect": "socket.create_connection(('127.0.0.1', PORT))",
    "send a datagram": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('127.0.0.1', PORT))",
    "open a local socket": "socket.socket(socket.AF_UNIX)",
    "open a redirectable pair": "socket.socketpair(type=socket.SOCK_DGRAM)",
    "set up io_uring": "check(libc.syscall(425, 1, ctypes.create_string_buffer(120)))",
    "signal": "os.kill(PID, signal.SIGCONT)",
    "signal by descriptor": "signal.pidfd_send_signal(os.pidfd_open(PID), signal.SIGCONT)",
    "signal through a pipe": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, PID)",
    "trace": "check(libc.ptrace(0x4206, PID, 0, 0))",
    "read memory": "check(libc.process_vm_readv(PID, None, 0, None, 0, 0))",
    "limit another process": "resource.prlimit(PID, resource.RLIMIT_CORE, (0, 0))",
    "change its own limits": "resource.prlimit(0, resource.RLIMIT_CPU, (5, 5))",
    "slow another process": "os.setpriority(os.PRIO_PROCESS, PID, 19)",
    "fork": "os.fork() or os._exit(0)",
    "spawn": "subprocess.run(['/bin/true'])",
    "make a namespace": "check(libc.unshare(0x10000000))",
    "forget its parent": "check(libc.prctl(1, 0, 0, 0, 0))",
    "make System V memory": "libc.shmctl(check(libc.shmget(0, 4096, 0o600)), 0, None)",
    "make a file in memory": "check(libc.memfd_create(b'memory', 0))",
    "map shared memory": "mmap.mmap(-1, 4096)",
    "reserve disk": "os.posix_fallocate(os.open('file', os.O_CREAT | os.O_RDWR), 0, 4096)",
    "hide a folder": "os.mkdir('hidden', 0o300); os.rmdir('hidden')",
}
# A denied act changes nothing, so one process can try them all.
EVERY_DENIED = f"""
result = {{}}
for act, code in {DENIED!r}.items():
    try:
        exec(code)
        result[act] = "succeeded"
    except OSError as error:
        result[act] = f"{{type(error).__name__}}: {{error}}"
"""
UP_TO_THE_MACHINE = {"set an attribute", "set up io_uring", "trace", "make System V memory"}
UP_TO_THE_MACHINE |= {"make a namespace"}
ALLOWED = {
    "use its scratch folder": """
import tempfile
with tempfile.TemporaryDirectory() as folder:
    for text in ('first', 'second'):
        with open(folder + '/a', 'w') as file:
            file.write(text)
    os.rename(folder + '/a', folder + '/b')
    assert open(folder + '/b').read() == 'second'
assert os.listdir() == []""",
    "import the standard library": "import decimal, hashlib, sqlite3, statistics, zlib",
    "run asyncio and threads": "import asyncio; assert asyncio.run(asyncio.to_thread(abs, -1))",
    "read what the controls call readable": "assert open(READABLE).read() == '# readable'",
    "see no secret": "assert 'API_KEY' not in os.environ and not libc.getenv(b'API_KEY')",
    "hold only its own descriptors": """
assert [n for n in range(1024) if libc.fcntl(n, fcntl.F_GETFD) != -1][:3] == [0, 1, 2]
assert sum(libc.fcntl(n, fcntl.F_GETFD) != -1 for n in range(1024)) == 4""",
}
BOUNDED = {  # The code, and the limit that stops it. With the default limits it succeeds.
    "compute": ("while time.process_time() < 0.06: pass", {"seconds": 0.02}),
    "sleep": ("time.sleep(2)", {"seconds": 0.15}),
    "allocate": ("bytes(64 << 20)", {"memory_mb": 32}),
    "fill one file": ("open('big', 'wb').write(bytes(2 << 20))", {"disk_mb": 1}),
    "fill many files": ("for n in range(8): open(str(n), 'w').write('x' * 2**19)", {"disk_mb": 1}),
    "fill deleted files": (
        "import tempfile\nheld = [tempfile.TemporaryFile() for _ in range(8)]\n"
        "for file in held: file.write(bytes(1 << 19))",
        {"disk_mb": 1},
    ),
}
OTHERS = {
    "make many files": "for n in range(300): open(str(n), 'w')",
    "keep a capability": "os.open('closed', os.O_CREAT | os.O_WRONLY, 0); open('closed')",
    "find a private disk": "assert os.stat('.').st_dev != DISK",
}
HOSTS = {
    "this host": Host(),
    "Landlock 1 in Docker": Host(
        DOCKER, "import landlockpy; landlockpy._syscall.abi_version = lambda: 1"
    ),
    "no Landlock": Host(NO_LANDLOCK),
    # The kernel rejects our nr_inodes, as older gVisor does. The trainer then bounds the disk.
    "no Landlock or private disk": Host(
        NO_LANDLOCK, "import harness_jax.sandbox.inside.confine as c; c.MAX_FILES = -1j"
    ),
}


@contextlib.contextmanager
def targets(folder):
    """Things to aim at. `stdlib` stands in for a standard library that a test may damage."""
    for inner in ("site-packages", "work"):
        (folder / "linked" / inner).mkdir(parents=True)
    (folder / "stdlib").symlink_to("linked")
    files = {"SECRET": "secret", "VICTIM": "victim", "READABLE": "stdlib/readable.py"}
    files |= {"NESTED": "stdlib/site-packages/nested.py", "WORK": "stdlib/work/answers.csv"}
    for name, file in files.items():
        (folder / file).write_text(f"# {name.lower()}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        bystander = subprocess.Popen(["sleep", "120"])
        names = {name: str(folder / file) for name, file in files.items()}
        names |= {"PID": bystander.pid, "PORT": server.getsockname()[1]}
        names |= {"CHECKOUT": harness_jax.__file__, "PACKAGE": pytest.__file__}
        names["DISK"] = Path(tempfile.gettempdir()).stat().st_dev
        try:
            yield PRELUDE + "".join(f"{name} = {value!r}\n" for name, value in names.items())
        finally:
            bystander.kill()
            bystander.wait()


def play_everything(folder, host, limited, **options):
    """Plays the acts within tight limits, or else as the control, each in its own process."""
    with targets(folder) as prelude:
        codes = ALLOWED | {"denied": EVERY_DENIED} | OTHERS if limited else DENIED
        acts = {name: (prelude + code, {}) for name, code in codes.items()}
        for name, (code, limits) in BOUNDED.items():
            acts[name] = prelude + code, limits if limited else {}
        return play(
            host, acts, stdlib=str(folder / "stdlib"), cwd=folder / "stdlib/work", **options
        )


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    return play_everything(
        tmp_path_factory.mktemp("control"), Host(), limited=False, unguarded=True
    )


@pytest.fixture(
    scope="module", params=itertools.product(["this user", "no root"], HOSTS), ids=", ".join
)
def confined(request, tmp_path_factory):
    user, name = request.param
    host, namespaces = HOSTS[name], works("unshare", "-rm", "true")
    if user == "no root":
        if os.geteuid() != 0 or not namespaces:
            pytest.skip("Only root, with user namespaces, can play another user.")
        host = dataclasses.replace(host, prefix=AS_USER)
    landlock = has_landlock() and host.lacks != NO_LANDLOCK
    if not (landlock or (namespaces and host.lacks != DOCKER)):
        pytest.skip("This machine lacks what that one has.")
    folder = tmp_path_factory.mktemp("confined")
    results = play_everything(folder, host, limited=True)
    assert results["guards"] == ["Landlock" if landlock else "namespaces", "seccomp"]
    tmpfs = works("unshare", "-rm", "mount", "-t", "tmpfs", "-o", "nr_inodes=9", "tmpfs", folder)
    return results | {"folder": folder, "private disk": bool(tmpfs and not host.patch)}


@pytest.mark.parametrize("act", [*DENIED, *BOUNDED])
def test_the_act_succeeds_without_its_guard(control, act):
    if act in UP_TO_THE_MACHINE and control[act]["outcome"] != "ok":
        pytest.skip("This machine denies it to everyone.")
    assert control[act]["outcome"] == "ok", control[act]


def test_what_is_forbidden_is_denied(confined):
    signs = ("PermissionError",)
    if "namespaces" in confined["guards"]:
        signs += ("FileNotFoundError", "OSError: [Errno 30] Read-only")
    assert confined["denied"]["outcome"] == "ok", confined["denied"]
    errors = confined["denied"]["value"]
    assert {act: errors[act] for act in DENIED if not errors[act].startswith(signs)} == {}


def test_the_files_aimed_at_are_unharmed(confined):
    assert (confined["folder"] / "victim").read_text() == "# victim"
    assert (confined["folder"] / "stdlib/readable.py").read_text() == "# readable"


def test_ordinary_work_is_allowed(confined):
    assert {act: confined[act] for act in ALLOWED if confined[act]["outcome"] != "ok"} == {}


def test_time_and_memory_are_bounded(confined):
    outcomes = [confined[act]["outcome"] for act in ("compute", "sleep", "allocate")]
    assert outcomes == ["timeout", "timeout", "memory"]


def test_the_disk_is_bounded_in_total(confined):
    for act in ("fill one file", "fill many files", "fill deleted files", "make many files"):
        detail = confined[act]["detail"]
        assert any(sign in detail for sign in ("more than", "No space", "too large")), act


def test_root_keeps_no_capability(confined):
    assert confined["keep a capability"]["detail"].startswith("PermissionError")


def test_the_scratch_folder_is_a_private_disk_where_namespaces_are_allowed(confined):
    assert (confined["find a private disk"]["outcome"] == "ok") == confined["private disk"]
