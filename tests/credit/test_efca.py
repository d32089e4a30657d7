import numpy as np
import pytest
from hypothesis import strategies as st

from harness_jax.credit.base import CreditContext
from harness_jax.credit.efca import efca, feedback, weights
from harness_jax.credit.gigpo import gigpo
from harness_jax.errors import InputError
from harness_jax.settings.credit import EfcaSettings, GigpoSettings
from tests.credit.groups import (
    added,
    assert_close,
    assert_rows,
    between,
    for_all,
    groups,
    paid_at_the_end,
    some,
    z,
    z_at,
)
from tests.credit.scripted import OFFERS, advantages, credits, episode

DEFAULTS, BASE = EfcaSettings(), GigpoSettings()
SIGNS = st.sampled_from([-1, 0, 1])


def test_weights_by_hand():
    """History counts from the fifth turn: all negative, then none positive, then one positive."""
    got = weights([-1, -1, -1, -1, -1, 0, -1, 1, 0], DEFAULTS)
    assert_close(got, [0.8, 0.8, 0.8, 0.8, 0.6, 0.94, 0.74, 1.2, 1])
    assert list(weights([-1], EfcaSettings(weight=3))) == [0]


@for_all(groups(SIGNS))
def test_the_weighted_returns_are_compared_at_each_anchor(group):
    returns = [
        (1 + 0.2 * np.array(signs)) * g  # No episode here is long enough to have a history.
        for signs, g in zip(group.signals, paid_at_the_end(group), strict=True)
    ]
    got = efca(group.rewards, group.states, group.signals, DEFAULTS, BASE)
    assert_rows(got, added(group.flat_grpo(), z_at(returns, group.states)))


@for_all(groups(SIGNS))
def test_without_its_weight_it_is_gigpo(group):
    got = efca(group.rewards, group.states, group.signals, EfcaSettings(0, window=2), BASE)
    assert_rows(got, gigpo(group.rewards, group.states, BASE))


@for_all(some(SIGNS, most=12), some(SIGNS))
def test_a_weight_is_bounded_and_depends_on_the_past_alone(past, future):
    got = weights(past + future, DEFAULTS)
    assert 0.6 - 1e-12 <= got.min() <= got.max() <= 1.2
    assert_close(got[: len(past)], weights(past, DEFAULTS))


@for_all(groups(SIGNS, st.sampled_from([0, 1])))
def test_the_feedback_of_a_failed_episode_changes_nothing(group):
    pairs = zip(group.rewards, group.signals, strict=True)
    muted = [row if reward else [0] * len(row) for reward, row in pairs]
    got = efca(group.rewards, group.states, group.signals, DEFAULTS, BASE)
    assert_rows(got, efca(group.rewards, group.states, muted, DEFAULTS, BASE))


@for_all(groups(SIGNS), between(-2, -0.125))
def test_a_negative_return_is_refused(group, reward):
    with pytest.raises(ValueError, match=f"reward is {reward:g}"):
        efca([reward, *group.rewards[1:]], group.states, group.signals, DEFAULTS, BASE)


def test_patterns_give_a_sign_and_negative_ones_win():
    texts = ["You are higher.", "You are lower.", "higher, then lower", "Higher", ""]
    assert [feedback(text, OFFERS) for text in texts] == [1, -1, -1, 0, 0]


def test_efca_tells_equal_returns_apart_by_what_was_observed():
    group = [episode(1, "a>higher"), episode(1, "a>lower"), episode(1, "a>so")]
    assert_close([a for (a,) in advantages("efca", group, CreditContext(OFFERS))], z([1.2, 0.8, 1]))


def test_efca_names_a_negative_reward():
    with pytest.raises(InputError, match=r"at least 0.* climb.* -1"):
        credits("efca", [episode(1, "a"), episode(-1, "a")], CreditContext(OFFERS))
