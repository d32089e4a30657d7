"""The table of credit methods, the signals that each needs, and `assign`, which training calls."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness_jax.agents.environment import Offers, Problem
from harness_jax.credit.abseeker import by_abseeker
from harness_jax.credit.adrs import by_adrs
from harness_jax.credit.agentopsd import by_agentopsd
from harness_jax.credit.base import (
    LEFT_OUT,
    Credit,
    CreditContext,
    CreditGroup,
    Credits,
    by_grpo,
    turn_count,
)
from harness_jax.credit.draco import by_draco
from harness_jax.credit.efca import by_efca
from harness_jax.credit.gigpo import by_gigpo
from harness_jax.credit.pcsd import by_pcsd
from harness_jax.credit.pgpo import by_pgpo
from harness_jax.credit.repetition import repetition_penalty
from harness_jax.credit.tcpo import by_tcpo
from harness_jax.credit.trace import by_trace
from harness_jax.credit.trca import by_trca
from harness_jax.credit.turnsight import by_turnsight
from harness_jax.credit.vict import by_vict
from harness_jax.episode import Episode, Group
from harness_jax.errors import InputError, UnavailableError
from harness_jax.formats.text import load_plugin
from harness_jax.settings import Settings
from harness_jax.settings.credit import CreditSettings

SIGNALS = {
    "steps": "episodes in an environment",
    "gold": "a gold answer",
    "skills": "skills for a teacher",
    "scores": "a verifier's score after every turn",
    "checks": "a verifier's separate checks after every turn",
    "replay": "an environment that can replay an episode",
    "patterns": "patterns for observations",
    "rules": "rules on transitions",
    "judge": "a judge",
    "policy": "the policy itself",
    "reference": "the frozen reference model",
}
"""What a method may need, with the words that messages use for it."""


@dataclass(frozen=True)
class CreditMethod:
    """A function that assigns credit to a group, and the signals that it needs."""

    credit: Callable[[CreditGroup], Awaitable[Credits]]
    signals: tuple[str, ...] = ()  # Names in `SIGNALS`.
    optional: Callable[[CreditSettings], list[str]] = lambda _: []  # Those that settings may add.

    def needs(self, settings: CreditSettings) -> set[str]:
        return {*self.signals, *self.optional(settings)}


METHODS: dict[str, CreditMethod] = {
    "grpo": CreditMethod(by_grpo),
    "gigpo": CreditMethod(by_gigpo, ("steps",)),
    "trace": CreditMethod(by_trace, ("gold", "reference")),
    "pcsd": CreditMethod(by_pcsd, ("skills", "policy", "reference")),
    "turnsight": CreditMethod(by_turnsight, ("steps", "policy", "reference")),
    "abseeker": CreditMethod(by_abseeker, ("gold", "judge")),
    "tcpo": CreditMethod(by_tcpo, ("scores",), lambda s: ["replay"] if s.tcpo.resampled else []),
    "agentopsd": CreditMethod(by_agentopsd, ("skills", "policy")),
    "adrs": CreditMethod(
        by_adrs, ("skills", "policy"), lambda s: ["reference"] if s.adrs.level == "token" else []
    ),
    "efca": CreditMethod(by_efca, ("patterns",)),
    "trca": CreditMethod(by_trca, ("rules",)),
    "vict": CreditMethod(by_vict, ("checks",)),
    "pgpo": CreditMethod(by_pgpo, ("steps",)),
    "draco": CreditMethod(
        by_draco, ("steps",), lambda s: ["policy" if s.draco.self_judge else "judge"]
    ),
}


def chosen_method(settings: CreditSettings) -> CreditMethod:
    """The method that `credit.method` names: one of ours, or else the user's."""
    return METHODS.get(settings.method) or CreditMethod(_by_own_method)


def load_own_method(settings: CreditSettings) -> Callable[..., Any] | None:
    """The user's function, if `credit.method` names one."""
    spec = settings.method
    return None if spec in METHODS else load_plugin("credit.method", spec, "group")


async def _by_own_method(group: CreditGroup) -> Credits:
    """Calls the user's function, and checks that it gave advantages of the group's shape."""
    function, episodes = group.context.own_method, group.episodes
    assert function
    name = f"credit.method={group.settings.method}"
    parameters = inspect.signature(function).parameters
    try:
        rows = function(episodes, **({"problem": group.problem} if "problem" in parameters else {}))
        rows = await rows if inspect.isawaitable(rows) else rows
    except UnavailableError:
        raise
    except Exception as error:
        raise InputError(f"{name} raised {error!r}. Fix it, and resume.") from error
    try:
        return [_as_credits(row, episode) for row, episode in zip(rows, episodes, strict=True)]
    except (TypeError, ValueError):
        raise InputError(
            f"{name} gave {rows!r:.200} for episodes of {[*map(turn_count, episodes)]} turns. For "
            "each episode return a finite number, or a list with an entry for each turn. An entry "
            "is a number, or one for each token."
        ) from None


def _as_credits(row: Any, episode: Episode) -> list[Credit]:
    if not isinstance(row, list | tuple) and np.ndim(row) == 0:  # One number serves every turn.
        row = [row] * len(episode.turns)
    credits = []
    for given, turn in zip(row, episode.turns, strict=True):
        values = np.asarray(given, float)
        if values.shape not in ((), (len(turn.token_ids),)) or not np.isfinite(values).all():
            raise ValueError
        credits.append(Credit(values if values.ndim else float(values)))
    return credits


async def assign(
    problem: Problem, group: Group, context: CreditContext, settings: CreditSettings
) -> Credits:
    """The credit of each turn of each episode, by `settings.method` and the repetition penalty.

    An episode without a reward is left out. An outage of a judge or an environment raises
    `UnavailableError`, so that it is never a score.
    """
    method = chosen_method(settings)
    if "gold" in method.needs(settings) and not problem.gold:
        raise InputError(
            f"credit.method={settings.method} needs a gold answer, and {problem.name} has none. "
            "Give every problem one, or choose another method."
        )
    kept = {i: e for i, e in enumerate(group) if e.reward is not None and turn_count(e)}
    credits = [[LEFT_OUT] * turn_count(episode) for episode in group]
    if kept:
        rows = await method.credit(CreditGroup(problem, tuple(kept.values()), context, settings))
        for i, row in zip(kept, rows, strict=True):
            credits[i] = _penalised(row, group[i], settings)
    return credits


def _penalised(row: list[Credit], episode: Episode, settings: CreditSettings) -> list[Credit]:
    if not (settings.repetition.penalty and episode.steps):
        return row
    actions = [step.action for step in episode.steps]
    observations = [step.observation for step in episode.steps]
    penalties = repetition_penalty(actions, observations, settings.repetition)
    return [
        credit if credit is LEFT_OUT else replace(credit, advantage=credit.advantage + penalty)
        for credit, penalty in zip(row, penalties, strict=True)
    ]


def verifies_turns(settings: CreditSettings) -> bool:
    """Whether the method needs the verifier's verdict after every turn."""
    return bool(chosen_method(settings).needs(settings) & {"scores", "checks"})


def check_signals(settings: Settings, offers: Offers | None) -> None:
    """Refuses a method that lacks a signal, or would have no effect with these settings.

    `offers` is None for single revisions, which have no environment.
    """
    credit, name = settings.credit, settings.credit.method
    given = {"policy", "reference", *(offered_signals(offers) if offers else ())}
    given |= {"judge"} if settings.judge else set()
    if missing := chosen_method(credit).needs(credit) - given:
        source = "this environment does" if offers else "single revisions do"
        cause = f", which {source} not give" if missing != {"judge"} else ""
        usable = ", ".join(other for other in METHODS if METHODS[other].needs(credit) <= given)
        if missing == {"judge"}:
            fix = "Set judge=MODEL, or choose"
        elif missing == {"replay"}:
            fix = "Set credit.tcpo.resampled=0, or choose"
        else:
            fix = "Choose" if offers else "Set an environment, or choose"
        raise InputError(
            f"credit.method={name} needs {describe_signals(missing)}{cause}. "
            f"{fix} one of: {usable}."
        )
    if credit.repetition.penalty and not offers:
        raise InputError(
            "credit.repetition.penalty needs episodes of several turns. Set an environment, or "
            "leave it at 0."
        )
    if name == "adrs" and credit.adrs.first_update > min(settings.steps, credit.adrs.last_update):
        raise InputError(
            f"ADRS would never add to a token's advantage: it does in updates "
            f"{credit.adrs.first_update} to {credit.adrs.last_update}, and steps is "
            f"{settings.steps}. Lower credit.adrs.first_update."
        )
    if name == "pcsd" and credit.pcsd.low_variance >= credit.pcsd.high_variance:
        raise InputError("credit.pcsd.low_variance must be below credit.pcsd.high_variance.")


def offered_signals(offers: Offers) -> set[str]:
    """The names of the signals that an environment with these offers gives."""
    has = {
        "gold": offers.gold,
        "skills": offers.skills,
        "scores": offers.scores,
        "checks": offers.checks,
        "replay": offers.replay,
        "patterns": offers.positive or offers.negative,
        "rules": offers.rules,
    }
    return {"steps", *(name for name in has if has[name])}


def describe_signals(signals: Collection[str]) -> str:
    return " and ".join(f"{words} ({name})" for name, words in SIGNALS.items() if name in signals)


async def credit_by_method(
    problem: Problem, group: Group, context: CreditContext, settings: CreditSettings
) -> dict[str, list[list[float]] | str]:
    """Every method's advantages for recorded episodes, which have steps but no ids and no policy.

    Returns:
        For each method, [episode][step] with [] for an episode left out, or why it does not apply.
    """
    settings = replace(settings, tcpo=replace(settings.tcpo, resampled=0))
    given = _recorded_signals(problem, group, context)
    found: dict[str, list[list[float]] | str] = {}
    for name, method in METHODS.items():
        if missing := method.needs(settings) - given:
            found[name] = f"It needs {describe_signals(missing)}."
            continue
        judged = group
        if name == "draco":  # It reads no reward, so it can also judge episodes that have none.
            judged = tuple(replace(episode, reward=0.0) for episode in group)
        if all(episode.reward is None for episode in judged):
            found[name] = "It needs a reward."
            continue
        try:
            credits = await assign(problem, judged, context, replace(settings, method=name))
        except (InputError, UnavailableError) as error:
            found[name] = str(error)
        else:
            found[name] = [
                [float(np.mean(turn.advantage)) for turn in row if np.any(turn.mask)]
                for row in credits
            ]
    return found


def _recorded_signals(problem: Problem, group: Group, context: CreditContext) -> set[str]:
    """The signals that the episodes hold, whatever their environment could have given."""
    verdicts = [step.verdict for each in group if each.reward is not None for step in each.steps]
    offers = replace(
        context.offers,
        gold=bool(problem.gold),
        skills=bool(problem.skills),
        scores=all(verdicts),
        checks=all(verdicts) and any(verdict.checks for verdict in verdicts if verdict),
    )
    return offered_signals(offers) | ({"judge"} if context.judge else set())
