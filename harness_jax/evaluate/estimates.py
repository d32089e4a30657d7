"""The evaluation's two formulas: Oracle@m, and a mean with its standard error."""

import math
import statistics
from collections.abc import Sequence


def oracle(scores: Sequence[float], m: int) -> float:
    """The expected best of m among n scores: sum_{i=m..n} s_(i) C(i-1, m-1) / C(n, m).

    It selects on held-out scores, so it is a diagnostic: no deployment could reach it.
    """
    subsets = math.comb(len(scores), m)
    ranked = enumerate(sorted(scores))
    return math.fsum(score * (math.comb(below, m - 1) / subsets) for below, score in ranked)


def standard_error(values: Sequence[float]) -> float | None:
    """Of their mean. One value has none, which is not an error of 0."""
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
