"""Each kind of host gets the best confinement that it offers, or the true cause and its remedy."""

import errno
import os
import sys
from pathlib import Path

import pytest

from tests.sandbox.machine import (
    AS_USER,
    DOCKER,
    NO_LANDLOCK,
    Host,
    after,
    has_landlock,
    play,
    works,
)
from tests.sandbox.shells import needs_shell

if sys.platform != "linux":
    pytest.skip("These are all kinds of Linux.", allow_module_level=True)

from harness_jax.sandbox.inside import kernel

needs_landlock = pytest.mark.skipif(not has_landlock(), reason="No Landlock.")
needs_namespaces = pytest.mark.skipif(not works("unshare", "-rm", "true"), reason="No namespaces.")

LANDLOCK, NAMESPACES = ["Landlock", "seccomp"], ["namespaces", "seccomp"]
NO_LIBSECCOMP = "sys.modules['pyseccomp'] = None"
OLD_LIBSECCOMP = """
import pyseccomp
def add_rule(*_):
    raise OSError(22, "Invalid argument")
pyseccomp.SyscallFilter.add_rule = add_rule
"""
NO_SCOPES = """
from landlockpy import _syscall
def create(attributes, create=_syscall.create_ruleset):
    if attributes.scoped:
        raise OSError(22, "Invalid argument")
    return create(attributes)
_syscall.create_ruleset = create
"""
IDLE_LANDLOCK = "from landlockpy import _syscall; _syscall.restrict_self = lambda *_: None"
CONDA = "import os; vars(os).pop('memfd_create', None)"
MASKED_PROC = after("mount --bind /dev/null /proc/version")


def claiming(release, version):
    return f"import os; os.uname = lambda: os.uname_result(('', '', {release!r}, {version!r}, ''))"


@pytest.fixture
def acts(tmp_path):
    (tmp_path / "answers.csv").write_text("1 + 1,2")
    read = f"open({str(tmp_path / 'answers.csv')!r})"
    return {"read": (read, {}), "socket": ("import socket; socket.socket(socket.AF_UNIX)", {})}


def succeeded(results, acts):
    return [act for act in acts if results[act]["outcome"] == "ok"]


@pytest.mark.slow
@needs_namespaces
@pytest.mark.parametrize(
    ("host", "guards"),
    [
        (Host({"landlock_create_ruleset": errno.EOPNOTSUPP}), NAMESPACES),
        (Host({"landlock_create_ruleset": errno.EPERM}), NAMESPACES),
        (Host({"landlock_restrict_self": errno.EPERM}), NAMESPACES),
        (Host(NO_LANDLOCK, prefix=MASKED_PROC), NAMESPACES),
        (Host(patch=IDLE_LANDLOCK), NAMESPACES),
        (Host(NO_LANDLOCK | {"mount_setattr": errno.ENOSYS}, CONDA), NAMESPACES),
        pytest.param(Host(DOCKER), LANDLOCK, marks=needs_landlock),
        pytest.param(Host(DOCKER, NO_SCOPES), LANDLOCK, marks=needs_landlock),
    ],
    ids=[
        "off",
        "denied",
        "half denied",
        "masked /proc",
        "not enforced",
        "RHEL 8",
        "Docker",
        "RHEL 9",
    ],
)
def test_a_harness_is_confined_by_whatever_works(host, guards, acts):
    results = play(host, acts)
    assert (results["guards"], succeeded(results, acts), results["said"]) == (guards, [], "")


@pytest.mark.slow
@needs_namespaces
@pytest.mark.parametrize(
    ("host", "possible", "words"),
    [
        (Host(NO_LANDLOCK), [], ["fully confined, by namespaces and seccomp"]),
        (Host(NO_LANDLOCK | DOCKER), ["read"], ["only by seccomp", "can read or change your"]),
        (Host(NO_LANDLOCK, NO_LIBSECCOMP), ["socket"], ["only by namespaces", "can use the net"]),
        pytest.param(
            Host(patch=NO_LIBSECCOMP), ["socket"], ["only by Landlock"], marks=needs_landlock
        ),
        (Host(NO_LANDLOCK | DOCKER, NO_LIBSECCOMP), ["read", "socket"], ["not confined"]),
    ],
    ids=["all", "seccomp", "namespaces", "Landlock", "nothing"],
)
def test_unconfined_keeps_what_the_host_offers_and_says_so(host, possible, words, acts):
    results = play(host, acts, unconfined=True)
    assert succeeded(results, acts) == possible
    assert all(each in results["said"] for each in words), results["said"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "words"),
    [
        (Host(NO_LANDLOCK | DOCKER), ["no Landlock", "seccomp profile", "seccomp=unconfined"]),
        (Host({"landlock_create_ruleset": errno.EOPNOTSUPP} | DOCKER), ["lsm="]),
        (Host(NO_LANDLOCK | {"unshare": errno.ENOSPC}), ["sysctl user.max_"]),
        (Host(patch=NO_LIBSECCOMP), ["no libseccomp"]),
        (Host(patch=OLD_LIBSECCOMP), ["libseccomp", "Invalid argument"]),
        (Host({"prctl": errno.ENOSYS}), ["could not confine itself"]),
    ],
    ids=["Docker", "off", "no quota", "no libseccomp", "old libseccomp", "no prctl"],
)
def test_a_refusal_of_harnesses_names_the_cause_and_the_remedy(host, words):
    results = play(host, {})
    assert results["refused"]
    assert all(each in results["said"] for each in [*words, "--unconfined"]), results["said"]


@needs_shell
@pytest.mark.parametrize(
    ("host", "words", "blameless"),
    [
        (Host(DOCKER), ["seccomp profile", "seccomp=unconfined", "systempaths="], "masked"),
        (Host(prefix=MASKED_PROC), ["/proc are masked", "systempaths=unconfined"], "namespaces"),
        (Host(patch=claiming("4.18.0-553.el8", "#1 SMP")), ["4.18.0", "5.14"], "namespaces"),
        (Host(patch=claiming("4.4.0", "#1 SMP Sun Jan 10 15:06:54 PST 2016")), ["gVisor"], "5.14"),
    ],
    ids=["Docker", "masked /proc", "RHEL 8", "gVisor"],
)
def test_a_refusal_of_a_shell_names_the_cause_and_the_remedy(host, words, blameless):
    said = play(host)["said"]
    assert all(each in said for each in words) and blameless not in said, said


@needs_shell
def test_a_shell_needs_no_landlock():
    assert play(Host(NO_LANDLOCK))["output"] == "ran\n"


UBUNTU = {"apparmor_restrict_unprivileged_userns": "1"}


@pytest.mark.parametrize(
    ("files", "call", "remedy"),
    [
        (UBUNTU | {"current": "unprivileged_userns (enforce)"}, "uid_map", "userns=0"),
        (UBUNTU | {"current": "docker-default (enforce)"}, "mount none", "apparmor=unconfined"),
        (UBUNTU | {"status": "Seccomp:\t2"}, "unshare", "seccomp=unconfined"),
        ({"unprivileged_userns_clone": "0"}, "unshare", "userns_clone=1"),
        ({"status": "Seccomp:\t2"}, "pivot_root", "pivot_root"),
    ],
)
def test_a_denial_is_traced_to_the_setting_behind_it(files, call, remedy, monkeypatch):
    monkeypatch.setattr(kernel, "_read", lambda path: files.get(Path(path).name, ""))
    assert remedy in kernel.explain(OSError(errno.EPERM, os.strerror(errno.EPERM), call))


@pytest.mark.slow
@needs_namespaces
def test_a_mount_inside_pythons_folders_is_read_only_too(tmp_path):
    (inner := tmp_path / "a mount").mkdir()
    prefix = after(f"mount -t tmpfs -o nodev,noexec tmpfs '{inner}' && touch '{inner}/file'")
    acts = {mode: (f"open('{inner}/file', {mode!r})", {}) for mode in "rw"}
    results = play(Host(NO_LANDLOCK, prefix=(*prefix, *AS_USER)), acts, stdlib=str(tmp_path))
    assert succeeded(results, acts) == ["r"]


@pytest.mark.slow
@needs_namespaces
def test_a_package_that_starts_a_thread_can_be_preloaded(tmp_path, acts):
    (stdlib := tmp_path / "stdlib").mkdir()
    (stdlib / "threaded.py").write_text("import threading; threading.Timer(99, int).start()")
    host = Host(NO_LANDLOCK, prefix=AS_USER)
    assert succeeded(play(host, acts, stdlib=str(stdlib), preload=["threaded"]), acts) == []
