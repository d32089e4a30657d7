"""95% intervals over questions, for scores between 0 and 1.

Both add a few imaginary observations, as Agresti and Coull do for a proportion and Agresti and Min
for matched pairs. Without them, five equal scores would pass for certainty.
"""

import math
import statistics
from collections.abc import Sequence

_Z = statistics.NormalDist().inv_cdf(0.975)

Interval = tuple[float, float]


def score_interval(scores: Sequence[float]) -> Interval:
    return _normal_interval(scores, {0: 2, 1: 2})


def gain_interval(before: Sequence[float], after: Sequence[float]) -> Interval:
    """For the mean gain, paired by question."""
    gains = [new - old for old, new in zip(before, after, strict=True)]
    return _normal_interval(gains, {-1: 0.5, 0: 1, 1: 0.5})


def _normal_interval(values: Sequence[float], imaginary: dict[int, float]) -> Interval:
    points, weights = [*values, *imaginary], [1] * len(values) + list(imaginary.values())
    mean = statistics.fmean(points, weights)
    variance = statistics.fmean([(point - mean) ** 2 for point in points], weights)
    margin = _Z * math.sqrt(variance / sum(weights))
    return max(mean - margin, min(imaginary)), min(mean + margin, max(imaginary))
