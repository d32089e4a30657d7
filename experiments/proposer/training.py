"""The configs of SFT and GRPO, and the adapters that they leave."""

import random
from typing import Any

from etils import epath

import harness_jax
from experiments.proposer import protocol
from experiments.proposer.bench import RESULTS, Bench, read_results
from experiments.proposer.cases import Case, training_cases
from harness_jax.commands.local_models import find_adapter
from harness_jax.models.lora import write_peft


def adapter(name: str) -> str:
    return str(RESULTS / "adapters" / name)


def sft(bench: Bench) -> None:
    fields = {"proposer": protocol.BASE, "examples": str(bench.folder / "examples.jsonl")}
    _train(bench, "sft", {**protocol.FIELDS, **protocol.SFT, **fields})


def grpo(bench: Bench, seed: str) -> None:
    fields = {"proposer": adapter("sft"), "proposer_seed": int(seed)}
    _train(bench, f"rl{seed}", bench.config(_rl_cases(bench, int(seed)), protocol.GRPO | fields))


def _rl_cases(bench: Bench, seed: int) -> list[Case]:
    """Cases in which the teacher gained, so that there is something to find."""
    gained = {row["case"] for row in read_results("corpus") if not row["objection"]}
    cases = [case for case in training_cases(bench.tasks) if case.id in gained]
    return random.Random(seed).sample(cases, protocol.GRPO["steps"] * protocol.GRPO["contexts"])


def _train(bench: Bench, name: str, config: dict[str, Any]) -> None:
    """Trains, and keeps the adapter in bfloat16 with its training curve."""
    run = bench.folder / name
    harness_jax.train_proposer(config, workdir=run)
    write_peft(epath.Path(adapter(name)), *find_adapter(str(run)), dtype="bfloat16")
