"""The Dockerfiles that need no image: a plain FROM, with WORKDIR, COPY and ENV."""

import collections
import json
import posixpath
import re
import shlex
import string
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.sandbox.shell import VARIABLES
from harness_jax.sandbox.tree import FOLDER, File, Tree, top
from harness_jax.tasks.files import read_text
from harness_jax.tasks.terminal.copies import RESERVED
from harness_jax.tasks.terminal.refusals import NeedsContainerError, is_plain

_MAX_BYTES = 1_000_000
_WITHOUT_EFFECT = ("LABEL", "MAINTAINER", "EXPOSE", "CMD")  # Harbor replaces the command.


@dataclass
class Image:
    """What the instructions so far have made of the build context."""

    context: Tree
    workdir: str = "/"
    files: dict[str, File] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)

    def follow(self, verb: str, rest: str) -> None:
        """Raises `ValueError` for a mistake, and `NotImplementedError` with what it would need."""
        if verb == "FROM":
            if self.files or not is_plain(re.sub(r"^--platform\S*\s+", "", rest)):
                raise NotImplementedError("a container image")
        elif verb == "WORKDIR":
            self.workdir = self._path(" ".join(self._words(rest)))
            self._add(self.workdir, FOLDER)
        elif verb == "ENV":
            first, *others = words = self._words(rest)
            pairs = words if "=" in first else [f"{first}={' '.join(others)}"]
            self.variables |= dict(pair.partition("=")[::2] for pair in pairs)
        elif verb == "COPY":
            self._copy(rest)
        elif verb not in _WITHOUT_EFFECT:
            raise NotImplementedError("a container image")

    def _copy(self, rest: str) -> None:
        mode = None
        while flag := re.match(r"--(\w+)(?:=(\S+))?\s+", rest):
            if flag[1] not in ("chown", "chmod", "link"):
                raise NotImplementedError("a container image")
            mode, rest = int(flag[2] or "", 8) if flag[1] == "chmod" else mode, rest[flag.end() :]
        if rest.startswith("<<"):
            raise NotImplementedError("Docker's here-documents")
        words = [*map(str, json.loads(rest))] if rest.startswith("[") else self._words(rest)
        if len(words) < 2:
            raise ValueError("it takes a source and a destination")
        sources = [name for pattern in words[:-1] for name in self._matches(pattern)]
        target = self._path(words[-1])
        into = len(sources) > 1 or words[-1].endswith(("/", ".")) or self._is_folder(target)
        for source in sources:
            if source == "" or self.context[source].kind == "folder":
                self._add(target, FOLDER)
                inner = (name for name in self.context if name.startswith(f"{source}/"))
                moves = {name: target.rstrip("/") + name.removeprefix(source) for name in inner}
            else:
                name = posixpath.basename(source)
                moves = {source: posixpath.join(target, name) if into else target}
            for old, new in moves.items():
                file = self.context[old]
                if mode is not None and file.kind == "file":  # Only root enters a folder of 644.
                    file = replace(file, mode=mode)
                self._add(new, file)

    def _matches(self, pattern: str) -> list[str]:
        """The context's own name is empty."""
        pattern = posixpath.normpath(f"/{pattern.lstrip('/')}").rstrip("/")
        level = (name for name in ["", *self.context] if name.count("/") == pattern.count("/"))
        if found := [name for name in level if name == pattern or fnmatchcase(name, pattern)]:
            return found
        raise ValueError(f"environment{pattern} is missing")

    def _add(self, path: str, file: File) -> None:
        if top(path) in RESERVED:
            raise NotImplementedError(f"to write in {top(path)}, which is the sandbox's own")
        if path != "/":
            parent = posixpath.dirname(path)
            if parent not in self.files:
                self._add(parent, FOLDER)
            elif not self._is_folder(parent):
                raise ValueError(f"{parent} is not a folder")
            self.files[path] = file

    def _is_folder(self, path: str) -> bool:
        return path in self.files and self.files[path].kind == "folder"

    def _path(self, word: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.workdir, word)).lstrip("/")

    def _words(self, rest: str) -> list[str]:
        known = collections.defaultdict(str, VARIABLES | self.variables)
        return [string.Template(word).safe_substitute(known) for word in shlex.split(rest)]


def build(dockerfile: Path, context: Tree) -> Image:
    image = Image(context)
    for number, line in _instructions(read_text(dockerfile, _MAX_BYTES)):
        verb, rest = [*line.split(maxsplit=1), ""][:2]
        place = f"{dockerfile}, line {number}: `{line[:60]}`"
        try:
            image.follow(verb.upper(), rest)
        except NotImplementedError as need:
            raise NeedsContainerError.at(place, str(need)) from None
        except ValueError as error:
            raise InputError(f"{place} cannot be followed: {error}. Mend it.") from None
    return image


def _instructions(text: str) -> Iterator[tuple[int, str]]:
    """Each with its continuation lines, and the number of its first."""
    first, joined = 0, ""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            first, joined = first or number, joined + line.rstrip().removesuffix("\\")
            if not line.rstrip().endswith("\\"):
                yield first, joined.strip()
                first, joined = 0, ""
    if joined.strip():
        yield first, joined.strip()
