"""The `harness-jax` command: parses flags, prints the result, and sets the exit status."""

import asyncio
import contextlib
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

from absl import flags, logging

from harness_jax.cli.calls import CALLS
from harness_jax.errors import InputError, UnavailableError, refusing_unknown_homes
from harness_jax.runs.progress import log_to_stderr, printable
from harness_jax.settings.flags import COMMANDS, FLAGS, read_flags, spelling, unknown_flag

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
