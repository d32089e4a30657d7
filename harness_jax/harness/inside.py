"""What runs in the sandbox: a harness with its `model` and `retrieve`, or the solver's Python."""

import concurrent.futures.thread  # noqa: F401 (imported once here, not by every voting harness)
import inspect
import random
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from harness_jax.errors import BadRequestError
from harness_jax.harness.entry import SIGNATURES, Entry, mix_up
from harness_jax.sandbox.inside import causes, script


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
    text, failure = script.run(code, max_characters)
    return text + "\n" * bool(failure and text and not text.endswith("\n")) + failure


def _load(source: str, entry: Entry) -> Callable[..., object]:
    module = sys.modules["harness"] = ModuleType("harness")  # Dataclasses look their module up.
    names, signature = vars(module), SIGNATURES[entry]
    exec(causes.compile_program(source), names)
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


def _seed(key: int) -> None:
    random.seed(key)
    for name in ("numpy.random", "sympy.core.random"):
        if name in sys.modules:
            sys.modules[name].seed(key % 2**32)
