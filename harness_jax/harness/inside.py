"""What runs in the sandbox: a harness with its `model`, or the solver's Python."""

import concurrent.futures.thread  # noqa: F401 (imported once here, not by every voting harness)
import contextlib
import inspect
import io
import random
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from harness_jax.errors import BadRequestError
from harness_jax.sandbox.inside import causes


class Model:
    """A harness's only way out. The other end, `Meter`, trusts none of it."""

    def __init__(self, ask: Callable[[Any], Any]):
        self._ask = ask

    def __call__(
        self,
        prompt_or_messages: str | list[dict[str, str]],
        *,
        system: str | None = None,
        prefill: str = "",
        temperature: float | None = None,
        max_tokens: int | None = None,
        stop: str | list[str] | None = None,
    ) -> str:
        return self._request(
            kind="model",
            prompt=prompt_or_messages,
            system=system,
            prefill=prefill,
            temperature=temperature,
            max_tokens=max_tokens,
            stop=stop,
        )

    def python(self, code: str) -> str:
        return self._request(kind="python", code=code)

    def _request(self, **request: Any) -> str:
        threaded = threading.current_thread() is not threading.main_thread()
        reply = self._ask(request | {"threaded": threaded})
        if "error" in reply:
            raise BadRequestError(reply["error"])
        return reply["text"]


def check(source: str) -> None:
    _seed(0)
    _load(source)


def solve(ask: Callable[[Any], Any], source: str, question: str, key: int) -> str:
    _seed(key)
    answer = _load(source)(Model(ask), question)
    if not isinstance(answer, str):
        raise TypeError(f"solve must return a string, not {type(answer).__name__}")
    return answer


def python(code: str, key: int, max_characters: int) -> str:
    """What `code` printed, followed by its error if it had one."""
    _seed(key)
    printed, failure = _Printed(max_characters), ""
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            _execute(code, "__main__")
    except MemoryError:
        raise
    except BaseException as error:
        if not (isinstance(error, SystemExit) and error.code in (None, 0)):
            failure = causes.describe(error)
    text = causes.scrub(printed.getvalue())
    return text + "\n" * bool(failure and text and not text.endswith("\n")) + failure


class _Printed(io.StringIO):
    def __init__(self, max_characters: int):
        super().__init__()
        self._max_characters = max_characters

    def write(self, text: str) -> int:
        room = self._max_characters - self.tell()
        written = super().write(text[:room])
        if len(text) > room:
            raise OverflowError(f"printed more than {self._max_characters} characters")
        return written


def _load(source: str) -> Callable[[Model, str], object]:
    entry = getattr(_execute(source, "harness"), "solve", None)
    if not callable(entry):
        raise NameError("the harness must define solve(model, question)")
    if inspect.iscoroutinefunction(entry):
        raise TypeError("solve must be a plain function, not async")
    try:
        inspect.signature(entry).bind("model", "question")
    except TypeError:
        raise TypeError("solve must take two arguments: solve(model, question)") from None
    return entry


def _execute(source: str, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)  # Dataclasses look their module up.
    exec(causes.compile_program(source), vars(module))
    return module


def _seed(key: int) -> None:
    random.seed(key)
    for name in ("numpy.random", "sympy.core.random"):
        if name in sys.modules:
            sys.modules[name].seed(key % 2**32)
