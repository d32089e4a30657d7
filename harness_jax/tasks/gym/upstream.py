"""Runs Reasoning Gym's own scorers and generators, without side effects on this process.

Scorers run in the sandbox, and nine of them execute the answer. The sandbox protects the machine
from that, but the gold entry lies in the same process, so only literals and plain formulas may get
as far as being executed.

Some generators need a process of their own. One warm process, with a fixed hash seed, imports the
package once and forks for each request. So a request starts at once, and nothing that an earlier
one executed can change its entries.
"""

import ast
import atexit
import base64
import contextlib
import functools
import io
import os
import pickle
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import reasoning_gym

from harness_jax.errors import InputError, UnavailableError
from harness_jax.tasks.gym import puzzle24

Entry = dict[str, Any]

_IMPURE = re.compile(  # Marks a `codeio` program that may touch files, the network or the clock.
    r"\b(import|from) .*\b(ctypes|datetime|multiprocessing|os|pathlib|secrets|shelve|socket|sqlite3"
    r"|subprocess|tempfile|threading|time|urllib|uuid|zipfile)\b|\b(open|input)\("
)
_MAX_PROGRAM_SECONDS = 10
_MAX_FAILURES_IN_A_ROW = 20
_globals_in_use = threading.Lock()

# These draw from sets of strings, whose order changes with Python's hash seed. `codeio` also
# executes the programs that the package ships.
FORKED_FAMILIES = {
    "codeio",
    "isomorphic_strings",
    "knight_swap",
    "polynomial_multiplication",
    "ransom_note",
    "word_ladder",
}

_USE_EVAL = {"binary_matrix", "n_queens", "spiral_matrix", "string_insertion"}
_USE_SYMPY = {
    "countdown",
    "intermediate_integration",
    "polynomial_multiplication",
    "puzzle24",
    "simple_integration",
}
_FORMULA = re.compile(  # No strings, attributes or subscripts, and only harmless names.
    r"""(?: [-+*/^%!(),\s]
          | (?: \d+\.?\d* | \.\d+ ) (?: [eE][-+]?\d+ )?
          | \b (?: [A-Za-z]\d? | a?(?: sin|cos|tan|cot|sec|csc )h? | exp | log | ln | sqrt | cbrt
                 | pi | [Aa]bs | Rational | Integral ) \b
        )*+""",
    re.VERBOSE | re.ASCII,
)


def score(family: str, grader: str, answer: str, packed: str) -> tuple[float, str]:
    """Runs in the sandbox: the score, partial credit included, and feedback."""
    settings, entry = pickle.loads(base64.b64decode(packed))
    dataset = reasoning_gym.create_dataset(family, seed=0, size=1, **settings)
    if family == "puzzle24" and grader == "checked":
        return puzzle24.score(answer, entry["metadata"]["numbers"], dataset.config.operators)
    if family == "game_of_life_halting":  # The package takes any text for True.
        return float(answer.strip().casefold() == entry["answer"].casefold()), ""
    feedback = ""
    if family in _USE_EVAL:
        # These compare the plain text first, so the check belongs where they call `eval`.
        vars(sys.modules[type(dataset).__module__])["eval"] = ast.literal_eval
    if family in _USE_SYMPY and not _FORMULA.fullmatch(answer):
        answer, feedback = "?", "The answer is not a plain formula."  # It scores as any nonsense.
    if family in _USE_SYMPY and "Integral" in answer and "Integral" not in entry["answer"]:
        answer, feedback = "?", "The answer leaves the integral unevaluated."
    return float(dataset.score_answer(answer, entry)), feedback


def entries(family: str, settings: Mapping[str, Any], seed: int, count: int) -> Iterator[Entry]:
    """Up to `count` entries, made as they are asked for."""
    limit = _program_limit if family == "codeio" else contextlib.nullcontext
    impure = _impure_programs() if family == "codeio" else ()  # First, as it reloads the programs.
    try:
        with _borrowed_globals(seed):
            dataset = reasoning_gym.create_dataset(family, seed=seed, size=count, **settings)
        if family == "codeio":
            programs = dataset._jsonl_data
            programs[:] = [program for program in programs if _source(program) not in impure]
        failures = 0
        for index in range(count):
            try:
                with _borrowed_globals(seed + index), limit():
                    entry = dataset[index]
            except (Exception, SystemExit):  # Generators that search give up now and then.
                failures += 1
                if failures == _MAX_FAILURES_IN_A_ROW:
                    raise
            else:
                failures = 0
                yield entry
    except (Exception, SystemExit) as error:
        raise InputError(
            f"gym:{family} makes no questions with the settings {dict(settings)}: "
            f"{str(error) or type(error).__name__}. Change them."
        ) from error


def forked_entries(
    family: str, settings: Mapping[str, Any], seed: int, count: int
) -> Iterator[Entry]:
    """As `entries`, in a fork of the warm process, which ends once we stop reading."""
    ours, theirs = socket.socketpair()
    try:
        with ours, ours.makefile("rb") as replies:
            with theirs:
                socket.send_fds(_warm_process(), [b"."], [theirs.fileno()])
            ours.sendall(pickle.dumps((family, settings, seed, count)))
            while isinstance(message := pickle.load(replies), dict):
                yield message
    except (EOFError, OSError, pickle.UnpicklingError):
        _warm_process.cache_clear()
        raise UnavailableError(f"The process that generates gym:{family} died.") from None
    if message:
        raise InputError(message)


@contextlib.contextmanager
def _borrowed_globals(seed: int) -> Iterator[None]:
    """Seeds the global generators and hides stdout, which some families use, then restores both."""
    with _globals_in_use, contextlib.redirect_stdout(io.StringIO()):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@functools.cache
def _impure_programs() -> frozenset[str]:
    """The sources of the `codeio` programs that may touch files, the network or the clock."""
    programs = reasoning_gym.create_dataset("codeio", seed=0, size=1)._jsonl_data
    return frozenset(filter(_IMPURE.search, map(_source, programs)))


def _source(program: Mapping[str, str]) -> str:
    return f"{program['code_sample']}\n{program['input_generator']}"


@contextlib.contextmanager
def _program_limit() -> Iterator[None]:
    """Ends a `codeio` program that runs too long. The package would swallow an `Exception`."""
    signal.signal(signal.SIGVTALRM, lambda *_: sys.exit("its programs take too long"))
    signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_PROGRAM_SECONDS, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@functools.cache
def _warm_process() -> socket.socket:
    """Starts the warm process, and returns its socket. It ends when that closes."""
    ours, theirs = socket.socketpair()
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONHASHSEED": "0", "PYTHONPATH": path},
        )
    for step in (child.wait, child.kill, ours.close):  # The last runs first.
        atexit.register(step)
    return ours


def _serve(listener: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Forks need no reaping.
    while descriptors := socket.recv_fds(listener, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as client:
            with client.makefile("rb") as requests:
                family, *request = pickle.load(requests)
            if family == "codeio":
                _impure_programs()  # Found once, for all forks.
            if os.fork() == 0:
                try:
                    listener.close()
                    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                        _reply(client, entries(family, *request))
                finally:
                    os._exit(0)


def _reply(client: socket.socket, entries: Iterator[Entry]) -> None:
    """Sends the entries, and then an error's message or None."""
    try:
        for entry in entries:
            client.sendall(pickle.dumps(entry))
        client.sendall(pickle.dumps(None))
    except InputError as error:
        client.sendall(pickle.dumps(str(error)))


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
