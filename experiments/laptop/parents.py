"""Parents other than the seed, for the training families: faulty ones, and weak ones."""

import asyncio
import json

from experiments.laptop import faults, protocol
from experiments.laptop.bench import FOLDER, Bench, open_laptop
from harness_jax.commands.starts import load_starts
from harness_jax.harness.trial import mean_score
from harness_jax.revise.candidate import Candidate
from harness_jax.tasks.task import StartingPoint

FILE = FOLDER / "parents.jsonl"
_WORKS = 0.5  # Only a recipe that scores this is worth breaking, and a fault must cost this share.


async def _faulty(bench: Bench, start: StartingPoint, number: int) -> dict[str, str]:
    """A family's best recipe with each fault that harms it. Faults of extraction take turns."""
    best = max(await _gaining(bench, start), key=lambda each: each.score, default=None)
    if not (best and best.source and best.score >= _WORKS):
        return {}
    harmful, broken = {}, faults.broken(best.source)
    del broken[("wrapped", "truncated")[number % 2]]
    for fault, source in broken.items():
        trials = await bench.reviser.trials(start.task, source, "scoring")
        if (mean_score(trials) or 0) <= _WORKS * best.score:
            harmful[fault] = source
    return harmful


async def _gaining(bench: Bench, start: StartingPoint) -> list[Candidate]:
    seed, *tried = (await bench.try_recipes(start.task, start.harness)).values()
    gain = bench.reviser.settings.collect.min_gain
    return [candidate for candidate in tried if candidate.score >= seed.score + gain]


async def main() -> None:
    rows = []
    async with open_laptop() as bench:
        starts = load_starts(protocol.tasks(protocol.TRAINING), bench.reviser.settings)
        for number, (task, start) in enumerate(starts.items()):
            sources = [*(await _faulty(bench, start, number)).values()]
            weak = [each for each in await _gaining(bench, start) if each.score < _WORKS]
            sources += [each.source for each in weak[:1] if each.source]
            rows += [{"task": task, "harness": source} for source in sources]
    FILE.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    asyncio.run(main())
