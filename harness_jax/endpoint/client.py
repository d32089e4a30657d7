"""Sends requests, within a rate limit and with retries, and learns the API's dialect.

This is the only layer that retries an endpoint. Callers do not retry an `OutageError`.
"""

import asyncio
import contextlib
import json
import logging
import math
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, TypeVar, cast

from harness_jax.chat import Message, RequestHook, Sampling
from harness_jax.endpoint.connection import (
    Connection,
    FailedTryError,
    RateLimitError,
    RejectedError,
    Reply,
    UnreachableError,
)
from harness_jax.endpoint.dialect import SWITCH, THINKING_OFF, Dialect, refused_field
from harness_jax.errors import BadRequestError, EndpointDownError, InputError, OutageError
from harness_jax.settings import EndpointSettings

logger = logging.getLogger(__name__)

T = TypeVar("T")

HARMLESS: list[Message] = [{"role": "user", "content": "Reply with the word OK, and nothing else."}]
"""The prompt of a control request, which no server has cause to refuse."""

_RESERVED = ("model", "messages", "stream")
_MAX_TOKENS = ("max_tokens", "max_completion_tokens")
_FEWEST_TOKENS = 128  # `max_tokens` is not lowered beyond this.
_LOWEST_CAP = 4096  # The lowest of the providers' limits on `max_tokens`.
_NAMES_PROMPT = re.compile(r"context|prompt|input|messages", re.IGNORECASE)

_BACK_OFF = (0.5, 1.5, 3, 4.5)  # Seconds before each retry, unless the server asks for more.
_FLAKY_ROUNDS = 3  # How often those retries are repeated, if retrying has been seen to help.
_LONGEST_WAIT = 120  # A server that asks for more is taken to be down.
_LIMIT_PATIENCE = 90  # Seconds under a rate limit without any reply. Most limits are by the minute.
_LIMIT_PAUSE = 10  # The longest pause that the server has not asked for.
_LIMITED_TRIES = 30  # For one request, which may be too large for the limit ever to admit it.


class Client:
    """Sends one model's requests, and keeps what has been learnt of its API in `dialect`."""

    def __init__(self, model: str, connection: Connection, settings: EndpointSettings) -> None:
        self.dialect = Dialect()
        self.hook: RequestHook = lambda size, max_tokens, send: send()
        self.own_fields = _read_body(settings.body)  # The user's, which win over ours.
        self.user_sets_max_tokens = any(map(self.own_fields.get, _MAX_TOKENS))
        self._model, self._connection = model, connection
        self._above_cap = math.inf  # The least `max_tokens` that is refused with any prompt.
        self._retries = _Retries(
            settings.max_concurrent, lambda: self._negotiate(HARMLESS, Sampling(max_tokens=16))
        )

    async def send(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        *,
        switch: str = "",
        patient: bool = True,
    ) -> tuple[Reply, Dialect]:
        """The raw reply, and the dialect that it was asked in.

        `switch` is a key of `THINKING_OFF` to try.
        """
        return await self._retries.send(
            lambda: self._negotiate(messages, sampling, switch), patient=patient
        )

    async def _negotiate(
        self, messages: Sequence[Message], sampling: Sampling, switch: str = ""
    ) -> tuple[Reply, Dialect]:
        """Sends a request, and again without each field that the server names in a refusal.

        A `max_tokens` that is refused is halved. Later requests learn of a missing field or a cap
        only once the change has helped, since a refusal may quote the prompt.
        """
        dialect, dropped, above_cap = self.dialect, list[str](), self._above_cap
        while sampling.max_tokens >= above_cap:
            sampling = replace(sampling, max_tokens=sampling.max_tokens // 2)
        while True:
            body = dialect.request(messages, sampling)
            tried = {switch: THINKING_OFF[switch]} if switch else {}
            try:
                reply = await self._post(body | tried, sampling)
            except RejectedError as refusal:
                if field := refused_field(refusal.reason, body):
                    dialect = dialect.without(field)
                    dropped.append(field)
                elif self._has_no_room(refusal.reason, sampling.max_tokens):
                    if not _NAMES_PROMPT.search(refusal.reason):  # Else a shorter one may fit.
                        above_cap = sampling.max_tokens
                    sampling = replace(sampling, max_tokens=sampling.max_tokens // 2)
                else:
                    raise
            else:
                self.dialect = self.dialect.without(*dropped)
                self._above_cap = min(self._above_cap, above_cap)
                return reply, dialect

    def _has_no_room(self, reason: str, max_tokens: int) -> bool:
        """Whether a refusal blames a `max_tokens` that may be lowered.

        vLLM quotes a value that does not fit. DeepSeek only names the field, if it is above its
        cap.
        """
        quoted = re.search(rf"\b{max_tokens}\b", reason) and "token" in reason
        named = max_tokens > _LOWEST_CAP and re.search(r"max_?\w*tokens", reason, re.IGNORECASE)
        lowers = max_tokens >= 2 * _FEWEST_TOKENS and not self.user_sets_max_tokens
        return bool(quoted or named) and lowers

    async def _post(self, body: dict[str, Any], sampling: Sampling) -> Reply:
        """Sends the body through the hook, with the user's fields. Their null removes a field."""
        merged = {"model": self._model, **body, **self.own_fields}
        if SWITCH in body and isinstance(merged[SWITCH], dict):
            merged[SWITCH] = body[SWITCH] | merged[SWITCH]
        body = {field: value for field, value in merged.items() if value is not None}
        limits = [n for n in map(body.get, _MAX_TOKENS) if isinstance(n, int)]
        most = max(limits, default=sampling.max_tokens)
        size = len(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
        return cast(Reply, await self.hook(size, most, lambda: self._connection.post(body)))


class _Retries:
    """Sends requests through outages, and finds out whether the whole endpoint is down.

    `control` sends a harmless request, once.
    """

    def __init__(self, most: int, control: Callable[[], Awaitable[object]]) -> None:
        self._throttle, self._control, self._checking = _Throttle(most), control, asyncio.Lock()
        self._replies = 0
        self._flaky = False  # A retry has succeeded.
        self._down: EndpointDownError | None = None  # Until the next reply.
        self._limit_reported = False

    async def send(self, attempt: Callable[[], Awaitable[T]], *, patient: bool = True) -> T:
        """The result of `attempt`, which is retried with back-off.

        Unless `patient`, only a rate limit is waited out. While the endpoint is down, each request
        gets one try.
        """
        known, failures, replies = self._down, 0, self._replies
        while True:
            try:
                reply = await self._within_limit(attempt, known)
                self._flaky = self._flaky or failures > 0
                return reply
            except FailedTryError as error:
                if not patient:
                    raise
                waits = _BACK_OFF[:1] if error.slow else _BACK_OFF
                rounds, place = divmod(failures, len(waits) + 1)
                if self._down or error.wait > _LONGEST_WAIT or place == len(waits):
                    await self._require_alive(error, replies)
                    lasting = error.slow or error.wait > _LONGEST_WAIT or not self._flaky
                    if lasting or rounds + 1 >= _FLAKY_ROUNDS:
                        raise
                else:
                    replies = self._replies
                    # The jitter keeps requests that failed together from returning together.
                    await asyncio.sleep(max(error.wait, waits[place] * random.uniform(1, 1.1)))
                failures += 1

    async def _within_limit(
        self, attempt: Callable[[], Awaitable[T]], known: EndpointDownError | None
    ) -> T:
        """One try, which is made again for as long as a rate limit refuses it."""
        for _ in range(_LIMITED_TRIES):
            self._stop_if_newly_down(known)
            try:
                async with self._throttle.slot():
                    self._stop_if_newly_down(known)
                    reply = await attempt()
            except EndpointDownError as error:
                raise self._goes_down(error) from None
            except RateLimitError as limit:
                last = limit
                if not self._limit_reported:
                    self._limit_reported = True
                    logger.warning("Slowing down for a rate limit. %s", limit)
            else:
                self._replies, self._down = self._replies + 1, None
                return reply
        raise OutageError(str(last))

    async def _require_alive(self, error: FailedTryError, replies: int) -> None:
        """Raises `EndpointDownError` unless some other request gets a reply."""
        async with self._checking:
            if self._down:
                raise EndpointDownError(str(self._down))
            if self._replies > replies:
                return
            if isinstance(error, UnreachableError):
                raise self._goes_down(error)
            try:
                with contextlib.suppress(BadRequestError):  # It is there, and that is enough.
                    await self._within_limit(self._control, None)
            except FailedTryError:
                raise self._goes_down(error) from None

    def _goes_down(self, error: OutageError) -> EndpointDownError:
        self._down = self._down or EndpointDownError(str(error))
        return EndpointDownError(str(error))

    def _stop_if_newly_down(self, known: EndpointDownError | None) -> None:
        if self._down and self._down is not known:
            raise EndpointDownError(str(self._down))


class _Throttle:
    """Bounds the requests under way. A rate limit halves the bound and pauses all of them."""

    def __init__(self, most: int) -> None:
        self._most, self._bound, self._under_way = most, float(most), 0
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()
        self._slowdowns, self._resume_at = 0, 0.0
        self._paused = 0.0  # Seconds since the last reply.

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._queue:
            while self._resume_at or self._under_way >= int(self._bound):
                if self._resume_at:
                    pause, self._resume_at = self._resume_at - monotonic(), 0.0
                    await asyncio.sleep(max(pause, 0))
                else:
                    self._freed.clear()
                    await self._freed.wait()
            self._under_way += 1
        slowdowns = self._slowdowns
        try:
            yield
        except RateLimitError as limit:
            # Requests that went out together are refused together, and slow us down once.
            if slowdowns != self._slowdowns:
                raise
            if limit.wait > _LONGEST_WAIT or self._paused >= _LIMIT_PATIENCE:
                raise EndpointDownError(str(limit)) from None
            self._slow_down(limit.wait)
            raise
        else:
            self._bound, self._paused = min(self._bound + 1 / self._bound, self._most), 0.0
        finally:
            self._under_way -= 1
            self._freed.set()

    def _slow_down(self, asked: float) -> None:
        pause = max(asked, min(self._paused + 0.5, _LIMIT_PAUSE))
        self._bound, self._resume_at = max(self._bound / 2, 1), monotonic() + pause
        self._slowdowns += 1
        self._paused += pause


def _read_body(text: str) -> dict[str, Any]:
    """The user's own fields for each request, from the JSON in the `body` setting."""
    example = 'Write it like {"min_p": 0.05}.'
    try:
        fields = json.loads(text.strip() or "{}")
        json.dumps(fields, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"An endpoint's body is not JSON ({error}). {example}") from None
    if not isinstance(fields, dict):
        raise InputError(f"An endpoint's body is not a JSON object. {example}")
    if reserved := [field for field in _RESERVED if field in fields]:
        raise InputError(f"An endpoint's body may not set {' or '.join(reserved)}. Remove that.")
    return fields
