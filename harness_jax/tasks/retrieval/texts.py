"""A long list of strings that stays on disk."""

import mmap
from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def write_texts(path: Path, texts: Iterable[str]) -> None:
    offsets = array("q", [0])
    with path.with_suffix(".txt").open("wb") as file:
        for text in texts:
            offsets.append(offsets[-1] + file.write(text.encode()))
    np.save(path.with_suffix(".npy"), offsets)


class Texts:
    def __init__(self, path: Path) -> None:
        self._offsets = np.asarray(np.load(path.with_suffix(".npy"), mmap_mode="r"))
        with path.with_suffix(".txt").open("rb") as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._offsets[index] : self._offsets[index + 1]].decode()
