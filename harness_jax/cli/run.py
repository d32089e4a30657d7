"""`harness-jax run`: score one harness."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from harness_jax.chat import address
from harness_jax.cli.models import find_models, open_models
from harness_jax.cli.options import Options, Output
from harness_jax.cli.runners import check_loads, make_runner, make_sandbox
from harness_jax.cli.trials import load_starts
from harness_jax.errors import InputError
from harness_jax.harness.report import excerpt
from harness_jax.harness.trial import Trial, mean_score, recall, strict_score
from harness_jax.runs.progress import progress
from harness_jax.tasks.constant import Constant, best_constant

FLAGS = (
    *("task", "corpus", "harness", "solver", "solver_key_variable", "limit", "trial_timeout"),
    "unconfined",
)
_FAILURES_SHOWN = 5


async def execute(options: Options) -> Output:
    settings, limit = options.settings, options["limit"]
    options.require("task")
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}, and must be at least 1.")
    (start,) = load_starts([settings.task], settings).values()
    if not settings.harness:
        options.require("solver")
    questions = start.task.questions(limit, settings.seed)
    found = find_models(settings, "solver")

    async with make_sandbox(settings) as sandbox:
        await check_loads([start], sandbox, settings)
        async with open_models(found, settings) as models:
            runner = make_runner(sandbox, models.get("solver"), settings)
            with progress("Trials", total=len(questions)) as bar:
                trials = await runner.trials(
                    start.harness, start.task, questions, address("run"), lambda _: bar.advance()
                )
        constant = await best_constant(start.task, sandbox, questions)

    result = {
        "score": mean_score(trials),
        "strict": strict_score(trials),
        "constant": asdict(constant),
        "recall": recall(trials),
        "trials": [asdict(trial) for trial in trials],
    }
    if result["score"] is None:
        return Output(result, "No score.", failure=f"No trial could be run: {trials[0].detail}")
    return Output(result, _describe(trials, constant))


def _describe(trials: Sequence[Trial], constant: Constant) -> str:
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
    if (found := recall(trials)) is not None:
        lines.append(f"Supporting documents retrieved {found:.3f}")
    lines.append(
        f"Strict score {strict_score(trials):.3f}; always answering "
        f"{excerpt(repr(constant.answer), 60)} scores {constant.score:.3f}"
    )
    lines.append(f"Score {mean_score(trials):.3f} on {len(trials)} questions ({outcomes})")
    return "\n".join(lines)
