"""TCPO's signal: a score after every turn, and the scores of what else might have been said."""

from dataclasses import replace
from statistics import fmean

from harness_jax.agents.environment import Problem
from harness_jax.at_once import at_once
from harness_jax.chat import address
from harness_jax.credit.tcpo import Place, eligible, tcpo
from harness_jax.episode import Episode, Group
from harness_jax.settings.credit import CreditSettings
from harness_jax.signals.means import Credits, Means, by_turn


async def by_tcpo(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    scores = [_scores(episode) for episode in group]
    chosen: list[Place] = []
    # Episodes of one turn are each other's alternatives already.
    if settings.tcpo.resampled and any(len(row) > 1 for row in scores):
        turns = eligible(scores, settings.tcpo)
        turns.sort(key=lambda at: fmean(group[at[0]].turns[at[1]].logprobs or [0.0]))
        chosen = turns[: settings.tcpo.resampled]  # The most surprising.

    async def resample(draw: tuple[Place, int]) -> float:
        assert means.player
        (i, k), _ = draw
        player = replace(means.player, turns=1)
        other = await player.play(problem, address(means.key, "tcpo", draw), group[i].steps[:k])
        tokens = sum(len(turn.token_ids) for turn in other.turns)
        means.spent.update(resampled_turns=1, resampled_tokens=tokens, verifications=1)
        return _scores(other)[-1]

    draws = [(place, n) for place in chosen for n in range(settings.tcpo.alternatives)]
    alternatives: dict[Place, list[float]] = {place: [] for place in chosen}
    # No more attempts are open than the group itself had.
    for (place, _), score in zip(draws, await at_once(len(group), resample, draws), strict=True):
        alternatives[place].append(score)
    return by_turn(tcpo(scores, alternatives, settings.tcpo))


def _scores(episode: Episode) -> list[float]:
    return [step.verdict.score for step in episode.steps if step.verdict]
