"""The teacher's corpus. The teacher is asked by files, and its replies are committed."""

import json
from dataclasses import replace

from experiments.adapt.server import digest
from experiments.proposer import protocol
from experiments.proposer.bench import Bench, read_results, write_results
from experiments.proposer.cases import Case, recipes, training_cases, twins
from harness_jax.chat import Message
from harness_jax.harness.trial import mean_score, require_scores
from harness_jax.revise.prompt import Context
from harness_jax.revise.review import objections
from harness_jax.revise.reviser import Reviser
from harness_jax.runs.journal import Record
from harness_jax.settings import CollectSettings, Settings

_QUOTED = 24  # Characters of a question that a reply may not repeat.


def write_requests(bench: Bench, corpus: str) -> None:
    """Writes the prompt of each case that has no revision yet to requests/ID.request.txt."""
    answered, folder = {row["case"] for row in read_results("teacher")}, bench.folder / "requests"
    folder.mkdir(exist_ok=True)

    async def write(reviser: Reviser, case: Case, context: Context) -> None:
        messages = _prompt(case, context, reviser.settings, protocol.ADVICE[corpus])
        text = "\n\n".join(f"[{each['role']}]\n{each['content']}" for each in messages)
        (folder / f"{digest(case.id)}.request.txt").write_text(f"{text}\n")

    cases = training_cases(bench.tasks, corpus)
    if unanswered := [case for case in cases if case.id not in answered]:
        bench.visit(unanswered, write)


def _prompt(case: Case, context: Context, settings: Settings, advice: str = "") -> list[Message]:
    """Every other case of a Reasoning Gym family names no examples, as in `quickstart`."""
    if case.draw % 2 and case.task.startswith("gym:"):
        context = replace(context, examples=None)
    return context.messages(settings, advice)


def read_replies(bench: Bench, corpus: str) -> None:
    """Adds each requests/ID.reply.txt to the results, unless it quotes a row."""
    rows = {row["case"]: row for row in read_results("teacher")}
    for case in training_cases(bench.tasks, corpus):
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


def make_corpus(bench: Bench, corpus: str) -> None:
    """Scores each revision on its own case and on its twin, and writes SFT's examples.

    The rules are those of `collect`. A pair of formats is kept only if each twin's revision does
    worse on the other.
    """
    replies = {row["case"]: row["response"] for row in read_results("teacher")}
    cases = [case for case in training_cases(bench.tasks, corpus) if case.id in replies]
    twin = twins(cases)
    # So small a solver seldom reaches the paper's least score of 0.40.
    rules = CollectSettings(min_score=0.0, min_gain=protocol.MIN_GAIN[corpus])

    async def score(reviser: Reviser, case: Case, context: Context) -> Record:
        responses = ["NO CHANGE", replies[case.id], replies[twin.get(case, case).id]]
        parent, own, swapped = await reviser.score(context, responses, 0)
        require_scores([*parent.trials, *own.trials, *swapped.trials])
        shown, _ = reviser.draw_questions(context.task, "feedback", case.index)
        (objection,) = objections(parent, [own], shown, context.feedback, rules)
        reply = {"role": "assistant", "content": replies[case.id]}
        return {
            "case": case.id,
            "kind": case.kind,
            "parent": parent.score,
            "score": own.score,
            "swapped": swapped.score if case in twin else None,
            "objection": objection,
            "messages": [*_prompt(case, context, reviser.settings), reply],
        }

    rows, examples = bench.visit(cases, score), []
    for case, row in rows.items():
        pair = row, rows[twin.get(case, case)]
        if case.kind == "format" and not all((x["swapped"] or 0) < x["score"] for x in pair):
            row["objection"] = row["objection"] or "twins are alike"
        if (messages := row.pop("messages")) and not row["objection"]:
            examples.append({"task": case.task, "kind": case.kind, "messages": messages})
    write_results(f"corpus/{corpus}", [*rows.values()])
    (bench.folder / f"{corpus}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in examples))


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

    write_results("recipes", [*bench.visit(cases, score).values()])
