"""The whole experiment: `make laptop`, or `python -m experiments.laptop.run [STAGE ...]`.

Every stage resumes, and one that has finished is skipped. `cost.jsonl` keeps what each took.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from experiments.laptop import drills, parents, protocol
from experiments.laptop.bench import REPLIES
from experiments.laptop.families import DRILLS

FOLDER = Path("runs/laptop")
COST = FOLDER / "cost.jsonl"
RL = {f"RL {seed}": f"rl{seed}" for seed in protocol.RL_SEEDS}
PROPOSERS = {
    "Base": "HuggingFaceTB/SmolLM2-135M-Instruct",
    **{
        label: str(FOLDER / stage)
        for label, stage in ({"SFT": "sft"} | RL | {"Multistep": "multistep"}).items()
    },
    "Shuffled": str(FOLDER / "shuffled"),
}


def stages() -> dict[str, list[str]]:
    """The arguments of `python -m` for each, in their order."""

    def train(stage: str, proposer: str, seed: int, *fields: str) -> list[str]:
        fields = (f"proposer={FOLDER / proposer}", f"proposer_seed={seed}", *fields)
        return _command("train", "laptop_grpo", stage, protocol.TRAINING, *fields)

    first = protocol.RL_SEEDS[0]
    multistep = (
        *("steps=16", "pool.size=24", "pool.advance=online"),
        *("pool.revised_share=0.99", f"pool.parents={parents.FILE}"),
    )
    return {
        "parents": ["experiments.laptop.parents"],
        "corpus": _command(
            "collect", "laptop_sft", "corpus", protocol.TRAINING, f"collect.parents={parents.FILE}"
        ),
        "sft": _command("train", "laptop_sft", "sft", (), f"examples={FOLDER / 'corpus'}"),
        **{f"rl{seed}": train(f"rl{seed}", "sft", seed) for seed in protocol.RL_SEEDS},
        "shuffled": train("shuffled", "sft", first, "shuffle_rewards=true"),
        "multistep": train("multistep", f"rl{first}", first, *multistep),
    }


def _command(
    name: str, config: str, stage: str, families: Iterable[str], *fields: str
) -> list[str]:
    fields = (f"seed={protocol.SEED}", f"reply_cache={REPLIES}", *fields)
    if tasks := protocol.tasks(families):
        fields = (f"tasks={','.join(tasks)}", *fields)
    flags = [f"--config={config}", f"--workdir={FOLDER / stage}"]
    return ["harness_jax", name, *flags, *(f"--config.{field}" for field in fields)]


def costs() -> list[dict[str, str | float]]:
    return [*map(json.loads, COST.read_text().splitlines())] if COST.exists() else []


def _run(stage: str, arguments: list[str]) -> int:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    commit = subprocess.getoutput("git describe --always --dirty")
    started, used = time.monotonic(), cpu_seconds()
    status = subprocess.call([sys.executable, "-m", *arguments])
    took = {"seconds": round(time.monotonic() - started), "cpu": round(cpu_seconds() - used)}
    with COST.open("a") as file:
        print(json.dumps({"stage": stage, "commit": commit, "status": status} | took), file=file)
    return status


def main(asked: list[str]) -> int | str:
    known = stages()
    if unknown := [stage for stage in asked if stage not in known]:
        return f"There is no stage {unknown[0]}. Choose among: {', '.join(known)}."
    drills.write(Path(DRILLS))
    finished = {cost["stage"] for cost in costs() if cost["status"] == 0}
    for stage in asked or [stage for stage in known if stage not in finished]:
        print(f"== {stage}", file=sys.stderr)
        if status := _run(stage, known[stage]):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
