import math

import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.turnsight import consensus, turnsight
from harness_jax.settings.credit import TurnsightSettings
from tests.credit.groups import assert_rows, between, flat, for_all, groups, z

DEPTHS = st.tuples(*[between(-1, 1)] * 3)
GROUPS = groups(DEPTHS)


def test_the_majority_s_largest_gap_is_selected():
    assert consensus((0.1, 0.3, -0.9)) == 0.3
    assert consensus((-0.1, -0.3, 0.9)) == -0.3
    assert consensus((0, 0, -0.9)) == 0


@for_all(GROUPS)
def test_it_follows_the_formula_term_by_term(group):
    chosen = []
    for gaps in flat(group.signals):
        sides = [g for g in gaps if g >= 0], [g for g in gaps if g < 0]
        chosen.append(max(max(sides, key=len), key=abs))
    scores = iter(z(chosen))
    expected = [
        [a * (0.5 + 0.5 * (1 + 0.5 * math.tanh(np.sign(a) * next(scores)))) for a in row]
        for row in group.flat_grpo()
    ]
    assert_rows(turnsight(group.rewards, group.signals, TurnsightSettings()), expected)


@for_all(GROUPS)
def test_the_sign_is_kept_zero_stays_zero_and_the_size_moves_by_a_quarter_at_most(group):
    got = turnsight(group.rewards, group.signals, TurnsightSettings())
    for shaped, a in zip(flat(got), flat(group.flat_grpo()), strict=True):
        assert abs(shaped - a) <= 0.25 * abs(a) + 1e-9


@for_all(GROUPS, DEPTHS)
def test_it_is_grpo_without_either_weight_or_with_equal_gaps(group, gaps):
    for settings in (TurnsightSettings(weight=0), TurnsightSettings(bound=0)):
        assert_rows(turnsight(group.rewards, group.signals, settings), group.flat_grpo())
    equal = [[gaps] * len(row) for row in group.signals]
    assert_rows(turnsight(group.rewards, equal, TurnsightSettings()), group.flat_grpo())
