"""The run folder, on a disk or in a bucket: all that resuming and reporting need.

run.json                          format version, command and resolved config
journal/hostN/NUMBER-KIND.json    what has happened on each host, in order
harnesses/DIGEST.py               every program that the journal names

docs/runs.md has the whole format.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from typing import Any, Self

from etils import epath

from harness_jax.errors import InputError
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.runs import storage
from harness_jax.runs.journal import Journal
from harness_jax.settings import Settings
from harness_jax.settings.load import dotted

FORMAT = 1


def digest(source: str) -> str:
    """A program's name, in the journal and on disk: 12 hex characters."""
    return hashlib.sha256(_encode(source)).hexdigest()[:12]


def is_run_folder(path: epath.PathLike) -> bool:
    return (storage.locate(path) / "run.json").exists()


def started_config(path: epath.PathLike | None) -> dict[str, Any]:
    """The config of the run in `path`. Empty unless there is one that has done some work."""
    with contextlib.suppress(InputError, OSError):  # Opening the folder says what is wrong.
        if path and is_run_folder(path) and len((run := RunFolder.read(path)).journal):
            return run.config
    return {}


class RunFolder:
    """A run's config, journal and harnesses. `open` starts or resumes it, and `read` views it."""

    def __init__(
        self, path: epath.Path, command: str, config: dict[str, Any], hosts: Hosts = ONE_HOST
    ) -> None:
        self.path = path
        self.hosts = hosts
        self.command = command
        self.config = config
        self.journal = Journal(path / "journal", hosts)
        self._lock: storage.FolderLock | None = None

    @classmethod
    def open(
        cls,
        path: epath.PathLike,
        command: str,
        config: Mapping[str, Any],
        may_change: Collection[str] = (),
        hosts: Hosts = ONE_HOST,
    ) -> Self:
        """Starts a run, or resumes one whose config differs only in or under `may_change`.

        Until the journal has a record anything may change, so that a typo costs no workdir.
        """
        folder = cls(storage.locate(path), command, _as_json(config), hosts)
        try:
            if hosts.is_primary:
                folder._start_or_resume(may_change)
            hosts.barrier()
            storage.check_shared(folder.path, hosts)
        except storage.DiskFullError:
            raise
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(
                f"Cannot keep a run in {path}: {cause or error}. Choose another --workdir."
            ) from None
        return folder

    @classmethod
    def read(cls, path: epath.PathLike) -> Self:
        """Opens a run, which may be live, without writing anything."""
        file = storage.locate(path) / "run.json"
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

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps this process's other calls out of the folder, and unlocks it after the block."""
        if self._lock is None:
            yield
            return
        self._lock.check_idle()
        self._lock.in_use = True
        try:
            yield
        finally:
            self._lock.in_use = False
            self._lock = None

    def write(self, name: str, content: str | bytes) -> None:
        """Writes or replaces one file, on host 0 alone. A reader never sees half of it."""
        if self.hosts.is_primary:
            data = content if isinstance(content, bytes) else _encode(content)
            storage.write_whole(self.path / name, data)

    def save_harness(self, source: str) -> str:
        """Stores a program and returns its digest. Any host may call it."""
        name = digest(source)
        if not self.has_harness(name):
            storage.write_whole(self.path / "harnesses" / f"{name}.py", _encode(source))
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

    def _start_or_resume(self, may_change: Collection[str]) -> None:
        self._lock = storage.lock(self.path)
        if is_run_folder(self.path):
            self._check_resumes(self.read(self.path), may_change)
        elif storage.names_in(self.path):
            raise InputError(
                f"{self.path} holds other files and is not a run. Choose a new or empty --workdir."
            )
        manifest = {"format": FORMAT, "command": self.command, "config": self.config}
        self.write("run.json", json.dumps(manifest, indent=2) + "\n")
        self.journal.set_aside_torn()

    def _check_resumes(self, stored: "RunFolder", may_change: Collection[str]) -> None:
        if stored.command != self.command:
            raise InputError(
                f"{self.path} holds a run of `{stored.command}`, not of `{self.command}`. "
                "Choose another --workdir."
            )
        # A field that did not exist yet when the run was stored had its default.
        defaults, new = dotted(_as_json(asdict(Settings()))), dotted(self.config)
        old = {field: defaults.get(field) for field in new} | dotted(stored.config)
        changes = list(changed_fields(old, new, may_change))
        if changes and len(stored.journal):
            raise InputError(
                f"{self.path} holds a run with another config: {'; '.join(changes)}. "
                "Use the old values and files to resume it, or choose another --workdir."
            )


def changed_fields(
    old: Mapping[str, Any], new: Mapping[str, Any], ignored: Collection[str]
) -> Iterator[str]:
    """A sentence for each difference between two configs, outside the `ignored` dotted fields."""
    old, new, sections = dotted(old), dotted(new), tuple(f"{field}." for field in ignored)
    for field in old | new:
        if old.get(field) != new.get(field) and not f"{field}.".startswith(sections):
            yield f"{field} was {old.get(field)!r:.80} and is now {new.get(field)!r:.80}"


def _as_json(config: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(dict(config), default=os.fspath))


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A harness can return a lone surrogate.
