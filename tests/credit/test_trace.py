import math

import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.trace import progress, trace
from harness_jax.settings.credit import TraceSettings
from tests.credit.groups import ADVANTAGES, SHARES, assert_close, between, for_all, some

LEVELS = some(between(-6, 0), 2, 8)


def test_the_reference_vector():
    levels = [-3, -2, -2, -0.5, -0.4]
    assert_close(progress(levels, 0.1), [0.3895, 0, 1.2528, 0.1823], 5e-5)
    assert_close(trace(1, levels, TraceSettings()), [1.0976, 1.2965, 1.4114, 1.3565], 5e-5)


@for_all(ADVANTAGES, LEVELS, st.integers(1, 9), SHARES, between(0, 2))
def test_it_follows_the_formula_term_by_term(a, levels, window, gamma, outcome):
    d, turns, expected = [0.1 - level for level in levels], len(levels) - 1, []
    for k in range(turns):
        ahead = range(k, min(k + window - 1, turns - 1) + 1)
        c = sum(gamma ** (u - k) * math.log(d[u] / d[u + 1]) for u in ahead)
        c /= sum(gamma ** (u - k) for u in ahead)
        last = (ahead[-1] == turns - 1) * 2 * gamma ** (turns - k) * a
        expected.append(outcome * a + 0.2 * (c + last))
    assert_close(trace(a, levels, TraceSettings(window, gamma, outcome_weight=outcome)), expected)


@for_all(LEVELS)
def test_the_deltas_add_up_to_each_value_from_zero(levels):
    values = [math.log((0.1 - levels[0]) / (0.1 - level)) for level in levels]
    assert_close([0, *np.cumsum(progress(levels, 0.1))], values)


@for_all(LEVELS)
def test_a_turn_that_leaves_the_level_unchanged_has_no_delta(levels):
    assert not progress(np.repeat(levels, 2), 0.1)[::2].any()


@for_all(LEVELS)
def test_a_window_of_one_pays_each_turn_its_own_delta(levels):
    assert_close(trace(0, levels, TraceSettings(window=1, weight=1)), progress(levels, 0.1))


@for_all(ADVANTAGES, LEVELS)
def test_it_is_grpo_without_its_weight_or_without_a_window(a, levels):
    for settings in (TraceSettings(weight=0), TraceSettings(window=0)):
        assert_close(trace(a, levels, settings), [a] * (len(levels) - 1))
