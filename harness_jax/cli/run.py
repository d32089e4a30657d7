"""`harness-jax run`: score one harness."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from harness_jax.chat import address
from harness_jax.cli.models import find_models, open_models
from harness_jax.cli.options import Options, Output
from harness_jax.cli.trials import check_loads, make_runner, make_sandbox, starting_harness
from harness_jax.errors import InputError
from harness_jax.harness.report import excerpt
from harness_jax.harness.trial import Trial, mean_score
from harness_jax.runs.progress import progress
from harness_jax.tasks.load import load_task

FLAGS = ("task", "harness", "solver", "solver_key_variable", "limit", "trial_timeout", "unconfined")
_FAILURES_SHOWN = 5


async def execute(options: Options) -> Output:
    settings, limit = options.settings, options["limit"]
    options.require("task")
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}, and must be at least 1.")
    task, source = load_task(settings.task), starting_harness(settings)
    if not settings.harness:
        options.require("solver")
    questions = task.questions(limit, settings.seed)
    found = find_models(settings, "solver")

    async with make_sandbox(settings) as sandbox:
        await check_loads(source, sandbox, settings)
        async with open_models(found, settings) as models:
            runner = make_runner(sandbox, models.get("solver"), settings)
            with progress("Trials", total=len(questions)) as bar:
                trials = await runner.trials(
                    source, task, questions, address("run"), lambda _: bar.advance()
                )

    result = {"score": mean_score(trials), "trials": [asdict(trial) for trial in trials]}
    if result["score"] is None:
        return Output(result, "No score.", failure=f"No trial could be run: {trials[0].detail}")
    return Output(result, _describe(trials))


def _describe(trials: Sequence[Trial]) -> str:
    lines = []
    for trial in [trial for trial in trials if trial.score != 1][:_FAILURES_SHOWN]:
        lines.append(f"Question  {excerpt(' '.join(trial.question.split()), 160)}")
        lines.append(f"Expected  {excerpt(repr(trial.expected), 160)}")
        if trial.answer is not None:
            lines.append(f"Got       {excerpt(repr(trial.answer), 160)}")
        if trial.detail:
            label = "Grader" if trial.outcome == "ok" else trial.outcome.capitalize()
            lines.append(f"{label:9} {excerpt(trial.detail, 800)}")
        lines.append("")
    counts = Counter("grader fault" if each.grader_fault else each.outcome for each in trials)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    lines.append(f"Score {mean_score(trials):.3f} on {len(trials)} questions ({outcomes})")
    return "\n".join(lines)
