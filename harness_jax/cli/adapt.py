"""`harness-jax adapt`: revise a harness."""

from typing import Any

from harness_jax.adapt.adaptation import adapt
from harness_jax.cli.models import find_models
from harness_jax.cli.options import Options, Output
from harness_jax.cli.trials import load_starts, open_run
from harness_jax.harness.report import excerpt
from harness_jax.harness.source import diff

FLAGS = (
    *("task", "description", "corpus", "harness", "solver", "proposer", "rounds", "candidates"),
    *("workdir", "solver_key_variable", "proposer_key_variable", "trial_timeout", "unconfined"),
)


async def execute(options: Options) -> Output:
    settings = options.settings
    options.require("task", "solver", "proposer", "workdir")
    starts = load_starts([settings.task], settings)
    start, found = starts[settings.task], find_models(settings, "solver", "proposer")
    async with open_run("adapt", options["workdir"], starts, found, settings) as run:
        result = await adapt(run.reviser(), start, run.sandbox, run.folder)

    path = run.folder.path / "harness.py"
    result["harness"] = str(path)
    return Output(result, _describe(result, diff(start.harness, path.read_text(encoding="utf-8"))))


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
    if constant := result.get("constant"):
        lines.append(
            f"Strict    {result['seed_strict']:.3f} -> {result['final_strict']:.3f}, held-out, "
            "without partial credit"
        )
        answer = excerpt(repr(constant["answer"]), 60)
        lines.append(f"Constant  {constant['score']:.3f}, held-out, by always answering {answer}")
    if lost := result["heldout_unavailable"]:
        lines.append(f"Warning   An outage cost {lost} held-out questions. Run it again for them.")
    if faults := result["heldout_grader_faults"]:
        lines.append(f"Warning   The grader failed on {faults} held-out answers. `run` shows why.")
    return "\n".join([*lines, f"Harness   {result['harness']}"])
