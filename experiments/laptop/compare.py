"""Adds the recipes and the misled control to the two evaluations: `results.json`.

There each arm is a list of programs, and each program has a score for each held-out question. A
failed edit is null.
"""

import ast
import asyncio
import json
from collections.abc import Iterable

from experiments.laptop import protocol, run
from experiments.laptop.bench import FOLDER, Bench, open_laptop
from experiments.laptop.families import FAMILIES
from experiments.laptop.measures import RESULTS
from harness_jax.chat import stable_hash
from harness_jax.commands.starts import load_starts
from harness_jax.concurrency import map_concurrently
from harness_jax.evaluate.results import JournalIndex, Results
from harness_jax.harness.source import entry_point
from harness_jax.harness.trial import require_scores
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.folder import RunFolder, digest, is_run_folder
from harness_jax.runs.journal import Record
from harness_jax.tasks.task import StartingPoint

_CURVES = ("reward/score", "failed_edit_rate", "equal_reward_share", "entropy")


class Comparison:
    def __init__(self, bench: Bench) -> None:
        self.sources: dict[str, str] = {}
        self._bench = bench
        names = [*protocol.UNSEEN, *protocol.MISLED_BY.values()]
        starts = load_starts(protocol.tasks(names), bench.reviser.settings)
        self._starts = {name: starts[FAMILIES[name].task] for name in names}
        self._proposals, self._rounds = (
            Results.read(JournalIndex(RunFolder.read(FOLDER / stage)))
            for stage in ("proposals", "rounds")
        )

    async def family(self, name: str) -> Record:
        start = self._starts[name]
        tried = await self._bench.try_recipes(start.task, start.harness)
        recipes = {recipe: self._keep(each.source) for recipe, each in tried.items()}
        record = {
            "seed": recipes.pop("parent"),
            "recipes": recipes,
            **self._evaluated(name),
            "misled": await self._misled(start, self._starts[protocol.MISLED_BY[name]]),
        }
        programs = dict.fromkeys(_programs(record))
        shown = {_shape(self.sources[program]) for program in recipes.values() if program}
        record["novel"] = [p for p in programs if _shape(self.sources[p]) not in shown]
        record["scores"] = {program: await self._scores(name, program) for program in programs}
        return record

    def _evaluated(self, name: str) -> Record:
        """What the two runs of `evaluate` found."""
        proposals, rounds, spec = self._proposals, self._rounds, FAMILIES[name].task
        (family,) = [each for each in proposals.plan.families if each.spec == spec]

        def keep(results: Results, harness: str | None) -> str | None:
            return self._keep(harness and results.journal.folder.harness(harness))

        answer = proposals.journal.get("questions", spec)["constant"]["answer"]
        constant = f"def {entry_point(self._starts[name].task)}:\n    return {answer!r}\n"
        return {
            "constant": self._keep(constant),
            "tool_loop": keep(proposals, family.tool_loop),
            "proposals": {
                label: [
                    None if each.failed else keep(proposals, each.harness)
                    for each in proposals.proposals(family, label)
                ]
                for label in proposals.plan.proposers
            },
            "rounds": {
                label: [
                    [keep(rounds, each.kept) for each in one] for one in rounds.runs(family, label)
                ]
                for label in rounds.plan.proposers
            },
        }

    async def _misled(self, start: StartingPoint, other: StartingPoint) -> Record:
        """Both have one seed, so the other's prompt differs in its description and report alone."""
        assert start.harness == other.harness
        context = await self._bench.reviser.context(other.task, other.harness, 0, split="scoring")

        async def programs(reviser: Reviser) -> list[str | None]:
            proposals = await reviser.propose(context, protocol.MISLED, stable_hash("compare"))
            applied = [await reviser.apply(context, each.completion) for each in proposals]
            return [None if each.error else self._keep(each.source) for each in applied]

        found = await asyncio.gather(*(programs(self._bench.proposers[each]) for each in run.RL))
        return dict(zip(run.RL, found, strict=True))

    async def _scores(self, name: str, program: str) -> list[float]:
        """On the questions of `evaluate`, and with its solver seeds."""
        task, reviser = self._starts[name].task, self._bench.reviser
        if stored := self._proposals.journal.get("heldout", FAMILIES[name].task, program):
            return [round(trial["score"], 3) for trial in stored["trials"]]
        questions = task.sample("heldout", protocol.HELDOUT, protocol.SEED)
        source = self.sources[program]
        trials = await reviser.runner.trials(source, task, questions, stable_hash("heldout"))
        require_scores(trials)
        return [round(trial.score or 0, 3) for trial in trials]

    def _keep(self, source: str | None) -> str | None:
        if not source:
            return None
        self.sources[digest(source)] = source
        return digest(source)


def _programs(part: object) -> Iterable[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _programs(inner)


def _shape(source: str) -> str:
    """A program without its layout, and without the worked examples that it may copy."""
    statements = (ast.unparse(statement) for statement in ast.parse(source).body)
    return "\n".join(each for each in statements if not each.startswith("EXAMPLES ="))


def _curves(stage: str) -> Record:
    updates = {
        r["step"]: r["metrics"] for r in RunFolder.read(FOLDER / stage).journal.read("update")
    }
    return {name: [round(updates[step][name], 3) for step in sorted(updates)] for name in _CURVES}


async def main() -> None:
    async with open_laptop({each: str(FOLDER / run.TRAINED[each]) for each in run.RL}) as bench:
        comparison = Comparison(bench)
        families = await map_concurrently(2, comparison.family, [*protocol.UNSEEN])
    results = {
        "families": dict(zip(protocol.UNSEEN, families, strict=True)),
        "sources": dict(sorted(comparison.sources.items())),
        "training": {  # A stage may be given as a bare adapter, which has no journal.
            label: _curves(stage)
            for label, stage in run.TRAINED.items()
            if label != "SFT" and is_run_folder(FOLDER / stage)
        },
        "cost": run.costs(),
    }
    RESULTS.write_text(json.dumps(results, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
