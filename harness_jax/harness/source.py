"""A harness as text: reading the user's file, and showing what a revision changed."""

import difflib
import os
from pathlib import Path

from harness_jax.tasks.files import read_python


def read_harness(path: str | os.PathLike[str]) -> str:
    """The source of a user's harness. It is parsed here, and runs only in the sandbox."""
    return read_python(Path(path).expanduser(), defining="solve(model, question)")


def diff(old: str, new: str) -> str:
    """A unified diff, which is empty if no line differs."""
    before, after = (source.removesuffix("\n").split("\n") for source in (old, new))
    lines = difflib.unified_diff(before, after, "parent", "revision", lineterm="")
    return "".join(f"{line}\n" for line in lines)
