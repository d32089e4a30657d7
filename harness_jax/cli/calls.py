"""From each command's flags to the call of its function in `commands/`.

Each function is imported when it is called, so that no command waits for another's imports.
"""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from typing import Any

from harness_jax.cli.signals import joined, patient_interrupt
from harness_jax.commands import CommandResult
from harness_jax.errors import InputError
from harness_jax.settings import Settings
from harness_jax.settings.flags import TASK_FLAGS, require
from harness_jax.settings.load import UserConfig

_Flags = Mapping[str, Any]


async def _run(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.adapt.scored import scored_settings
    from harness_jax.commands.models import find_models
    from harness_jax.commands.resources import load_start
    from harness_jax.commands.run import run

    require("run", task=config.settings.task)
    settings, out = scored_settings(config), given["out"]
    # These load first, while Ctrl-C still ends the process at once.
    start, found = load_start(settings, unanswered=bool(out)), find_models(settings, "solver")
    keeps_replies = bool(out or settings.reply_cache)
    with patient_interrupt(keeps_replies and _is_paid(settings.solver, settings.judge)):
        return await run(settings, given["split"], given["limit"], out, start=start, found=found)


async def _adapt(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.adapt import adapt, adapt_settings, estimate_adapt

    settings = adapt_settings(config, given["workdir"])
    if given["estimate"]:
        return await estimate_adapt(settings)
    with patient_interrupt(_is_paid(settings.solver, settings.proposer, settings.judge)):
        return await adapt(settings, given["workdir"])


async def _collect(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.collect import collect

    with joined(config.settings.hosts) as hosts:
        return await collect(_with_task_flag(config, given), given["workdir"], hosts)


async def _train(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.train import train

    require("train", workdir=given["workdir"])
    for name in (*TASK_FLAGS.split(), "description", "judge", "environment"):
        validates = config.settings.validation.tasks and name != "task"  # Those tasks read it.
        if config.settings.method == "sft" and given[name] and not validates:
            raise InputError(
                f"SFT learns from `examples`, and has no use for --{name}. Give it to `collect`, "
                "which makes them."
            )
    with joined(config.settings.hosts) as hosts:
        return await train(_with_task_flag(config, given), given["workdir"], hosts)


async def _evaluate(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.evaluate import evaluate

    settings = _with_task_flag(config, given)
    with joined(settings.hosts) as hosts:
        if given["proposer"] and given["proposers"]:
            raise InputError("Give either --proposer or --proposers, and name every model in it.")
        if given["proposer"]:  # It takes precedence over a config's list.
            settings = replace(settings, proposers=())
        return await evaluate(settings, given["workdir"], hosts)


async def _audit(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.audit import audit

    return await audit(config.settings, given["limit"], given["out"])


async def _inspect(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.inspect import inspect

    return await inspect(config.settings, given["logs"], given["workdir"], given["last"])


async def _report(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.report import report

    return report(given["workdir"])


async def _export(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.export import export

    return export(config.settings, given["model"], given["out"], merge=bool(given["merge"]))


async def _sample(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.sample import sample

    prompt, ids = given["prompt"], given["prompt_ids"]
    require("sample", model=given["model"])
    if (prompt is None) == (ids is None):
        raise InputError("`sample` needs either --prompt=TEXT or --prompt_ids=1,2,3.")
    if not all(each.isdecimal() for each in ids or ()):
        raise InputError("--prompt_ids takes whole numbers with commas between, such as 1,2,3.")
    prompt = prompt if ids is None else tuple(map(int, ids))
    return await sample(config.settings, given["model"], prompt)


async def _plan(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.commands.plan import plan

    return plan(config.settings, given["topology"])


def _with_task_flag(config: UserConfig, given: _Flags) -> Settings:
    """The settings, with --task in place of a config's `tasks`."""
    task = given["task"]
    return replace(config.settings, tasks=(task,), task="") if task else config.settings


def _is_paid(*models: str) -> bool:
    from harness_jax.endpoint import is_endpoint

    return any(map(is_endpoint, models))


CALLS: dict[str, Callable[[UserConfig, _Flags], Coroutine[Any, Any, CommandResult]]] = {
    "run": _run,
    "adapt": _adapt,
    "collect": _collect,
    "train": _train,
    "evaluate": _evaluate,
    "audit": _audit,
    "inspect": _inspect,
    "report": _report,
    "export": _export,
    "sample": _sample,
    "plan": _plan,
}
