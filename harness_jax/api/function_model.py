"""A user's function as a `LanguageModel`."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from harness_jax.chat import (
    BYTES_PER_TOKEN,
    Completion,
    Feature,
    Message,
    Sampling,
    format_in_words,
    options_in_words,
    stable_hash,
)
from harness_jax.endpoint.dialect import SWITCH, Dialect
from harness_jax.errors import InputError, UnavailableError

ModelFunction = Callable[..., str | Awaitable[str]]

CALLERS_LOOP = contextvars.ContextVar[asyncio.AbstractEventLoop]("callers_loop")
"""Where an async function is awaited, if set. Its clients may be bound to that loop."""

_OPTIONS = ("temperature", "max_tokens", "top_p", "stop", "response_format")
_LACKING: frozenset[Feature] = frozenset({"prefill", "top_k"})
_DIALECT = Dialect().without(*_LACKING, SWITCH)


class FunctionModel:
    """Calls `function(messages, **options)`, with those of OpenAI's options that it takes."""

    def __init__(self, function: ModelFunction, max_concurrent: int) -> None:
        self.name = name_of(function)
        self._function, self._options = function, _options_of(function)
        self._slots = asyncio.Semaphore(max_concurrent)

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        messages = options_in_words(messages, sampling.options)
        if "response_format" not in self._options:
            messages = format_in_words(messages, sampling)
        request = _DIALECT.request(messages, sampling)
        options = {name: request[name] for name in self._options if name in request}
        if "stop" in options:
            options["stop"] = list(options["stop"])
        sent = [dict(message) for message in request["messages"]]
        async with self._slots:
            try:
                text = await _call(functools.partial(self._function, sent, **options))
            except Exception as error:
                raise UnavailableError(f"{self.name} raised {error!r:.600}") from error
        if not isinstance(text, str):
            raise InputError(f"{self.name} returned {text!r:.80}. Return the reply as a string.")
        asked = sum(len(message["content"]) for message in request["messages"])
        tokens = asked // BYTES_PER_TOKEN + 1, len(text) // BYTES_PER_TOKEN + 1
        return _DIALECT.read(Completion(text, "stop", *tokens), sampling)

    async def lacks(self) -> frozenset[Feature]:
        return _LACKING


def name_of(function: ModelFunction) -> str:
    """A function's name with a digest of its source, so an edited one gets no old replies."""
    if isinstance(function, functools.partial):  # An argument may choose the model.
        bound = [*enumerate(function.args), *sorted(function.keywords.items())]
        plain = [(name, value) for name, value in bound if isinstance(value, str | int | float)]
        return f"{name_of(function.func)}-{_digest(plain)}"
    named = function if hasattr(function, "__qualname__") else type(function)
    try:
        return f"{named.__qualname__}#{_digest(inspect.getsource(named))}"
    except (OSError, TypeError):
        return named.__qualname__


def _digest(value: object) -> str:
    return f"{stable_hash(value) % 16**6:06x}"


def _options_of(function: ModelFunction) -> tuple[str, ...]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Compiled code may not say.
        return ()

    def takes(bind: Callable[..., object], *names: str) -> bool:
        with contextlib.suppress(TypeError):
            return bind([], **dict.fromkeys(names)) is not None
        return False

    options = tuple(name for name in _OPTIONS if takes(signature.bind_partial, name))
    if not takes(signature.bind, *{"temperature", "max_tokens"}.intersection(options)):
        raise InputError(
            f"{name_of(function)}{signature} cannot serve as a model. "
            "Write it as f(messages, **options), or give its other parameters defaults."
        )
    return options


async def _call(function: Callable[[], Any]) -> Any:
    reply = await asyncio.to_thread(function)
    if inspect.iscoroutine(reply) and (loop := CALLERS_LOOP.get(None)):
        reply = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(reply, loop))
    return await reply if inspect.isawaitable(reply) else reply
