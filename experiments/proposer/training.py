"""The configs of SFT and GRPO, and the adapters that they leave."""

import json
import random
from typing import Any

from etils import epath

import harness_jax
from experiments.proposer import protocol
from experiments.proposer.bench import RESULTS, Bench, read_results, write_results
from experiments.proposer.cases import Case, training_cases
from harness_jax.commands.local_models import find_adapter
from harness_jax.models.lora import write_peft
from harness_jax.runs.folder import RunFolder


def adapter(name: str) -> str:
    return str(RESULTS / "adapters" / name)


def sft(bench: Bench) -> None:
    fields = {"proposer": protocol.BASE, "examples": str(bench.folder / "first.jsonl")}
    _train(bench, "first", protocol.SFT | fields)


def more_sft(bench: Bench) -> None:
    fields = {"proposer": adapter("first"), "examples": mix(bench)}
    _train(bench, "sft", protocol.MORE_SFT | fields)


def mix(bench: Bench) -> str:
    """A file of the second corpus, and of the first without what the second teaches anew."""
    first, more = (
        (bench.folder / f"{name}.jsonl").read_text().splitlines() for name in ("first", "more")
    )

    def stays(example: dict[str, Any]) -> bool:
        taught_anew = example["kind"].startswith(("format", "broken"))
        return not taught_anew or example["task"].startswith("gym:")

    lines = [line for line in first if stays(json.loads(line))] + more
    (file := bench.folder / "mixed.jsonl").write_text("".join(f"{line}\n" for line in lines))
    return str(file)


def third_sft(bench: Bench) -> None:
    fields = {"proposer": adapter("sft"), "examples": str(bench.folder / "third.jsonl")}
    _train(bench, "sft2", protocol.THIRD_SFT | fields)


def grpo(bench: Bench, seed: str) -> None:
    fields = {"proposer": adapter(protocol.STARTS[int(seed)]), "proposer_seed": int(seed)}
    _train(bench, f"rl{seed}", bench.config(_rl_cases(bench, int(seed)), protocol.GRPO | fields))


def _rl_cases(bench: Bench, seed: int) -> list[Case]:
    """A sample of the cases in which the teacher gained, but for those that are slow to run.

    On label tasks the classifier beats every reading of a format, so those cases would reward
    ignoring the traces.
    """
    gained = {row["case"] for row in read_results("corpus/first") if row["score"] > row["parent"]}

    def suits(case: Case) -> bool:
        reasons = case.task in protocol.HARD_TASKS and case.solver == "135m"
        labels = case.kind == "format" and bench.tasks[case.task].grader == "choice"
        return case.id in gained and not (case.solver == "360m" or reasons or labels)

    cases = [*filter(suits, training_cases(bench.tasks))]
    return random.Random(seed).sample(cases, protocol.GRPO["steps"] * protocol.GRPO["contexts"])


def _train(bench: Bench, name: str, config: dict[str, Any]) -> None:
    harness_jax.train_proposer(config, workdir=bench.folder / name)
    keep(bench, name)


def keep(bench: Bench, name: str) -> None:
    """Puts a run's adapter among the results in bfloat16, with its training curve."""
    run = bench.folder / name
    found = find_adapter(str(run))
    assert found
    write_peft(epath.Path(adapter(name)), *found, dtype="bfloat16")
    updates = RunFolder.read(run).journal.read("update")
    curve = [{key: round(value, 4) for key, value in each["metrics"].items()} for each in updates]
    write_results(f"curves/{name}", curve)
