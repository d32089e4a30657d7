"""Episodes as a log holds them, whoever wrote it. None is what the log does not say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness_jax.agents.environment import Offers, Problem
from harness_jax.episode import Episode, Verdict
from harness_jax.logs.guesses import Kind

MAX_CALLS = 100_000
MAX_EPISODE_CALLS = 1000  # Each is compared with all before it.


@dataclass(frozen=True)
class Call:
    action: str  # The tool's name and its arguments, as one text.
    result: str | None
    step: int = 0  # Its place in the episode's steps. Parallel calls share one.
    kind: Kind = "unknown"
    error: bool | None = None
    verdict: Verdict | None = None  # Of the state that it reached.
    same_state: bool = False  # The environment gave the states before and after one name.


@dataclass(frozen=True)
class Log:
    """One episode."""

    name: str
    problem: Problem
    group: str  # Shared by the attempts that credit compares.
    episode: Episode
    calls: Sequence[Call]
    passed: bool | None
    start: Verdict | None = None  # Of the state before the first call.


@dataclass(frozen=True)
class Logs:
    episodes: Sequence[Log]
    remarks: Mapping[str, int] = field(default_factory=dict)  # Each has a `{}` for its count.
    offers: Offers = field(default_factory=Offers)

    @property
    def groups(self) -> list[list[Log]]:
        groups: dict[str, list[Log]] = {}
        for log in self.episodes:
            groups.setdefault(log.group, []).append(log)
        return list(groups.values())
