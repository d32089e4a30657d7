"""Measures a proposer on tasks that it never saw: its single revisions, and its rounds."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import harness_jax
from experiments.adapt.server import digest
from experiments.proposer import parents, protocol
from experiments.proposer.bench import Bench, read_results, write_results
from experiments.proposer.cases import Case, twins, unseen_cases
from experiments.proposer.training import adapter
from harness_jax.harness.trial import mean_score, require_scores
from harness_jax.revise.prompt import Context
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.journal import Record
from harness_jax.tasks.task import Split


def propose(bench: Bench, split: str, arm: str, *kinds: str) -> None:
    """Stores an arm's responses to each of its cases. They may quote rows."""

    async def ask(reviser: Reviser, case: Case, context: Context) -> None:
        count = protocol.PROPOSALS[split] if case.pair else protocol.REPAIR_PROPOSALS
        if arm.startswith("greedy"):
            greedy = replace(reviser.settings.proposer_sampling, temperature=0.0)
            settings, count = replace(reviser.settings, proposer_sampling=greedy), 1
            reviser = replace(reviser, settings=settings)
        said = [each.completion for each in await reviser.propose(context, count, case.index)]
        revisions = [await reviser.apply(context, each) for each in said]
        stored = [
            {"response": each.response, "status": "failed" if each.error else each.status}
            | {"program": case.parent if each.error else each.source}
            for each in revisions
        ]
        bench.save("responses", (split, arm, case.id), stored)

    wanted = _cases(split, arm, kinds)
    if cases := [x for x in wanted if not bench.load("responses", (split, arm, x.id))]:
        bench.visit(cases, ask, _model(bench, arm))


def score(bench: Bench, split: str, arm: str, *kinds: str) -> None:
    """Runs an arm's revisions on the held-out rows, and adds them to its results."""
    cases = _cases(split, arm, kinds)
    twin = twins(cases)

    async def score_case(reviser: Reviser, case: Case, context: Context) -> Record:
        run = functools.partial(_mean_score, bench, reviser, case, context)
        own = bench.load("responses", (split, arm, case.id))
        row: Record = {"case": case.id, "task": case.task, "kind": case.kind}
        row |= {"solver": case.solver, "parent": await run(case.parent, "heldout")}
        row["statuses"] = [each["status"] for each in own]
        row["programs"] = [digest(each["program"])[:6] for each in own]
        if case.kind != "perfect":
            row["scores"] = [await run(each["program"], "heldout") for each in own]
        if case.kind.startswith(("broken", "fresh")):
            row["intact"] = await run(parents.FEW_SHOT[0], "heldout")
        if case in twin:  # With its twin's traces, its prompt is the twin's own.
            other = bench.load("responses", (split, arm, twin[case].id))
            row["twin"] = [await run(each["program"], "heldout") for each in other]
        if case.pair:
            row["scoring"] = [await run(each["program"], "scoring") for each in own]
        return row

    rows = [*read_results(f"{split}/{arm}"), *bench.visit(cases, score_case).values()]
    write_results(f"{split}/{arm}", [*{row["case"]: row for row in rows}.values()])


def _model(bench: Bench, arm: str) -> str:
    """The untrained arms, `base` and `3b`, are the solvers' own servers."""
    if served := {"base": "135m", "3b": "3b"}.get(arm):
        return f"{served}@{bench.url}"
    return adapter(arm.removeprefix("greedy_"))


def _cases(split: str, arm: str, kinds: tuple[str, ...]) -> Sequence[Case]:
    """Those of these kinds, or all. The untrained and the greedy arm are only in test 3.

    The kinds `135m` and `360m` are each one half of `seed`.
    """
    cases = [
        case
        for case in unseen_cases(split)
        if case.kind.startswith(kinds or "") or (case.kind == "seed" and case.solver in kinds)
    ]
    if arm == "base" or arm.startswith("greedy"):
        return [case for case in cases if case.pair and case.solver != "135m"]
    return cases


async def _mean_score(
    bench: Bench, reviser: Reviser, case: Case, context: Context, program: str, split: Split
) -> float:
    """A program's score for a case, which is stored for every arm that writes that program."""
    key = case.task, case.solver, program, split
    if (known := bench.load("scores", key)) is None:
        require_scores(trials := await reviser.trials(context.task, program, split))
        bench.save("scores", key, known := round(mean_score(trials) or 0.0, 4))
    return known


def rounds(bench: Bench, split: str, arm: str) -> None:
    """For test 4: each round's held-out score, and the solver calls up to it."""
    cases = [x for x in unseen_cases(split) if x.kind == "seed" and x.solver == "360m"]
    fields = {"evaluate.protocol": "sequential", "rounds": protocol.ROUNDS}
    fields |= {"candidates": protocol.CANDIDATES}
    if arm == "3b":
        fields["proposer_sampling.max_tokens"] = protocol.LARGE_TOKENS
    result = harness_jax.evaluate_proposers(
        bench.config(cases, fields),
        workdir=bench.folder / f"rounds {split} {arm}",
        proposers={arm: _model(bench, arm)},
    )
    rows = [row for row in read_results(f"{split}/rounds") if row["arm"] != arm]
    for task, measures in result.json["proposers"][arm]["families"].items():
        kept = {k: x for k, x in measures.items() if k.startswith(("round_", "search_calls_"))}
        rows.append({"arm": arm, "task": task, **kept})
    write_results(f"{split}/rounds", rows)
