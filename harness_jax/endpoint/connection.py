"""One request over HTTP: its reply, or the kind of failure that it met."""

import asyncio
import contextlib
import email.utils
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from harness_jax.chat import Completion, valid_text
from harness_jax.endpoint.credentials import Credentials
from harness_jax.errors import BadRequestError, InputError, OutageError
from harness_jax.settings import EndpointSettings

_CONNECT_SECONDS = 5
_UNKNOWN_MODEL = re.compile(r"\bmodel\b.{0,100}not (found|exist)|(invalid|unknown) model", re.I)
_NO_QUOTA = re.compile(r"insufficient_quota|PerDay")  # OpenAI's and Google's codes in a 429.
_TOO_LONG = re.compile(r"too (long|large)|context.(length|size|window)|exceed.{0,60}tokens", re.I)
_CHECK_NAME = "Check the model's name and the URL, which often ends in /v1."

# Providers' finish reasons. After any other, the server broke off.
_FILTERED = re.compile(r"filter|refusal|safety|recitation|prohibited|blocklist|sensitive|guardrail")
_CUT_OFF = re.compile(r"length|max_(output_)?tokens")
_ENDED = re.compile(r"^$|stop|eos|^end|^complete|^finish|tool_|function_call$")


@dataclass(frozen=True)
class Reply(Completion):
    """A completion as the server wrote it."""

    hidden_tokens: int = 0  # Of `completion_tokens`, those that the server counts as reasoning.
    filtered: str = ""  # What the server said, if it withheld the answer.


class RejectedError(BadRequestError):
    """The server gave no answer to a request. Whose fault that is, is not yet known.

    `reason` is its whole complaint, secrets and all, which is searched and never shown.
    `advice` is for the user, in case every request fares the same.
    """

    def __init__(self, message: str, reason: str = "", advice: str = "") -> None:
        super().__init__(message)
        self.reason, self.advice = reason, advice
        self.too_long = is_too_long(reason)


class CutOffError(RejectedError):
    """Reasoning took all the room that a reply can be given."""


class FailedTryError(OutageError):
    """One try failed, and another may succeed. `slow` marks a try that ran out of time."""

    def __init__(self, name: str, cause: str, *, wait: float = 0.0, slow: bool = False) -> None:
        super().__init__(f"{name} is unavailable: {cause}.")
        self.wait, self.slow = wait, slow


class NoReplyError(FailedTryError):
    """The request went out and nothing came back, so the server may have charged for it."""


class UnreachableError(FailedTryError):
    """No connection to the server has ever been made."""


class RateLimitError(FailedTryError):
    """The server asks for fewer requests."""


class Connection:
    def __init__(
        self, name: str, url: httpx.URL, credentials: Credentials, settings: EndpointSettings
    ) -> None:
        self.name, self._url, self._credentials, self._settings = name, url, credentials, settings
        self.reached = False  # The server has sent a response of any kind.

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

    async def post(self, body: Mapping[str, Any]) -> Reply:
        """Sends one request, once."""
        content = json.dumps(body)
        response = await self._exchange(content)
        self.reached = True
        self._raise_for_error(response)
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            return self._read(response.json(), content)
        cause = f"HTTP {response.status_code} with {self._credentials.quote(response.text)}"
        raise FailedTryError(self.name, cause)

    async def _exchange(self, content: str) -> httpx.Response:
        seconds, headers = self._settings.timeout, {"Content-Type": "application/json"}
        try:
            async with asyncio.timeout(seconds):  # httpx's own starts again with every byte.
                return await self._client.post(self._url, content=content, headers=headers)
        except TimeoutError:
            cause = f"no reply in {seconds:g} seconds. Raise its timeout, or lower max_concurrent"
            raise NoReplyError(self.name, cause, slow=True) from None
        except httpx.RequestError as error:
            said = self._credentials.quote(repr(error))
            cause = f"{said}. Check the URL, and that the server is up"
            if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
                raise NoReplyError(self.name, cause) from None
            if self.reached:
                raise FailedTryError(self.name, cause) from None
            slow = isinstance(error, httpx.ConnectTimeout)
            raise UnreachableError(self.name, cause, slow=slow) from None

    def _raise_for_error(self, response: httpx.Response) -> None:
        status, wait = _status(response), _retry_after(response)
        if 200 <= status < 300 and "text/html" not in response.headers.get("Content-Type", ""):
            return
        cause = f"HTTP {status} with {self._credentials.quote(response.text)}"
        said = f"{self.name} answered {cause}."
        if status == 429 and _NO_QUOTA.search(response.text):
            raise InputError(f"{said} The account's quota is used up.")
        if status == 429 or (status == 402 and wait is not None):
            raise RateLimitError(self.name, cause, wait=wait or 0.0)
        if status in (408, 409) or status >= 500:
            raise FailedTryError(self.name, cause, wait=wait or 0.0)
        if status == 401:
            raise InputError(f"{said} {self._credentials.advice}")
        if status == 402:
            raise InputError(f"{said} Check the account's credit.")
        if status < 400 or status in (404, 405):
            raise InputError(f"{said} {_CHECK_NAME}")
        advice = self._credentials.advice if status == 403 or "key" in response.text else ""
        if _UNKNOWN_MODEL.search(response.text):
            advice = _CHECK_NAME
        raise RejectedError(said, f"{response.reason_phrase} {response.text}", advice)

    def _read(self, reply: Any, request: str) -> Reply:
        def text(content: Any) -> str:
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if part["type"] == "text")
            return self._credentials.blank(valid_text(content or ""), request)

        choice, usage = reply["choices"][0], reply.get("usage") or {}
        ending = str(choice.get("finish_reason") or "").lower()
        if _FILTERED.search(ending):  # Gemini then sends no message.
            message, filtered = {}, f"finish_reason {self._credentials.quote(ending)}"
        elif _CUT_OFF.search(ending) or _ENDED.search(ending):
            message = choice["message"]
            refusal = message.get("refusal")
            filtered = f"the refusal {self._credentials.quote(str(refusal))}" if refusal else ""
        else:
            raise ValueError("The server broke off, which says nothing about the model.")
        prompt, shown, total = (
            int(usage.get(f"{part}_tokens") or 0) for part in ("prompt", "completion", "total")
        )
        uncounted = max(total - prompt - shown, 0)  # Gemini's reasoning is only in the total.
        counted = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
        return Reply(
            text(message.get("content")),
            "length" if _CUT_OFF.search(ending) else "stop",
            prompt_tokens=prompt,
            completion_tokens=shown + uncounted,
            reasoning=text(message.get("reasoning") or message.get("reasoning_content")),
            hidden_tokens=max(counted, uncounted),
            filtered=filtered,
        )


def _status(response: httpx.Response) -> int:
    """The HTTP status, or that of an error which a gateway has sent inside a 200."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        if response.is_success:
            reply = response.json()
            code = int((reply.get("error") or reply["choices"][0]["error"])["code"])
            return code if 400 <= code < 600 else response.status_code
    return response.status_code


def _retry_after(response: httpx.Response) -> float | None:
    """The wait in seconds, which the header gives as a number or as a date."""
    header = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return email.utils.parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return None


def is_too_long(complaint: str) -> bool:
    return bool(_TOO_LONG.search(complaint))
