"""What a run has paid for, over all its starts, and the gate that holds it to its budget."""

import asyncio
import contextlib
import json
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import asdict, dataclass
from time import monotonic
from typing import NamedTuple

from harness_jax.chat import Completion
from harness_jax.endpoint import NoReplyError
from harness_jax.errors import Error, UnavailableError
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.settings import BudgetSettings

_FILE = "spent.json"
BYTES_PER_TOKEN = 4  # For estimates. The most that a text can take is one token for each byte.
TEMPLATE_TOKENS = 128  # The most that a chat template is taken to add.


class Cost(NamedTuple):
    """In the three measures of a budget."""

    calls: float = 0  # Of the solver.
    tokens: float = 0  # Of every model.
    seconds: float = 0

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))


@dataclass
class Account:
    model: str
    calls: int = 0  # Paid for.
    cached: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0  # During which a call was under way.

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class Till:
    """A call is booked at its worst before it is sent, and corrected when its reply is there."""

    def __init__(self, budget: BudgetSettings, folder: RunFolder, started: float) -> None:
        self.budget, self._folder = budget, folder
        self.reserve = Cost()  # Kept back for the held-out comparison.
        self.refused = ""  # The measure in which a call did not fit, if one has not.
        self.closed = False
        earlier, self.accounts = _read(folder)
        self._origin = started - earlier
        self._under_way: Counter[str] = Counter()
        self._busy_since: dict[str, float] = {}
        self._largest = 0  # Of a trial's bookings. The reserve is of no use without room for one.
        self._settled, self._saving, self._unsaved = asyncio.Event(), asyncio.Lock(), False

    @property
    def capped(self) -> bool:
        return bool(self.budget.calls or self.budget.tokens)

    @property
    def under_way(self) -> int:
        return self._under_way.total()

    @property
    def spent(self) -> Cost:
        tokens = sum(account.tokens for account in self.accounts.values())
        return Cost(self.accounts["solver"].calls, tokens, monotonic() - self._origin)

    @property
    def left(self) -> Cost:
        limits = Cost(*(limit or math.inf for limit in Cost(**asdict(self.budget))))
        return limits.plus(self.spent, -1)

    def short_of(self, cost: Cost) -> str:
        """The first measure in which `cost` is more than is left, or nothing."""
        measures = zip(Cost._fields, cost, self.left, strict=True)
        return next((name for name, need, left in measures if need and need > left), "")

    async def pay(
        self, role: str, size: int, max_tokens: int, ask: Callable[[], Awaitable[Completion]]
    ) -> Completion:
        """For a request of `size` bytes. One that fails is free, unless it may have been served."""
        booked = size + TEMPLATE_TOKENS, max_tokens
        await self._wait_for_room(role, sum(booked))
        guess = size // BYTES_PER_TOKEN
        with self._busy(role):
            self._book(role, 1, *booked)
            paid = 1, *booked
            try:
                await self.save()  # So that a kill loses no call from the count.
                reply = await ask()
                paid = 1, reply.prompt_tokens, reply.completion_tokens
                if not (reply.prompt_tokens or reply.completion_tokens):
                    paid = 1, guess, len(reply.text + reply.reasoning) // BYTES_PER_TOKEN
                return reply
            except (Error, OSError) as error:
                paid = paid if isinstance(error, NoReplyError) else (0, 0, 0)
                raise
            finally:
                self._book(role, paid[0] - 1, paid[1] - booked[0], paid[2] - booked[1])

    def record(self) -> Record:
        roles = {role: asdict(account) for role, account in self.accounts.items()}
        return {"seconds": round(self.spent.seconds, 3), "roles": roles}

    async def save(self) -> None:
        """Callers that wait together share one write."""
        self._unsaved = True
        async with self._saving:
            if self._unsaved:
                self._unsaved, text = False, json.dumps(self.record(), indent=2) + "\n"
                writing = asyncio.ensure_future(asyncio.to_thread(self._folder.write, _FILE, text))
                try:
                    await asyncio.shield(writing)
                except BaseException:
                    self._unsaved = True
                    await asyncio.wait([writing])  # It must not land after a later one.
                    raise

    async def _wait_for_room(self, role: str, tokens: int) -> None:
        if role != "proposer":
            self._largest = max(self._largest, tokens)
        calls = 1 + self.reserve.calls if role == "solver" else 0
        kept = self.reserve.tokens and self.reserve.tokens + self._largest
        while not self.closed and (measure := self.short_of(Cost(calls, tokens + kept))):
            if not self.under_way:
                self.refused = measure
                raise UnavailableError(f"The budget has no {measure} left for this.")
            self._settled.clear()
            await self._settled.wait()
        if self.closed:
            raise UnavailableError("The run is stopping.")

    def _book(self, role: str, calls: int, prompt_tokens: int, completion_tokens: int) -> None:
        account = self.accounts[role]
        account.calls += calls
        account.prompt_tokens += prompt_tokens
        account.completion_tokens += completion_tokens

    @contextlib.contextmanager
    def _busy(self, role: str) -> Iterator[None]:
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


def _read(folder: RunFolder) -> tuple[float, dict[str, Account]]:
    """If the file is lost or torn, the journal has the figures of the last round or result."""

    def parse(spent: Record) -> tuple[float, dict[str, Account]]:
        return float(spent["seconds"]), {role: Account(**a) for role, a in spent["roles"].items()}

    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return parse(json.loads((folder.path / _FILE).read_bytes()))
    records = (*folder.journal.read("round"), *folder.journal.read("result"))
    earlier = [parse(record["spent"]) for record in records if "spent" in record]
    return max(earlier, key=lambda spent: spent[0], default=(0.0, {}))
