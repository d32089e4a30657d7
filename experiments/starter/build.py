"""Rebuilds the `starter` adapter: `make starter`, or `python -m experiments.starter.build`.

It runs the scripted teacher's revisions, keeps those that gain, trains on them with
`harness-jax train`, and writes the adapter into the package. The same command resumes.
"""

import asyncio
import json
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

from absl import app, flags
from etils import epath

from harness_jax.adapt import recipes
from harness_jax.adapt.reviser import Reviser
from harness_jax.cli.configs import read_settings
from harness_jax.cli.local_models import STARTER
from harness_jax.cli.main import execute
from harness_jax.cli.models import find_models, open_models
from harness_jax.cli.runners import make_runner, make_sandbox
from harness_jax.harness.seeds import SEED
from harness_jax.models.peft_folder import read_peft, write_peft
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.progress import progress
from harness_jax.tasks.load import load_task

WORKDIR = flags.DEFINE_string("workdir", "runs/starter", "Where the corpus and the run are kept.")

FAMILIES = (
    *("products", "basic_arithmetic", "gcd", "lcm", "count_bits", "letter_counting"),
    *("syllogism", "aiw", "number_sequence", "calendar_arithmetic"),
)
SEED_CONTEXTS = 4  # For each family. One more has the weakest kept revision as its parent.
SCORING_QUESTIONS = 12
MIN_GAIN = 0.08


async def collect_family(reviser: Reviser, family: str) -> list[dict[str, Any]]:
    """Every revision of a family's contexts, with its gain on the same scoring questions."""
    task, report = load_task(f"gym:{family}"), reviser.settings.report

    async def revise(parent: str, index: int) -> list[dict[str, Any]]:
        context = await reviser.context(task, parent, index)
        responses = recipes.responses(context, report)
        prompt = context.messages(reviser.settings)
        unchanged, *candidates = await reviser.score(context, ["NO CHANGE", *responses.values()], 0)
        return [
            {
                "family": family,
                "recipe": recipe,
                "gain": candidate.score - unchanged.score,
                "source": candidate.source,
                "messages": [*prompt, {"role": "assistant", "content": response}],
            }
            for (recipe, response), candidate in zip(responses.items(), candidates, strict=True)
            if not candidate.unavailable
        ]

    first = await asyncio.gather(*(revise(SEED, index) for index in range(SEED_CONTEXTS)))
    revisions = [revision for each in first for revision in each]
    if kept := [revision for revision in revisions if revision["gain"] >= MIN_GAIN]:
        revisions += await revise(min(kept, key=lambda each: each["gain"])["source"], SEED_CONTEXTS)
    return revisions


async def collect(workdir: epath.Path) -> epath.Path:
    """Writes the revisions that gain as SFT examples, in the demo's own prompt format."""
    settings = read_settings("quickstart", {})
    settings = replace(settings, questions=replace(settings.questions, scoring=SCORING_QUESTIONS))
    folder = RunFolder.open(workdir, "starter corpus", {"report": asdict(settings.report)})
    done = {record["family"] for record in folder.journal.read("family")}
    found = find_models(settings, "solver")
    async with make_sandbox(settings) as sandbox, open_models(found, settings) as models:
        solver = models["solver"]
        reviser = Reviser(make_runner(sandbox, solver, settings), solver, solver, settings)
        with progress("Families", total=len(FAMILIES), completed=len(done)) as bar:
            for family in [family for family in FAMILIES if family not in done]:
                revisions = await collect_family(reviser, family)
                folder.journal.append("family", family=family, revisions=revisions)
                bar.advance()

    tried = [each for record in folder.journal.read("family") for each in record["revisions"]]
    kept = [revision for revision in tried if revision["gain"] >= MIN_GAIN]
    print(f"Kept {len(kept)} of {len(tried)}: {dict(Counter(each['recipe'] for each in kept))}")
    folder.write("examples.jsonl", "".join(f"{json.dumps(revision)}\n" for revision in kept))
    return folder.path / "examples.jsonl"


def main(_: list[str]) -> int:
    workdir = epath.Path(WORKDIR.value)
    examples = asyncio.run(collect(workdir / "corpus"))
    run = workdir / "sft"
    config = epath.Path(__file__).with_name("sft_config.py")
    train = ["train", f"--config={config}", f"--config.examples={examples}", f"--workdir={run}"]
    if status := execute(train):
        return status
    write_peft(epath.Path(STARTER), *read_peft(run / "adapter"), dtype="bfloat16")
    return 0


if __name__ == "__main__":
    app.run(main)
