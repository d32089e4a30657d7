import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.pcsd import pcsd, persistence
from harness_jax.settings.credit import PcsdSettings
from tests.credit.groups import assert_close, between, for_all, logistic, some

BARE = PcsdSettings(weight=1)
GAPS = some(between(-1.5, 1.5), most=14)
VECTOR = [0.8, 0.7, 0.6, -0.2, 0.9]


def test_the_reference_vector():
    weights = np.array([0.9453, 0.9533, 0.9348, 0.5918, 0.9890])
    assert_close(pcsd(VECTOR, BARE), weights, 5e-5)
    assert_close(pcsd(VECTOR, PcsdSettings()), 0.01 * weights, 5e-7)


def test_the_reported_means_over_a_window_of_three():
    w = pcsd(VECTOR, PcsdSettings(1, short_window=3, long_window=3, trend=0, sharpness=1))
    assert_close(np.log(w / (1 - w))[[0, 2]], [0.715, 0.416], 5e-4)


@for_all(GAPS)
def test_it_follows_the_formula_term_by_term(gaps):
    expected = []
    for i in range(len(gaps)):
        window = gaps[i : i + 8]
        long = np.average(window, weights=[0.8**j for j in range(len(window))])
        rho = min(max((np.var(window) - 0.05) / 0.45, 0), 1)
        slope = np.polyfit(range(len(window)), window, 1)[0] if len(window) > 1 else 0
        eta = max(1 - 0.3 * max(0, -slope / (np.abs(gaps).mean() + 1e-8)), 0)
        expected.append(logistic(5 * ((1 - rho) * gaps[i] + rho * long)) * eta)
    assert_close(pcsd(gaps, BARE), expected, 1e-6)


@for_all(some(between(-1000, 1000), most=14))
def test_a_weight_lies_between_zero_and_one(gaps):
    assert all(0 <= w <= 1 for w in pcsd(gaps, BARE))


@for_all(GAPS)
def test_without_its_weight_nothing_is_added_to_grpo_s_loss(gaps):
    assert not pcsd(gaps, PcsdSettings(weight=0)).any()


@for_all(between(-2, 2), st.integers(1, 12))
def test_a_constant_gap_gives_its_sigmoid(gap, tokens):
    assert_close(pcsd([gap] * tokens, BARE), [logistic(5 * gap)] * tokens)


@for_all(GAPS)
def test_a_gap_that_never_falls_is_not_damped(gaps):
    assert_close(persistence(np.sort(gaps), BARE), [1] * len(gaps))
