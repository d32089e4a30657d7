"""The teacher's corpus. The teacher is asked by files, and its replies are committed."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from experiments.adapt.server import digest
from experiments.proposer import protocol
from experiments.proposer.bench import Bench, read_results, write_results
from experiments.proposer.cases import Case, recipes, training_cases
from harness_jax.chat import stable_hash
from harness_jax.commands.models import find_models
from harness_jax.commands.resources import open_resources
from harness_jax.commands.starts import load_starts, with_tasks
from harness_jax.concurrency import map_concurrently
from harness_jax.harness.trial import mean_score, require_scores
from harness_jax.revise.prompt import Context
from harness_jax.revise.review import objections
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.journal import Record
from harness_jax.settings import CollectSettings
from harness_jax.settings.load import read_settings

T = TypeVar("T")
_RULES = CollectSettings(min_score=0.0)  # So small a solver seldom reaches the paper's 0.40.
_QUOTED = 24  # Characters of a question that a reply may not repeat.


def write_requests(bench: Bench) -> None:
    """Writes the prompt of each case that has no revision yet to requests/ID.request.txt."""
    answered, folder = {row["case"] for row in read_results("teacher")}, bench.folder / "requests"
    folder.mkdir(exist_ok=True)

    async def write(reviser: Reviser, case: Case, context: Context) -> None:
        messages = context.messages(reviser.settings, protocol.ADVICE)
        text = "\n\n".join(f"[{each['role']}]\n{each['content']}" for each in messages)
        (folder / f"{digest(case.id)}.request.txt").write_text(f"{text}\n")

    _visit(bench, [case for case in training_cases(bench.tasks) if case.id not in answered], write)


def read_replies(bench: Bench) -> None:
    """Adds each requests/ID.reply.txt to the results, unless it quotes a row."""
    rows = {row["case"]: row for row in read_results("teacher")}
    for case in training_cases(bench.tasks):
        file = bench.folder / "requests" / f"{digest(case.id)}.reply.txt"
        if case.id not in rows and file.exists():
            reply = file.read_text().strip()
            if not quotes_a_row(bench, case.task, reply):
                rows[case.id] = {"case": case.id, "response": reply}
    write_results("teacher", [*rows.values()])


def quotes_a_row(bench: Bench, task: str, text: str) -> bool:
    if task not in bench.tasks:  # Generated questions are no one's data.
        return False
    pieces = {text[at : at + _QUOTED] for at in range(len(text) - _QUOTED + 1)}
    questions = "\0".join(question for question, _ in bench.tasks[task].rows)
    return any(piece in questions for piece in pieces)


def make_corpus(bench: Bench) -> None:
    """Scores each revision on its own case and on its twin, and writes SFT's examples.

    The rules are those of `collect`. A pair of formats is kept only if each twin's revision does
    worse on the other.
    """
    replies = {row["case"]: row["response"] for row in read_results("teacher")}
    cases = [case for case in training_cases(bench.tasks) if case.id in replies]
    twins = {a: b for a in cases for b in cases if a != b and a.pair and a.pair == b.pair}

    async def score(reviser: Reviser, case: Case, context: Context) -> Record:
        responses = ["NO CHANGE", replies[case.id], replies[twins.get(case, case).id]]
        parent, own, swapped = await reviser.score(context, responses, 0)
        require_scores([*parent.trials, *own.trials, *swapped.trials])
        shown, _ = reviser.draw_questions(context.task, "feedback", stable_hash(case.id))
        (objection,) = objections(parent, [own], shown, context.feedback, _RULES)
        reply = {"role": "assistant", "content": replies[case.id]}
        return {
            "case": case.id,
            "kind": case.kind,
            "parent": parent.score,
            "score": own.score,
            "swapped": swapped.score if case in twins else None,
            "objection": objection,
            "messages": [*context.messages(reviser.settings), reply],
        }

    rows, examples = _visit(bench, cases, score), []
    for case, row in rows.items():
        pair = row, rows[twins.get(case, case)]
        if case.kind == "format" and not all((x["swapped"] or 0) < x["score"] for x in pair):
            row["objection"] = row["objection"] or "twins are alike"
        if (messages := row.pop("messages")) and not row["objection"]:
            examples.append({"task": case.task, "messages": messages})
    write_results("corpus", [*rows.values()])
    (bench.folder / "examples.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in examples))


def score_recipes(bench: Bench) -> None:
    """For gate 1: the portfolio's harnesses, on each task's first case with a format."""
    first = {case.task: case for case in training_cases(bench.tasks)[::-1] if case.kind == "format"}
    cases = [x for x in first.values() if not x.solver.startswith("ideal")]

    async def score(reviser: Reviser, case: Case, context: Context) -> Record:
        scores = {}
        for name, source in recipes(bench.tasks[case.task]).items():
            require_scores(trials := await reviser.trials(context.task, source, "scoring"))
            scores[name] = mean_score(trials)
        return {"case": case.id, "recipes": scores}

    write_results("recipes", [*_visit(bench, cases, score).values()])


def _visit(
    bench: Bench, cases: Sequence[Case], work: Callable[[Reviser, Case, Context], Awaitable[T]]
) -> dict[Case, T]:
    """Runs each case's parent for its report, and then does `work` on it."""
    settings = with_tasks("collect", read_settings(bench.config(cases, {}), {}))
    starts, results = load_starts(settings.tasks, settings), {}

    async def visit_all() -> None:
        found = find_models(settings, "solver")
        async with open_resources(starts.values(), found, settings) as resources:
            solver = resources.models["solver"]
            reviser = Reviser(resources.runner, solver, solver, settings)

            async def visit(named: tuple[str, Case]) -> None:
                start, case = starts[named[0]], named[1]
                context = await reviser.context(start.task, start.harness, stable_hash(case.id))
                require_scores(context.feedback)
                results[case] = await work(reviser, case, context)

            await map_concurrently(settings.at_once, visit, list(bench.named(cases).items()))

    asyncio.run(visit_all())
    return {case: results[case] for case in cases}
