"""Made-up groups for properties, and plain versions of the shared arithmetic."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

_SEEDED = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def for_all(*strategies):
    return lambda test: _SEEDED(given(*strategies)(test))


def between(low, high):
    """In steps of 1/8, so that ties happen, and sums are exact."""
    return st.integers(int(low * 8), int(high * 8)).map(lambda n: n / 8)


def some(values, least=1, most=6):
    return st.lists(values, min_size=least, max_size=most)


ADVANTAGES, SHARES, BINARY = between(-2, 2), between(0, 1), st.sampled_from([0.0, 1.0])


@dataclass(frozen=True)
class Played:
    rewards: list
    states: list  # For each turn of each episode,
    signals: list  # and likewise.

    def flat_grpo(self):
        return [[a] * len(row) for a, row in zip(z(self.rewards), self.states, strict=True)]


def groups(signals=SHARES, rewards=SHARES, states="abc"):
    def played(episodes):
        turns = [each for _, each in episodes]
        return Played(
            [reward for reward, _ in episodes],
            [["", *(state for state, _ in row[1:])] for row in turns],
            [[signal for _, signal in row] for row in turns],
        )

    turns = some(st.tuples(st.sampled_from(states), signals), most=4)
    return some(st.tuples(rewards, turns), 2, 4).map(played)


def z(values):
    mean = sum(values) / len(values)
    std = math.sqrt(sum((x - mean) ** 2 for x in values) / len(values))
    return [(x - mean) / (std + 1e-6) for x in values]


def z_at(rows, keys):
    """Each value's z among those with its key."""
    pairs = list(zip(flat(keys), flat(rows), strict=True))

    def score(key, value):
        peers = [x for other, x in pairs if other == key]
        return z(peers)[peers.index(value)]

    return [[*map(score, names, row)] for names, row in zip(keys, rows, strict=True)]


def paid_at_the_end(group, discount=0.95):
    return [
        [reward * discount ** (len(row) - 1 - t) for t in range(len(row))]
        for reward, row in zip(group.rewards, group.states, strict=True)
    ]


def added(one, other, weight=1):
    return [np.add(x, np.multiply(weight, y)) for x, y in zip(one, other, strict=True)]


def flat(rows):
    return [value for row in rows for value in row]


def logistic(x):
    return 1 / (1 + math.exp(-x))


def assert_close(got, expected, within=1e-7):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=0, atol=within, equal_nan=False)


def assert_rows(got, expected, within=1e-7):
    assert [len(row) for row in got] == [len(row) for row in expected]
    assert_close(flat(got), flat(expected), within)
