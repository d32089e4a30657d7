"""What every credit method is given and returns, and GRPO's credit, which others build on."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness_jax.advantages import Array, Numbers, group_advantages
from harness_jax.agents.environment import Offers, Problem
from harness_jax.agents.runner import EpisodeRunner
from harness_jax.chat import LanguageModel, Sampling, Scorer
from harness_jax.episode import Episode, Group
from harness_jax.settings.credit import CreditSettings


@dataclass(frozen=True)
class Credit:
    """What to learn from a turn. Each field is one value, or one for each token."""

    advantage: float | Array
    likelihood: float | Array = 0.0  # The weight of the SFT loss.
    mask: bool | Sequence[bool] = True  # Whether a token counts at all.


Credits = list[list[Credit]]
"""One for each turn of each episode."""

LEFT_OUT = Credit(0.0, mask=False)


@dataclass(frozen=True)
class CreditContext:
    """The models and the environment that a method may use for one group.

    Recorded logs have no player, scorers or decoder.
    """

    offers: Offers = field(default_factory=Offers)
    player: EpisodeRunner | None = None
    policy: Scorer | None = None
    reference: Scorer | None = None  # The policy as it was before training.
    judge: LanguageModel | None = None
    judge_sampling: Sampling = field(default_factory=lambda: Sampling(0.0, max_tokens=1024))
    decode: Callable[[Sequence[int]], str] | None = None
    own_method: Callable[..., Any] | None = None  # The user's, if `credit.method` names a file.
    update: int = 1  # The number of this update, from 1.
    key: int = 0  # The group's random seed.
    clues: dict[int, list[dict[str, str]]] = field(default_factory=dict)  # ABSeeker's, for the run.
    spent: Counter[str] = field(default_factory=Counter)  # Each is logged as `cost/NAME`.


@dataclass(frozen=True)
class CreditGroup:
    """What a method is given: the episodes of one group that have a reward, and all it may use."""

    problem: Problem
    episodes: Group
    context: CreditContext
    settings: CreditSettings

    @property
    def rewards(self) -> list[float]:
        return [episode.reward or 0.0 for episode in self.episodes]

    @property
    def advantages(self) -> Array:
        """GRPO's A_i."""
        return group_advantages(self.rewards)

    @property
    def rewards_differ(self) -> bool:
        """Whether any A_i is not 0. If none is, a method that rescales A_i can skip its passes."""
        return len(set(self.rewards)) > 1

    @property
    def states(self) -> list[list[str]]:
        return [[step.state for step in episode.steps] for episode in self.episodes]

    @property
    def success_rate(self) -> float:
        return sum(map(succeeded, self.episodes)) / len(self.episodes)


def by_turn(advantages: Iterable[Numbers]) -> Credits:
    """Credits with one advantage for each turn of each episode."""
    return [[Credit(float(advantage)) for advantage in row] for row in advantages]


def turn_count(episode: Episode) -> int:
    """How many turns it has. A transcript has only steps, and a single revision only its turn."""
    return len(episode.turns or episode.steps)


def succeeded(episode: Episode) -> bool:
    """Whether the verifier passed it. Only without a verdict does the reward decide."""
    return episode.passed if episode.verdict else (episode.reward or 0) >= 1


async def by_grpo(group: CreditGroup) -> Credits:
    """GRPO (arXiv 2402.03300): A_it = A_i = (R_i - mean R) / (std R + 1e-6)."""
    pairs = zip(group.advantages, group.episodes, strict=True)
    return by_turn([a] * turn_count(episode) for a, episode in pairs)
