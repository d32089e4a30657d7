"""RIVER's eight verdicts, and the evidence for one."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from harness_jax.harness.report import excerpt


class Label(StrEnum):
    """Where several apply, the first is the verdict."""

    OTHER = "OTHER"
    ENV_MISMATCH = "INSTR-ENV-MISMATCH"
    LEAK = "ANSWER-LEAK"
    TOO_WEAK = "VERIFIER-TOO-WEAK"
    VERIFIER_MISMATCH = "INSTR-VERIFIER-MISMATCH"
    AMBIGUOUS = "INSTR-AMBIGUOUS"
    TRIVIAL = "TASK-TRIVIAL"
    CLEAN = "CLEAN"


@dataclass(frozen=True)
class Finding:
    verdict: Label
    probe: str
    detail: str
    items: tuple[str, ...] = ()  # The names of those that it holds for. Empty is all.


def rank(label: Label) -> int:
    return list(Label).index(label)


def verdict_of(findings: Iterable[Finding]) -> Label:
    return min((finding.verdict for finding in findings), key=rank, default=Label.CLEAN)


def quoted(text: str) -> str:
    return repr(excerpt(text, 80))


def one_line(text: str) -> str:
    return excerpt(" ".join(text.split()), 300)
