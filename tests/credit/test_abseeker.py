import numpy as np
import pytest
from hypothesis import strategies as st

from harness_jax.credit.abseeker import abseeker, abseeker_released, sft_weights, step_score
from tests.credit.groups import SHARES, assert_close, assert_rows, between, for_all, groups, z_at

EVENTS = ("found", "ruled_out", "dismissed", "ignored", "right_answer", "wrong_answer")
SCORES = between(0, 2)


@pytest.mark.parametrize(
    ("events", "score"),
    [
        ({}, 1),
        ({"found": 1}, 1.8),
        ({"found": 2}, 2),
        ({"dismissed": 1}, 0.2),
        ({"wrong_answer": 1}, 0),
        ({"right_answer": 1}, 2),
        ({"ruled_out": 1}, 1.4),
        ({"ignored": 1}, 0.8),
        ({"found": 2, "dismissed": 1}, 1.8),
    ],
)
def test_the_reference_values(events, score):
    assert step_score(events) == pytest.approx(score)


@for_all(st.dictionaries(st.sampled_from(EVENTS), st.integers(0, 5)))
def test_a_score_lies_between_zero_and_two(events):
    assert 0 <= step_score(events) <= 2


def test_the_weight_is_one_at_one():
    assert_close(sft_weights([0, 1, 2]), [0.2384, 1, 1.7616], 5e-5)


@for_all(SHARES, SCORES)
def test_the_weight_rises_and_is_symmetric_about_one(x, score):
    assert_close(sft_weights([1 + x, 1 - x]).sum(), 2)
    assert np.diff(sft_weights([score, score + 0.01])) > 0


@for_all(groups(SCORES), SHARES)
def test_an_advantage_is_its_own_z_plus_the_next_one_discounted(group, gamma):
    own = z_at(group.signals, [[0] * len(row) for row in group.signals])
    assert_rows(abseeker(group.signals, 0), own)
    for got, scores in zip(abseeker(group.signals, gamma), own, strict=True):
        assert_close(got, scores + gamma * np.append(got[1:], 0))


@for_all(groups(), SCORES)
def test_equal_scores_give_no_advantage(group, score):
    got = abseeker([[score] * len(row) for row in group.states], 0.25)
    assert not np.concatenate(got).any()


@for_all(SHARES, between(0, 1.875), st.integers(1, 4))
def test_no_discount_reduces_it_to_grpo(gamma, score, turns):
    """GRPO gives two episodes of equal rewards nothing."""
    scores = [[2] * turns, [score] * turns]
    for better, worse in abseeker(scores, gamma), abseeker_released([1, 1], scores, gamma):
        assert better[0] > 0 > worse[0]


def test_a_score_of_zero_is_a_step_like_any_other():
    assert_rows(abseeker([[0, 2], [0, 2]], 0.25), [[-0.75, 1]] * 2, 1e-5)


def test_the_released_form_scales_steps_to_the_size_of_the_outcomes():
    """z is (1.22, 0, -1.22), whose mean size is 0.82, so s z is (1.5, 0, -1.5)."""
    got = abseeker_released([1, 0], [[2, 1], [0]], 0.25)
    assert_rows(got, [[1.5 + 1 / 16, 0.25, 1], [-1.5 - 0.25, -1]], 1e-5)


def test_the_released_scale_has_a_floor_and_a_ceiling():
    assert_rows(abseeker_released([0, 0], [[2], [0]], 0), [[0.3, 0], [-0.3, 0]], 1e-5)
    rare = abseeker_released([1, 0], [[2] + [1] * 400, [0] + [1] * 398], 0)  # z is 20, s 20.
    assert rare[0][0] == pytest.approx(10 * 20, rel=1e-4)


def test_the_released_form_of_single_steps_is_the_outcome():
    assert_rows(abseeker_released([1, 0], [[], []], 0.25), [[1], [-1]], 1e-5)
