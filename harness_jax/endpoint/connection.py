"""One request over HTTP, whose fault its failure is, and when to try again."""

import asyncio
import contextlib
import email.utils
import json
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx

from harness_jax.chat import Completion, valid_text
from harness_jax.endpoint.credentials import Credentials
from harness_jax.errors import BadRequestError, InputError, UnavailableError
from harness_jax.settings import EndpointSettings

T = TypeVar("T")

_BACK_OFF = (0.5, 1, 2, 4, 8)  # Seconds before each retry, unless the server asks for more.
_LONGEST_WAIT = 120
_CONNECT_SECONDS = 10
_UNKNOWN_MODEL = re.compile(r"\bmodel\b.{0,100}not (found|exist)|(invalid|unknown) model", re.I)


class RefusalError(BadRequestError):
    """`reason` is the server's whole complaint, secrets and all. It is searched, never shown."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class OutageError(UnavailableError):
    def __init__(self, name: str, cause: str, response: httpx.Response | None = None) -> None:
        super().__init__(f"{name} is unavailable: {cause}.")
        self.wait = _retry_after(response) if response else 0.0
        self.rate_limited = response is not None and response.status_code == 429


class NoReplyError(OutageError):
    """The request went out and nothing came back, so the server may have charged for it."""


class Connection:
    def __init__(
        self, name: str, url: httpx.URL, credentials: Credentials, settings: EndpointSettings
    ) -> None:
        self._name, self._url, self._credentials, self._settings = name, url, credentials, settings

    def open(self) -> None:
        size = self._settings.max_concurrent
        self._client = httpx.AsyncClient(
            headers=self._credentials.headers,
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=size, max_keepalive_connections=size),
            trust_env=self._url.host not in ("localhost", "127.0.0.1", "::1"),  # For proxies.
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def post(self, body: Mapping[str, Any]) -> Completion:
        """The reply as the server wrote it, but for secrets."""
        seconds, quote = self._settings.timeout, self._credentials.quote
        try:
            async with asyncio.timeout(seconds):  # httpx's own starts again with every byte.
                response = await self._client.post(
                    self._url,
                    content=json.dumps(body),
                    headers={"Content-Type": "application/json"},
                )
        except TimeoutError:
            cause = f"no reply in {seconds:g} seconds. Raise its timeout, or lower max_concurrent"
            raise NoReplyError(self._name, cause) from None
        except httpx.RequestError as error:
            cause = f"{quote(repr(error))}. Check the URL, and that the server is up"
            unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
            raise (OutageError if unsent else NoReplyError)(self._name, cause) from None
        self._raise_if_hopeless(response)
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            return self._read(response.json())
        cause = f"HTTP {response.status_code} with {quote(response.text)}"
        raise OutageError(self._name, cause, response)

    def _raise_if_hopeless(self, response: httpx.Response) -> None:
        status = response.status_code
        web_page = "text/html" in response.headers.get("Content-Type", "")
        if status in (408, 409, 429) or status >= 500 or (response.is_success and not web_page):
            return
        said = f"{self._name} answered HTTP {status} with {self._credentials.quote(response.text)}."
        if status in (401, 402, 403):
            raise InputError(f"{said} {self._credentials.advice}")
        if status < 400 or status in (404, 405) or _UNKNOWN_MODEL.search(response.text):
            raise InputError(f"{said} Check the model's name and the URL, which often ends in /v1.")
        raise RefusalError(said, response.text) if status in (400, 422) else BadRequestError(said)

    def _read(self, reply: Any) -> Completion:
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        if choice.get("finish_reason") in ("abort", "error"):
            raise ValueError("The server broke off, which says nothing about the model.")
        message = choice["message"]
        return Completion(
            self._text(message.get("content")),
            "length" if choice.get("finish_reason") == "length" else "stop",
            prompt_tokens=int(usage.get("prompt_tokens") or 0),
            completion_tokens=int(usage.get("completion_tokens") or 0),
            reasoning=self._text(message.get("reasoning") or message.get("reasoning_content")),
        )

    def _text(self, content: Any) -> str:
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        return self._credentials.blank(valid_text(content or ""))


async def with_retries(attempt: Callable[[], Awaitable[T]], *, patient: bool) -> T:
    """Unless `patient`, only a rate limit is waited out."""
    for back_off in _BACK_OFF:
        try:
            return await attempt()
        except OutageError as outage:
            if outage.wait > _LONGEST_WAIT or not (patient or outage.rate_limited):
                raise
            # The jitter keeps the trials that failed together from returning together.
            await asyncio.sleep(max(outage.wait, back_off * random.uniform(1, 1.5)))
    return await attempt()


def _retry_after(response: httpx.Response) -> float:
    """The wait in seconds, which the header gives as a number or as a date."""
    header = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return email.utils.parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0.0
