"""One HTTP request: its credentials, and its reply or the kind of failure that it met."""

import asyncio
import contextlib
import email.utils
import json
import os
import re
import ssl
import string
import time
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from harness_jax.chat import Completion, valid_text
from harness_jax.errors import BadRequestError, InputError, OutageError
from harness_jax.settings import EndpointSettings

_CONNECT_SECONDS = 5
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_UNKNOWN_MODEL = re.compile(r"\bmodel\b.{0,100}not (found|exist)|(invalid|unknown) model", re.I)
_NO_QUOTA = re.compile(r"insufficient_quota|PerDay")  # OpenAI's and Google's codes in a 429.
_TOO_LONG = re.compile(r"too (long|large)|context.(length|size|window)|exceed.{0,60}tokens", re.I)
_CHECK_NAME = "Check the model's name and the URL, which often ends in /v1."
_BAD_PROXY = (
    "HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY cannot be used. Write a proxy as "
    "http://HOST:PORT, or as socks5://HOST:PORT after `pip install socksio`."
)

# Providers' finish reasons. After any other, the server broke off.
_FILTERED = re.compile(r"filter|refusal|safety|recitation|prohibited|blocklist|sensitive|guardrail")
_CUT_OFF = re.compile(r"length|max_(output_)?tokens")
_ENDED = re.compile(r"^$|stop|eos|^end|^complete|^finish|tool_|function_call$")

_HEADER = re.compile(r"\s*([\w!#%&'*+.^`|~-]+)\s*:(?!//)(.*)", re.ASCII | re.DOTALL)
_FRAMING = ("content-length", "transfer-encoding")
_OPENAI_KEY = "OPENAI_API_KEY"
_NAMES_A_KEY = re.compile(r"key|token|auth|secret|passw|cookie|credential|\bsig|^code$", re.I)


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


def is_too_long(complaint: str) -> bool:
    """Whether a server's complaint is that the prompt exceeds its context."""
    return bool(_TOO_LONG.search(complaint))


class Credentials:
    """An endpoint's key and headers, and the removal of their secrets from a server's text.

    `flag` is the one by which the user names `key_variable`.
    """

    def __init__(
        self, key_variable: str, flag: str, headers: Sequence[str], url: httpx.URL
    ) -> None:
        if key_variable == "auto":
            key_variable = _OPENAI_KEY if _owns_openai_key(url) else ""
        key = _environment(key_variable)
        self.headers = httpx.Headers({"Authorization": f"Bearer {key}"} if key else {})
        secrets = [key, *(value for _, value in url.params.multi_items())]
        keys = [key, *(v for name, v in url.params.multi_items() if _NAMES_A_KEY.search(name))]
        for number, header in enumerate(headers, 1):
            name, value, variables = _read_header(number, header)
            self.headers[name] = value
            parts = [value.rpartition(" ")[2], *variables.values()]  # As in "Token SECRET".
            secrets += [value, *parts]
            if _NAMES_A_KEY.search(" ".join([name, *variables])):
                keys += parts
        self._secrets = _spellings(secrets)
        self._keys = _spellings(filter(_is_unguessable, keys))
        self.advice = _advice(key_variable, bool(key), flag)
        self.advice += " Check the headers too." if headers else ""

    def quote(self, text: str) -> str:
        """A server's complaint, shortened and without secrets, for a message."""
        return repr(" ".join(_blank(text, self._secrets).split())[:300])

    def blank(self, reply: str, request: str) -> str:
        """A reply without any key that the request lacks: the server must have put it there."""
        return _blank(reply, [key for key in self._keys if key in reply and key not in request])


def _owns_openai_key(url: httpx.URL) -> bool:
    """Whether this is OpenAI's API, or the server that OPENAI_BASE_URL puts in its place."""
    if url.scheme == "https" and f".{url.host}".endswith(".api.openai.com"):
        return True
    try:
        base = httpx.URL(os.environ.get("OPENAI_BASE_URL", "").strip())
    except httpx.InvalidURL:
        return False
    return (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port)


def _advice(variable: str, sent: bool, flag: str) -> str:
    if sent:
        return f"Check the key in ${variable}, or name another variable with {flag}."
    if variable:
        return f"No key was sent. Put it in ${variable}, or name another variable with {flag}."
    return f"No key was sent. Put this server's key in a variable, and pass {flag}=ITS_NAME."


def _read_header(number: int, header: str) -> tuple[str, str, dict[str, str]]:
    """A header's name, value and variables. It may hold a secret, so no error quotes it."""
    which, parts = f"Header {number} of the endpoint", _HEADER.fullmatch(header)
    if not parts:
        raise InputError(f'{which} is not of the form "Name: value". Write it so.')
    name, template = parts[1], string.Template(parts[2].strip())
    if name.lower() in _FRAMING:
        raise InputError(f"{which} is {name}, which is worked out for each request. Remove it.")
    if not (template.is_valid() and _fits_a_header(template.template)):
        raise InputError(f"{which} must be one line of ASCII, with $$ for a dollar sign.")
    variables = {variable: _environment(variable) for variable in template.get_identifiers()}
    for variable, value in variables.items():
        if not value:  # In lower case it may be the tail of a secret that has a dollar sign.
            shown = f"${variable}" if variable.isupper() else "a variable"
            raise InputError(
                f"{which} needs {shown}, which is not set. Set it, or write $$ for a dollar sign."
            )
    return name, template.substitute(variables), variables


def _environment(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not _fits_a_header(value):
        raise InputError(f"${variable} holds characters that no key has. Set it again.")
    return value


def _fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _spellings(secrets: Iterable[str]) -> list[str]:
    """Each secret as it is, in JSON and in a URL. Long ones come first: they may hold others."""
    spellings = set()
    for secret in filter(None, secrets):
        in_json = json.dumps(secret)[1:-1]
        spellings |= {secret, in_json, in_json.replace("/", r"\/"), urllib.parse.quote_plus(secret)}
    return sorted(spellings, key=lambda spelling: (-len(spelling), spelling))


def _is_unguessable(key: str) -> bool:
    """Whether no model would write this key, unlike EMPTY, lm-studio or 2024-10-21."""
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", key)
    in_words = len(pieces) <= 4 and all(len(p) <= (4 if p.isdigit() else 12) for p in pieces)
    return len(key) >= 12 and (key.startswith("sk-") or not in_words)


def _blank(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


class Connection:
    """Posts requests to one URL, and turns each response into a `Reply` or an error."""

    def __init__(
        self, name: str, url: httpx.URL, credentials: Credentials, settings: EndpointSettings
    ) -> None:
        self.name, self._url, self._credentials, self._settings = name, url, credentials, settings
        self.reached = False  # The server has sent a response of any kind.

    def open(self) -> None:
        size, local = self._settings.max_concurrent, self._url.host in _LOOPBACK
        # Loading the root certificates takes 20 ms. A context without any trusts no server.
        no_tls = local and self._url.scheme == "http"
        try:
            self._client = httpx.AsyncClient(
                headers=self._credentials.headers,
                timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
                limits=httpx.Limits(max_connections=size, max_keepalive_connections=size),
                trust_env=not local,  # For proxies.
                verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if no_tls else True,
            )
        except (ImportError, ValueError, httpx.InvalidURL):  # Their text may quote a password.
            raise InputError(_BAD_PROXY) from None
        except OSError as error:
            raise InputError(f"Cannot load certificates: {error}. Check $SSL_CERT_FILE.") from None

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
