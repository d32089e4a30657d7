"""A harness as text: reading the user's file, and showing what a revision changed."""

import contextlib
import difflib
import os
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.harness.entry import SIGNATURES, Entry, mix_up
from harness_jax.harness.needs import client_need
from harness_jax.tasks.files import MAX_PYTHON_BYTES, read_python, read_text, top_level_names
from harness_jax.tasks.task import Task


def entry_name(task: Task) -> Entry:
    return "solve" if task.corpus is None else "run"


def entry_point(task: Task) -> str:
    """The signature of the function that a harness for `task` defines."""
    return SIGNATURES[entry_name(task)]


def read_harness(path: str | os.PathLike[str], task: Task) -> str:
    """The source of a user's harness. It is parsed here, and runs only in the sandbox."""
    file = Path(path).expanduser()
    try:
        return read_python(file, defining=entry_point(task))
    except InputError:
        for signature in SIGNATURES.values():
            with contextlib.suppress(InputError):
                names = top_level_names(read_python(file, defining=signature))
                break
        else:
            script = read_text(file, MAX_PYTHON_BYTES)
            if need := client_need(script, entry_point(task)):
                raise InputError(need.refusal(str(file))) from None
            raise
    mend = " If it retrieves, name its documents with --corpus." * (task.corpus is None)
    raise InputError(f"{file} {mix_up(entry_name(task), names)}.{mend}")


def diff(old: str, new: str) -> str:
    """A unified diff, which is empty if no line differs."""
    before, after = (source.removesuffix("\n").split("\n") for source in (old, new))
    lines = difflib.unified_diff(before, after, "parent", "revision", lineterm="")
    return "".join(f"{line}\n" for line in lines)
