"""Keeps a function's sandbox and models open between calls, which come from any thread."""

import asyncio
import contextlib
import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from harness_jax.api.background import Background
from harness_jax.errors import InputError, UnavailableError

R = TypeVar("R")
T = TypeVar("T")

Opener = Callable[[], contextlib.AbstractAsyncContextManager[R]]


class Service(Generic[R]):
    """Each process opens resources of its own, at its first call."""

    def __init__(self, opener: Opener[R]) -> None:
        self._opener, self._lock = opener, threading.Lock()
        self._session: _Session[R] | None = None
        self._closed = False
        _services.add(self)

    def submit(self, work: Callable[[R], Awaitable[T]]) -> Future[T]:
        with self._lock:
            if self._closed:
                raise InputError("This harness is closed. Load it again.")
            session = self._session = self._session or _Session(self._opener)
            return asyncio.run_coroutine_threadsafe(session.do(work), session.background.loop)

    def call(self, work: Callable[[R], Awaitable[T]]) -> T:
        future = self.submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # On Ctrl-C.

    def close(self, *, wait: bool = True) -> None:
        with self._lock:
            session, self._session, self._closed = self._session, None, True
        if session:
            session.background.cancel()
            if wait:
                session.background.wait()

    def leave_to_parent(self) -> None:
        """A fork has the parent's descriptors without its thread, and must never tidy them up."""
        _inherited.append(self._session)
        self._session, self._lock = None, threading.Lock()


class _Session(Generic[R]):
    def __init__(self, opener: Opener[R]) -> None:
        self._opener, self._opening = opener, asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()
        self._resources: R | None = None
        self._calls: set[asyncio.Task[Any]] = set()
        self._closing = False
        self.background = Background(self._hold())

    async def do(self, work: Callable[[R], Awaitable[T]]) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._calls.add(task)
        try:
            async with self._opening:
                if self._resources is None:
                    self._resources = await self._stack.enter_async_context(self._opener())
            return await work(self._resources)
        except asyncio.CancelledError:
            if self._closing:
                raise UnavailableError("The harness was closed during this call.") from None
            raise
        finally:
            self._calls.remove(task)

    async def _hold(self) -> None:
        async with self._stack:
            try:
                await asyncio.Event().wait()
            finally:
                self._closing = True
                for call in self._calls:
                    call.cancel()
                await asyncio.gather(*self._calls, return_exceptions=True)


_services: weakref.WeakSet[Service[Any]] = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    for service in _services:
        service.leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
