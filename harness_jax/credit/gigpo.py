"""GiGPO (arXiv 2505.10978): turns that start from the same state are also compared."""

from harness_jax.advantages import Array, Numbers, Rows, States, step_returns, z_score, z_within
from harness_jax.credit.base import CreditGroup, Credits, by_turn
from harness_jax.settings.credit import GigpoSettings


def gigpo(rewards: Numbers, states: States, settings: GigpoSettings) -> list[Array]:
    """A_it = A_i + w z_anchor(G_it), with G_it = gamma^(turns after t) R_i."""
    return anchored(rewards, step_returns(rewards, states, settings.discount), states, settings)


def anchored(
    rewards: Numbers, returns: Rows, states: States, settings: GigpoSettings
) -> list[Array]:
    """A_it = A_i + w z_anchor(G_it), for the methods that compute their own returns G."""
    outcomes = z_score(rewards, settings.normalise)
    steps = z_within(returns, states, settings.normalise)
    return [a + settings.weight * step for a, step in zip(outcomes, steps, strict=True)]


async def by_gigpo(group: CreditGroup) -> Credits:
    return by_turn(gigpo(group.rewards, group.states, group.settings.gigpo))
