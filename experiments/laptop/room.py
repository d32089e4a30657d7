"""Finds the room: every recipe on every family's scoring questions, as `room.csv`.

python -m experiments.laptop.room [--also=hotpotqa:FILE]
"""

import asyncio
import csv
from pathlib import Path

from absl import app, flags

from experiments.laptop import drills, faults
from experiments.laptop.bench import Bench, open_laptop
from experiments.laptop.families import DRILLS, FAMILIES
from experiments.laptop.measures import ROOM
from harness_jax.commands.starts import load_starts
from harness_jax.concurrency import map_concurrently
from harness_jax.runs.progress import progress
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.task import StartingPoint

_WIDE = 0.5  # A best recipe this far above the constant is also broken, and mended.


async def search(bench: Bench, start: StartingPoint) -> list[tuple[str, str, float]]:
    """Rows of a parent, a recipe and its score."""
    task = start.task
    tried = await bench.try_recipes(task, start.harness)
    constant = await best_constant(
        task, bench.sandbox, bench.reviser.draw_questions(task, "scoring")[0]
    )
    rows = [("seed", "constant", constant.score)]
    rows += [("seed", recipe, each.score) for recipe, each in tried.items()]
    best = max(tried.values(), key=lambda each: each.score)
    if best.source and best.score - constant.score >= _WIDE:
        for fault, parent in faults.broken(best.source).items():
            tried = await bench.try_recipes(task, parent)
            mends = [recipe for recipe in tried if recipe.startswith(("parent", "mend"))]
            rows += [(fault, recipe, tried[recipe].score) for recipe in mends]
    return rows


async def main(also: list[str]) -> None:
    drills.write(Path(DRILLS))
    names = {family.task: name for name, family in FAMILIES.items()}
    names |= {task: task.partition(":")[0] for task in also}
    async with open_laptop() as bench:
        starts = load_starts(names, bench.reviser.settings)

        async def rows_of(spec: str) -> list[tuple[str, ...]]:
            rows = await search(bench, starts[spec])
            bar.advance()
            return [(names[spec], parent, recipe, f"{score:.2f}") for parent, recipe, score in rows]

        with progress("Families", total=len(names)) as bar:
            found = await map_concurrently(4, rows_of, list(names))
    with ROOM.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["family", "parent", "recipe", "score"])
        writer.writerows(row for rows in found for row in rows)


if __name__ == "__main__":
    ALSO = flags.DEFINE_list("also", [], "Further TASKs, such as a QA data set.")
    app.run(lambda _: asyncio.run(main(ALSO.value)))
