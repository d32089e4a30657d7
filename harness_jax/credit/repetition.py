"""RIVER's penalty (arXiv 2608.22631) for doing the same again, and seeing the same again."""

from collections.abc import Sequence

import numpy as np

from harness_jax.credit.arrays import Array
from harness_jax.settings.credit import RepetitionSettings


def repetition_penalty(
    commands: Sequence[str], observations: Sequence[str], settings: RepetitionSettings
) -> Array:
    """What is added to one episode's advantages, after they are normalised.

    Each of its n repeated turns gets -min(penalty, cap / n).
    """
    repeated = np.array(repeats(commands, observations, settings.similarity), float)
    share = settings.cap / max(repeated.sum(), 1) if settings.cap else np.inf
    return -min(settings.penalty, share) * repeated


def repeats(
    commands: Sequence[str], observations: Sequence[str], similarity: float = 0.8
) -> list[bool]:
    """Whether one earlier turn is more than that similar, both in command and in observation."""
    turns = list(zip(map(_words, commands), map(_words, observations), strict=True))
    return [
        any(
            _overlap(command, did) > similarity and _overlap(observation, saw) > similarity
            for did, saw in turns[:t]
        )
        for t, (command, observation) in enumerate(turns)
    ]


def jaccard(one: str, other: str) -> float:
    """|X & Y| / |X | Y| of their sets of words. Two blank texts are the same."""
    return _overlap(_words(one), _words(other))


def _words(text: str) -> set[str]:
    return set(text.split())


def _overlap(x: set[str], y: set[str]) -> float:
    shared = len(x & y)
    return shared / (len(x) + len(y) - shared) if x or y else 1.0
