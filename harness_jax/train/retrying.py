"""A fault of ours is retried, masked and counted."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from harness_jax.errors import OutageError, UnavailableError

T = TypeVar("T")

_TRIES = 3


async def retried(work: Callable[[], Awaitable[T]], faults: list[str]) -> T | None:
    """None if every try met such a fault. The cause of each is added to `faults`."""
    for _ in range(_TRIES):
        try:
            return await work()
        except UnavailableError as error:
            faults.append(str(error))
            if isinstance(error, OutageError):
                break
    return None
