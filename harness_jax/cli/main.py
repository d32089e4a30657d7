"""The `harness-jax` command: parses flags, prints the result, and sets the exit status."""

import asyncio
import contextlib
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

from absl import flags, logging
from etils import epy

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

with epy.lazy_imports():  # So that no command waits for another's imports.
    from harness_jax import endpoint
    from harness_jax.adapt import scored
    from harness_jax.commands import (
        adapt,
        audit,
        collect,
        evaluate,
        export,
        inspect,
        models,
        plan,
        report,
        run,
        sample,
        starts,
        train,
    )

_Flags = Mapping[str, Any]

_RESUME = ("adapt", "collect", "train", "evaluate")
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
        spec = COMMANDS[name]
        lines = (f"  {spelling(flag):30}{spec.help(flag)}" for flag in spec.flags)
        print(f"Usage: harness-jax {name} [flags]", "", spec.summary, "", *lines, sep="\n")
        return 0
    given = parse(name, rest)
    config = read_flags(given)
    flags.FLAGS.mark_as_parsed()  # Orbax reads absl's global flags.
    logging.set_verbosity(logging.ERROR)
    with contextlib.redirect_stdout(sys.stderr):  # A user's task or reward may print.
        result = asyncio.run(_call(name, config, given))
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


async def _call(command: str, config: UserConfig, given: _Flags) -> CommandResult:
    """Calls a command's function, with those of its flags that are not config fields."""
    settings = config.settings
    match command:
        case "run":
            return await _run(config, given)
        case "adapt":
            return await _adapt(config, given)
        case "audit":
            return await audit.audit(settings, given["limit"], given["out"])
        case "inspect":
            return await inspect.inspect(settings, given["logs"], given["workdir"], given["last"])
        case "report":
            return report.report(given["workdir"])
        case "export":
            return export.export(settings, given["model"], given["out"], merge=bool(given["merge"]))
        case "sample":
            require("sample", model=given["model"])
            return await sample.sample(settings, given["model"], _prompt(given))
        case "plan":
            return plan.plan(settings, given["topology"])
        case _:
            return await _on_hosts(command, settings, given)


async def _run(config: UserConfig, given: _Flags) -> CommandResult:
    require("run", task=config.settings.task)
    settings, out = scored.scored_settings(config), given["out"]
    # These load first, while Ctrl-C still ends the process at once.
    start = starts.load_start(settings, unanswered=bool(out))
    found = models.find_models(settings, "solver")
    paid = any(map(endpoint.is_endpoint, [settings.solver, settings.judge]))
    with patient_interrupt(paid and bool(out or settings.reply_cache)):
        return await run.run(settings, start, found, given["split"], given["limit"], out)


async def _adapt(config: UserConfig, given: _Flags) -> CommandResult:
    config = adapt.sized_config(config, given["workdir"])
    if given["estimate"]:
        return await adapt.estimate_adapt(config)
    models = config.settings.solver, config.settings.proposer, config.settings.judge
    with patient_interrupt(any(map(endpoint.is_endpoint, models))):
        return await adapt.adapt(config, given["workdir"])


async def _on_hosts(command: str, settings: Settings, given: _Flags) -> CommandResult:
    """Calls `collect`, `train` or `evaluate`, which may run on several hosts."""
    if command == "train":
        require("train", workdir=given["workdir"])
        _refuse_unused_by_sft(settings, given)
    if given["task"]:  # It takes the place of a config's list, as --proposer does below.
        settings = replace(settings, tasks=(given["task"],), task="")
    with joined(settings.hosts) as hosts:
        if command == "collect":
            return await collect.collect(settings, given["workdir"], hosts)
        if command == "train":
            return await train.train(settings, given["workdir"], hosts)
        if given["proposer"] and given["proposers"]:
            raise InputError("Give either --proposer or --proposers, and name every model in it.")
        if given["proposer"]:
            settings = replace(settings, proposers=())
        return await evaluate.evaluate(settings, given["workdir"], hosts)


def _refuse_unused_by_sft(settings: Settings, given: _Flags) -> None:
    for name in (*TASK_FLAGS.split(), "description", "judge", "environment"):
        validates = settings.validation.tasks and name != "task"  # Those tasks read it.
        if settings.method == "sft" and given[name] and not validates:
            raise InputError(
                f"SFT learns from `examples`, and has no use for --{name}. Give it to `collect`, "
                "which makes them."
            )


def _prompt(given: _Flags) -> str | tuple[int, ...]:
    """The text of --prompt, or the ids of --prompt_ids."""
    prompt, ids = given["prompt"], given["prompt_ids"]
    if (prompt is None) == (ids is None):
        raise InputError("`sample` needs either --prompt=TEXT or --prompt_ids=1,2,3.")
    if not all(each.isdecimal() for each in ids or ()):
        raise InputError("--prompt_ids takes whole numbers with commas between, such as 1,2,3.")
    return prompt if ids is None else tuple(map(int, ids))
