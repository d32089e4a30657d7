"""`harness-jax train`: SFT, GRPO with any credit method, or ROFT, as the config says."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness_jax.cli.joining import HOST_FLAGS, joined
from harness_jax.cli.options import TASK_FLAGS, Options, Output
from harness_jax.cli.train_checks import check
from harness_jax.errors import InputError
from harness_jax.report import costs
from harness_jax.report.heldout import listed, progress_of
from harness_jax.runs.journal import Record

if TYPE_CHECKING:
    from harness_jax.cli.training import Trained

FLAGS = (
    *TASK_FLAGS,
    *("description", "workdir", "proposer", "solver", "solver_key_variable", "judge"),
    *("judge_key_variable", "environment", "unconfined", "profile", *HOST_FLAGS),
)


async def execute(options: Options) -> Output:
    options.require("workdir")
    settings, workdir = options.settings, options["workdir"]
    if settings.method == "sft":
        _refuse_tasks(options)
    elif options["task"]:  # A config's own `task` is for `adapt`.
        settings = options.with_tasks()
    with joined(settings.hosts) as hosts:
        check(settings, workdir)
        from harness_jax.cli import training  # JAX, which a wrong config need not wait for.

        start = training.sft if settings.method == "sft" else training.reinforce
        trained = await start(settings, workdir, hosts)
        result = _finish(trained)
    return Output(result, "\n".join(_lines(result, workdir)), trained.objection)


def _refuse_tasks(options: Options) -> None:
    if given := [
        name for name in (*TASK_FLAGS, "description", "judge", "environment") if options[name]
    ]:
        raise InputError(
            f"SFT learns from `examples`, and has no use for --{given[0]}. Give it to `collect`, "
            "which makes them."
        )


def _finish(trained: "Trained") -> Record:
    trainer, solver = trained.trainer, trained.solver
    result: Record = {"steps": trainer.step, "metrics": trainer.finish()}
    if trainer.settings.method != "sft":
        result["ledger"] = costs.totals(trainer.history, trained.evaluations)
    if trained.evaluations:
        result["heldout"] = progress_of(trained.evaluations)
    if solver:
        result["solver"] = {"path": str(solver.folder.path), "metrics": solver.finish()}
        result["solver"]["ledger"] = costs.totals(solver.history)
    return result


def _lines(result: Record, workdir: str) -> Iterator[str]:
    solver = f" --solver={result['solver']['path']}" if "solver" in result else ""
    yield f"Trained up to update {result['steps']}. Use it as --proposer={workdir}{solver}"
    if heldout := result.get("heldout"):
        yield (
            f"Held-out score {heldout['before']:.2f} -> {heldout['after']:.2f}, solved "
            f"{heldout['solved_before']:.0%} -> {heldout['solved_after']:.0%}"
        )
        yield f"Newly solved: {listed(heldout['newly_solved'])}"
        yield f"Newly lost: {listed(heldout['newly_lost'])}"
