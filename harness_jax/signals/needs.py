"""The signals that a method may need, and which of them are to be had."""

from collections.abc import Collection

from harness_jax.agents.environment import Offers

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


def offered(offers: Offers) -> set[str]:
    """What any environment with those offers gives."""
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


def in_words(signals: Collection[str]) -> str:
    return " and ".join(f"{words} ({name})" for name, words in SIGNALS.items() if name in signals)
