"""What every stage shares: the tasks, the solvers' address, the run folders and the results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.proposer import protocol
from experiments.proposer.cases import Case
from experiments.proposer.tasks import Task
from harness_jax.settings import TaskEntry, named_entries

RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Bench:
    tasks: Mapping[str, Task]
    url: str
    folder: Path  # Its files quote rows, so it stays out of git.

    def config(self, cases: Sequence[Case], fields: Mapping[str, Any]) -> dict[str, Any]:
        """The protocol's config for these cases, with further fields."""
        return {**protocol.FIELDS, "tasks": self._entries(cases), **fields}

    def named(self, cases: Sequence[Case]) -> dict[str, Case]:
        """The cases by the names that a journal has for them."""
        named = named_entries([TaskEntry(**entry) for entry in self._entries(cases)])  # type: ignore[arg-type]
        return {name: case for (name, _), case in zip(named, cases, strict=True)}

    def _entries(self, cases: Sequence[Case]) -> list[dict[str, str]]:
        return [case.entry(self.tasks, self.url, self.folder / "parents") for case in cases]


def read_results(name: str) -> list[dict[str, Any]]:
    path = RESULTS / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write_results(name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
