"""Reasoning Gym's entries, the same in every process and without side effects on ours."""

import contextlib
import io
import os
import pickle
import random
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import reasoning_gym

from harness_jax.errors import InputError, UnavailableError

Entry = dict[str, Any]

# These draw from sets of strings, whose order changes with Python's hash seed. `codeio` also
# executes the programs that the package ships.
_IN_OWN_PROCESS = {
    "codeio",
    "isomorphic_strings",
    "knight_swap",
    "polynomial_multiplication",
    "ransom_note",
    "word_ladder",
}
_IMPURE = re.compile(  # Marks a `codeio` program that may touch files, the network or the clock.
    r"\b(import|from) .*\b(ctypes|datetime|multiprocessing|os|pathlib|secrets|shelve|socket|sqlite3"
    r"|subprocess|tempfile|threading|time|urllib|uuid|zipfile)\b|\b(open|input)\("
)
_MAX_FAILURES_IN_A_ROW = 20
_globals_in_use = threading.Lock()


def entries(family: str, settings: Mapping[str, Any], seed: int, count: int) -> Iterator[Entry]:
    """Up to `count` entries, made as they are asked for."""
    generate = _generate_apart if family in _IN_OWN_PROCESS else _generate
    return generate(family, settings, seed, count)


def _generate(family: str, settings: Mapping[str, Any], seed: int, count: int) -> Iterator[Entry]:
    try:
        with _borrowed_globals(seed):
            dataset = reasoning_gym.create_dataset(family, seed=seed, size=count, **settings)
        if family == "codeio":
            programs = dataset._jsonl_data
            programs[:] = [
                program
                for program in programs
                if not _IMPURE.search(f"{program['code_sample']}\n{program['input_generator']}")
            ]
        failures = 0
        for index in range(count):
            try:
                with _borrowed_globals(seed + index):
                    entry = dataset[index]
            except Exception:  # Generators that search for a puzzle give up now and then.
                failures += 1
                if failures == _MAX_FAILURES_IN_A_ROW:
                    raise
            else:
                failures = 0
                yield entry
    except Exception as error:
        raise InputError(
            f"gym:{family} makes no questions with the settings {dict(settings)}: "
            f"{str(error) or type(error).__name__}. Change them."
        ) from error


@contextlib.contextmanager
def _borrowed_globals(seed: int) -> Iterator[None]:
    """Some generators print, and some use or reseed the global random number generators."""
    with _globals_in_use, contextlib.redirect_stdout(io.StringIO()):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _generate_apart(
    family: str, settings: Mapping[str, Any], seed: int, count: int
) -> Iterator[Entry]:
    """`_generate`, in a child with a fixed hash seed that is killed once we have read enough."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [sys.executable, "-W", "ignore", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=scratch,
            env=os.environ | {"PYTHONHASHSEED": "0", "PYTHONPATH": path},
        ) as child,
    ):
        assert child.stdin and child.stdout
        try:
            with child.stdin:
                pickle.dump((family, settings, seed, count), child.stdin)
            while isinstance(message := pickle.load(child.stdout), dict):
                yield message
        except EOFError:
            raise UnavailableError(f"The process that generates gym:{family} died.") from None
        finally:
            child.kill()
    if message:
        raise InputError(message)


def _serve() -> None:
    """Sends the entries, and then an error's message or None."""

    def send(message: Entry | str | None) -> None:
        sys.stdout.buffer.write(pickle.dumps(message))
        sys.stdout.buffer.flush()

    try:
        for entry in _generate(*pickle.load(sys.stdin.buffer)):
            send(entry)
        send(None)
    except InputError as error:
        send(str(error))


if __name__ == "__main__":
    _serve()
