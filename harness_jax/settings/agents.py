"""The config fields of episodes, and of the environments that need no shell."""

from dataclasses import dataclass

from harness_jax.settings.ranges import Count


@dataclass(frozen=True)
class AgentSettings:
    turns: Count = 16  # The most in one episode.


@dataclass(frozen=True)
class SearchSettings:
    pass


@dataclass(frozen=True)
class WorkbenchSettings:
    pass
