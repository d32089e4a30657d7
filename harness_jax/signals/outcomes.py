"""The methods that need only a group's rewards, and the states that it went through."""

from harness_jax.agents.environment import Problem
from harness_jax.credit.gigpo import gigpo
from harness_jax.credit.grpo import grpo
from harness_jax.credit.pgpo import pgpo
from harness_jax.episode import Episode, Group
from harness_jax.settings.credit import CreditSettings
from harness_jax.signals.means import Credits, Means, by_turn


async def by_grpo(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    return by_turn([a] * length(each) for a, each in zip(grpo(rewards(group)), group, strict=True))


async def by_gigpo(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    return by_turn(gigpo(rewards(group), states(group), settings.gigpo))


async def by_pgpo(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    return by_turn(pgpo(rewards(group), states(group), success_rate(group), settings.pgpo))


def length(episode: Episode) -> int:
    """A transcript has only steps, and a single revision may have only its turn."""
    return len(episode.turns or episode.steps)


def rewards(group: Group) -> list[float]:
    return [episode.reward for episode in group if episode.reward is not None]


def states(group: Group) -> list[list[str]]:
    return [[step.state for step in episode.steps] for episode in group]


def succeeded(episode: Episode) -> bool:
    """The verifier's word, and not a shaped reward's, unless that is all there is."""
    return episode.passed if episode.verdict else (episode.reward or 0) >= 1


def success_rate(group: Group) -> float:
    return sum(map(succeeded, group)) / len(group)
