"""The config fields of `audit`."""

from dataclasses import dataclass
from typing import Annotated

from harness_jax.settings.ranges import Count, Range


@dataclass(frozen=True)
class AuditSettings:
    questions: Count = 30  # The sample of a task that is neither rows nor terminal tasks.
    repeats: Annotated[int, Range(2, 100)] = 5  # Runs of the verifier on the same solution.
    constant_share: Annotated[float, Range(0, 1, above=True)] = 0.9  # Makes a task trivial.
    max_items: Count = 100_000
    max_calls: Count = 10_000  # Of all models together, as estimated before the first.
