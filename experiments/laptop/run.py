"""The whole experiment: `make laptop`, or `python -m experiments.laptop.run [STAGE ...]`.

Every stage resumes, and one that has finished is skipped unless it is named.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from experiments.laptop import drills, framings, parents, protocol
from experiments.laptop.bench import FOLDER, REPLIES
from experiments.laptop.families import DRILLS

RL = {f"RL {seed}": f"rl{seed}" for seed in protocol.RL_SEEDS}
TRAINED = {"SFT": "sft2", **RL, "Multistep": "multistep", "Shuffled": "shuffled"}
"""The stage that makes each proposer."""

_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_COST = FOLDER / "cost.jsonl"
_NARROW = "devices.dtype=bfloat16"  # SFT is faster so, on a CPU with AVX-512 BF16.
_SHUFFLED = (  # It is shorter than RL. Without decay, its rates add up to two thirds of RL's.
    *("shuffle_rewards=true", "steps=15", "learner.schedule=constant"),
)
_MULTISTEP = (  # Each family's seed and two stored parents are visited once, and then advance.
    *("pool.size=60", "pool.revised_share=0.67", f"pool.parents={parents.FILE}"),
    *("pool.advance=offline", "pool.refresh_step=15", "steps=20"),
)


def stages() -> dict[str, list[str]]:
    """The arguments of `python -m` for each, in their order."""
    first, wide, training = (
        protocol.RL_SEEDS[0],
        protocol.rl_tasks(),
        protocol.tasks(protocol.TRAINING),
    )
    return {
        "parents": ["experiments.laptop.parents"],
        "corpus": _collect("corpus"),
        "sft": _sft("sft", "corpus"),
        # The first SFT learns the recipes' texts, but hardly which one to choose.
        "corpus2": _collect("corpus2", "collect.contexts=6"),
        "sft2": _sft(
            "sft2",
            "corpus2",
            f"proposer={FOLDER / 'sft'}",
            "steps=100",
            "learner.learning_rate=2e-3",
        ),
        **{f"rl{seed}": _grpo(f"rl{seed}", "sft2", seed, wide) for seed in protocol.RL_SEEDS},
        "shuffled": _grpo("shuffled", "sft2", first, wide, *_SHUFFLED),
        "multistep": _grpo("multistep", f"rl{first}", first, training, *_MULTISTEP),
        "proposals": _evaluate(
            "proposals",
            TRAINED,
            *("evaluate.protocol=independent", f"evaluate.proposals={protocol.PROPOSALS}"),
            "evaluate.tool_loop=true",
        ),
        "rounds": _evaluate(
            "rounds",
            ("SFT", *RL, "Multistep"),
            *("evaluate.protocol=sequential", f"evaluate.runs={protocol.RUNS}"),
            *(f"rounds={protocol.ROUNDS}", "candidates=1"),
        ),
        "compare": ["experiments.laptop.compare"],
        "figures": ["experiments.laptop.figures"],
    }


def costs() -> list[dict[str, Any]]:
    """What each start of a stage took, and the commit that it ran from."""
    return [*map(json.loads, _COST.read_text().splitlines())] if _COST.exists() else []


def _collect(stage: str, *fields: str) -> list[str]:
    fields = (f"collect.parents={parents.FILE}", *fields)
    return _command("collect", "laptop_sft", stage, protocol.tasks(protocol.TRAINING), *fields)


def _sft(stage: str, corpus: str, *fields: str) -> list[str]:
    fields = (f"examples={FOLDER / corpus}", _NARROW, *fields)
    return _command("train", "laptop_sft", stage, (), *fields)


def _grpo(stage: str, proposer: str, seed: int, tasks: Sequence[str], *fields: str) -> list[str]:
    fields = (f"proposer={FOLDER / proposer}", f"proposer_seed={seed}", *fields)
    return _command("train", "laptop_grpo", stage, tasks, *fields)


def _evaluate(stage: str, labels: Iterable[str], *fields: str) -> list[str]:
    proposers = [f"Base={_BASE}", *(f"{label}={FOLDER / TRAINED[label]}" for label in labels)]
    fields = (f"proposers={','.join(proposers)}", f"questions.heldout={protocol.HELDOUT}", *fields)
    return _command("evaluate", "laptop_grpo", stage, protocol.tasks(protocol.UNSEEN), *fields)


def _command(name: str, config: str, stage: str, tasks: Sequence[str], *fields: str) -> list[str]:
    fields = (f"seed={protocol.SEED}", f"reply_cache={REPLIES}", *fields)
    if tasks:
        fields = (f"tasks={','.join(tasks)}", *fields)
    flags = [f"--config={config}", f"--workdir={FOLDER / stage}"]
    return ["harness_jax", name, *flags, *(f"--config.{field}" for field in fields)]


def _run(stage: str, arguments: list[str]) -> int:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    commit = subprocess.getoutput("git describe --always --dirty")
    started, used = time.monotonic(), cpu_seconds()
    status = subprocess.call([sys.executable, "-m", *arguments])
    took = {"seconds": round(time.monotonic() - started), "cpu": round(cpu_seconds() - used)}
    with _COST.open("a") as file:
        print(json.dumps({"stage": stage, "commit": commit, "status": status} | took), file=file)
    return status


def main(asked: list[str]) -> int | str:
    known = stages()
    if unknown := [stage for stage in asked if stage not in known]:
        return f"There is no stage {unknown[0]}. Choose among: {', '.join(known)}."
    drills.write(Path(DRILLS))
    framings.write(Path(DRILLS))
    finished = {cost["stage"] for cost in costs() if cost["status"] == 0}
    for stage in asked or [stage for stage in known if stage not in finished]:
        print(f"== {stage}", file=sys.stderr)
        if status := _run(stage, known[stage]):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
