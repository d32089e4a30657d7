"""The claims that are about the learner's own functions."""

import jax
import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.grpo import grpo
from harness_jax.credit.pcsd import pcsd
from harness_jax.learner.objective import group_advantages, sft_loss
from harness_jax.settings.credit import PcsdSettings
from tests.credit.groups import SHARES, assert_close, between, for_all

LOGPROBS = st.lists(between(-3, 0), min_size=4, max_size=4).map(np.array)
advantages, gradient = jax.jit(group_advantages), jax.jit(jax.grad(sft_loss))


@for_all(st.lists(SHARES, min_size=4, max_size=4))
def test_grpo_is_the_learner_s_own_advantage(rewards):
    assert_close(grpo(rewards), advantages(np.array([rewards]))[0], 1e-5)


@for_all(LOGPROBS, LOGPROBS)
def test_pcsd_s_gradient_is_that_of_a_weighted_likelihood_whatever_the_padding(teacher, student):
    weights = pcsd(teacher - student, PcsdSettings())

    def loss(logprobs):
        return (weights * (teacher - logprobs)).mean()

    slopes = [loss(student + nudge) - loss(student) for nudge in np.eye(4)]  # It is linear.
    padded = [np.append(row, 7)[None, None] for row in (student, weights)]
    got = gradient(*padded, np.array([[[True] * 4 + [False]]]))
    assert_close(got[0, 0], [*slopes, 0])
