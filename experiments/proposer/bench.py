"""What every stage shares: the tasks, the solvers' address, the run folders and the results."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from etils import epath

from experiments.adapt.server import digest
from experiments.proposer import protocol
from experiments.proposer.cases import Case
from experiments.proposer.tasks import Task
from harness_jax.commands.models import find_models
from harness_jax.commands.resources import open_resources
from harness_jax.commands.starts import load_starts, with_tasks
from harness_jax.concurrency import map_concurrently
from harness_jax.harness.trial import require_scores
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.storage import write_whole
from harness_jax.settings.load import read_settings
from harness_jax.tasks.task import StartingPoint

T = TypeVar("T")
RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Bench:
    tasks: Mapping[str, Task]
    url: str
    folder: Path  # Its files quote rows, so it stays out of git.

    def config(self, cases: Sequence[Case], fields: Mapping[str, Any]) -> dict[str, Any]:
        """The protocol's config for these cases, with further fields."""
        entries = [case.entry(self.tasks, self.url, self.folder / "parents") for case in cases]
        if cases[0].task in (*protocol.VALIDATION_TASKS, *protocol.UNLABELLED_TASKS):
            fields = {"questions.heldout": protocol.VALIDATION_ROWS, **fields}
        return {**protocol.FIELDS, "tasks": entries, **fields}

    def save(self, kind: str, key: object, value: object) -> None:
        (self.folder / kind).mkdir(exist_ok=True)
        write_whole(epath.Path(self.folder, kind, digest(key)), json.dumps(value).encode())

    def load(self, kind: str, key: object) -> Any:
        """What was saved under this key, or None."""
        path = self.folder / kind / digest(key)
        return json.loads(path.read_text()) if path.exists() else None

    def visit(
        self,
        cases: Sequence[Case],
        work: Callable[[Reviser, Case, Context], Awaitable[T]],
        proposer: str = "",
    ) -> dict[Case, T]:
        """Runs each case's parent for its report, and then does `work` on it."""
        settings = read_settings(self.config(cases, {"proposer": proposer}), {})
        settings = with_tasks("collect", settings)
        starts, results = load_starts(settings.tasks, settings), {}
        entries = dict.fromkeys(settings.tasks)  # Cases that differ only in `draw` share one.
        start_of = dict(zip(entries, starts.values(), strict=True))

        async def visit_all() -> None:
            found = find_models(settings, "solver", "proposer")
            async with open_resources(starts.values(), found, settings) as opened:
                solver = opened.models["solver"]
                model = opened.models.get("proposer", solver)
                reviser = Reviser(opened.runner, solver, model, settings)

                async def visit_one(pair: tuple[Case, StartingPoint]) -> None:
                    case, start = pair
                    context = await reviser.context(start.task, start.harness, case.index)
                    require_scores(context.feedback)
                    results[case] = await work(reviser, case, context)

                pairs = [*zip(cases, map(start_of.__getitem__, settings.tasks), strict=True)]
                await map_concurrently(settings.at_once, visit_one, pairs)

        asyncio.run(visit_all())
        return {case: results[case] for case in cases}


def read_results(name: str) -> list[dict[str, Any]]:
    path = RESULTS / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write_results(name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    (path := RESULTS / f"{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
