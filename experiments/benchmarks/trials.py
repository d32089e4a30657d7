"""How many trials a second a harness that does nothing gets, and whether memory stays flat.

python experiments/benchmarks/trials.py --trials=10000

The last line is JSON. Memory is the resident size of this process and of the warm one.
"""

import asyncio
import json
import os
import time
from pathlib import Path

from absl import app, flags

from harness_jax.chat import Sampling
from harness_jax.harness.runner import TrialRunner
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.rows import ListTask
from harness_jax.tasks.task import Question

_TRIALS = flags.DEFINE_integer("trials", 10_000, "How many distinct trials to run.", lower_bound=1)
_BATCH = 250
_HARNESS = "def solve(model, question):\n    return question\n"


def resident_mb() -> float:
    pages = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(") ")[2].split()
        except OSError:
            continue
        if os.getpid() in (int(stat.parent.name), int(fields[1])):
            pages += int(fields[21])
    return round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, 1)


async def measure(count: int) -> dict[str, float]:
    task, memory = ListTask("echo", [], None), []
    async with Sandbox() as sandbox:
        runner = TrialRunner(sandbox, None, Sampling())
        start = time.perf_counter()
        for first in range(0, count, _BATCH):
            numbers = range(first, min(first + _BATCH, count))
            questions = [Question(str(number), str(number)) for number in numbers]
            for trial in await runner.trials(_HARNESS, task, questions, solver_seed=0):
                assert trial.score == 1, trial
            memory.append(resident_mb())
        seconds = time.perf_counter() - start
    return {
        "trials": count,
        "trials_per_second": round(count / seconds, 1),
        "memory_early_mb": memory[len(memory) // 10],
        "memory_late_mb": memory[-1],
    }


def main(_: list[str]) -> None:
    print(json.dumps(asyncio.run(measure(_TRIALS.value))))


if __name__ == "__main__":
    app.run(main)
