"""Parents other than the seed, for the training families: faulty ones, and weak ones."""

import asyncio
import json
from pathlib import Path

from experiments.laptop import faults, protocol
from experiments.laptop.bench import open_reviser
from experiments.laptop.room import try_recipes
from harness_jax.adapt.candidate import Candidate
from harness_jax.adapt.reviser import Reviser
from harness_jax.cli.starts import load_starts
from harness_jax.tasks.task import Start

FILE = Path("runs/laptop/parents.jsonl")
_WORKS = 0.5  # Only a recipe that scores this is worth breaking, and a fault must cost this share.


async def faulty_parents(reviser: Reviser, start: Start) -> dict[str, str]:
    """A family's best recipe with each fault that does it harm, on the scoring questions."""
    best = max(await _gaining(reviser, start), key=lambda each: each.score, default=None)
    if not (best and best.source and best.score >= _WORKS):
        return {}
    harmful = {}
    for fault, source in faults.broken(best.source).items():
        trials = await reviser.trials(start.task, source, "scoring")
        if sum(trial.score or 0 for trial in trials) / len(trials) <= _WORKS * best.score:
            harmful[fault] = source
    return harmful


async def _gaining(reviser: Reviser, start: Start) -> list[Candidate]:
    seed, *tried = (await try_recipes(reviser, start.task, start.harness)).values()
    return [candidate for candidate in tried if candidate.score >= seed.score + 0.08]


async def main() -> None:
    """Each family gives a fault of its calls or imports, one of extraction, and a weak recipe."""
    rows = []
    async with open_reviser() as (reviser, _):
        starts = load_starts(protocol.tasks(protocol.TRAINING), reviser.settings)
        for number, (task, start) in enumerate(starts.items()):
            faulty = await faulty_parents(reviser, start)
            chosen = ("crash", "cut off", ("truncated", "wrapped")[number % 2])
            sources = [faulty[fault] for fault in chosen if fault in faulty]
            weak = [each for each in await _gaining(reviser, start) if each.score < _WORKS]
            sources += [each.source for each in weak[:1] if each.source]
            rows += [{"task": task, "harness": source} for source in sources]
    FILE.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    asyncio.run(main())
