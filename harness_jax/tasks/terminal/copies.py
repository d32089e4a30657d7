"""Which of an agent's files reach the verifier, and what tells two states of them apart."""

import hashlib
import os
import posixpath
from itertools import dropwhile

from harness_jax.sandbox.tree import UNCOPIED, File, Tree, top

_VERIFIERS = frozenset(("/tests", "/solution", "/logs"))
RESERVED = UNCOPIED | _VERIFIERS
_OUT_OF_REACH = _VERIFIERS | {"/", "/proc", "/dev"}  # Each of the last three leads to the others.


def copy_for_verifier(files: Tree) -> Tree:
    """Leaves out what lies where the verifier will, and the links that might lead there."""
    return {
        name: file
        for name, file in files.items()
        if top(name) not in RESERVED and not (file.kind == "link" and _may_stray(name, file))
    }


def digests(files: Tree) -> dict[str, str]:
    """Of each file's kind, mode and content. Times would set equal states apart."""
    return {
        name: hashlib.sha256(f"{file.kind} {file.mode} ".encode() + file.content).hexdigest()
        for name, file in files.items()
    }


def _may_stray(name: str, link: File) -> bool:
    """A link's own folders are real, so its text tells where it leads, but for a later `..`."""
    target = os.fsdecode(link.content)
    climbs_late = ".." in dropwhile(lambda part: part in ("", ".", ".."), target.split("/"))
    return climbs_late or top(posixpath.join(posixpath.dirname(name), target)) in _OUT_OF_REACH
