"""The package's errors, classed by whose fault they are, and the retry of faults that are ours."""

import contextlib
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_ATTEMPTS = 3


class Error(Exception):
    """The base of all that the Python interface raises."""


class InputError(Error):
    """The user's input is wrong. The message names the cause and the fix; commands exit 2."""


class BadRequestError(Error):
    """A model cannot serve this request, however often it is asked. The caller is at fault."""


class RefusedError(BadRequestError):
    """A provider that serves other prompts will not serve this one, as when it filters it."""


class UnavailableError(Error):
    """A fault of ours, such as an outage or a dead worker. It is never a score, nor cached."""


class OutageError(UnavailableError):
    """An endpoint failed a request. It has had its retries, so no caller tries again."""


class EndpointDownError(OutageError):
    """The endpoint fails every request, so work that has not begun need not."""


class BudgetExceeded(Error):
    """A request does not fit in what is left of the run's `measure`: calls, tokens or seconds."""

    def __init__(self, measure: str) -> None:
        super().__init__(measure)
        self.measure = measure


class HarnessError(Error):
    """A harness gave no answer. Its `outcome` is error, timeout, memory, budget or refused."""

    def __init__(self, outcome: str, detail: str) -> None:
        super().__init__(outcome, detail)  # So that it can be pickled.
        self.outcome, self.detail = outcome, detail

    def __str__(self) -> str:
        return f"The harness failed ({self.outcome}): {self.detail}"


async def retry_faults(work: Callable[[], Awaitable[T]], faults: list[str] | None = None) -> T:
    """The result of `work`, which is tried again after a fault of ours, such as a dead worker.

    An `OutageError` is raised at once, since the endpoint has done its own retrying. The cause of
    each failed attempt is added to `faults`.
    """
    attempts = 0
    while True:
        try:
            return await work()
        except UnavailableError as error:
            attempts += 1
            if faults is not None:
                faults.append(str(error))
            if isinstance(error, OutageError) or attempts == _ATTEMPTS:
                raise


@contextlib.contextmanager
def refusing_unknown_homes(arguments: Iterable[object]) -> Iterator[None]:
    """Turns the bare RuntimeError of `Path.expanduser` for `~nobody/x` into an `InputError`."""
    try:
        yield
    except RuntimeError as error:
        if "home directory" not in str(error):
            raise
        typed = re.search(r"(?<=[\s=:,'])~[^/\s']+", " ".join(["", *map(str, arguments)]))
        raise InputError(
            f"A path starts with {typed[0] if typed else '~'}, which is no user's home. "
            "Write ~/ for your own, or ./ before a name that starts with ~."
        ) from None
