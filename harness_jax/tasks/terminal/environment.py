"""A task's files: what its Dockerfile makes, what the verifier gets, and what cannot run here."""

import contextlib
import hashlib
import json
import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from harness_jax.errors import InputError
from harness_jax.formats.text import read_text
from harness_jax.sandbox.shell import VARIABLES
from harness_jax.sandbox.tree import FOLDER, UNCOPIED, File, Tree, top

ROOTS_HOME = "/root"
VERIFIER_LOGS = "/logs/verifier"
_USUAL_FOLDERS = (  # Those of any image, and those that Harbor mounts.
    *("/home", "/mnt", "/opt", ROOTS_HOME, "/run", "/srv", "/tmp", "/var", "/var/log", "/var/tmp"),
    *("/logs", "/logs/agent", "/logs/artifacts", VERIFIER_LOGS),
)
_RESERVED = UNCOPIED | {"/tests", "/solution", VERIFIER_LOGS}
_OUT_OF_REACH = {"/tests", "/solution", "/logs", "/", "/proc", "/dev"}  # The last three lead on.

_PLAIN_IMAGE = re.compile(
    r"(docker\.io/)?(library/)?(ubuntu|debian|alpine|busybox|bash|python|buildpack-deps)([:@]\S+)?"
)
_COMMAND = r"(?:^|[;&|(]|\bsudo |\bthen |\bdo )\s*(?:\w+=\S* +)*"  # What comes before one.
_DOWNLOAD = re.compile(
    rf"{_COMMAND}((?:apt|apt-get|apk|yum|dnf|npm|conda|(?:python3? -m |uv )?pip3?)"
    r"(?: +-\S+)* +(?:install|update|add)|uvx|uv (?:add|sync)|(?:curl|wget|git clone)(?= .*://))\b"
)
_PACKAGES = re.compile(
    r"\b(?:apt-get|apt|apk)(?: +-\S+)* +(?:update|clean|install|add)\b((?:[ \t]+[\w.+=:-]+)*)"
)
_WITHOUT_PROGRAM = ("ca-certificates", "coreutils")  # Needless with no network, or always there.
_NEEDS = {
    "gpus": "a GPU",
    "tpu": "a TPU",
    "allowed_hosts": "a network",
    "mcp_servers": "servers beside the shell",
    "healthcheck": "a running service",
    "collect": "Harbor's hooks",
}
ROOT_USER = re.compile(r"(root|0)(:(root|0))?")
SECOND_USER = "a second user, and the shell has only one"
_NEW_USER = re.compile(rf"{_COMMAND}(useradd|adduser|groupadd|addgroup|usermod)\s")

_MAX_DOCKERFILE_BYTES = 1_000_000
_WITHOUT_EFFECT = ("LABEL", "MAINTAINER", "EXPOSE", "STOPSIGNAL", "CMD")  # Harbor replaces CMD.
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})")
_HERE_DOCUMENT = re.compile(r"""(?<!\S)<<-?["']?([A-Za-z_]\w*)["']?""")
_QUOTED_OR_HERE = re.compile(rf"""'[^']*'|"[^"]*"|{_HERE_DOCUMENT.pattern}""")


class CannotRunHereError(InputError):
    """The task may be sound, but it needs what only a container has."""

    ADVICE = (
        "Here a task has its files and this machine's programs, with no image, root or network. "
        "Rewrite it to need no more, or run it with Harbor."
    )

    def __init__(self, place: object, need: str) -> None:
        self.reason = f"{place} needs {need}."
        super().__init__(f"A task cannot run here: {self.reason} {self.ADVICE}")


class _NeedsError(Exception):
    """An instruction needs what only a container has. The message says what."""


@contextlib.contextmanager
def following(place: object) -> Iterator[None]:
    """Reports an instruction that `Image` cannot follow as an `InputError` about `place`."""
    try:
        yield
    except _NeedsError as need:
        raise CannotRunHereError(place, str(need)) from None
    except ValueError as error:
        raise InputError(f"{place} cannot be used: {error}. Fix it.") from None


class RunStep(NamedTuple):
    """A Dockerfile's `RUN`."""

    place: str  # For messages.
    command: str


@dataclass
class Image:
    """What the instructions so far have made of the build context."""

    context: Tree
    workdir: str = "/"
    files: dict[str, File] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)  # Variables of the build alone.
    shell: tuple[str, ...] = ("/bin/sh", "-c")
    started: bool = False

    def follow_file(self, dockerfile: Path) -> Iterator[RunStep]:
        """Applies each instruction, and pauses at a `RUN` for the caller to update `files`."""
        for number, text in _instructions(read_text(dockerfile, _MAX_DOCKERFILE_BYTES)):
            verb, rest = [*text.split(maxsplit=1), ""][:2]
            place = f"{dockerfile}, line {number}: `{' '.join(text.split())[:60]}`"
            with following(place):
                if verb.upper() == "RUN":
                    yield RunStep(place, self._command(rest))
                else:
                    self.follow(verb.upper(), rest)

    def follow(self, verb: str, rest: str) -> None:
        """Applies one instruction other than `RUN`. Call it within `following`."""
        if verb == "FROM":
            image, *_ = (word for word in self._words(rest) if not word.startswith("--"))
            if self.started or not is_plain(image):
                raise _NeedsError("a container image")
            self.started = True
        elif verb == "WORKDIR":
            self.workdir = self._path(" ".join(self._words(rest)))
            self._add(self.workdir, self.files.get(self.workdir, FOLDER))
        elif verb == "ENV":
            first, *others = words = self._words(rest)
            pairs = words if "=" in first else [f"{first}={' '.join(others)}"]
            self.variables |= dict(pair.partition("=")[::2] for pair in pairs)
        elif verb == "ARG":
            self.arguments |= dict(word.split("=", 1) for word in self._words(rest) if "=" in word)
        elif verb == "SHELL":
            self.shell = tuple(_listed(rest) or self.shell)
        elif verb == "USER":
            if not ROOT_USER.fullmatch(rest):
                raise _NeedsError(SECOND_USER)
        elif verb == "COPY":
            self._copy(rest)
        elif verb not in _WITHOUT_EFFECT:
            raise _NeedsError("a container image")

    def _command(self, rest: str) -> str:
        rest = re.sub(r"^--network=\S+\s+", "", rest)
        if rest.startswith("--"):
            raise _NeedsError("Docker's builder")
        rest = _PACKAGES.sub(_stand_in, rest)
        for pattern, need in ((_DOWNLOAD, "a network"), (_NEW_USER, SECOND_USER)):
            if any(_command_in(line, pattern) for line in rest.split("\n")):
                raise _NeedsError(need)
        if _HERE_DOCUMENT.fullmatch(rest.partition("\n")[0].strip()):  # The document is the script.
            rest = "\n".join(rest.split("\n")[1:-1])
            if rest.startswith("#!"):
                return shlex.join([*rest[2:].partition("\n")[0].split(), "-c", rest])
        return shlex.join(_listed(rest) or [*self.shell, rest])

    def _copy(self, rest: str) -> None:
        mode = None
        while flag := re.match(r"--(\w+)(?:=(\S+))?\s+", rest):
            if flag[1] not in ("chown", "chmod", "link"):
                raise _NeedsError("a container image")
            mode, rest = int(flag[2] or "", 8) if flag[1] == "chmod" else mode, rest[flag.end() :]
        if rest.startswith("<<"):
            raise _NeedsError("Docker's here-documents")
        words = _listed(rest) or self._words(rest)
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
        """The context's paths that match a pattern. The context's own is empty."""
        pattern = posixpath.normpath(f"/{pattern.lstrip('/')}").rstrip("/")
        level = (name for name in ["", *self.context] if name.count("/") == pattern.count("/"))
        if found := [name for name in level if name == pattern or fnmatchcase(name, pattern)]:
            return found
        raise ValueError(f"environment{pattern} is missing")

    def _add(self, path: str, file: File) -> None:
        if folder := reserved(path):
            raise _NeedsError(f"to write in {folder}, which is the sandbox's own")
        if path != "/":
            parent = posixpath.dirname(path)
            if parent not in self.files:
                self._add(parent, FOLDER)
            elif not self._is_folder(parent):
                raise ValueError(f"{parent} is not a folder")
            self.files[path] = file

    def _is_folder(self, path: str) -> bool:
        if path in self.files:
            return self.files[path].kind == "folder"
        return path in _USUAL_FOLDERS

    def _path(self, word: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.workdir, word)).lstrip("/")

    def _words(self, rest: str) -> list[str]:
        known = VARIABLES | {"HOME": ROOTS_HOME} | self.arguments | self.variables

        def value(found: re.Match[str]) -> str:
            return known.get(found[1] or found[2]) or found[3] or ""

        return [_VARIABLE.sub(value, word) for word in shlex.split(rest)]


def _instructions(text: str) -> Iterator[tuple[int, str]]:
    """Each instruction with its continuation lines and here-documents, and its line number."""
    first, joined, lines = 0, "", enumerate(text.split("\n"), 1)
    for number, line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            first, joined = first or number, joined + line.rstrip().removesuffix("\\")
            if not line.rstrip().endswith("\\"):
                for end in filter(None, _QUOTED_OR_HERE.findall(joined)):
                    body = takewhile(lambda pair: pair[1].lstrip("\t") != end, lines)  # noqa: B023
                    joined = "\n".join([joined, *(inner for _, inner in body), end])
                yield first, joined.strip()
                first, joined = 0, ""
    if joined.strip():
        yield first, joined.strip()


def _stand_in(install: re.Match[str]) -> str:
    """A command that does nothing, if this machine has a program of each package's name."""
    for name in install[1].split():
        if not (name.startswith("-") or name in _WITHOUT_PROGRAM or find_program(name)):
            raise _NeedsError(f"a network, to install {name}")
    return "true"


def find_program(name: str) -> str | None:
    """The path of one of this machine's programs that a shell has too."""
    return shutil.which(name, path=VARIABLES["PATH"])


def _listed(rest: str) -> list[str]:
    """The words of an instruction that is a JSON list, or none. `[ -f x ]` is a shell's command."""
    try:
        return [*map(str, json.loads(rest))] if rest.startswith("[") else []
    except ValueError:
        return []


def is_plain(image: str) -> bool:
    """Whether it is a bare system, for which this machine's programs can stand in."""
    if not (found := _PLAIN_IMAGE.fullmatch(image)):
        return False
    return found[3] != "python" or bool(find_program("python3"))


def check_layout(folder: Path) -> None:
    """Refuses a folder whose files are for an older runner, or for Docker itself."""
    if (folder / "task.yaml").exists() and not (folder / "task.toml").exists():
        need = "Harbor's layout (task.toml) in place of Terminal-Bench 1's (task.yaml)"
        raise CannotRunHereError(folder, need)
    for path in sorted(folder.glob("*/*compose.y*ml")):
        if path.parent.name == "environment" and path.stem in ("docker-compose", "compose"):
            raise CannotRunHereError(path, "Docker Compose")
    if (path := folder / "environment" / ".dockerignore").exists():
        raise CannotRunHereError(path, "Docker, to leave files out")


def check_config(path: Path, text: str, tables: Mapping[str, Mapping[str, Any]]) -> None:
    """Refuses settings that need a container. `tables` has the top level under the empty name."""

    def refuse(key: str, need: str) -> CannotRunHereError:
        found = re.search(rf"^[ \t\[]*(\w+\.)*{key}\b", text, re.MULTILINE)
        line = found and text.count("\n", 0, found.start()) + 1
        return CannotRunHereError(f"{path}, line {line}: `{key}`" if line else path, need)

    environment, verifier = tables["environment"], tables["verifier"]
    if tables[""].get("steps"):
        raise refuse("steps", "Harbor's multi-step runner")
    image = environment.get("docker_image")  # As with Harbor's --force-build, a Dockerfile wins.
    if image and not (is_plain(str(image)) or (path.parent / "environment/Dockerfile").exists()):
        raise refuse("docker_image", f"the image {image}")
    if environment.get("os", "linux") != "linux":
        raise refuse("os", "another system than Linux")
    if verifier.get("environment_mode") == "separate" or verifier.get("environment"):
        key = "environment_mode" if "environment_mode" in verifier else "verifier.environment"
        raise refuse(key, "an image for the verifier")
    for key, need in _NEEDS.items():
        if any(tables[name].get(key) for name in ("environment", "agent", "verifier")):
            raise refuse(key, need)


def check_scripts(folder: Path, files: Tree) -> None:
    """Refuses scripts that download. Harbor has a network by default, so no setting shows it."""
    for name, file in files.items():
        lines = file.content.decode(errors="replace").split("\n") if name.endswith(".sh") else []
        for number, line in enumerate(lines, 1):
            if found := _command_in(line, _DOWNLOAD):
                raise CannotRunHereError(f"{folder}{name}, line {number}: `{found}`", "a network")


def _command_in(line: str, pattern: re.Pattern[str]) -> str:
    """The command that a pattern finds in a line of a script, outside its comment."""
    found = pattern.search(line.partition("#")[0])
    return found[1] if found else ""


def reserved(path: str) -> str:
    """The folder of the sandbox's or the verifier's own in which a path lies, if there is one."""
    return next((folder for folder in _RESERVED if f"{path}/".startswith(f"{folder}/")), "")


def with_usual_folders(files: Tree) -> Tree:
    """The files, with the folders that a task may take for granted."""
    free = (name for name in _USUAL_FOLDERS if files.get(top(name), FOLDER).kind == "folder")
    return {**dict.fromkeys(free, FOLDER), **files}


def copy_for_verifier(files: Tree) -> Tree:
    """The files, without those in the verifier's folders and links that might lead there."""
    return {
        name: file
        for name, file in files.items()
        if not reserved(name) and not (file.kind == "link" and _may_stray(name, file))
    }


def digests(files: Tree) -> dict[str, str]:
    """A hash of each file's kind, mode and content. Times would set equal states apart."""
    return {
        name: hashlib.sha256(f"{file.kind} {file.mode} ".encode() + file.content).hexdigest()
        for name, file in files.items()
    }


def _may_stray(name: str, link: File) -> bool:
    """Whether a link may lead to a reserved folder. Its text tells, unless it has a late `..`."""
    target = os.fsdecode(link.content)
    climbs_late = ".." in dropwhile(lambda part: part in ("", ".", ".."), target.split("/"))
    return climbs_late or top(posixpath.join(posixpath.dirname(name), target)) in _OUT_OF_REACH
