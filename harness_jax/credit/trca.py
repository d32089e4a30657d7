"""TRCA (arXiv 2608.16156): yes-or-no rules reward each transition, also in failed episodes."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness_jax.advantages import Array, Numbers, Rows, States, discounted
from harness_jax.credit.base import CreditGroup, Credits, by_turn
from harness_jax.credit.gigpo import anchored
from harness_jax.episode import Step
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


async def by_trca(group: CreditGroup) -> Credits:
    """Applies the environment's rules to each step, and may mask all but the action's tokens."""
    rules, fired = group.context.offers.rules, []
    for episode in group.episodes:  # A rule sees neither the future nor what the verifier said.
        steps = [replace(step, verdict=None) for step in episode.steps]
        pasts = [steps[: t + 1] for t in range(len(steps))]
        fired.append([[bool(r.fires(group.problem.instruction, p)) for r in rules] for p in pasts])
    categories = [rule.category for rule in rules]
    credits = by_turn(trca(group.rewards, group.states, fired, categories, group.settings.trca))
    if group.settings.trca.actions_only and group.context.decode:
        for row, episode in zip(credits, group.episodes, strict=True):
            for t, turn in enumerate(episode.turns):
                mask = action_mask(turn.token_ids, episode.steps[t], group.context.decode)
                row[t] = replace(row[t], mask=mask)
    return credits


def action_mask(
    ids: Sequence[int], step: Step, decode: Callable[[Sequence[int]], str]
) -> list[bool]:
    """True for the tokens that spell the action, and those that end the turn right after it.

    A reply without an action counts whole, or nothing could teach the policy to avoid it.
    """
    text = decode(ids)
    start = _place(step, text)
    if not step.action or start < 0:
        return [True] * len(ids)

    def spelling(chars: int) -> int:
        """How many tokens spell the first `chars` characters, one of which may span several."""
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
