"""`harness-jax run`: score one harness, and write its predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from harness_jax.chat import address
from harness_jax.cli.models import Found, find_models
from harness_jax.cli.options import TASK_FLAGS, Options, Output
from harness_jax.cli.predictions import check_out, write_predictions
from harness_jax.cli.runners import make_runner
from harness_jax.cli.trials import load_start, open_bench
from harness_jax.errors import InputError
from harness_jax.harness.report import excerpt
from harness_jax.harness.tools import Tools
from harness_jax.harness.trial import Trial, mean_score, recall, strict_score
from harness_jax.runs.progress import progress
from harness_jax.tasks.constant import Constant, best_constant
from harness_jax.tasks.graders.tally import describe, tally
from harness_jax.tasks.load import task_file
from harness_jax.tasks.table import is_graded
from harness_jax.tasks.task import Start

FLAGS = (
    *TASK_FLAGS,
    *("solver", "judge", "out", "limit", "solver_key_variable", "judge_key_variable"),
    *("trial_timeout", "unconfined"),
)
_FAILURES_SHOWN = 5


async def execute(options: Options) -> Output:
    options.require("task")
    start = load_start(options.settings, unanswered=bool(options["out"]))
    return await run_task(options, start, find_models(options.settings, "solver"))


async def run_task(
    options: Options, start: Start, found: Found, tools: Tools | None = None
) -> Output:
    settings, task, limit = options.settings, start.task, options["limit"]
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}, and must be at least 1.")
    if not settings.harness:
        options.require("solver")
    out = check_out(options["out"], task_file(settings.task)) if options["out"] else None
    questions = task.questions(limit, settings.seed)

    async with open_bench([start], found, settings) as bench:
        runner = make_runner(bench.sandbox, bench.models.get("solver"), settings, tools)
        with progress("Trials", total=len(questions)) as bar:
            trials = await runner.trials(
                start.harness, task, questions, address("run"), lambda _: bar.advance()
            )
        trials = [
            trial if is_graded(task, question) else replace(trial, score=None)
            for question, trial in zip(questions, trials, strict=True)
        ]
        outage = all(trial.outcome == "unavailable" for trial in trials)
        if out and not outage:  # Earlier predictions are worth more than none.
            write_predictions(out, task, trials)
        graded = [question for question in questions if is_graded(task, question)]
        constant = await best_constant(task, bench.sandbox, graded) if graded else None

    result: dict[str, Any] = {
        "score": mean_score(trials),
        "strict": strict_score(trials),
        "constant": asdict(constant) if constant else None,
        "recall": recall(trials),
        "trials": [asdict(trial) for trial in trials],
    }
    if outage:
        return Output(result, "No score.", failure=f"No trial could be run: {trials[0].detail}")
    lines = [*_failures(trials), *_summary(trials, len(graded), constant)]
    if out:
        result["path"] = str(out)
        lines.append(f"Wrote {len(trials)} predictions to {out}")
    return Output(result, "\n".join(lines))


def _failures(trials: Sequence[Trial]) -> list[str]:
    failed = [t for t in trials if t.outcome != "ok" or t.score not in (1, None)]
    lines = []
    for trial in failed[:_FAILURES_SHOWN]:
        lines.append(f"Question  {excerpt(' '.join(trial.question.split()), 160)}")
        lines.append(f"Expected  {excerpt(repr(trial.expected), 160)}")
        if trial.answer is not None:
            lines.append(f"Got       {excerpt(repr(trial.answer), 160)}")
        if trial.detail:
            label = "Grader" if trial.outcome == "ok" else trial.outcome.capitalize()
            lines.append(f"{label:9} {excerpt(trial.detail, 800)}")
        lines.append("")
    return lines


def _summary(trials: Sequence[Trial], graded: int, constant: Constant | None) -> list[str]:
    counts = Counter("grader fault" if each.grader_fault else each.outcome for each in trials)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    unscored = f"{len(trials) - graded} of {len(trials)} rows have no answer to score against"
    if constant is None or (score := mean_score(trials)) is None:
        return [f"No score: {unscored} ({outcomes})"]
    lines = describe(tally(t.fields for t in trials if t.score is not None)).splitlines()
    if (found := recall(trials)) is not None:
        lines.append(f"Supporting documents retrieved {found:.3f}")
    if graded < len(trials):
        lines.append(unscored)
    lines.append(
        f"Strict score {strict_score(trials):.3f}; always answering "
        f"{excerpt(repr(constant.answer), 60)} scores {constant.score:.3f}"
    )
    return [*lines, f"Score {score:.3f} on {graded} questions ({outcomes})"]
