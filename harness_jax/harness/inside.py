"""What runs in the sandbox: a harness with its `model` and `retrieve`, or the solver's Python."""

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
from harness_jax.harness.entry import SIGNATURES, Entry, mix_up
from harness_jax.sandbox.inside import causes


class Model:
    """A harness's way to the solver. The other end, `Meter`, trusts none of it."""

    def __init__(self, ask: Callable[[Any], Any]):
        self._ask, self.tools = ask, Tools(ask)

    def __call__(
        self,
        prompt_or_messages: str | list[dict[str, str]],
        *,
        system: str | None = None,
        prefill: str = "",
        temperature: float | None = None,
        max_tokens: int | None = None,
        stop: str | list[str] | None = None,
        response_format: dict[str, Any] | None = None,
    ) -> str:
        return _request(
            self._ask,
            kind="model",
            prompt=prompt_or_messages,
            system=system,
            prefill=prefill,
            temperature=temperature,
            max_tokens=max_tokens,
            stop=stop,
            response_format=response_format,
        )

    def python(self, code: str) -> str:
        return _request(self._ask, kind="python", code=code)


class Tools:
    """The user's functions, which run on the other side."""

    def __init__(self, ask: Callable[[Any], Any]):
        self._ask = ask

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: _request(
            self._ask, kind="tool", name=name, args=args, kwargs=kwargs
        )


def _request(ask: Callable[[Any], Any], **request: Any) -> Any:
    threaded = threading.current_thread() is not threading.main_thread()
    reply = ask(request | {"threaded": threaded})
    if "error" in reply:
        raise BadRequestError(reply["error"])
    return reply["value"]


def check(source: str, entry: Entry) -> None:
    _seed(0)
    _load(source, entry)


def trial(ask: Callable[[Any], Any], source: str, entry: Entry, question: str, key: int) -> str:
    def retrieve(query: str, k: int = 5) -> list[str]:
        return _request(ask, kind="retrieve", query=query, k=k)

    _seed(key)
    tools = (Model(ask), retrieve) if entry == "run" else (Model(ask),)
    answer = _load(source, entry)(*tools, question)
    if not isinstance(answer, str):
        raise TypeError(f"{entry} must return a string, not {type(answer).__name__}")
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


def _load(source: str, entry: Entry) -> Callable[..., object]:
    names, signature = vars(_execute(source, "harness")), SIGNATURES[entry]
    if cause := mix_up(entry, names):
        raise NameError(f"the harness {cause}")
    if not callable(function := names.get(entry)):
        raise NameError(f"the harness must define {signature}")
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{entry} must be a plain function, not async")
    try:
        inspect.signature(function).bind(*signature.split(","))
    except TypeError:
        count = "three" if entry == "run" else "two"
        raise TypeError(f"{entry} must take {count} arguments: {signature}") from None
    return function


def _execute(source: str, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)  # Dataclasses look their module up.
    exec(causes.compile_program(source), vars(module))
    return module


def _seed(key: int) -> None:
    random.seed(key)
    for name in ("numpy.random", "sympy.core.random"):
        if name in sys.modules:
            sys.modules[name].seed(key % 2**32)
