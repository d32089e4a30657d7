"""An OpenAI-compatible API as a `LanguageModel`, and the `NAME@URL` specs that name one."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Self, get_args

import httpx

from harness_jax.chat import Completion, Feature, Message, RequestHook, Sampling
from harness_jax.endpoint.client import Client
from harness_jax.endpoint.connection import Connection, Credentials, CutOffError, RejectedError
from harness_jax.endpoint.dialect import SWITCH
from harness_jax.endpoint.discovery import Discovery, extensions
from harness_jax.endpoint.replies import Replies
from harness_jax.errors import BadRequestError, Error, InputError, RefusedError
from harness_jax.settings import EndpointSettings

logger = logging.getLogger(__name__)

_SPEC = re.compile(r"(.*?)@(https?://.*)", re.IGNORECASE)
_HEAD_START = 3  # Seconds, in which a refusal will have come.
_SILENCE = 12  # Seconds, after which a server that has never answered is reported.
_WITHOUT = {
    "prefill": "cannot continue a prefill, so the model is asked in words to begin with it.",
    "top_k": "has no top_k, so it samples without.",
    "top_p": "has no top_p, so it samples without.",
    "temperature": "has a fixed temperature, which it uses whatever is asked.",
    "seed": "takes no seed, so its replies will not repeat.",
    SWITCH: "has no thinking switch. If it has a field of its own for that, put it in `body`.",
}


class Endpoint:
    """A model behind an API. Use it as `async with Endpoint(spec) as model`.

    `defaults` is the role's own sampling. It serves to tell a refusal of one prompt from a fault of
    the account or the settings.
    """

    def __init__(
        self,
        spec: str,
        key_variable: str = "auto",
        settings: EndpointSettings = EndpointSettings(),  # noqa: B008 (it is frozen)
        role: str = "solver",
        defaults: Sampling = Sampling(),  # noqa: B008 (it is frozen)
    ) -> None:
        model, url = parse_spec(spec)
        self.name = spec.partition("?")[0]  # A query may hold a secret.
        credentials = Credentials(key_variable, f"--{role}_key_variable", settings.headers, url)
        self._connection = Connection(self.name, url, credentials, settings)
        self._client = Client(model, self._connection, settings)
        self._discovery = Discovery(self._client)
        self._replies = Replies(self.name, role, self._client, self._discovery)
        self._role, self._defaults, self._timeout = role, defaults, settings.timeout
        self._controls: dict[Sampling, RejectedError | None] = {}  # Since the last refusal.
        self._controlling = asyncio.Lock()
        self._tried: dict[frozenset[str], asyncio.Event] = {}
        self._warnings: set[str] = set()
        self._has_answered = False

    async def __aenter__(self) -> Self:
        self._connection.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._discovery.cancel()
        await self._connection.close()

    def on_request(self, hook: RequestHook) -> None:
        """Sends every later request through `hook`, including probes and retries."""
        self._client.hook = hook

    @property
    def probed(self) -> bool:
        """Whether `lacks` is known, and not assumed after an outage."""
        return self._discovery.finished

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        try:
            async with self._first_goes_ahead(extensions(sampling)):
                ask = self._replies.choose if sampling.options else self._replies.get
                completion = await ask(messages, sampling)
        except RejectedError as refusal:
            raise await self._blame(refusal, replace(sampling, options=())) from None
        self._has_answered = True
        wanted = {*extensions(sampling), "seed", "temperature", "top_p"}
        for field in sorted(wanted & self._client.dialect.lacking):
            self._warn(_WITHOUT[field])
        return completion

    async def lacks(self) -> frozenset[Feature]:
        await self._discovery.run()
        return frozenset(each for each in get_args(Feature) if each in self._client.dialect.lacking)

    async def _blame(self, refusal: RejectedError, sampling: Sampling) -> Error:
        """Whose fault a refusal is, found by control requests with a harmless prompt.

        If one with the call's own arguments is served, it is the prompt's. If only one with the
        role's defaults is, it is those arguments'. Otherwise it is the account's or the settings'.
        """
        cut_off = isinstance(refusal, CutOffError)
        said = f"{refusal} {refusal.advice}" if cut_off else str(refusal)
        if cut_off and self._has_answered:
            return RefusedError(said)
        # A control speaks only for the refusals that came before it was sent.
        controls = self._controls
        async with self._controlling:
            if controls is self._controls:
                self._controls = {}
            for each in (replace(sampling, key=0, prefill=""), self._defaults):
                if each not in controls:
                    controls[each] = await self._replies.control(each)
                if not (control := controls[each]):
                    own = each is not self._defaults and not refusal.too_long
                    return (RefusedError if own else BadRequestError)(said)
        assert control is not None
        advice = control.advice or f"Check the account, and the {self._role}'s settings."
        return InputError(f"{control} It does so even for a harmless request. {advice}")

    @contextlib.asynccontextmanager
    async def _first_goes_ahead(self, extensions: frozenset[str]) -> AsyncIterator[None]:
        """Gives the first call with these extensions a head start, to learn the dialect for all."""
        if extensions in self._tried:
            await self._tried[extensions].wait()
            yield
            return
        tried = self._tried[extensions] = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.call_later(_HEAD_START, tried.set)
        silence = loop.call_later(_SILENCE, self._report_silence)
        try:
            yield
        finally:
            tried.set()
            silence.cancel()

    def _report_silence(self) -> None:
        if not self._connection.reached:
            self._warn(
                f"has sent no reply in its first {_SILENCE} seconds. It may only be busy, as with "
                f"a long prompt. Each try waits up to {self._timeout:,.10g} seconds, which is "
                f"{self._role}_endpoint.timeout."
            )

    def _warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            logger.warning("%s %s", self.name, warning)


def is_endpoint(spec: str) -> bool:
    """Whether a spec has a URL. If it lacks a name, `Endpoint` says so."""
    return bool(re.search(r"(^|@)https?://", spec, re.IGNORECASE))


def split_spec(spec: str) -> tuple[str, str]:
    """The model's name, and the URL as typed but for its query, which may hold a secret."""
    model, _ = parse_spec(spec)
    return model, spec.strip().removeprefix(f"{model}@").partition("?")[0]


def parse_spec(spec: str) -> tuple[str, httpx.URL]:
    """The model's name, and where requests go."""
    parts = _SPEC.fullmatch(spec.strip())
    try:
        url = httpx.URL(parts[2] if parts else "")
    except httpx.InvalidURL:
        url = httpx.URL()
    if not (parts and parts[1] and url.host and (url.port or 0) < 2**16):
        raise InputError("Write an endpoint as NAME@URL, such as qwen3@http://localhost:8000/v1.")
    if url.userinfo:
        raise InputError(
            "An endpoint's URL is saved with the run. Move its key to the environment."
        )
    base = url.path.rstrip("/").removesuffix("/chat/completions") if url.path != "/" else "/v1"
    return parts[1], url.copy_with(path=f"{base}/chat/completions")
