"""The `harness-jax` command: parses flags, prints the result, and sets the exit status.

A command's function is imported when it is called, so that none waits for another's imports.
"""

import asyncio
import contextlib
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

from absl import flags, logging

from harness_jax.cli.signals import joined, patient_interrupt
from harness_jax.commands import CommandResult
from harness_jax.errors import InputError, UnavailableError, refusing_unknown_homes
from harness_jax.runs.progress import log_to_stderr, printable
from harness_jax.settings import Settings
from harness_jax.settings.flags import (
    COMMANDS,
    FLAGS,
    TASK_FLAGS,
    read_flags,
    require,
    spelling,
    unknown_flag,
)
from harness_jax.settings.load import UserConfig

_DEFINE: dict[type, Callable[..., object]] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    bool: flags.DEFINE_bool,
    list: flags.DEFINE_list,
}


def parse(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Each flag's value, or None if it is not given. A --config.FIELD is there if it is given."""
    names, values = COMMANDS[command].flags, flags.FlagValues()
    values.set_gnu_getopt()
    kinds = {each[2:].partition("=")[0]: str for each in arguments if each.startswith("--config.")}
    for name, kind in (kinds | {name: FLAGS[name].kind for name in names}).items():
        _DEFINE[kind](name, None, "", flag_values=values)
    see_help = f"See `harness-jax {command} --help`."
    try:
        _, *stray = values([command, *arguments])
    except flags.UnrecognizedFlagError as error:
        raise unknown_flag(command, error.flagname, names) from None
    except flags.Error as error:
        raise InputError(f"{error}. {see_help}") from None
    if stray:
        raise InputError(f"{stray[0]!r} belongs to no flag. {see_help}")
    return values.flag_values_dict()


def usage(command: str) -> str:
    """The text of `harness-jax COMMAND --help`."""
    spec = COMMANDS[command]
    lines = (f"  {spelling(name):30}{spec.help(name)}" for name in spec.flags)
    return "\n".join([f"Usage: harness-jax {command} [flags]", "", spec.summary, "", *lines])


_RESUME = ("adapt", "collect", "train", "evaluate")


def main() -> NoReturn:
    """Runs the command in `sys.argv`, and exits with its status."""
    # asyncio's own handler would let a download or a compilation run to its end first.
    signal.signal(signal.SIGINT, lambda number, frame: signal.default_int_handler(number, frame))
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses both names at once.
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.9")  # Of a GPU. JAX's own is 0.75.
    try:
        sys.exit(execute(sys.argv[1:]))
    except KeyboardInterrupt:
        # Runs survive even `kill -9`, so there is no need to wait for the devices' thread.
        os._exit(_fail(_interrupted(*sys.argv[1:]), 1))


def execute(arguments: list[str]) -> int:
    """Runs a command, and returns 0 when done, 2 for wrong input, or 1 for any other failure."""
    log_to_stderr()
    try:
        with refusing_unknown_homes(arguments):
            return _dispatch(arguments)
    except InputError as error:
        return _fail(str(error), 2)
    except (UnavailableError, FloatingPointError, OSError) as error:
        return _fail(str(error), 1)


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or [""]
    if name in ("help", "--help", "-h"):
        lines = (f"  {command:10}{spec.summary}" for command, spec in COMMANDS.items())
        print("Usage: harness-jax COMMAND [--help]\n", *lines, sep="\n")
        return 0
    if name not in COMMANDS:
        problem = f"{name!r} is not a command" if name else "A command is missing"
        raise InputError(f"{problem}. Start with one of: {', '.join(COMMANDS)}.")
    if {"--help", "--helpfull", "-h"} & set(rest):
        print(usage(name))
        return 0
    given = parse(name, rest)
    config = read_flags(given)
    flags.FLAGS.mark_as_parsed()  # Orbax reads absl's global flags.
    logging.set_verbosity(logging.ERROR)
    with contextlib.redirect_stdout(sys.stderr):  # A user's task or reward may print.
        result = asyncio.run(CALLS[name](config, given))
    print(json.dumps(result.json, allow_nan=False) if given["json"] else result)
    return _fail(result.failure, 1) if result.failure else 0


def _interrupted(command: str = "", *arguments: str) -> str:
    given = {argument.lstrip("-").partition("=")[0] for argument in arguments}
    kept = (command in _RESUME and "workdir" in given) or (command == "run" and "out" in given)
    if kept or command == "audit":
        return "Interrupted. The same command resumes."
    if command == "run":
        return "Interrupted. With --out, `run` keeps its replies and resumes."
    return "Interrupted."


def _fail(message: str, status: int) -> int:
    print(f"harness-jax: {printable(message)}", file=sys.stderr, flush=True)
    return status


_Flags = Mapping[str, Any]


async def _run(config: UserConfig, given: _Flags) -> CommandResult:
    from harness_jax.adapt.scored import scored_settings
    from harness_jax.commands.models import find_models
    from harness_jax.commands.run import run
    from harness_jax.commands.starts import load_start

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
