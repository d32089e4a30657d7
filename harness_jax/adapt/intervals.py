"""95% intervals over questions, for scores between 0 and 1, and the exact test of a gain.

Both intervals add a few imaginary observations, as Agresti and Coull do for a proportion and
Agresti and Min for matched pairs. Without them, five equal scores would pass for certainty.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Literal

_Z = statistics.NormalDist().inv_cdf(0.975)
_ALPHA = 0.05
_PATTERNS = 2**14  # Of signs. If there are more, this many are drawn.

Interval = tuple[float, float]


def score_interval(scores: Sequence[float]) -> Interval:
    return _normal_interval(scores, {0: 2, 1: 2})


def gain_interval(before: Sequence[float], after: Sequence[float]) -> Interval:
    """For the mean gain, paired by question."""
    gains = [new - old for old, new in zip(before, after, strict=True)]
    return _normal_interval(gains, {-1: 0.5, 0: 1, 1: 0.5})


def gain_p_value(gains: Iterable[float]) -> float:
    """The two-sided chance of such a total, if each gain were as likely to be a loss.

    That is the paired permutation test. For gains of one size it is McNemar's exact test.
    """
    changes = sorted(filter(None, (round(gain, 12) for gain in gains)))
    if len(changes) < 2:
        return 1.0
    import numpy as np
    from scipy import stats  # It takes a second to import.

    if len(set(map(abs, changes))) == 1:
        return float(stats.binomtest(sum(gain > 0 for gain in changes), len(changes)).pvalue)
    test = stats.permutation_test(
        [changes],
        lambda signed, axis: np.sum(signed, axis).round(9),  # Two sixths must tie with a third.
        permutation_type="samples",
        n_resamples=_PATTERNS,
        batch=256,
        random_state=0,
    )
    return float(test.pvalue)


def direction(interval: Interval, p_value: float) -> Literal["better", "worse", "noise"]:
    """A change counts only if the exact test and the interval both show it."""
    low, high = interval
    return "noise" if p_value > _ALPHA or low <= 0 <= high else "better" if low > 0 else "worse"


def _normal_interval(values: Sequence[float], imaginary: dict[int, float]) -> Interval:
    points, weights = [*values, *imaginary], [1] * len(values) + list(imaginary.values())
    mean = statistics.fmean(points, weights)
    variance = statistics.fmean([(point - mean) ** 2 for point in points], weights)
    margin = _Z * math.sqrt(variance / sum(weights))
    return max(mean - margin, min(imaginary)), min(mean + margin, max(imaginary))
