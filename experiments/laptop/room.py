"""Finds the room: every recipe on every family's scoring questions, as `room.csv`.

python -m experiments.laptop.room [--also=hotpotqa:FILE]
"""

import asyncio
import csv
from collections.abc import Iterator
from pathlib import Path

from absl import app, flags

from experiments.laptop import drills, faults
from experiments.laptop.bench import open_reviser
from experiments.laptop.families import DRILLS, FAMILIES
from harness_jax.adapt import recipes
from harness_jax.adapt.candidate import Candidate
from harness_jax.adapt.reviser import Reviser
from harness_jax.at_once import at_once
from harness_jax.cli.starts import load_starts
from harness_jax.runs.progress import progress
from harness_jax.tasks.constant import best_constant
from harness_jax.tasks.task import Task

TABLE = Path(__file__).with_name("room.csv")


async def try_recipes(reviser: Reviser, task: Task, parent: str) -> dict[str, Candidate]:
    """The parent itself, and then each recipe."""
    context = await reviser.context(task, parent, 0)
    responses = {"parent": "NO CHANGE", **recipes.responses(context, reviser.settings.report)}
    return dict(zip(responses, await reviser.score(context, [*responses.values()], 0), strict=True))


def read_table() -> Iterator[dict[str, str]]:
    with TABLE.open() as file:
        yield from csv.DictReader(file)


async def main(also: list[str]) -> None:
    drills.write(Path(DRILLS))
    names = {family.task: name for name, family in FAMILIES.items()}
    names |= {task: task.partition(":")[0] for task in also}
    async with open_reviser() as (reviser, sandbox):
        starts = load_starts(names, reviser.settings)

        async def search(spec: str) -> list[tuple[str, str, str, float]]:
            task, name = starts[spec].task, names[spec]
            tried = await try_recipes(reviser, task, starts[spec].harness)
            constant = await best_constant(task, sandbox, reviser.sample(task, "scoring")[0])
            rows = [(name, "seed", "constant", constant.score)]
            rows += [(name, "seed", recipe, each.score) for recipe, each in tried.items()]
            best = max(tried.values(), key=lambda each: each.score)
            if best.source and best.score - constant.score >= 0.5:
                for fault, parent in faults.broken(best.source).items():
                    tried = await try_recipes(reviser, task, parent)
                    mends = [each for each in tried if each.startswith(("parent", "mend"))]
                    rows += [(name, fault, recipe, tried[recipe].score) for recipe in mends]
            bar.advance()
            return rows

        with progress("Families", total=len(names)) as bar:
            found = await at_once(4, search, list(names))
    with TABLE.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["family", "parent", "recipe", "score"])
        writer.writerows((*row[:3], f"{row[3]:.2f}") for rows in found for row in rows)


if __name__ == "__main__":
    ALSO = flags.DEFINE_list("also", [], "Further TASKs, such as a QA data set.")
    app.run(lambda _: asyncio.run(main(ALSO.value)))
