"""When a request is sent and sent again: so many at once, slower under a rate limit.

This is the only layer that retries an endpoint. Callers do not retry an `OutageError`.
"""

import asyncio
import contextlib
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic
from typing import TypeVar

from harness_jax.endpoint.connection import FailedTryError, RateLimitError, UnreachableError
from harness_jax.errors import BadRequestError, EndpointDownError, OutageError

T = TypeVar("T")

_BACK_OFF = (0.5, 1.5, 3, 4.5)  # Seconds before each retry, unless the server asks for more.
_FLAKY_ROUNDS = 3  # Of those retries, where retrying has been seen to help.
_LONGEST_WAIT = 120  # A server that asks for more is taken to be down.
_LIMIT_PATIENCE = 90  # Seconds under a rate limit without any reply. Most limits are by the minute.
_LIMIT_PAUSE = 10  # The longest pause that the server has not asked for.
_LIMITED_TRIES = 30  # Of one request, which may be too large for the limit ever to admit it.


class Throttle:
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


class Retries:
    """Sends requests through outages, and finds out whether the whole endpoint is down.

    `control` sends a harmless request, once.
    """

    def __init__(self, most: int, control: Callable[[], Awaitable[object]]) -> None:
        self._throttle, self._control, self._checking = Throttle(most), control, asyncio.Lock()
        self._replies = 0
        self._flaky = False  # A retry has succeeded.
        self._down: EndpointDownError | None = None  # Until the next reply.
        self._limit_reported = False

    async def send(self, attempt: Callable[[], Awaitable[T]], *, patient: bool = True) -> T:
        """Unless `patient`, only a rate limit is waited out. While down, each gets one try."""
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
                self._report(last := limit)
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

    def _report(self, limit: RateLimitError) -> None:
        if not self._limit_reported:
            self._limit_reported = True
            logging.getLogger(__name__).warning("Slowing down for a rate limit. %s", limit)
