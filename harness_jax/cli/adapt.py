"""`harness-jax adapt`: revise a harness."""

import contextlib

from harness_jax.cli.interrupts import patient_interrupt
from harness_jax.cli.options import TASK_FLAGS, Options, Output

FLAGS = (
    *(*TASK_FLAGS, "description", "solver", "proposer", "judge", "rounds", "candidates", "workdir"),
    *("budget_calls", "budget_tokens", "budget_seconds", "estimate", "environment"),
    *("solver_key_variable", "proposer_key_variable", "judge_key_variable"),
    *("trial_timeout", "unconfined"),
)


async def execute(options: Options) -> Output:
    # Imported here, so that --help answers at once.
    from harness_jax.cli.adapt_defaults import adapt_settings
    from harness_jax.cli.adaptation import adapt_task, estimate_task
    from harness_jax.endpoint import is_endpoint

    options.require("task", "solver")
    settings = adapt_settings(options)
    if options["estimate"]:
        return await estimate_task(settings)
    options.require("workdir")
    paid = any(map(is_endpoint, (settings.solver, settings.proposer, settings.judge)))
    with patient_interrupt() if paid else contextlib.nullcontext():
        return await adapt_task(settings, options["workdir"])
