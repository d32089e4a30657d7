"""How a fork gives up its rights for good. Linux only.

Seccomp limits its system calls. Landlock limits its files, or else a root of its own does, built in
a mount namespace. Both take the same paths from `Paths`.
"""

import contextlib
import ctypes
import errno
import multiprocessing.context
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

import landlockpy
from landlockpy.flags import LATEST_ABI, AccessFS

from harness_jax.errors import UnavailableError
from harness_jax.sandbox.inside import kernel
from harness_jax.sandbox.limits import MAX_FILES, Guard, Limits

_SYSTEM = ("/etc/ld.so.cache", "/dev/urandom", "/usr/share/zoneinfo")
_NULL = Path(os.devnull)

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR
_WRITE_FILE = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_SCRATCH = _READ | _WRITE_FILE | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE
_SCRATCH |= AccessFS.MAKE_DIR | AccessFS.REMOVE_DIR
_NO_LANDLOCK = {
    errno.ENOSYS: "its kernel has no Landlock",
    errno.EOPNOTSUPP: "Landlock is not in the kernel's boot option lsm=",
    errno.EPERM: "a seccomp profile forbids Landlock",
}

# Only our namespace sees what is mounted here, and we need nothing that it covers. It must not lie
# among the scratch folders, whose removal would then reach the real files.
_NEW_ROOT = Path("/sys")

_Rules = list[tuple[Path, AccessFS]]


class Confinement:
    """Confines the fork that calls it. It is built once, so that a fork has little to do."""

    def __init__(self, guards: Collection[Guard], calls: bytes, paths: "Paths"):
        self._filter = calls if "seccomp" in guards else None
        self._files: _Landlock | _NewRoot | None = None
        if "Landlock" in guards:
            self._files = _Landlock(paths)
        elif "namespaces" in guards:
            self._files = _NewRoot(paths)
        # `ThreadPool` takes a lock between processes, which needs shared memory. A fork can start
        # no process, so a lock between threads does the same job.
        multiprocessing.context.BaseContext.Lock = lambda _: threading.Lock()  # type: ignore

    def __call__(self, folder: Path, limits: Limits) -> Path:
        """Returns the path at which the fork now finds `folder`, its scratch folder."""
        with contextlib.suppress(OSError):  # Containers and some distributions forbid it.
            _mount_private_disk(folder, limits)
        if self._files:
            folder = self._files.enforce(folder)
        kernel.drop_capabilities()
        kernel.die_with_parent()
        if self._filter is not None:
            kernel.filter_calls(self._filter)
        return folder


class Paths:
    """What a fork may read: `system` less whatever of `private` lies in it, and `third_party`."""

    def __init__(
        self,
        stdlib: Sequence[str],
        packages: Mapping[str, ModuleSpec],
        root: Path,
        private: Sequence[str],
    ):
        libraries = _loaded_libraries()
        package_paths = [path for spec in packages.values() for path in _paths(spec)]
        self.root = root  # It holds the scratch folders.
        self.names = [*stdlib, *libraries, *package_paths, *_SYSTEM]  # With links unresolved.
        self.standard, self.third_party = _existing(stdlib), _existing(package_paths)
        foreign = _existing([*sys.path, *private]) - self.standard
        sites = [path for path in foreign if path.match("*-packages")]
        # Where the standard library's extension modules will find libz, libssl and the like.
        folders = {file.parent for file in _existing(libraries)}
        folders = {folder for folder in folders if not any(map(folder.is_relative_to, sites))}
        self.system = self.standard | folders | _existing(_SYSTEM)
        self.private = foreign | {root}
        for folder in self.system:
            self.private |= {*folder.glob("*-packages"), *folder.glob("python*/*-packages")}


class _Landlock:
    """The Landlock rules, in two layers that must both allow an access.

    Landlock only allows; it cannot make an exception. So a folder that holds something private, as
    the standard library often holds site-packages, takes a rule for each of its other entries. That
    long layer is built once. A short one, built by each fork, keeps forks from each other.
    """

    def __init__(self, paths: Paths):
        self._abi = _working_abi()
        null = [(_NULL, _WRITE_FILE)]
        self._outline = _reading(paths.system | paths.third_party) + null
        parts = {part for path in paths.system for part in _around(path, paths.private)}
        exact = _reading(parts | paths.third_party)
        listing = [(folder, AccessFS.READ_DIR) for folder in paths.standard if folder.is_dir()]
        self._shared = _ruleset(self._abi, [*exact, *listing, *null, (paths.root, _SCRATCH)])

    def enforce(self, folder: Path) -> Path:
        with self._shared, _ruleset(self._abi, [*self._outline, (folder, _SCRATCH)]) as own:
            self._shared.restrict()
            own.restrict()
        return folder


class _NewRoot:
    """A read-only root that holds only what a fork may read, at the usual paths. It has no /proc.

    The warm process builds it once, after `enter_namespaces`. Each fork takes a copy of those
    mounts, and adds its own scratch folder and no other.
    """

    def __init__(self, paths: Paths):
        self._scratch = paths.root
        umask = os.umask(0o666)  # The folders on the way can be crossed, but not listed.
        try:
            self._build(paths)
        except OSError as error:
            raise UnavailableError(kernel.explain(error)) from error
        finally:
            os.umask(umask)

    def enforce(self, folder: Path) -> Path:
        """Enters the root. Without capabilities or an open folder, nothing leads out of it."""
        kernel.check(kernel.libc.unshare(kernel.NEW_MOUNTS), "unshare")
        kernel.bind(folder, _in_new_root(self._scratch))
        os.chroot(_NEW_ROOT)
        os.chdir("/")
        return self._scratch

    def _build(self, paths: Paths) -> None:
        private = {
            path for path in paths.private if not any(map(path.is_relative_to, paths.third_party))
        }
        readable = (paths.system - private) | paths.third_party | {_NULL}
        _cover(_NEW_ROOT)
        shown: dict[Path, bool] = {}
        for path in sorted(_existing(readable | private)):  # A folder comes before its contents.
            inherited = next((shown[folder] for folder in path.parents if folder in shown), False)
            shown[path] = path in readable
            if shown[path] and not inherited:
                kernel.bind(path, _in_new_root(path))
            elif inherited and not shown[path]:
                _cover(_in_new_root(path))
        _in_new_root(self._scratch).mkdir(parents=True, exist_ok=True)
        for step in {step for name in map(Path, paths.names) for step in (name, *name.parents)}:
            _copy_detour(step)
        kernel.make_read_only(_NEW_ROOT)


def enter_namespaces() -> None:
    """Gives the warm process mounts of its own. Call it before an import can start a thread."""
    try:
        if kernel.libc.unshare(kernel.NEW_MOUNTS) != 0:  # Only root needs no user namespace.
            kernel.unshare(kernel.NEW_MOUNTS, os.geteuid(), os.getegid())
        kernel.make_mounts_private()
    except OSError as error:
        raise UnavailableError(kernel.explain(error)) from error


def _mount_private_disk(folder: Path, limits: Limits) -> None:
    """Has the kernel bound the folder exactly. Otherwise only `Usage` does, once a tick."""
    kernel.unshare(kernel.NEW_MOUNTS, os.geteuid(), os.getegid())
    kernel.mount("tmpfs", folder, options=f"size={limits.disk_mb}m,nr_inodes={MAX_FILES + 1}")


def _working_abi() -> int:
    """The newest version of Landlock that works. Some kernels of RHEL 9 claim a later one."""
    abi = LATEST_ABI
    while True:
        try:
            _ruleset(abi, []).close()  # landlockpy leaves out what the kernel does not claim.
            return abi
        except OSError as error:
            if (abi := abi - 1) == 0:
                cause = _NO_LANDLOCK.get(error.errno or 0, f"Landlock does not work ({error})")
                raise UnavailableError(cause) from error


def _ruleset(abi: int, rules: _Rules) -> landlockpy.Ruleset:
    ruleset = landlockpy.Ruleset(
        handled_fs=landlockpy.fs_for_abi(abi),
        handled_net=landlockpy.net_for_abi(abi),
        scoped=landlockpy.scope_for_abi(abi),
    )
    for path, access in rules:
        ruleset.allow_path(path, access)
    return ruleset


def _in_new_root(path: Path) -> Path:
    return _NEW_ROOT / path.relative_to("/")


def _cover(path: Path) -> None:
    """Puts an empty folder or file in the place of `path`."""
    if path.is_dir():
        kernel.mount("tmpfs", path, options="mode=111")
    else:
        kernel.bind(_NULL, path)


def _copy_detour(step: Path) -> None:
    """Lets a link such as /lib, or a path such as bin/.., lead where it does outside."""
    if step.name == ".." or os.path.islink(step):  # noqa: PTH114 (never raises)
        folder = _in_new_root(step.parent.resolve())
        folder.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(folder / step.name):
            (folder / step.name).symlink_to(step.resolve())


def _existing(paths: Iterable[str | Path]) -> set[Path]:
    return {Path(path).resolve() for path in paths if os.path.exists(path)}  # noqa: PTH110


def _reading(paths: set[Path]) -> _Rules:
    return [(path, _READ if path.is_dir() else AccessFS.READ_FILE) for path in paths]


def _around(path: Path, private: set[Path]) -> Iterator[Path]:
    """The fewest paths that cover `path` and nothing private."""
    holders = {folder for secret in private for folder in secret.parents}
    undecided = [path]
    while undecided:
        path = undecided.pop()
        if path in private:
            continue
        if path in holders:  # Its links are left out: a rule on one would open up the target.
            undecided += [entry for entry in path.iterdir() if not entry.is_symlink()]
        else:
            yield path


def _paths(spec: ModuleSpec) -> list[str]:
    if folders := spec.submodule_search_locations:
        return [folder + suffix for folder in folders for suffix in ("", ".libs")]
    return [spec.origin] if spec.origin and spec.has_location else []


def _loaded_libraries() -> list[str]:
    """The shared libraries in this process, by the paths at which the loader found them."""
    names: list[str] = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_char_p))
    def note(library: Sequence[bytes]) -> int:
        names.append(os.fsdecode(library[1]))  # The second field of a `dl_phdr_info`.
        return 0

    kernel.libc.dl_iterate_phdr(note, None)
    return [name for name in names if name.startswith("/") and Path(name).match("lib*.so*")]
