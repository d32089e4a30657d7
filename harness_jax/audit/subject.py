"""What is audited: a task's questions, or a folder's terminal tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness_jax.audit.verdicts import Finding


@dataclass(frozen=True)
class Probed:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Worth knowing, and no defect.
    unchecked: dict[str, str] = field(default_factory=dict)  # Why not, by the item's name.


class Subject(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """One for each item."""
        ...

    async def probe(self) -> Probed: ...

    def case(self, name: str) -> Mapping[str, object]:
        """What the judge reads: the `instruction`, the `environment` and the `verifier`."""
        ...

    async def oracle_passes(self, name: str, attempt: int) -> bool:
        """Raises `UnavailableError` if the attempt says nothing about the item."""
        ...
