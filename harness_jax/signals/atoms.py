"""VICT's atoms are a verifier's checks, and a witness is the turn at which one last changed."""

from collections.abc import Mapping, Sequence

from harness_jax.agents.environment import Problem
from harness_jax.credit.vict import Proof, vict
from harness_jax.episode import Episode, Group
from harness_jax.settings.credit import CreditSettings
from harness_jax.signals.means import Credits, Means, by_turn
from harness_jax.signals.outcomes import rewards


async def by_vict(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    start: Mapping[str, bool] = {}
    if means.player:  # Or the first turn could claim what held before it.
        means.spent["verifications"] += 1
        async with means.player.environment.open(problem) as attempt:
            start = (await attempt.verify()).checks
    proofs = [proof(episode, start) for episode in group]
    return by_turn(vict(rewards(group), proofs, problem.prerequisites, settings.vict))


def proof(episode: Episode, start: Mapping[str, bool]) -> Proof:
    checks = [start, *(step.verdict.checks if step.verdict else {} for step in episode.steps)]
    witnesses = {
        atom: _witnesses([each.get(atom) for each in checks], episode.ending == "done")
        for atom in checks[-1]
    }
    return Proof(len(episode.steps), episode.passed, checks[-1], witnesses)


def _witnesses(history: Sequence[bool | None], committed: bool) -> list[int]:
    """From an atom's value at the start and after each turn, where None is unknown."""
    for turn in reversed(range(len(history) - 1)):
        if history[turn] is None and turn:  # It may have changed at either of two turns.
            return []
        if history[turn] not in (None, history[-1]):
            return [turn]
    return [len(history) - 2] if committed and not history[-1] else []
