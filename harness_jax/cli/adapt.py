"""`harness-jax adapt`: revise a harness."""

from typing import Any

from harness_jax.adapt.reviser import Reviser
from harness_jax.adapt.rounds import adapt
from harness_jax.cli.models import find_models, open_models
from harness_jax.cli.options import Options, Output
from harness_jax.cli.trials import check_loads, make_runner, make_sandbox, starting_harness
from harness_jax.cli.workdir import open_workdir, task_fingerprint
from harness_jax.harness.source import diff
from harness_jax.tasks.load import load_task

FLAGS = (
    *("task", "description", "harness", "solver", "proposer", "rounds", "candidates", "workdir"),
    *("solver_key_variable", "proposer_key_variable", "trial_timeout", "unconfined"),
)


async def execute(options: Options) -> Output:
    settings = options.settings
    options.require("task", "solver", "proposer", "workdir")
    task, seed = load_task(settings.task, settings.description or None), starting_harness(settings)
    inputs = {"task": task_fingerprint(settings.task, task, settings), "harness": seed}
    found = find_models(settings, "solver", "proposer")

    async with make_sandbox(settings) as sandbox:
        await check_loads(seed, sandbox, settings)
        folder = open_workdir(options["workdir"], "adapt", settings, inputs)
        async with open_models(found, settings) as models:
            runner = make_runner(sandbox, models["solver"], settings)
            result = await adapt(Reviser(runner, models["proposer"], settings), task, seed, folder)

    path = folder.path / "harness.py"
    result["harness"] = str(path)
    return Output(result, _describe(result, diff(seed, path.read_text(encoding="utf-8"))))


def _describe(result: dict[str, Any], edit: str) -> str:
    def row(split: str) -> str:
        low, high = result[f"final_{split}_interval"]
        before, after = result[f"seed_{split}"], result[f"final_{split}"]
        return f"{before:.3f} -> {after:.3f} (95% interval {low:.2f} to {high:.2f})"

    low, high = result["gain_interval"]
    noise = ", which is within noise" if edit and low <= 0 <= high else ""
    lines = [
        edit or "No revision scored above the starting harness, so it is unchanged.\n",
        f"Scoring   {row('scoring')}, on the questions that chose it",
        f"Held-out  {row('heldout')}, on {result['heldout_questions']} other questions",
        f"Gain      {low:+.2f} to {high:+.2f} (95%, paired){noise}",
    ]
    if lost := result["heldout_unavailable"]:
        lines.append(f"Warning   An outage cost {lost} held-out questions. Run it again for them.")
    if faults := result["heldout_grader_faults"]:
        lines.append(f"Warning   The grader failed on {faults} held-out answers. `run` shows why.")
    return "\n".join([*lines, f"Harness   {result['harness']}"])
