"""Puts a run's models behind the reply cache and the till."""

import asyncio
import contextlib
import functools
import json
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic

from harness_jax.adapt.cache import Cached, ReplyCache, open_cache
from harness_jax.adapt.till import Account, Till
from harness_jax.chat import Completion, Feature, LanguageModel, Message, Sampling, Toll
from harness_jax.endpoint import Endpoint, is_endpoint, split_spec
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import Settings

_GRACE_SECONDS = 10.0  # For replies that are under way, and so paid for, when a run ends.


class Payer:
    """Its clock starts at once. `wrap` is called once the run's folder and models are there."""

    till: Till
    _cache: ReplyCache

    def __init__(self, settings: Settings) -> None:
        self._settings, self._started, self._grace = settings, monotonic(), 0.0

    def wrap(
        self,
        folder: RunFolder,
        models: Mapping[str, LanguageModel],
        weights: Mapping[str, str | None],
    ) -> dict[str, LanguageModel]:
        """`weights` tell a role's model from another of the same name."""
        self.till = Till(self._settings.budget, folder, self._started)
        named = self._settings.reply_cache
        self._cache = open_cache(named) if named else ReplyCache(folder.path / "replies")
        return {role: self._wrap(role, model, weights.get(role)) for role, model in models.items()}

    @contextlib.asynccontextmanager
    async def paying(self) -> AsyncIterator[None]:
        async def save_often() -> None:
            while True:
                await self.till.save()
                await asyncio.sleep(1)

        saving = asyncio.create_task(save_often())
        try:
            yield
        finally:
            saving.cancel()
            await asyncio.gather(saving, return_exceptions=True)
            await self.settle(self.till.left.seconds)
            self.till.closed = True
            await self.till.save()

    async def settle(self, seconds: float) -> None:
        """Sends nothing new until the replies under way are stored, or `seconds` have passed."""
        self.till.closed, seconds = True, max(min(seconds, self._grace), 0)
        if self.till.under_way and seconds >= 1:
            print(f"Waiting up to {seconds:.0f} seconds for replies under way.", file=sys.stderr)
        await self._cache.settle(seconds)
        self.till.closed = False

    def _wrap(self, role: str, model: LanguageModel, weights: str | None) -> LanguageModel:
        account = self.till.accounts.setdefault(role, Account(model.name))
        if not (account.calls and _same_model(account.model, model.name)):
            account.model = model.name  # Otherwise it keeps its luck and replies if it has moved.
        toll, body = functools.partial(self.till.pay, role), ""
        if isinstance(model, Endpoint):
            model.charge(toll)
            self._grace, body = _GRACE_SECONDS, getattr(self._settings, f"{role}_endpoint").body
        else:
            model = _Charged(model, toll)

        def on_hit() -> None:
            account.cached += 1

        return Cached(model, self._cache, account.model, (weights, body), on_hit)


@dataclass(frozen=True)
class _Charged:
    model: LanguageModel
    toll: Toll

    @property
    def name(self) -> str:
        return self.model.name

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        size = len(json.dumps([messages, sampling.prefill, sampling.response_format]))
        ask = functools.partial(self.model.complete, messages, sampling)
        return await self.toll(size, sampling.max_tokens, ask)

    async def lacks(self) -> frozenset[Feature]:
        return await self.model.lacks()


def _same_model(first: str, second: str) -> bool:
    names = {split_spec(name)[0] if is_endpoint(name) else name for name in (first, second)}
    return len(names) == 1
