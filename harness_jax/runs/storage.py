"""Atomic writes, listings and locks, on a local disk or in a bucket."""

import contextlib
import errno
import fcntl
import os
import uuid
import weakref

from etils import epath
from etils.epath import backend

from harness_jax.errors import InputError
from harness_jax.hosts import Hosts

_PARTIAL = ".partial-"  # Starts the name of a file that a killed write left behind.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFullError(OSError):
    """The disk has no room.

    It is not an `UnavailableError`, which a run would retry, paying for work that it cannot keep.
    """

    def __init__(self, path: object, cause: str | None) -> None:
        super().__init__(f"Cannot write {path}: {cause}. Make room and run the same command again.")
        self.strerror = cause


def locate(path: epath.PathLike) -> epath.Path:
    """The path, with `~` expanded. A bucket's listings are not cached: other hosts write there."""
    located = epath.Path(path).expanduser()
    if not _is_local(located):
        listings = backend.fsspec_backend.fs(located).dircache
        listings.use_listings_cache = False
        listings.clear()
    return located


def write_whole(path: epath.Path, data: bytes) -> None:
    """Writes a file atomically: after a crash, it is unchanged or holds all of `data`."""
    if not _is_local(path):
        path.write_bytes(data)  # An object appears only once its upload is complete.
        return
    try:
        _write_and_rename(path, data)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise DiskFullError(path, error.strerror) from None


def _write_and_rename(path: epath.Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.parent / f"{_PARTIAL}{uuid.uuid4().hex}"
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def names_in(folder: epath.Path) -> list[str]:
    """The sorted names of a folder's finished files. Empty if there is no such folder."""
    names = (path.name for path in folder.iterdir()) if folder.exists() else ()
    return sorted(name for name in names if not name.startswith(_PARTIAL))


def check_shared(folder: epath.Path, hosts: Hosts) -> None:
    """Checks that all hosts share the folder: each writes a file, and must see the others'."""
    if hosts.count == 1:
        return
    own = folder / f"{_PARTIAL}{uuid.uuid4().hex}"
    write_whole(own, b"")
    try:
        names = hosts.all_gather(own.name)
        unseen = [rank for rank, name in enumerate(names) if not (folder / name).exists()]
        hosts.barrier()
    finally:
        own.unlink()
    if unseen:
        raise InputError(
            f"Host {hosts.rank} cannot see in {folder} what host {unseen[0]} writes. "
            "Give every host the same --workdir, in a bucket or on a shared file system."
        )


class FolderLock:
    """A lock that keeps other processes out of a local folder for as long as this object lives."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder, self.in_use = folder, False
        descriptor = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise in_use_error(folder) from None

    def check_idle(self) -> None:
        """Refuses a second call of the Python API, which shares this process and so its lock."""
        if self.in_use:
            raise in_use_error(self._folder)


def in_use_error(folder: epath.Path) -> InputError:
    return InputError(
        f"Another command is using {folder}. Wait for it, or choose another --workdir."
    )


_locks: weakref.WeakValueDictionary[tuple[int, int], FolderLock] = weakref.WeakValueDictionary()


def lock(folder: epath.Path) -> FolderLock | None:
    """Creates the folder, and returns this process's one lock on it. A bucket has no lock."""
    if not _is_local(folder):
        return None
    folder.mkdir(parents=True, exist_ok=True)
    status = os.stat(folder)  # noqa: PTH116 (epath's own `stat` has no inode.)
    identity = status.st_dev, status.st_ino
    held = _locks[identity] = _locks.get(identity) or FolderLock(folder)
    held.check_idle()
    return held


def _is_local(path: epath.Path) -> bool:
    return "://" not in os.fspath(path)
