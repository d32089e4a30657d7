"""DRACO (arXiv 2609.04094): a rubric gives the reward, and the steps it cites get the credit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness_jax.credit.arrays import Array, Numbers, Rows
from harness_jax.credit.grpo import grpo


@dataclass(frozen=True)
class Ruling:
    """A judge's word on one criterion that applies to an episode."""

    passed: bool
    steps: frozenset[int] = frozenset()  # Those that it cites.


def draco(rulings: Sequence[Mapping[int, Ruling]], tokens: Rows) -> list[Array]:
    """A_i = z(R_i), with R_i = (passes - fails) / (passes + fails), spread over the steps.

    Criteria that no episode fails are dropped. A step weighs Q if A_i >= 0, and otherwise 1 - Q.
    If an episode's rulings are unanimous, or cite nothing, each of its steps gets A_i.

    Args:
        rulings: For each episode, by criterion.
        tokens: The length of each step.
    """
    failed = {name for each in rulings for name, ruling in each.items() if not ruling.passed}
    kept = [[ruling for name, ruling in each.items() if name in failed] for each in rulings]
    rewards = [sum(2 * r.passed - 1 for r in each) / max(len(each), 1) for each in kept]
    advantages = []
    for a, each, lengths in zip(grpo(rewards), kept, tokens, strict=True):
        weights = np.zeros(len(lengths))
        if len({ruling.passed for ruling in each}) > 1 and any(ruling.steps for ruling in each):
            q = quality(each, len(lengths))
            weights = q if a >= 0 else 1 - q
        advantages.append(spread(a, weights, lengths))
    return advantages


def quality(rulings: Sequence[Ruling], steps: int) -> Array:
    """Q, the share of passes among the rulings that cite a step. An uncited step gets the mean."""
    citing = [[r.passed for r in rulings if step in r.steps] for step in range(steps)]
    shares = np.array([np.mean(passes) if passes else np.nan for passes in citing])
    return np.where(np.isnan(shares), np.nanmean(shares), shares)


def spread(advantage: float, weights: Numbers, tokens: Numbers) -> Array:
    """a_t = A_i N w_t / (n_t sum w) on each of step t's n_t tokens, or A_i if sum w = 0."""
    w, n = np.asarray(weights, float), np.asarray(tokens, float)
    return advantage * n.sum() * w / (n * w.sum()) if w.any() else np.full(len(n), advantage)
