"""The methods that read steps with an environment's own patterns and rules."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness_jax.agents.environment import Offers, Problem
from harness_jax.credit.efca import efca
from harness_jax.credit.trca import trca
from harness_jax.episode import Group, Step
from harness_jax.errors import InputError
from harness_jax.settings.credit import CreditSettings
from harness_jax.signals.means import Credits, Means, by_turn
from harness_jax.signals.outcomes import rewards, states


async def by_efca(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    signs = [[feedback(step.observation, means.offers) for step in each.steps] for each in group]
    try:
        return by_turn(efca(rewards(group), states(group), signs, settings.efca, settings.gigpo))
    except ValueError as error:
        raise InputError(
            f"credit.method=efca needs rewards of at least 0, and on {problem.name} {error}. "
            "Choose another reward or another method."
        ) from None


def feedback(observation: str, offers: Offers) -> int:
    """Negative patterns win."""
    if any(re.search(pattern, observation) for pattern in offers.negative):
        return -1
    return int(any(re.search(pattern, observation) for pattern in offers.positive))


async def by_trca(
    problem: Problem, group: Group, means: Means, settings: CreditSettings
) -> Credits:
    rules, fired = means.offers.rules, []
    for episode in group:  # A rule sees neither the future nor what the verifier said.
        steps = [replace(step, verdict=None) for step in episode.steps]
        pasts = [steps[: t + 1] for t in range(len(steps))]
        fired.append([[bool(r.fires(problem.instruction, p)) for r in rules] for p in pasts])
    categories = [rule.category for rule in rules]
    credits = by_turn(trca(rewards(group), states(group), fired, categories, settings.trca))
    if settings.trca.actions_only and means.decode:
        for row, episode in zip(credits, group, strict=True):
            for t, turn in enumerate(episode.turns):
                mask = action_mask(turn.token_ids, episode.steps[t], means.decode)
                row[t] = replace(row[t], mask=mask)
    return credits


def action_mask(
    ids: Sequence[int], step: Step, decode: Callable[[Sequence[int]], str]
) -> list[bool]:
    """The tokens that spell the action, and those that end the turn if nothing else follows it.

    A reply without an action counts whole, or nothing could teach the policy to avoid it.
    """
    text = decode(ids)
    start = _place(step, text)
    if not step.action or start < 0:
        return [True] * len(ids)

    def spelling(chars: int) -> int:
        """How many tokens it takes. A character may span several, so lengths would mislead."""
        head = text[:chars]
        return bisect_left(range(len(ids)), True, key=lambda n: decode(ids[:n]).startswith(head))

    first, end = spelling(start), spelling(start + len(step.action))
    if decode(ids[:first]) != text[:start]:  # One token holds what precedes it, and its start.
        first -= 1
    if not text[start + len(step.action) :].strip():
        end = len(ids)
    return [first <= j < end for j in range(len(ids))]


def _place(step: Step, text: str) -> int:
    """Where the reply first has the action on lines of its own, or else its last mention.

    A small model repeats its command, and the copies are neither chosen nor executed.
    """
    opening = max(text.rfind(step.reply.strip()), 0)  # After any reasoning.
    alone = re.search(rf"(?m)^[^\w\n]*?({re.escape(step.action)})[^\w\n]*$", text[opening:])
    return opening + alone.start(1) if alone else text.rfind(step.action)
