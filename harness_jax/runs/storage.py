"""Where a local disk differs from a bucket: whole writes, folders and locks."""

import contextlib
import fcntl
import os
import uuid
import weakref

from etils import epath

from harness_jax.errors import InputError

_PARTIAL = ".partial-"  # Starts the name of a file that a killed write left behind.


def write_whole(path: epath.Path, data: bytes) -> None:
    """However the process ends, `path` holds either its old contents or all of `data`."""
    if not _is_local(path):
        path.write_bytes(data)  # An object appears only once its upload is complete.
        return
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
    """The finished files, sorted. In a bucket, a folder exists only once it holds a file."""
    names = (path.name for path in folder.iterdir()) if folder.exists() else ()
    return sorted(name for name in names if not name.startswith(_PARTIAL))


class Claim:
    """Keeps other processes out of a local folder for as long as this object lives."""

    def __init__(self, folder: epath.Path) -> None:
        descriptor = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another command is using {folder}. Wait for it, or choose another --workdir."
                ) from None


_claims: weakref.WeakValueDictionary[tuple[int, int], Claim] = weakref.WeakValueDictionary()


def claim(folder: epath.Path) -> Claim | None:
    """This process's one claim on a folder, which it creates. A bucket cannot be claimed."""
    if not _is_local(folder):
        return None
    folder.mkdir(parents=True, exist_ok=True)
    status = os.stat(folder)  # noqa: PTH116 (epath's own `stat` has no inode.)
    identity = status.st_dev, status.st_ino
    held = _claims[identity] = _claims.get(identity) or Claim(folder)
    return held


def _is_local(path: epath.Path) -> bool:
    return "://" not in os.fspath(path)
