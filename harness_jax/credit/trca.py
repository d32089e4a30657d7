"""TRCA (arXiv 2608.16156): yes-or-no rules reward each transition, also in failed episodes."""

from collections.abc import Sequence

import numpy as np

from harness_jax.credit.arrays import Array, Numbers, Rows, States, discounted
from harness_jax.credit.gigpo import anchored
from harness_jax.settings.credit import GigpoSettings, TrcaSettings


def trca(
    rewards: Numbers,
    states: States,
    fired: Sequence[Rows],
    categories: Sequence[str],
    settings: TrcaSettings,
) -> list[Array]:
    """A_it = A_i + z_anchor(G_it), where G discounts (1 - lambda) rF + lambda rB and the reward.

    Args:
        fired: [episode][turn][rule], each 0 or 1.
        categories: Of each rule: evidence, execution or invalidity.
    """
    returns = []
    for reward, outputs in zip(rewards, fired, strict=True):
        present, novel = rule_rewards(outputs, categories, settings.budget)
        steps = (1 - settings.novelty) * present + settings.novelty * novel
        steps[-1] += reward
        returns.append(discounted(steps, settings.discount))
    return anchored(rewards, returns, states, GigpoSettings())


def rule_rewards(fired: Rows, categories: Sequence[str], budget: float) -> tuple[Array, Array]:
    """rF and rB of one episode's turns. A category's rules share its budget equally.

    rF_t adds the shares of the rules that fire, and takes off those of invalidity.
    rB_t adds the shares of the other rules that fire for the first time.
    """
    outputs = np.asarray(fired, float)
    shares = np.array([budget / categories.count(category) for category in categories])
    invalid = np.array([category == "invalidity" for category in categories])
    potential = np.maximum.accumulate(outputs) @ np.where(invalid, 0, shares)
    return outputs @ np.where(invalid, -shares, shares), np.diff(potential, prepend=0)
