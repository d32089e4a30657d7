"""A run's budget: what it has paid, over all resumes, what it reserves, and what is left."""

import asyncio
import contextlib
import functools
import json
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from time import monotonic
from typing import NamedTuple

from harness_jax.adapt.records import Account, Spending, read_as
from harness_jax.cache import GRACE_SECONDS, CachedModel, ReplyCache, open_cache
from harness_jax.chat import (
    BYTES_PER_TOKEN,
    Completion,
    Feature,
    LanguageModel,
    Message,
    RequestHook,
    Sampling,
)
from harness_jax.endpoint import Endpoint, NoReplyError, is_endpoint, split_spec
from harness_jax.errors import BudgetExceeded, Error, UnavailableError
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.upgrade import is_renamed
from harness_jax.settings import Settings

_FILE = "spent.json"
TEMPLATE_TOKENS = 128  # The most that a chat template is taken to add.
MARGIN = 1.25  # Held-out questions may take more than those that have been seen.
_CLOSING_SECONDS = 1.0  # To store the result and write the report.


class Cost(NamedTuple):
    """An amount in each of a budget's three measures."""

    calls: float = 0  # Of the solver.
    tokens: float = 0  # Of every model.
    seconds: float = 0

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        """`self + times * other`."""
        return Cost(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))

    def minus(self, other: "Cost") -> "Cost":
        return self.plus(other, -1)

    def times(self, factor: float) -> "Cost":
        return Cost().plus(self, factor)

    def with_margin(self) -> "Cost":
        """The cost with room for error in its estimate, and with the time to close the run."""
        return Cost(self.calls, MARGIN * self.tokens, MARGIN * self.seconds + _CLOSING_SECONDS)


class BudgetTracker:
    """Holds a run to its budget, and keeps its accounts in spent.json.

    A call is booked at its worst case, and corrected when its reply comes. `started` is when the
    command's clock began.
    """

    def __init__(self, settings: Settings, folder: RunFolder, started: float) -> None:
        self.budget, self._settings, self._folder = settings.budget, settings, folder
        self.limits = Cost(**asdict(self.budget))  # 0 is no limit.
        self.reserve = Cost()  # Kept back for the held-out comparison.
        named = settings.reply_cache
        self._cache = open_cache(named) if named else ReplyCache(folder.path / "replies")
        self._closed, self._grace = False, 0.0
        earlier = _earlier_spending(folder)
        self.accounts, self._origin = dict(earlier.roles), started - earlier.seconds
        self._under_way: Counter[str] = Counter()
        self._busy_since: dict[str, float] = {}
        self._largest = 0  # The most tokens that a trial's call has booked. The reserve adds it.
        self._settled = asyncio.Event()  # Set whenever a call ends.
        self._saving, self._unsaved = asyncio.Lock(), False

    def wrap(self, role: str, model: LanguageModel, weights: str | None) -> LanguageModel:
        """The model behind the cache and the budget. `weights` identify a local one's adapter."""
        account = self.accounts.setdefault(role, Account(model.name))
        # An endpoint that has only moved keeps its old name, and so its seeds and cached replies.
        if not (account.calls and _same_model(account.model, model.name)):
            account.model = model.name
        charge, body = functools.partial(self.charge, role), ""
        if isinstance(model, Endpoint):
            model.on_request(charge)
            self._grace, body = GRACE_SECONDS, getattr(self._settings, f"{role}_endpoint").body
        else:
            model = _Charged(model, charge, model.name)

        def on_hit() -> None:
            account.cached += 1

        return CachedModel(model, self._cache, account.model, (weights, body), on_hit)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Saves the accounts every second, and at the end stores the replies under way."""

        async def save_often() -> None:
            while True:
                await self.save()
                await asyncio.sleep(1)

        saving = asyncio.create_task(save_often())
        try:
            yield
        finally:
            saving.cancel()
            await asyncio.gather(saving, return_exceptions=True)
            await self.settle(self.left.seconds)
            self._closed = True
            await self.save()

    async def settle(self, seconds: float) -> None:
        """Sends nothing new until the replies under way are stored, or `seconds` have passed."""
        self._closed, seconds = True, max(min(seconds, self._grace), 0)
        await self._cache.settle(seconds, announce=bool(self._under_way.total()))
        self._closed = False

    @contextlib.asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """Raises `BudgetExceeded` in its block when only the reserved time is left."""
        kept = max(self.reserve.seconds, min(_CLOSING_SECONDS, self.budget.seconds / 10))
        seconds = self.left.seconds - kept if self.budget.seconds else None
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise BudgetExceeded("seconds") from None

    def reserve_half_if_unknown(self) -> None:
        """Reserves half of what is left, while nothing is known of what trials cost."""
        if not any(self.reserve):
            pairs = zip(self.limits, self.left, strict=True)
            self.reserve = Cost(*(limit and max(left, 0) / 2 for limit, left in pairs))

    @property
    def capped(self) -> bool:
        """Whether calls or tokens are limited."""
        return bool(self.budget.calls or self.budget.tokens)

    @property
    def spent(self) -> Cost:
        tokens = sum(account.tokens for account in self.accounts.values())
        return Cost(self.accounts["solver"].calls, tokens, monotonic() - self._origin)

    @property
    def left(self) -> Cost:
        return Cost(*(limit or math.inf for limit in self.limits)).minus(self.spent)

    def per_call(self, role: str) -> Cost:
        """The mean cost of a role's calls so far."""
        account = self.accounts.get(role)
        if not (account and account.calls):
            return Cost()
        return Cost(1, account.tokens / account.calls, account.seconds / account.calls)

    def short_of(self, cost: Cost) -> str:
        """The first measure in which `cost` is more than is left, or an empty string."""
        measures = zip(Cost._fields, cost, self.left, strict=True)
        return next((name for name, need, left in measures if need and need > left), "")

    async def charge(
        self, role: str, size: int, max_tokens: int, ask: Callable[[], Awaitable[Completion]]
    ) -> Completion:
        """Sends a request of `size` bytes if the budget has room, and books what it cost.

        A request that fails is free, unless the server may have served it.
        """
        most = size + TEMPLATE_TOKENS  # At worst, each byte is a token.
        await self._wait_for_room(role, most + max_tokens)
        account = self.accounts[role]
        with self._busy(role):
            account.add(1, most, max_tokens)
            try:
                await self.save()  # So that a kill loses no call from the count.
                reply = await ask()
            except (Error, OSError) as error:
                if not isinstance(error, NoReplyError):
                    account.add(-1, -most, -max_tokens)
                raise
            read, wrote = reply.prompt_tokens, reply.completion_tokens
            if not (read or wrote):  # The server did not count them.
                read = size // BYTES_PER_TOKEN
                wrote = len(reply.text + reply.reasoning) // BYTES_PER_TOKEN
            account.add(0, read - most, wrote - max_tokens)
            return reply

    def record(self) -> Spending:
        """A copy of the accounts as they are now."""
        roles = {role: replace(account) for role, account in self.accounts.items()}
        return Spending(round(self.spent.seconds, 3), roles)

    async def save(self) -> None:
        """Writes spent.json. Callers that wait together share one write."""
        self._unsaved = True
        async with self._saving:
            if self._unsaved:
                self._unsaved = False
                text = json.dumps(asdict(self.record()), indent=2) + "\n"
                writing = asyncio.ensure_future(asyncio.to_thread(self._folder.write, _FILE, text))
                try:
                    await asyncio.shield(writing)
                except BaseException:
                    self._unsaved = True
                    await asyncio.wait([writing])  # It must not land after a later one.
                    raise

    async def _wait_for_room(self, role: str, tokens: int) -> None:
        """Waits until the booking fits. Raises if it does not, and no call is left to free room."""
        if role != "proposer":
            self._largest = max(self._largest, tokens)
        calls = 1 + self.reserve.calls if role == "solver" else 0
        kept = self.reserve.tokens and self.reserve.tokens + self._largest
        while not self._closed and (measure := self.short_of(Cost(calls, tokens + kept))):
            if not self._under_way.total():
                raise BudgetExceeded(measure)
            self._settled.clear()
            await self._settled.wait()
        if self._closed:
            raise UnavailableError("The run is stopping.")

    @contextlib.contextmanager
    def _busy(self, role: str) -> Iterator[None]:
        """Counts a call as under way, and the time during which any of this role's is."""
        self._busy_since.setdefault(role, monotonic())
        self._under_way[role] += 1
        try:
            yield
        finally:
            self._under_way[role] -= 1
            self.accounts[role].seconds += (now := monotonic()) - self._busy_since.pop(role)
            if self._under_way[role]:
                self._busy_since[role] = now
            self._settled.set()


@dataclass(frozen=True)
class _Charged:
    """A model without a request hook, whose calls go through `charge`."""

    model: LanguageModel
    charge: RequestHook
    name: str

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        asked = [messages, sampling.prefill, sampling.response_format, *sampling.options]
        ask = functools.partial(self.model.complete, messages, sampling)
        return await self.charge(len(json.dumps(asked)), sampling.max_tokens, ask)

    async def lacks(self) -> frozenset[Feature]:
        return await self.model.lacks()


def _same_model(stored: str, given: str) -> bool:
    names = {split_spec(name)[0] if is_endpoint(name) else name for name in (stored, given)}
    return len(names) == 1 or is_renamed(stored, given)


def _earlier_spending(folder: RunFolder) -> Spending:
    """What earlier starts spent: from spent.json, or else from the journal."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
        stored = read_as(Spending, json.loads((folder.path / _FILE).read_bytes()))
        return replace(stored, seconds=float(stored.seconds))
    entries = folder.journal.entries("portfolio", "round", "result")
    earlier = [read_as(Spending, entry.fields["spent"]) for entry in entries]
    return max(earlier, key=lambda spent: spent.seconds, default=Spending(0.0, {}))
