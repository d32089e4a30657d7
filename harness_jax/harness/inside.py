"""What runs in the sandbox: a harness with its `model` and `retrieve`, or the solver's Python."""

import base64
import concurrent.futures.thread  # noqa: F401 (imported once here, not by every voting harness)
import functools
import inspect
import pickle
import random
import sys
import threading
from collections.abc import Callable, Container, Iterable
from types import ModuleType
from typing import Any, Literal, NamedTuple

from harness_jax.errors import BadRequestError
from harness_jax.sandbox.inside import script

Entry = Literal["solve", "run"]
_Prompt = str | list[dict[str, str]]
_Request = Callable[..., Any]  # Takes a request's kind and arguments, and returns its value.

_MODULE = "harness"
SIGNATURES: dict[Entry, str] = {
    "solve": "solve(model, question)",
    "run": "run(model, retrieve, question)",
}


def wrong_entry_point(entry: Entry, names: Container[str]) -> str | None:
    """An explanation if `names` has the other entry point in place of `entry`, or None."""
    other, corpus = ("run", "no corpus") if entry == "solve" else ("solve", "a corpus")
    if entry in names or other not in names:
        return None
    return f"defines `{other}`, but this task has {corpus}, so it needs {SIGNATURES[entry]}"


class Model:
    """A harness's `model` argument. `Meter` serves its requests, and trusts none of them."""

    def __init__(self, request: _Request):
        self._request, self.tools, self.examples = request, Tools(request), Examples(request)

    def __call__(
        self,
        prompt_or_messages: _Prompt,
        *,
        system: str | None = None,
        prefill: str = "",
        temperature: float | None = None,
        max_tokens: int | None = None,
        stop: str | list[str] | None = None,
        response_format: dict[str, Any] | None = None,
    ) -> str:
        return self._request(
            "model",
            prompt=prompt_or_messages,
            system=system,
            prefill=prefill,
            temperature=temperature,
            max_tokens=max_tokens,
            stop=stop,
            response_format=response_format,
        )

    def choose(
        self, prompt_or_messages: _Prompt, options: Iterable[str], *, system: str | None = None
    ) -> str:
        listed = options if isinstance(options, str) else list(options)
        return self._request("model", prompt=prompt_or_messages, system=system, options=listed)

    def python(self, code: str) -> str:
        return self._request("python", code=code)


class Row(NamedTuple):
    """A labelled row, as `model.examples.fit` gives it."""

    question: str
    answer: str


class Example(NamedTuple):
    """A labelled row, as `model.examples.nearest` gives it."""

    question: str
    answer: str
    similarity: float


class Examples:
    """`model.examples`: the task's labelled rows, which stay outside the sandbox."""

    def __init__(self, request: _Request):
        self._request = request
        self._fitted: dict[str, Any] = {}

    @functools.cached_property
    def labels(self) -> list[str]:
        return self._request("examples", name="labels")

    def nearest(self, text: str, k: int = 5) -> list[Example]:
        return [Example(*row) for row in self._request("examples", name="nearest", text=text, k=k)]

    def predict(self, text: str) -> list[tuple[str, float]]:
        return [*map(tuple, self._request("examples", name="predict", text=text))]

    def fit(self, function: Callable[[list[Row]], Any]) -> Any:
        name = getattr(function, "__name__", "")
        module = sys.modules.get(getattr(function, "__module__", ""))
        if getattr(module, name, None) is not function:
            raise TypeError("model.examples.fit takes a function at the harness's top level")
        if name not in self._fitted:
            pickled = self._request("examples", name="fit", function=name)
            self._fitted[name] = pickle.loads(base64.b64decode(pickled))
        return self._fitted[name]


class Tools:
    """`model.tools`: the user's functions, which run outside the sandbox."""

    def __init__(self, request: _Request):
        self._request = request

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: self._request("tool", name=name, args=args, kwargs=kwargs)


def check(source: str, entry: Entry) -> None:
    """Runs a harness's top level, and raises if it has no valid entry point."""
    _seed(0)
    load(source, entry)


def trial(ask: Callable[[Any], Any], source: str, entry: Entry, question: str, key: int) -> str:
    """Loads a harness, and returns its answer to one question."""
    _seed(key)
    return answer(load(source, entry), ask, entry, question)


def answer(
    function: Callable[..., object], ask: Callable[[Any], Any], entry: Entry, question: str
) -> str:
    """Calls a loaded harness on one question. `ask` sends a request to our `Meter`."""
    own_thread = threading.current_thread()

    def request(kind: str, **arguments: Any) -> Any:
        threaded = threading.current_thread() is not own_thread
        reply = ask({"kind": kind, **arguments, "threaded": threaded})
        if "error" in reply:
            raise BadRequestError(reply["error"])
        return reply["value"]

    def retrieve(query: str, k: int = 5) -> list[str]:
        return request("retrieve", query=query, k=k)

    tools = (Model(request), retrieve) if entry == "run" else (Model(request),)
    given = function(*tools, question)
    if not isinstance(given, str):
        raise TypeError(f"{entry} must return a string, not {type(given).__name__}")
    return given


def fit(source: str, name: str, rows: Iterable[tuple[str, str]]) -> str:
    """Loads a harness, and applies its function `name` to the rows."""
    _seed(0)
    return fitted(_execute(source, _MODULE)[name], rows)


def fitted(function: Callable[[list[Row]], Any], rows: Iterable[tuple[str, str]]) -> str:
    """What a harness's function makes of the rows, as a pickle in Base64."""
    return base64.b64encode(pickle.dumps(function([Row(*row) for row in rows]))).decode()


def python(code: str, key: int, max_characters: int) -> str:
    """What `code` printed, followed by its error if it had one."""
    _seed(key)
    text, failure = script.run(code, max_characters)
    return text + "\n" * bool(failure and text and not text.endswith("\n")) + failure


def load(source: str, entry: Entry, name: str = _MODULE) -> Callable[..., object]:
    """Runs a harness's top level, and returns its entry point."""
    names, signature = _execute(source, name), SIGNATURES[entry]
    if cause := wrong_entry_point(entry, names):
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


def _execute(source: str, name: str) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)  # Dataclasses and pickle look their module up.
    exec(script.compile_program(source), vars(module))
    return vars(module)


def _seed(key: int) -> None:
    random.seed(key)
    for name in ("numpy.random", "sympy.core.random"):
        if name in sys.modules:
            sys.modules[name].seed(key % 2**32)
