"""The run folder, on a disk or in a bucket: all that resuming and reporting need.

run.json                          format version, command and resolved config
journal/host0/NUMBER-KIND.json    what has happened, in order
harnesses/DIGEST.py               every program that the journal names
tensorboard/                      scalars
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

from etils import epath

from harness_jax.errors import InputError
from harness_jax.runs import storage
from harness_jax.runs.journal import Journal

FORMAT = 1


def digest(source: str) -> str:
    """A program's name, in the journal and on disk: 12 hex characters."""
    return hashlib.sha256(_encode(source)).hexdigest()[:12]


def is_run_folder(path: epath.PathLike) -> bool:
    return (_path(path) / "run.json").exists()


class RunFolder:
    """Use `open` to start or resume a run, and `read` to look at one."""

    def __init__(self, path: epath.Path, command: str, config: dict[str, Any]) -> None:
        self.path = path
        self.command = command
        self.config = config
        self.journal = Journal(path / "journal" / "host0")
        self._claim: storage.Claim | None = None

    @classmethod
    def open(
        cls,
        path: epath.PathLike,
        command: str,
        config: Mapping[str, Any],
        may_change: Collection[str] = (),
        defaults: Mapping[str, Any] | None = None,
    ) -> Self:
        """Starts a run, or resumes one whose config differs only in or under `may_change`.

        Until the journal has a record anything may change, so that a typo costs no workdir.
        `defaults` stand for the fields that did not exist yet when the run was stored.
        """
        folder = cls(_path(path), command, _as_json(config))
        try:
            folder._claim = storage.claim(folder.path)
            if is_run_folder(path):
                folder._check_resumes(cls.read(path), may_change, _as_json(defaults or {}))
            elif storage.names_in(folder.path):
                raise InputError(
                    f"{path} holds other files and is not a run. Choose a new or empty --workdir."
                )
            manifest = {"format": FORMAT, "command": command, "config": folder.config}
            folder.write("run.json", json.dumps(manifest, indent=2) + "\n")
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(
                f"Cannot keep a run in {path}: {cause or error}. Choose another --workdir."
            ) from None
        return folder

    @classmethod
    def read(cls, path: epath.PathLike) -> Self:
        """Opens a run, which may be live, without writing anything."""
        file = _path(path) / "run.json"
        try:
            manifest = json.loads(file.read_bytes())
            if manifest["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {manifest['format']}, and this version reads {FORMAT}. "
                    "Upgrade harness-jax."
                )
            return cls(file.parent, manifest["command"], dict(manifest["config"]))
        except OSError:
            raise InputError(f"{path} has no readable run.json. Name a run's workdir.") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{file} is damaged, or another program's. Restore it, or choose another --workdir."
            ) from None

    def write(self, name: str, text: str) -> None:
        """Writes or replaces one file. A reader never sees half of it."""
        storage.write_whole(self.path / name, _encode(text))

    def save_harness(self, source: str) -> str:
        """Stores a program and returns its digest."""
        name = digest(source)
        if not self.has_harness(name):
            self.write(f"harnesses/{name}.py", source)
        return name

    def has_harness(self, name: str) -> bool:
        return (self.path / "harnesses" / f"{name}.py").exists()

    def harness(self, name: str) -> str:
        """The program with this digest."""
        file = self.path / "harnesses" / f"{name}.py"
        source = file.read_bytes().decode(errors="replace") if file.exists() else None
        if source is None or digest(source) != name:
            raise InputError(f"{file} is missing or was changed. Restore it, or start a new run.")
        return source

    def _check_resumes(
        self, stored: "RunFolder", may_change: Collection[str], defaults: dict[str, Any]
    ) -> None:
        if stored.command != self.command:
            raise InputError(
                f"{self.path} holds a run of `{stored.command}`, not of `{self.command}`. "
                "Choose another --workdir."
            )
        changes = list(_changes(_filled(stored.config, defaults), self.config, may_change))
        if changes and len(stored.journal):
            raise InputError(
                f"{self.path} holds a run with another config: {'; '.join(changes)}. "
                "Use the old values to resume it, or choose another --workdir."
            )


def _changes(
    old: dict[str, Any], new: dict[str, Any], ignored: Collection[str], prefix: str = ""
) -> Iterator[str]:
    for key in old | new:
        if prefix + key in ignored:
            continue
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from _changes(old[key], new[key], ignored, f"{prefix}{key}.")
        elif old.get(key) != new.get(key):
            yield f"{prefix}{key} was {old.get(key)!r:.80} and is now {new.get(key)!r:.80}"


def _filled(config: Any, defaults: Any) -> Any:
    if not (isinstance(config, dict) and isinstance(defaults, dict)):
        return config
    return defaults | {key: _filled(value, defaults.get(key)) for key, value in config.items()}


def _as_json(config: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(dict(config), default=os.fspath))


def _path(path: epath.PathLike) -> epath.Path:
    return epath.Path(path).expanduser()


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A harness can return a lone surrogate.
