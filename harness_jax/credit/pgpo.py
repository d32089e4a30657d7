"""PGPO (arXiv 2609.02236): a turn is good if it leads to a state where the group did well."""

import numpy as np

from harness_jax.advantages import (
    Array,
    Numbers,
    Rows,
    States,
    step_returns,
    visits_by_key,
    z_within,
)
from harness_jax.credit.base import CreditGroup, Credits, by_turn
from harness_jax.settings.credit import PgpoSettings


def pgpo(
    rewards: Numbers, states: States, success_rate: float, settings: PgpoSettings
) -> list[Array]:
    """A_it = z_anchor(G_it) + beta (1 - success rate)^alpha z_anchor(delta_it). It has no A_i."""
    returns = step_returns(rewards, states, settings.discount)
    gains = z_within(potential_gains(rewards, returns, states), states)
    weight = settings.weight * (1 - success_rate) ** settings.power
    return [z + weight * gain for z, gain in zip(z_within(returns, states), gains, strict=True)]


def potential_gains(rewards: Numbers, returns: Rows, states: States) -> list[Array]:
    """delta_t = Phi(s_{t+1}) - Phi(s_t), where Phi is a state's mean G, and at the end R_i."""
    potentials = [np.full(len(row) + 1, r, float) for r, row in zip(rewards, states, strict=True)]
    for visits in visits_by_key(states):
        mean = np.mean([returns[i][t] for i, t in visits])
        for i, t in visits:
            potentials[i][t] = mean
    return [np.diff(row) for row in potentials]


async def by_pgpo(group: CreditGroup) -> Credits:
    return by_turn(pgpo(group.rewards, group.states, group.success_rate, group.settings.pgpo))
