"""What every method would make of episodes that are only read: steps, with no ids and no policy."""

from dataclasses import replace

import numpy as np

from harness_jax.agents.environment import Problem
from harness_jax.episode import Group
from harness_jax.errors import InputError, UnavailableError
from harness_jax.settings.credit import CreditSettings
from harness_jax.signals.means import Means
from harness_jax.signals.methods import METHODS, assign
from harness_jax.signals.needs import in_words, offered


async def credit_by_method(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> dict[str, list[list[float]] | str]:
    """For each method, every step's advantage, or why there is none. An episode left out has []."""
    settings = replace(settings, tcpo=replace(settings.tcpo, resampled=0))
    given = _given(problem, group, means)
    found: dict[str, list[list[float]] | str] = {}
    for name, method in METHODS.items():
        if missing := method.needs(settings) - given:
            found[name] = f"It needs {in_words(missing)}."
            continue
        judged = group
        if name == "draco":  # It reads no reward, so it can also judge episodes that have none.
            judged = tuple(replace(episode, reward=0.0) for episode in group)
        if all(episode.reward is None for episode in judged):
            found[name] = "It needs a reward."
            continue
        try:
            credits = await assign(problem, judged, means, replace(settings, method=name))
        except (InputError, UnavailableError) as error:
            found[name] = str(error)
        else:
            found[name] = [
                [float(np.mean(turn.advantage)) for turn in row if np.any(turn.mask)]
                for row in credits
            ]
    return found


def _given(problem: Problem, group: Group, means: Means) -> set[str]:
    """What was recorded counts, and not what an environment could have told."""
    verdicts = [step.verdict for each in group if each.reward is not None for step in each.steps]
    offers = replace(
        means.offers,
        gold=bool(problem.gold),
        skills=bool(problem.skills),
        scores=all(verdicts),
        checks=all(verdicts) and any(verdict.checks for verdict in verdicts if verdict),
    )
    return offered(offers) | ({"judge"} if means.judge else set())
