"""EFCA (arXiv 2608.08255): the environment's feedback reweights GiGPO's step returns."""

import re

import numpy as np

from harness_jax.advantages import Array, Numbers, Rows, States, step_returns
from harness_jax.agents.environment import Offers
from harness_jax.credit.base import CreditGroup, Credits, by_turn
from harness_jax.credit.gigpo import anchored
from harness_jax.errors import InputError
from harness_jax.settings.credit import EfcaSettings, GigpoSettings


def efca(
    rewards: Numbers, states: States, feedback: Rows, settings: EfcaSettings, base: GigpoSettings
) -> list[Array]:
    """A_it = A_i + z_anchor(w_it G_it). A weight would act backwards on a negative return.

    Args:
        feedback: +1 where an observation shows progress, -1 where it shows none, and otherwise 0.
    """
    if min(rewards) < 0:
        raise ValueError(f"an episode's reward is {min(rewards):g}")
    returns = step_returns(rewards, states, base.discount)
    weighted = [weights(row, settings) * g for row, g in zip(feedback, returns, strict=True)]
    return anchored(rewards, weighted, states, base)


def weights(feedback: Numbers, settings: EfcaSettings) -> Array:
    """w_t = max(0, 1 + lambda (fb_t + hist_t)).

    hist_t is -1 if the K turns up to t are all negative, -eta if none is positive, and otherwise 0.
    """
    history = np.zeros(len(feedback))
    for t in range(settings.window - 1, len(feedback)):
        best = max(feedback[t + 1 - settings.window : t + 1])
        history[t] = -1 if best < 0 else -settings.stall if best == 0 else 0
    return np.maximum(0, 1 + settings.weight * (np.asarray(feedback, float) + history))


async def by_efca(group: CreditGroup) -> Credits:
    """Reads each observation's feedback with the environment's patterns."""
    offers, settings = group.context.offers, group.settings
    signs = [[feedback(step.observation, offers) for step in each.steps] for each in group.episodes]
    try:
        return by_turn(efca(group.rewards, group.states, signs, settings.efca, settings.gigpo))
    except ValueError as error:
        raise InputError(
            f"credit.method=efca needs rewards of at least 0, and on {group.problem.name} {error}. "
            "Choose another reward or another method."
        ) from None


def feedback(observation: str, offers: Offers) -> int:
    """-1 if an observation matches a negative pattern, else +1 for a positive one, else 0."""
    if any(re.search(pattern, observation) for pattern in offers.negative):
        return -1
    return int(any(re.search(pattern, observation) for pattern in offers.positive))
