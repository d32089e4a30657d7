"""Writes the items that an audit keeps, so that `train` can take them as a TASK."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from harness_jax.errors import InputError


class Keeper(Protocol):
    @property
    def out(self) -> Path: ...

    @property
    def task(self) -> str:
        """The TASK that names what is written."""
        ...

    def check(self) -> None:
        """Refuses an `out` that cannot hold the items, or that holds anything but their copies."""
        ...

    def write(self, names: Sequence[str]) -> None:
        """With nothing to keep nothing is left at `out`, not even an earlier audit's."""
        ...


def check_writable(keeper: Keeper) -> None:
    """Before any work is done."""
    try:
        keeper.check()
        keeper.out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=keeper.out.parent).close()
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {keeper.out}: {cause}. Choose another --out.") from None
