"""The reply cache: a model's replies on disk, one file each, so that none is paid for twice.

A request's random key is part of its cache key, so repeated samples of one prompt still differ.
A file holds the reply, and nothing of the request.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from etils import epath

from harness_jax.chat import Completion, Feature, LanguageModel, Message, Sampling, stable_hash
from harness_jax.concurrency import spawn
from harness_jax.errors import InputError
from harness_jax.runs import storage, upgrade

logger = logging.getLogger(__name__)

GRACE_SECONDS = 10.0  # How long a stopping run waits for replies that it has already paid for.


class ReplyCache:
    """A folder of replies by key, and the requests that are under way to fill it."""

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder
        self._under_way: dict[int, asyncio.Task[Completion]] = {}

    def read(self, key: int) -> Any:
        """The stored JSON value, or None if its file is missing or damaged."""
        try:
            return json.loads(self._path(key).read_bytes())
        except (OSError, ValueError):
            return None

    async def write(self, key: int, value: object) -> None:
        await asyncio.to_thread(storage.write_whole, self._path(key), json.dumps(value).encode())

    async def fetch(self, key: int, ask: Callable[[], Awaitable[Completion]]) -> Completion:
        """Asks for a reply and stores it. Concurrent callers with one key share one request.

        Unlike work in an `AsyncLruCache`, it goes on if they are all cancelled: it is paid for.
        """

        async def ask_and_store() -> Completion:
            try:
                reply = replace(await ask(), turn=None)
                await self.write(key, {k: v for k, v in asdict(reply).items() if k != "turn"})
                return reply
            finally:
                del self._under_way[key]

        if key not in self._under_way:
            self._under_way[key] = spawn(ask_and_store())
        return await asyncio.shield(self._under_way[key])

    async def settle(self, seconds: float, *, announce: bool = False) -> None:
        """Waits up to `seconds` for the replies under way, and cancels the rest."""
        if tasks := list(self._under_way.values()):
            if announce and seconds >= 1:
                logger.warning("Waiting up to %.0f seconds for replies under way.", seconds)
            try:
                await asyncio.wait(tasks, timeout=seconds)
            finally:
                for task in tasks:
                    task.cancel()
            await asyncio.wait(tasks)

    def _path(self, key: int) -> epath.Path:
        name = f"{key:016x}"
        return self.folder / name[:2] / f"{name[2:]}.json"


def open_cache(path: str) -> ReplyCache:
    """The cache in a folder that the user names, which is checked before any reply is paid for."""
    folder = storage.locate(path)
    try:
        storage.write_whole(folder / "README", b"Replies that harness-jax has paid for.\n")
    except storage.DiskFullError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot keep replies in {path}: {error.strerror}. Name another folder as reply_cache."
        ) from None
    return ReplyCache(folder)


@dataclass(frozen=True)
class CachedModel:
    """A frozen `LanguageModel` that asks only for what the cache lacks. Token ids are not kept."""

    model: LanguageModel
    cache: ReplyCache
    name: str
    identity: object = None  # What decides its replies besides its name, in JSON-like parts.
    on_hit: Callable[[], None] = lambda: None
    reusable: Callable[[Completion], bool] = lambda _: True  # Or else it is asked for again.

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        key = stable_hash(self.name, self.identity, messages, sampling.identity())
        with contextlib.suppress(TypeError):
            reply = Completion(**(stored := self.cache.read(key)))
            if self.reusable(reply) and not upgrade.is_failed_reply(stored):
                self.on_hit()
                return reply
        return await self.cache.fetch(key, lambda: self.model.complete(messages, sampling))

    async def lacks(self) -> frozenset[Feature]:
        """Cached too, since it costs an endpoint a request to find out."""
        key = stable_hash(self.name, self.identity, "lacks")
        if isinstance(stored := self.cache.read(key), list):
            return frozenset(stored)
        lacks = await self.model.lacks()
        if getattr(self.model, "probed", False):
            await self.cache.write(key, sorted(lacks))
        return lacks
