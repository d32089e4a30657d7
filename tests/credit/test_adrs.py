import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.adrs import (
    adrs,
    calibrated,
    contrast,
    teacher_rewards,
    token_gates,
    turn_gates,
)
from harness_jax.settings.credit import AdrsSettings
from tests.credit.groups import SHARES, assert_close, assert_rows, between, for_all, logistic, some

DEFAULTS = AdrsSettings()
TURN = some(between(-6, 0)).map(np.array)
TURNS = some(TURN)
TWO = [np.array([-1.0, -3]), np.array([-5.0, -3, -5, -3])]  # Their means are -2 and -4.


def bonus(turns, gate, settings):
    return adrs(teacher_rewards(turns, [gate] * len(turns), settings), settings)


def test_by_hand():
    """a = sigmoid(+1) and sigmoid(-1), so d = 0.7311 - 0.2689. Every q is +1 or -1."""
    gates = turn_gates(TWO, [1, 0], ["", ""], DEFAULTS)
    assert_close(gates, [logistic(2 * 0.4621)] * 2, 1e-4)
    signs = [np.array([1, -1]), np.array([-1, 1, -1, 1])]
    paid = teacher_rewards(TWO, gates, DEFAULTS)
    assert_rows(paid, [0.02 * 0.7159 * q for q in signs], 1e-5)
    assert_rows(adrs(paid, DEFAULTS), [0.02 * q for q in signs], 1e-5)


def test_anchors_have_gates_of_their_own_and_confidence_is_centred_on_tokens():
    turns = [*TWO, np.array([-1.0, -1])]  # The mean token has -2.75.
    high, low = logistic(0.75 / 2), logistic(-1.25 / 2)
    d = high / (high + low) - (1 - high) / (2 - high - low)
    got = turn_gates(turns, [1, 0, 1], "aab", AdrsSettings("anchor", temperature=2))
    assert_close(got, [logistic(2 * d), logistic(2 * d), 0.5])


def test_a_token_s_gate_is_its_gap_in_standard_deviations():
    got = token_gates([np.array([3.0]), np.array([-1.0])], DEFAULTS)
    assert_rows(got, [[logistic(3)], [logistic(-1)]])


@for_all(TURNS, SHARES, st.booleans())
def test_without_its_weight_it_is_grpo(turns, gate, whiten):
    assert not np.concatenate(bonus(turns, gate, AdrsSettings(weight=0, whiten=whiten))).any()


@for_all(TURN, between(-9, 9))
def test_a_turn_s_q_adds_up_to_zero_and_ignores_a_constant(turn, constant):
    assert_close(calibrated(turn).sum(), 0)
    assert_close(calibrated(turn + constant), calibrated(turn))


@for_all(TURNS, SHARES)
def test_teacher_rewards_leave_an_episode_s_total_as_it_was(turns, gate):
    assert_close(np.concatenate(teacher_rewards(turns, [gate] * len(turns), DEFAULTS)).sum(), 0)


@for_all(TURNS, st.floats(-5, 5))
def test_equal_rewards_or_a_single_unit_give_a_gate_of_one_half(turns, reward):
    n = len(turns)
    assert list(turn_gates(turns, [reward] * n, [""] * n, DEFAULTS)) == [0.5] * n
    assert list(turn_gates(turns, range(n), range(n), DEFAULTS)) == [0.5] * n


@for_all(some(st.tuples(SHARES, SHARES), 2))
def test_the_contrast_has_the_sign_of_the_covariance(units):
    trust, returns = np.transpose(units)
    scaled_covariance = len(units) * trust @ returns - trust.sum() * returns.sum()
    assert np.sign(round(contrast(trust, returns), 9)) == np.sign(scaled_covariance)


@for_all(TURNS, between(0, 3), SHARES, st.booleans())
def test_no_advantage_moves_by_more_than_the_bound(turns, weight, bound, whiten):
    settings = AdrsSettings(weight=weight, bound=bound, whiten=whiten)
    assert np.abs(np.concatenate(bonus(turns, 0.9, settings))).max() <= bound


@for_all(TURNS)
def test_whitening_cancels_a_shared_gate_and_our_variant_does_not(turns):
    assert_rows(bonus(turns, 0.4, DEFAULTS), bonus(turns, 0.8, DEFAULTS), 1e-4)
    got = bonus(turns, 0.4, AdrsSettings(whiten=False))
    assert_rows(got, [0.02 * 0.4 * (x - x.mean()) / (x.std() + 1e-8) for x in turns])


def test_a_gate_acts_through_whitening_only_if_it_is_tiny():
    assert_close(bonus(TWO, 1e-4 / 0.02, DEFAULTS)[0][0], 0.02 / 2**0.5)
