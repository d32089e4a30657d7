"""VICT (arXiv 2608.28128): a verifier's separate checks, its atoms, credit the turns behind them.

The structure is the authors'. The formulas are ours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness_jax.advantages import Array, Numbers, group_advantages, z_score
from harness_jax.credit.base import CreditGroup, Credits, by_turn
from harness_jax.episode import Episode
from harness_jax.settings.credit import VictSettings

Prerequisites = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Proof:
    """Why one episode passed or failed: its atoms, and the turns that decided each."""

    turns: int
    passed: bool
    atoms: Mapping[str, bool]  # At its end.
    witnesses: Mapping[str, Sequence[int]]  # The turns behind each atom, where those are known.

    @property
    def conforms(self) -> bool:
        """Whether the episode passes exactly when all its atoms hold."""
        return bool(self.atoms) and all(self.atoms.values()) == self.passed


def vict(
    rewards: Numbers, proofs: Sequence[Proof], prerequisites: Prerequisites, settings: VictSettings
) -> list[Array]:
    """A_it = A_i + lambda clip(corr_it, -c, c).

    corr_it is the mean over the core's atoms of z(x_j)_i [t in E_ij] / |E_ij|, where x_j says in
    which episodes atom j holds, and E_ij are its witnesses. A proof that does not conform abstains.
    """
    sound = {i: proof for i, proof in enumerate(proofs) if proof.conforms}
    corrections = [np.zeros(proof.turns) for proof in proofs]
    for i, proof in sound.items():
        atoms = core(proof.atoms, prerequisites)
        for atom in atoms:
            holds = {n: peer.atoms[atom] for n, peer in sound.items() if atom in peer.atoms}
            z = z_score(list(holds.values()))[list(holds).index(i)]
            for t in (witnesses := proof.witnesses.get(atom, ())):
                corrections[i][t] += z / len(witnesses) / len(atoms)
    return [
        a + settings.weight * np.clip(correction, -settings.bound, settings.bound)
        for a, correction in zip(group_advantages(rewards), corrections, strict=True)
    ]


def core(atoms: Mapping[str, bool], prerequisites: Prerequisites) -> list[str]:
    """All atoms of a success. Of a failure, the failed ones whose prerequisites hold, and those."""
    if all(atoms.values()):
        return sorted(atoms)
    found = set()
    for atom in atoms:
        needed = _closure(atom, prerequisites)
        if not atoms[atom] and all(atoms.get(each) for each in needed):
            found |= {atom, *needed}
    return sorted(found)


def _closure(atom: str, prerequisites: Prerequisites) -> set[str]:
    found, waiting = set(), list(prerequisites.get(atom, ()))
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += prerequisites.get(each, ())
    return found


async def by_vict(group: CreditGroup) -> Credits:
    """Takes the verifier's checks as atoms. An atom's witness is the turn that last changed it."""
    start: Mapping[str, bool] = {}
    if group.context.player:  # Or the first turn could claim what held before it.
        group.context.spent["verifications"] += 1
        async with group.context.player.environment.open(group.problem) as attempt:
            start = (await attempt.verify()).checks
    proofs = [proof(episode, start) for episode in group.episodes]
    return by_turn(vict(group.rewards, proofs, group.problem.prerequisites, group.settings.vict))


def proof(episode: Episode, start: Mapping[str, bool]) -> Proof:
    """An episode's proof, from its verdicts and the checks that held at the `start`."""
    checks = [start, *(step.verdict.checks if step.verdict else {} for step in episode.steps)]
    witnesses = {
        atom: _witnesses([each.get(atom) for each in checks], episode.ending == "done")
        for atom in checks[-1]
    }
    return Proof(len(episode.steps), episode.passed, checks[-1], witnesses)


def _witnesses(history: Sequence[bool | None], committed: bool) -> list[int]:
    """The turn, if any, that decided an atom, from its value at the start and after each turn.

    A value of None is unknown.
    """
    for turn in reversed(range(len(history) - 1)):
        if history[turn] is None and turn:  # It may have changed at either of two turns.
            return []
        if history[turn] not in (None, history[-1]):
            return [turn]
    return [len(history) - 2] if committed and not history[-1] else []
