"""VICT (arXiv 2608.28128): a verifier's separate checks, its atoms, credit the turns behind them.

The structure is the authors'. The formulas are ours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness_jax.credit.arrays import Array, Numbers, z_score
from harness_jax.credit.grpo import grpo
from harness_jax.settings.credit import VictSettings

Prerequisites = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Proof:
    """Why one episode passed or failed."""

    turns: int
    passed: bool
    atoms: Mapping[str, bool]  # At its end.
    witnesses: Mapping[str, Sequence[int]]  # The turns behind each atom, where those are known.

    @property
    def conforms(self) -> bool:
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
        for a, correction in zip(grpo(rewards), corrections, strict=True)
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
