"""TCPO (arXiv 2608.01667): credit from a verifier's score r_k after every turn.

m_k is the best score before turn k, which is 0 at first, and tau is the score of a success.
"""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

import numpy as np

from harness_jax.advantages import Array, Numbers, Rows, visits_by_key, z_within
from harness_jax.chat import stable_hash
from harness_jax.concurrency import map_concurrently
from harness_jax.credit.base import CreditGroup, Credits, by_turn
from harness_jax.episode import Episode
from harness_jax.settings.credit import TcpoSettings

TurnIndex = tuple[int, int]
"""An episode and a turn."""


def tcpo(
    scores: Rows, alternatives: Mapping[TurnIndex, Numbers], settings: TcpoSettings
) -> list[Array]:
    """A_ik = gamma^k z(retro_ik + h hind_ik), with z over the episodes that reach turn k >= 0.

    Args:
        alternatives: The scores of other replies at some turns. There, r_k less their mean takes
            the place of hind_k, unless all of them equal r_k.
    """
    later = hindsight(scores, settings)
    for (i, k), others in alternatives.items():
        if any(other != scores[i][k] for other in others):
            later[i][k] = scores[i][k] - np.mean(others)
    credits = [
        retrospective(row, settings) + settings.hindsight * hind
        for row, hind in zip(scores, later, strict=True)
    ]
    z_scores = z_within(credits, [range(len(row)) for row in scores])
    return [settings.discount ** np.arange(len(z)) * z for z in z_scores]


def retrospective(scores: Numbers, settings: TcpoSettings) -> Array:
    """retro_k = a max(0, r_k - m_k) + [m_k >= tau] (b [r_k = m_k] - c max(0, m_k - r_k))."""
    best = _best_before(scores)
    change = np.asarray(scores, float) - best
    upkeep = settings.keep * (change == 0) + settings.loss * np.minimum(change, 0)
    return settings.gain * np.maximum(change, 0) + (best >= settings.success) * upkeep


def hindsight(scores: Rows, settings: TcpoSettings) -> list[Array]:
    """hind_ik = F_ik - the mean F of the other episodes that are eligible at k, or else 0.

    F_ik = max_{t >= k} r_it is the best that is yet to come.
    """
    credits = [np.zeros(len(row)) for row in scores]
    open_turns = set(eligible(scores, settings))
    for visits in visits_by_key([range(len(row)) for row in scores]):
        futures = {(i, k): max(scores[i][k:]) for i, k in visits if (i, k) in open_turns}
        for (i, k), future in futures.items():
            if others := [each for (other, _), each in futures.items() if other != i]:
                credits[i][k] = future - np.mean(others)
    return credits


def eligible(scores: Rows, settings: TcpoSettings) -> list[TurnIndex]:
    """The turns before any success that gain nothing, whose own scores therefore say little."""
    return [
        (i, k)
        for i, row in enumerate(scores)
        for k, best in enumerate(_best_before(row))
        if row[k] <= best < settings.success
    ]


def _best_before(scores: Numbers) -> Array:
    return np.maximum.accumulate(np.append(0.0, scores))[:-1]


async def by_tcpo(group: CreditGroup) -> Credits:
    """Reads each turn's score, and samples other replies at the least likely eligible turns."""
    episodes, context, own = group.episodes, group.context, group.settings.tcpo
    scores = [_scores(episode) for episode in episodes]
    chosen: list[TurnIndex] = []
    # Episodes of one turn are each other's alternatives already.
    if own.resampled and any(len(row) > 1 for row in scores):
        turns = eligible(scores, own)
        turns.sort(key=lambda at: fmean(episodes[at[0]].turns[at[1]].logprobs or [0.0]))
        chosen = turns[: own.resampled]  # The most surprising.

    async def resample(request: tuple[TurnIndex, int]) -> float:
        assert context.player
        (i, k), _ = request
        player, key = replace(context.player, turns=1), stable_hash(context.key, "tcpo", request)
        other = await player.rollout(group.problem, key, after=episodes[i].steps[:k])
        tokens = sum(len(turn.token_ids) for turn in other.turns)
        context.spent.update(resampled_turns=1, resampled_tokens=tokens, verifications=1)
        return _scores(other)[-1]

    requests = [(place, n) for place in chosen for n in range(own.alternatives)]
    # No more attempts are open than the group itself had.
    drawn = await map_concurrently(len(episodes), resample, requests)
    alternatives: dict[TurnIndex, list[float]] = {place: [] for place in chosen}
    for (place, _), score in zip(requests, drawn, strict=True):
        alternatives[place].append(score)
    return by_turn(tcpo(scores, alternatives, own))


def _scores(episode: Episode) -> list[float]:
    return [step.verdict.score for step in episode.steps if step.verdict]
