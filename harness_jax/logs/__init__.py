"""Agents' logs as `inspect` holds them, whoever wrote them. What a log does not say is None."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from harness_jax.agents.environment import Problem
from harness_jax.episode import Episode, Verdict
from harness_jax.errors import InputError

MAX_CALLS = 100_000
NOT_A_LOG = "no transcript in a known format"

Kind = Literal["read", "write", "run", "think", "finish", "unknown"]


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool, and its result."""

    action: str  # The tool's name and its arguments, as one text.
    result: str | None
    step: int = 0  # Its place in the episode's steps. Parallel calls share one.
    kind: Kind = "unknown"
    error: bool | None = None
    verdict: Verdict | None = None  # Of the state that it reached.
    in_vain: bool = False  # It was meant to change the state, and the environment says it did not.
    tool: str = ""
    exit_code: int | None = None


@dataclass(frozen=True)
class Log:
    """One logged episode."""

    name: str
    problem: Problem
    group: str  # Shared by the attempts that credit compares.
    episode: Episode
    calls: Sequence[ToolCall]
    passed: bool | None
    start: Verdict | None = None  # Of the state before the first call.
    judged: bool | None = None  # Whether a judge took it for a pass.
    stopped: str = ""  # What cut it short, such as a limit or a crash.
    format: str = ""
    said: Sequence[str] = ()  # For each step, the reply without its calls.


@dataclass(frozen=True)
class Logs:
    """The episodes that were read, and remarks on how they were read."""

    episodes: Sequence[Log]
    remarks: Counter[str] = field(default_factory=Counter)  # Each has a `{}` for its count.
    environment: str = ""  # As a run's config names it.
    left_out: Mapping[str, str] = field(default_factory=dict)  # Why, by file, line or transcript.

    @property
    def groups(self) -> list[list[Log]]:
        groups: dict[str, list[Log]] = {}
        for log in self.episodes:
            groups.setdefault(log.group, []).append(log)
        return list(groups.values())

    def last(self, groups: int | None) -> "Logs":
        """The last so many groups, or all. Raises `InputError` for no calls, or too many."""
        kept = [log for group in self.groups[-(groups or 0) :] for log in group]
        if (calls := sum(len(log.calls) for log in kept)) > MAX_CALLS:
            raise InputError(
                f"These logs have {calls:,} tool calls, and the most is {MAX_CALLS:,}. "
                "Inspect fewer with --last=N."
            )
        if not calls:
            raise InputError(f"--last={groups} leaves no tool calls. Inspect more groups.")
        return replace(self, episodes=kept)
