"""What an arm is given for one task: the rows, the grader, the models and the sandbox."""

import contextlib
import csv
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from anyio.from_thread import BlockingPortal, start_blocking_portal

from experiments.adapt import protocol
from experiments.adapt.proxy import Proxy
from experiments.adapt.server import Json
from harness_jax.chat import Message, Sampling, stable_hash
from harness_jax.commands.models import find_models
from harness_jax.commands.resources import Resources, make_runner, open_resources
from harness_jax.commands.starts import load_start
from harness_jax.errors import InputError
from harness_jax.harness.trial import Trial, require_scores
from harness_jax.settings import Settings
from harness_jax.settings.load import read_settings
from harness_jax.tasks.rows import RowsTask
from harness_jax.tasks.task import Question, Split

Program = Callable[[Sequence[Question]], Sequence[str | None]]
"""What an arm's search ends with. It answers each row, with None where it fails."""

_WEEK = 7 * 24 * 3600  # A mailbox may be answered days later.


@dataclass(frozen=True)
class Cell:
    """`task` has the labelled rows that the arm may use. `whole` has all rows, and grades it."""

    fields: Json  # Those of `settings` that are not defaults.
    settings: Settings
    task: RowsTask
    whole: RowsTask
    seed_harness: str
    solver: Proxy
    proposer: Proxy | None
    folder: Path
    bench: Resources
    portal: BlockingPortal

    @property
    def heldout(self) -> list[Question]:
        return self.whole.sample("heldout", protocol.HELDOUT_ROWS, protocol.SEED)

    @property
    def validation(self) -> list[Question]:
        return self._rows("scoring")[: protocol.VALIDATION_ROWS]

    @property
    def training(self) -> list[Question]:
        return self._rows("feedback") + self._rows("scoring")[protocol.VALIDATION_ROWS :]

    @property
    def labels(self) -> list[str]:
        """Those of the labelled rows, if the task is a choice."""
        rows = self.training + self.validation if self.settings.grader == "choice" else []
        return sorted({row.expected or "" for row in rows})

    def trials(self, source: str, rows: Sequence[Question], examples: bool = False) -> list[Trial]:
        """Runs a harness in the sandbox, with the seeds of the held-out trials of `adapt`."""
        settings = replace(self.settings, use_examples=examples)
        runner = make_runner(self.bench.sandbox, self.bench.models["solver"], settings)
        trials = self.portal.call(runner.trials, source, self.task, rows, stable_hash("heldout"))
        require_scores(trials)
        return trials

    def program(self, source: str, examples: bool = False) -> Program:
        (self.folder / "final.py").write_text(source)
        return lambda rows: [trial.answer for trial in self.trials(source, rows, examples)]

    def grade(self, row: Question, answer: str | None) -> float:
        if answer is None:
            return 0.0
        return self.portal.call(self.whole.grade, self.bench.sandbox, row, answer).score

    def propose(self, prompt: str) -> str:
        """Asks the proposer through the client of `adapt`, and with its sampling."""
        assert self.proposer
        key = stable_hash(protocol.SEED, self.proposer.calls)
        sampling = Sampling(**asdict(self.settings.proposer_sampling), key=key)
        messages: list[Message] = [{"role": "user", "content": prompt}]
        return self.portal.call(self.bench.models["proposer"].complete, messages, sampling).text

    def check(self) -> None:
        for proxy in filter(None, (self.solver, self.proposer)):
            proxy.check()

    def _rows(self, split: Split) -> list[Question]:
        return self.task.sample(split, len(self.task.table.rows), protocol.SEED)


@contextlib.contextmanager
def open_cell(
    data: Path,
    name: str,
    few: bool,
    solver: Proxy,
    proposer: Proxy | None,
    folder: Path,
    at_once: int,
) -> Iterator[Cell]:
    fields = _task_fields(data, name) | {
        "solver": solver.spec,
        "solver_endpoint.max_concurrent": at_once,
        "sandbox.max_live": at_once + 4,  # More would take the cores from a solver on this CPU.
        "solver_endpoint.timeout": _WEEK,
        "solver_sampling.temperature": protocol.TEMPERATURE,
        "seed": protocol.SEED,
    }
    if proposer:
        fields |= {"proposer": proposer.spec, "proposer_endpoint.timeout": _WEEK}
    whole = load_start(read_settings(None, fields)).task
    assert isinstance(whole, RowsTask)
    if few:
        _write_few_rows(whole, path := folder / f"{name}.csv")
        fields |= {"task": str(path), "table.split_column": "split"}
    start = load_start(settings := read_settings(None, fields))
    assert isinstance(start.task, RowsTask)
    opening = open_resources([start], find_models(settings, "solver", "proposer"), settings)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(opening) as bench:
        yield Cell(
            fields,
            settings,
            start.task,
            whole,
            start.harness,
            solver,
            proposer,
            folder,
            bench,
            portal,
        )


def _task_fields(data: Path, name: str) -> Json:
    entries = {entry["name"]: entry for entry in json.loads((data / "tasks.json").read_text())}
    if name not in entries:
        raise InputError(f"{data / 'tasks.json'} has no task {name}.")
    grader = entries[name]["grader"]
    return {
        "task": str(data / f"{name}.csv"),
        "description": entries[name]["description"],
        "grader": grader,
        "solver_sampling.max_tokens": protocol.MAX_TOKENS.get(grader, protocol.OTHER_MAX_TOKENS),
    }


def _write_few_rows(task: RowsTask, path: Path) -> None:
    counts: Json = protocol.FEW_ROWS | {"heldout": protocol.HELDOUT_ROWS}
    splits: tuple[Split, ...] = ("feedback", "scoring", "heldout")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["question", "answer", "split"])
        for split in splits:
            rows = task.sample(split, counts[split], protocol.SEED)
            writer.writerows([row.text, row.expected, split] for row in rows)
