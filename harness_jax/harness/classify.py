"""What kind of harness a program is, and the paper's two measures of composition."""

from collections.abc import Sequence

from harness_jax.harness.trial import Trial


def kind(source: str, trials: Sequence[Trial]) -> str:
    return "single call"


def composes(source: str) -> bool:
    return False


def functional_composition(source: str, trials: Sequence[Trial]) -> float:
    return 0.0
