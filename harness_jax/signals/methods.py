"""Every way to assign credit, what it needs, and the one call that training makes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from harness_jax.agents.environment import Offers, Problem
from harness_jax.credit.repetition import repetition_penalty
from harness_jax.episode import Episode, Group
from harness_jax.errors import InputError
from harness_jax.settings import Settings
from harness_jax.settings.credit import CreditSettings, MethodName
from harness_jax.signals import atoms, clues, counterfactuals, outcomes, privileged, rubrics, rules
from harness_jax.signals.means import LEFT_OUT, Credit, Credits, Means
from harness_jax.signals.needs import in_words, offered


@dataclass(frozen=True)
class Method:
    credit: Callable[[Problem, Group, Means, CreditSettings], Awaitable[Credits]]
    signals: tuple[str, ...] = ()  # Names in `needs.SIGNALS`.
    chosen: Callable[[CreditSettings], list[str]] = lambda _: []  # Those that its fields add.

    def needs(self, settings: CreditSettings) -> set[str]:
        return {*self.signals, *self.chosen(settings)}


METHODS: dict[MethodName, Method] = {
    "grpo": Method(outcomes.by_grpo),
    "gigpo": Method(outcomes.by_gigpo, ("steps",)),
    "trace": Method(privileged.by_trace, ("gold", "reference")),
    "pcsd": Method(privileged.by_pcsd, ("skills", "policy", "reference")),
    "turnsight": Method(privileged.by_turnsight, ("steps", "policy", "reference")),
    "abseeker": Method(clues.by_abseeker, ("gold", "judge")),
    "tcpo": Method(
        counterfactuals.by_tcpo, ("scores",), lambda s: ["replay"] if s.tcpo.resampled else []
    ),
    "agentopsd": Method(privileged.by_agentopsd, ("skills", "policy")),
    "adrs": Method(
        privileged.by_adrs,
        ("skills", "policy"),
        lambda s: ["reference"] if s.adrs.level == "token" else [],
    ),
    "efca": Method(rules.by_efca, ("patterns",)),
    "trca": Method(rules.by_trca, ("rules",)),
    "vict": Method(atoms.by_vict, ("checks",)),
    "pgpo": Method(outcomes.by_pgpo, ("steps",)),
    "draco": Method(
        rubrics.by_draco, ("steps",), lambda s: ["policy" if s.draco.self_judge else "judge"]
    ),
}


async def assign(problem: Problem, group: Group, means: Means, settings: CreditSettings) -> Credits:
    """The credit of each turn of each episode. One without a reward is left out.

    Raises `UnavailableError` if a judge or an environment is out, so that it is never a score.
    """
    method = METHODS[settings.method]
    if "gold" in method.needs(settings) and not problem.gold:
        raise InputError(
            f"credit.method={settings.method} needs a gold answer, and {problem.name} has none. "
            "Give every problem one, or choose another method."
        )
    kept = {i: e for i, e in enumerate(group) if e.reward is not None and outcomes.length(e)}
    credits = [[LEFT_OUT] * outcomes.length(episode) for episode in group]
    if kept:
        rows = await method.credit(problem, tuple(kept.values()), means, settings)
        for i, row in zip(kept, rows, strict=True):
            credits[i] = _penalised(row, group[i], settings)
    return credits


def _penalised(row: list[Credit], episode: Episode, settings: CreditSettings) -> list[Credit]:
    if not (settings.repetition.penalty and episode.steps):
        return row
    commands, seen = zip(*((step.action, step.observation) for step in episode.steps), strict=True)
    return [
        credit if credit is LEFT_OUT else replace(credit, advantage=credit.advantage + penalty)
        for credit, penalty in zip(
            row, repetition_penalty(commands, seen, settings.repetition), strict=True
        )
    ]


def verifies_turns(settings: CreditSettings) -> bool:
    """Whether the player has to ask for a verdict after every turn."""
    return bool(METHODS[settings.method].needs(settings) & {"scores", "checks"})


def check_signals(settings: Settings, offers: Offers | None) -> None:
    """Refuses a method that could not be fed, or not act. Single revisions have no `offers`."""
    credit, name = settings.credit, settings.credit.method
    given = {"policy", "reference", *(offered(offers) if offers else ())}
    given |= {"judge"} if settings.judge else set()
    if missing := METHODS[name].needs(credit) - given:
        source = "this environment does" if offers else "single revisions do"
        cause = f", which {source} not give" if missing != {"judge"} else ""
        fed = ", ".join(other for other, each in METHODS.items() if each.needs(credit) <= given)
        mend = {"judge": "Set judge=MODEL", "replay": "Set credit.tcpo.resampled=0"}
        first = mend.get(",".join(missing), "" if offers else "Set an environment")
        raise InputError(
            f"credit.method={name} needs {in_words(missing)}{cause}. "
            f"{f'{first}, or choose' if first else 'Choose'} one of: {fed}."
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
