"""The records of a multi-hop QA file that an audit keeps, in their own shape."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from etils import epath

from harness_jax.errors import InputError
from harness_jax.runs.storage import write_whole
from harness_jax.tasks.options import pairs
from harness_jax.tasks.qa.datasets import DATASETS, TWO_WIKI
from harness_jax.tasks.qa.shapes import read_row
from harness_jax.tasks.records import Record, read_records
from harness_jax.tasks.task import Passage, Question


class KeptRecords:
    def __init__(self, spec: str, questions: Mapping[str, Question], out: Path) -> None:
        prefix, _, rest = spec.partition(":")
        file, _, query = rest.partition("?")
        self._dataset, self._source = DATASETS[prefix], Path(file).expanduser()
        self._questions, self.out = questions, out
        options = {key: value for key, value in pairs(query) if key != "part"}  # Dealt anew.
        aliases = self._source.parent / "id_aliases.json"
        if self._dataset is TWO_WIKI and aliases.exists() and out.parent != aliases.parent:
            options.setdefault("aliases", str(aliases))
        query = "&".join(f"{key}={value}" for key, value in options.items())
        self.task = f"{prefix}:{out}?{query}".removesuffix("?")

    def check(self) -> None:
        if self.out.suffix.lower() != ".jsonl":
            raise InputError(f"--out is {self.out}. For {self._dataset.title}, name a .jsonl.")
        exists = self.out.exists()
        inside = self.out.resolve().is_relative_to(self._source.resolve())
        if inside or (exists and self.out.samefile(self._source)):
            raise InputError(f"{self.out} is the task's own file. Choose another --out.")
        if exists and (self.out.is_dir() or not self._holds_only_copies()):
            raise InputError(
                f"{self.out} exists, and holds more than records of {self._source.name}. "
                "Remove it, or choose another --out."
            )

    def write(self, names: Sequence[str]) -> None:
        self.check()
        kept = {self._questions[name] for name in names}

        def line_if_kept(record: Record) -> bytes:
            if not (row := read_row(record, self._dataset, Counter())):
                return b""
            supporting = tuple(Passage(*passage) for passage in row.supporting)
            question = Question(row.question, row.answers[0], supporting=supporting)
            return _line(record) if question in kept else b""

        if kept:
            write_whole(epath.Path(self.out), b"".join(read_records(self._source, line_if_kept)))
        else:
            self.out.unlink(missing_ok=True)

    def _holds_only_copies(self) -> bool:
        try:
            return set(_digests(self.out)) <= set(_digests(self._source))
        except InputError:
            return False


def _line(record: Record) -> bytes:
    return f"{json.dumps(record, default=str)}\n".encode()


def _digests(path: Path) -> Iterator[bytes]:
    return read_records(path, lambda record: hashlib.sha256(_line(record)).digest())
