"""The kernels, jitted and not, against numbers worked out from the formulas."""

import chex
import jax
import numpy as np
import pytest

from harness_jax.learner import clipped_objective, group_advantages
from harness_jax.learner.objective import kl_penalty, sft_loss

variants = chex.variants(with_jit=True, without_jit=True)

RATIOS = np.array([[[1.5, 0.5, 1.1], [1.5, 0.5, 0.9]], [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]])
OLD = np.full((2, 2, 3), -2.0)
NEW = OLD + np.log(RATIOS)
ADVANTAGES = np.array([[2.0, -1.0], [3.0, 5.0]])
MASK = np.array([[[1, 1, 1], [1, 1, 0]], [[1, 0, 0], [0, 0, 0]]], bool)
# The first group: (2 * (1.2 + 0.5 + 1.1) - (1.5 + 0.8)) / 5 = 0.66. The second: 3 / 1.
OBJECTIVE = (0.66 + 3) / 2
GRADIENT = [[[0, 0.1, 0.22], [-0.15, 0, 0]], [[1.5, 0, 0], [0, 0, 0]]]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, equal_nan=False)


class TestAdvantages(chex.TestCase):
    @variants
    def test_each_group_is_standardised_alone(self):
        rewards = np.array([[1, 0, 0, 1], [10, 20, 30, 40]])
        expected = [[1, -1, -1, 1], [-1.341641, -0.447214, 0.447214, 1.341641]]
        assert_close(self.variant(group_advantages)(rewards), expected)

    @variants
    def test_a_missing_reward_is_left_out_and_gets_zero(self):
        rewards = np.array([[1, np.nan, 0, 0], [np.nan] * 4, [np.nan, 5, np.nan, np.nan]])
        expected = [[1.414214, 0, -0.707107, -0.707107], [0] * 4, [0] * 4]
        assert_close(self.variant(group_advantages)(rewards), expected)

    @variants
    def test_equal_rewards_give_exactly_zero(self):
        for size in 7, 8:
            rewards = np.tile(np.float32([[0.7], [0.1], [-1234.567]]), size)
            assert not self.variant(group_advantages)(rewards).any()


class TestClippedObjective(chex.TestCase):
    @variants
    def test_clipping_is_pessimistic_and_each_group_has_its_own_token_count(self):
        assert_close(self.variant(clipped_objective)(NEW, OLD, ADVANTAGES, MASK), OBJECTIVE)

    @variants
    def test_a_wide_range_clips_nothing(self):
        found = self.variant(clipped_objective)(NEW, OLD, ADVANTAGES, MASK, 0.6)
        assert_close(found, ((2 * 3.1 - 2) / 5 + 3) / 2)

    @variants
    def test_only_unclipped_logprobs_get_a_gradient(self):
        gradient = self.variant(jax.grad(clipped_objective, (0, 1, 2)))
        new, old, advantages = gradient(NEW, OLD, ADVANTAGES, MASK)
        assert_close(new, GRADIENT)
        assert not old.any() and not advantages.any()

    @variants
    def test_advantages_may_differ_by_token(self):
        advantages = np.arange(12.0).reshape(2, 2, 3)
        found = self.variant(clipped_objective)(OLD, OLD, advantages, MASK.astype(float))
        assert_close(found, ((0 + 1 + 2 + 3 + 4) / 5 + 6) / 2)

    @variants
    def test_a_group_without_tokens_is_not_counted(self):
        objective = self.variant(clipped_objective)
        assert_close(objective(NEW, OLD, ADVANTAGES, MASK & [[[True]], [[False]]]), 0.66)
        assert objective(NEW, OLD, ADVANTAGES, MASK & False) == 0

    @variants
    def test_a_ratio_that_overflows_is_harmless_without_an_advantage(self):
        assert self.variant(clipped_objective)(OLD + 100, OLD, 0 * ADVANTAGES, MASK) == 0

    @variants
    def test_padding_may_hold_anything(self):
        both = self.variant(jax.value_and_grad(clipped_objective))
        for junk in np.nan, np.inf, -np.inf:
            new, old, advantages = (
                np.where(MASK, each, junk) for each in (NEW, OLD, ADVANTAGES[..., None])
            )
            value, gradient = both(new, old, advantages, MASK)
            assert_close(value, OBJECTIVE)
            assert_close(gradient, GRADIENT)

    @variants
    def test_shapes_that_would_only_broadcast_are_refused(self):
        with pytest.raises(AssertionError):
            self.variant(clipped_objective)(NEW, OLD, ADVANTAGES[0], MASK)
        with pytest.raises(AssertionError):
            self.variant(clipped_objective)(NEW, OLD[:1], ADVANTAGES, MASK)


class TestOtherLosses(chex.TestCase):
    @variants
    def test_kl_is_the_ratio_less_its_log_less_one(self):
        logprobs, reference = np.log([[[0.25, 0.5, 1]]]), np.log([[[0.5, 0.5, 0.1]]])
        found = self.variant(kl_penalty)(logprobs, reference, np.array([[[True, True, False]]]))
        assert_close(found, (2 - 0.693147 - 1 + 0) / 2)

    @variants
    def test_sft_is_the_weighted_mean_surprise(self):
        logprobs, weights = np.array([[[-1.0, -3, -9]]]), np.array([[[1.0, 0.5, 1]]])
        found = self.variant(sft_loss)(logprobs, weights, np.array([[[True, True, False]]]))
        assert_close(found, 1.25)
