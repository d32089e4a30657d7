"""An object store in memory, behind `etils.epath`."""

import sys

from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem


class Bucket(MemoryFileSystem):
    """Has whole objects, and no folders, locks, renames or appends. As gcsfs does, it remembers
    listings unless it is told not to.
    """

    cachable, mkdir, mv, rename = False, None, None, None

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = {}, [""]

    def makedirs(self, path, exist_ok):
        pass

    def open(self, path, mode, **options):
        assert not {"a", "+"} & set(mode)
        return super().open(path, mode, **options)

    def listdir(self, path, detail):
        if path in self.dircache:
            return self.dircache[path]
        names = self.dircache[path] = super().listdir(path, detail)
        return names


def use_bucket(monkeypatch):
    """Returns the address of a new one."""
    for module in ("s3fs", "tensorflow"):  # So that nothing could reach a real one.
        monkeypatch.setitem(sys.modules, module, None)
    bucket = Bucket()
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda _: bucket)
    return "s3://bucket"
