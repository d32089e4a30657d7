"""The terminal tasks that an audit keeps, copied under their own names to another folder."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness_jax.errors import InputError


@dataclass(frozen=True)
class KeptFolders:
    folders: Mapping[str, Path]  # By name, which is each one's path under `out`.
    source: Path
    out: Path

    @property
    def task(self) -> str:
        return f"terminal:{self.out}"

    def check(self) -> None:
        out = self.out.resolve()
        for folder in (self.source, *self.folders.values()):
            if out.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(out):
                raise InputError(f"{self.out} overlaps with the tasks. Put --out beside them.")
        if out.exists() and not (out.is_dir() and self._holds_only_copies()):
            raise InputError(
                f"{self.out} exists, and holds more than copies of these tasks. "
                "Remove it, or choose another --out."
            )

    def write(self, names: Sequence[str]) -> None:
        out = self.out.resolve()
        self.check()  # An audit may take hours.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
            for name in names:
                shutil.copytree(self.folders[name], Path(scratch, "new", name), symlinks=True)
            if out.exists():
                out.rename(Path(scratch, "old"))
            if names:
                Path(scratch, "new").rename(out)

    def _holds_only_copies(self) -> bool:
        for parent, _, files in os.walk(self.out):
            for file in (Path(parent, name) for name in files):
                inside = file.relative_to(self.out)
                task = next((str(p) for p in inside.parents if str(p) in self.folders), None)
                if task is None or not _same(file, self.folders[task] / inside.relative_to(task)):
                    return False
        return True


def _same(copy: Path, original: Path) -> bool:
    if copy.is_symlink():
        return original.is_symlink() and copy.readlink() == original.readlink()
    return original.is_file() and filecmp.cmp(copy, original, shallow=False)
