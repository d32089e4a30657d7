"""The config fields of episodes, and of the environments that need no shell."""

from dataclasses import dataclass

from harness_jax.settings.ranges import Count, CountOrZero


@dataclass(frozen=True)
class AgentSettings:
    turns: Count = 16  # The most in one episode.
    verify_turns: bool = False  # Training journals a verdict on every step, for `inspect`.
    heldout: CountOrZero = 0  # Problems on which `train` evaluates the policy. 0 is none.
    evaluate_every: CountOrZero = 0  # Updates. With 0, only before the first and after the last.


@dataclass(frozen=True)
class SearchSettings:
    passages: Count = 3  # That one search shows.
    passage_chars: Count = 1000


@dataclass(frozen=True)
class WorkbenchSettings:
    turns: Count = 3  # The most replies in a round. The last one submits.
    rounds: Count = 1  # In one episode of `train`. The last one's score rewards them all (Eq. 5).
    introduce: bool = False  # The first prompt names the commands, as every later one does.
