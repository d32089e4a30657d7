"""An API as a `LanguageModel`: calls keep their meaning as far as the API allows."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Self, get_args

from harness_jax.chat import Completion, Feature, Message, Sampling, Toll
from harness_jax.endpoint.client import Client
from harness_jax.endpoint.connection import Connection, RefusalError
from harness_jax.endpoint.credentials import Credentials
from harness_jax.endpoint.dialect import SWITCH
from harness_jax.endpoint.discovery import counts_tokens, discover
from harness_jax.endpoint.spec import parse_spec
from harness_jax.errors import InputError, UnavailableError
from harness_jax.settings import EndpointSettings

_HEAD_START = 2  # Seconds, in which a refusal will have come.
_TOO_LONG = re.compile(r"too (long|large)|context|length", re.IGNORECASE)
_WITHOUT = {
    "prefill": "cannot continue a prefill, so the model is asked in words to begin with it.",
    "top_k": "has no top_k, so it samples without.",
    "top_p": "has no top_p, so it samples without.",
    "temperature": "has a fixed temperature, which it uses whatever is asked.",
    "seed": "takes no seed, so its replies will not repeat.",
    SWITCH: "has no thinking switch. If it has a field of its own for that, put it in `body`.",
}
_NO_ANSWER = (
    "sent reasoning and no answer, with thinking off. The server ignores the thinking switch, "
    "or its reasoning parser takes the answer for reasoning."
)


class Endpoint:
    """Use as `async with Endpoint(spec) as model`."""

    def __init__(
        self,
        spec: str,
        key_variable: str = "OPENAI_API_KEY",
        settings: EndpointSettings = EndpointSettings(),  # noqa: B008 (it is frozen)
    ) -> None:
        model, url = parse_spec(spec)
        self.name = spec.partition("?")[0]  # A query may hold a secret.
        credentials = Credentials(key_variable, settings.headers, url)
        self._connection = Connection(self.name, url, credentials, settings)
        self._client = Client(model, self._connection, settings)
        self._discovery: asyncio.Task[bool] | None = None
        self._tried: dict[frozenset[str], asyncio.Event] = {}
        self._warnings: set[str] = set()

    async def __aenter__(self) -> Self:
        self._connection.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._discovery and self._discovery.cancel():
            await asyncio.wait([self._discovery])
            self._discovery = None
        await self._connection.close()

    def charge(self, toll: Toll) -> None:
        """Every request then goes through `toll`: probes and second askings too."""
        self._client.toll = toll

    @property
    def probed(self) -> bool:
        """Whether `lacks` is known, and not assumed after an outage."""
        return bool(self._discovery and self._discovery.done() and self._discovery.result())

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        async with self._first_goes_ahead(_extensions(sampling)):
            completion = await self._ask(messages, sampling)
        self._warn(sampling, completion)
        return completion

    async def lacks(self) -> frozenset[Feature]:
        await self._discover()
        return frozenset(each for each in get_args(Feature) if each in self._client.dialect.lacking)

    async def _ask(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        """Asks again if the API turns out to lack something that this request relied on."""
        before = self._client.dialect
        relied_on = _extensions(sampling) - before.lacking
        try:
            reply, asked_in = await self._client.send(messages, sampling)
        except RefusalError as refusal:
            if relied_on and not _TOO_LONG.search(refusal.reason) and not await self._discover():
                raise UnavailableError(f"{refusal} It then failed to say what it lacks.") from None
            if relied_on and self._client.dialect.lacking != before.lacking:
                return await self._ask(messages, sampling)
            raise
        if "prefill" in relied_on - asked_in.lacking and counts_tokens(messages, reply):
            if "prefill" in await self.lacks():
                return await self._ask(messages, sampling)
            asked_in = self._client.dialect
        completion = asked_in.read(reply, sampling)
        if completion.reasoning and SWITCH not in asked_in.request(messages, sampling):
            return await self._ask_not_to_think(messages, sampling) or completion
        return completion

    async def _ask_not_to_think(
        self, messages: Sequence[Message], sampling: Sampling
    ) -> Completion | None:
        """None if the API has no switch. If it has, every later request will carry it."""
        if SWITCH in self._client.dialect.lacking:
            return None
        try:
            reply, asked_in = await self._client.send(messages, sampling, switch=True)
        except RefusalError:
            self._client.dialect = self._client.dialect.without(SWITCH)
            return None
        self._client.dialect = replace(self._client.dialect, always_switch=True)
        return asked_in.read(reply, sampling)

    async def _discover(self) -> bool:
        """Whether it worked. Callers share an attempt, and after a failure there is another."""

        async def attempt() -> bool:
            try:
                await discover(self._client)
            except (UnavailableError, InputError):  # A real request will meet it, and report it.
                return False
            return True

        if self._discovery is None or (self._discovery.done() and not self._discovery.result()):
            self._discovery = asyncio.create_task(attempt())
        return await asyncio.shield(self._discovery)

    @contextlib.asynccontextmanager
    async def _first_goes_ahead(self, extensions: frozenset[str]) -> AsyncIterator[None]:
        """So that one call is refused, not all that start together."""
        if extensions in self._tried:
            await self._tried[extensions].wait()
        if not extensions or extensions in self._tried:
            yield
            return
        tried = self._tried[extensions] = asyncio.Event()
        asyncio.get_running_loop().call_later(_HEAD_START, tried.set)
        try:
            yield
        finally:
            tried.set()

    def _warn(self, sampling: Sampling, completion: Completion) -> None:
        wanted = {*_extensions(sampling), "seed", "temperature", "top_p"}
        warnings = {_WITHOUT[field] for field in wanted & self._client.dialect.lacking}
        if completion.reasoning and not (completion.text or sampling.thinking):
            warnings.add(_NO_ANSWER)
        for warning in sorted(warnings - self._warnings):
            logging.getLogger(__name__).warning("%s %s", self.name, warning)
        self._warnings |= warnings


def _extensions(sampling: Sampling) -> frozenset[str]:
    """What a call needs beyond OpenAI's own API."""
    needs = {"top_k": sampling.top_k, "prefill": sampling.prefill, SWITCH: sampling.thinking}
    return frozenset(field for field, needed in needs.items() if needed)
