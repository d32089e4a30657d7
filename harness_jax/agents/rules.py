"""Parts from which environments build their rules."""

import re
from collections.abc import Callable, Sequence

from harness_jax.episode import Step

Fires = Callable[[str, Sequence[Step]], bool]


def opens_with(pattern: str) -> Fires:
    """An observation's opening is ours, while the rest may quote the policy or a document."""
    return lambda _, steps: bool(re.match(pattern, steps[-1].observation))


def repeats(_: str, steps: Sequence[Step]) -> bool:
    """The last action was taken before, case and spacing aside."""
    *earlier, last = (step.action.casefold().split() for step in steps)
    return bool(last) and last in earlier
