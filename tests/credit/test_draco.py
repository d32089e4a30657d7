import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.draco import Ruling, draco, quality, spread
from tests.credit.groups import ADVANTAGES, assert_close, assert_rows, between, for_all, some, z

LENGTHS = st.lists(st.integers(1, 60), min_size=3, max_size=3)
WEIGHTS = st.lists(between(0.125, 1), min_size=3, max_size=3)
RULINGS = st.builds(Ruling, st.booleans(), st.frozensets(st.integers(0, 2)))
GROUPS = some(st.tuples(st.dictionaries(st.integers(0, 3), RULINGS, min_size=2), LENGTHS), 2, 4)


def passes(*steps):
    return Ruling(True, frozenset(steps))


def fails(*steps):
    return Ruling(False, frozenset(steps))


def outcomes(rulings):
    kept = {name for each in rulings for name in each if not each[name].passed}
    marks = [[1 if each[name].passed else -1 for name in kept & set(each)] for each in rulings]
    return z([np.mean(each or 0) for each in marks])


def test_the_two_short_reference_vectors():
    assert_close(spread(1, [1, 1], [2, 4]), [1.5, 0.75])
    assert_close(spread(1, [0.5, 1], [2, 4]), [1, 1])


def test_the_long_reference_vector():
    q = quality([passes(0, 1, 2, 3, 4, 5), fails(2, 3, 4, 5), fails(3, 5)], 7)
    assert_close(q, [1, 1, 1 / 2, 1 / 3, 1 / 2, 1 / 3, 0.611], 5e-4)
    tokens = [40, 40, 30, 50, 30, 60, 60]
    totals = spread(1, q, tokens) * tokens
    assert_close(totals, [72.47, 72.47, 36.23, 24.16, 36.23, 24.16, 44.29], 5e-3)
    assert_close(totals.sum(), 310)


def test_a_better_episode_s_good_steps_are_credited_and_a_worse_one_s_bad_steps_blamed():
    """No episode fails criterion 3, so it neither counts nor cites."""
    better = {0: passes(0), 1: passes(0), 2: fails(1), 3: passes(1)}
    worse = {0: fails(1), 1: fails(1), 2: passes(0), 3: passes(1)}
    assert_rows(draco([better, worse], [[1, 1]] * 2), [[2, 0], [0, -2]], 1e-4)


def test_it_falls_back_if_rulings_are_unanimous_cite_nothing_or_weigh_nothing():
    rulings = [
        {0: passes(0), 1: passes(0)},
        {0: fails(0), 1: fails(1)},
        {0: passes(), 1: fails()},
        {0: passes(), 1: passes(), 2: fails(0)},
        {},
    ]
    expected = [[a, a] for a in z([1, -1, 0, 1 / 3, 0])]
    assert_rows(draco(rulings, [[1, 9]] * 5), expected)


@for_all(GROUPS)
def test_an_episode_s_total_is_conserved_and_no_step_has_the_opposite_sign(group):
    rulings, tokens = zip(*group, strict=True)
    for got, a, n in zip(draco(rulings, tokens), outcomes(rulings), tokens, strict=True):
        assert_close(got @ n, a * sum(n), 1e-6)
        assert (got * a >= -1e-12).all()


@for_all(WEIGHTS, LENGTHS)
def test_a_step_s_share_does_not_depend_on_its_length(weights, tokens):
    shares = spread(1, weights, tokens) * tokens / sum(tokens)
    assert_close(shares, np.divide(weights, sum(weights)))


@for_all(ADVANTAGES.filter(bool), between(0.125, 1), LENGTHS)
def test_equal_weights_give_equal_totals_which_is_grpo_only_at_equal_lengths(a, weight, tokens):
    got = spread(a, [weight] * 3, tokens)
    assert_close(got * tokens, [a * sum(tokens) / 3] * 3)
    assert np.allclose(got, a) == (len(set(tokens)) == 1)
