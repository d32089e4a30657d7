import math
from dataclasses import replace

import jax
import numpy as np
import pytest

from harness_jax.chat import Sampling
from harness_jax.episode import Turn
from harness_jax.learner import group_advantages
from harness_jax.learner.batches import MicroBatch, Target, bucket
from harness_jax.learner.gradient import LossSettings, micro_batch_loss
from harness_jax.learner.update import Learner, TrainState, learning_rate
from harness_jax.models import lora
from harness_jax.sampler.scheduler import GenerationRequest
from harness_jax.settings import LearnerSettings
from tests.models.compilations import compilations
from tests.models.loaded import ADAPTERS, llama, random_ids

pytestmark = pytest.mark.slow

PROMPT, DEFAULT = random_ids(12), LearnerSettings()
PAIR = [Target(Turn(PROMPT, (1, 2, 3)), 1.0), Target(Turn(PROMPT, (4, 5)), -1.0)]


def start(model, settings=DEFAULT, tensors=ADAPTERS["wide"]):
    return Learner(model.params, model.mesh, settings, 0.6), TrainState.start(
        model.adapter(tensors)
    )


def sample(engine, step=0, **options):
    samplings = (Sampling(0.6, 12, key=8 * step + index, **options) for index in range(8))
    sequences = engine.generate(
        GenerationRequest(PROMPT, sampling, "wide") for sampling in samplings
    )
    return [Turn(PROMPT, tuple(each.drawn), tuple(each.logprobs)) for each in sequences]


def targets(turns, rewards):
    (advantages,) = group_advantages(np.array([rewards])).tolist()
    return [Target(turn, advantage) for turn, advantage in zip(turns, advantages, strict=True)]


def flat(adapter):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(adapter)])


def grpo(model, engine, learner, state, steps, sign=1):
    """Rewards the share of tokens below 132, which is half the vocabulary."""
    history = []
    for step in steps:
        engine.set_adapter("wide", state.adapter)
        turns = sample(engine, step)
        rewards = [np.mean(np.less(turn.token_ids, 132)) for turn in turns]
        group = [replace(x, advantage=sign * x.advantage) for x in targets(turns, rewards)]
        state, metrics = learner.update(state, [group], 0.02)
        assert metrics["logprob_gap"] < 1e-4
        history.append(np.mean(rewards))
    return state, history


@pytest.mark.parametrize("sign", [1, -1])
def test_grpo_moves_the_reward_the_way_that_the_advantages_point(sign):
    model = llama()
    learner, state = start(model, tensors=lora.fresh_tensors(model.params.config, rank=4, seed=0))
    _, rewards = grpo(model, model.engine(), learner, state, range(25), sign)
    assert sign * (np.mean(rewards[-5:]) - np.mean(rewards[:3])) > 0.25


@pytest.mark.parametrize("mesh", [(1, 1), (2, 2)])
def test_nothing_compiles_after_the_first_update(mesh):
    model = llama(mesh)
    engine, (learner, state) = model.engine(), start(model)
    layout = [leaf.sharding for leaf in jax.tree.leaves(state.adapter)]
    state, _ = grpo(model, engine, learner, state, [0])
    with compilations() as compiled:
        state, _ = grpo(model, engine, learner, state, [1, 2])
    assert compiled == []
    for part in state.adapter, state.mu, state.nu:
        for leaf, sharding in zip(jax.tree.leaves(part), layout, strict=True):
            assert leaf.sharding.is_equivalent_to(sharding, leaf.ndim)


@pytest.mark.parametrize("options", [{}, {"top_p": 0.8}, {"top_k": 5}])
def test_the_sampler_records_the_distribution_that_the_learner_scores(options):
    for turn in sample(llama().engine(), **options):
        scored = llama().score(PROMPT, turn.token_ids, ADAPTERS["wide"], temperature=0.6)
        np.testing.assert_allclose(turn.logprobs, scored, atol=1e-4)


def test_a_long_sample_with_a_small_gap_on_every_token_keeps_its_gradient():
    ones, logprobs = np.ones((1, 4000), np.float32), np.full((1, 4000), -2, np.float32)
    batch = MicroBatch(ones, ones, ones > 0, ones, 0 * ones, logprobs - 0.012, share=1.0)
    settings = LossSettings.of(replace(DEFAULT, importance_cap=3.0))
    gradient = jax.jit(jax.grad(lambda x: micro_batch_loss(x, batch, settings)[0]))(logprobs)
    np.testing.assert_allclose(gradient, -math.exp(0.012) / 4000, rtol=1e-4)


def test_missing_rewards_give_a_finite_update():
    (learner, state), turns = start(llama()), sample(llama().engine())
    groups = [targets(turns, [1, np.nan, 0, 0] * 2), targets(turns, [np.nan] * 8)]
    state, metrics = learner.update(state, groups, 0.01)
    assert np.isfinite(flat(state)).all()
    assert metrics["grad_norm"] > 0


def test_a_batch_with_nothing_to_learn_leaves_the_adapter_alone():
    learner, state = start(llama())
    assert learner.update(state, [[], [Target(Turn(PROMPT, ()), 1.0)]], 0.01) == (state, {})
    after, metrics = learner.update(state, [targets(sample(llama().engine()), [0.7] * 8)], 0.01)
    np.testing.assert_array_equal(flat(after.adapter), flat(state.adapter))
    assert metrics["grad_norm"] == 0 < metrics["entropy"]


def test_a_gradient_that_is_not_finite_is_never_applied():
    learner, state = start(llama())
    with pytest.raises(FloatingPointError):
        learner.update(state, [[replace(target, advantage=np.nan) for target in PAIR]], 0.01)


def test_updates_are_adam_on_the_clipped_gradient():
    learner, state = start(llama())
    expected, mu, nu = flat(state.adapter), 0, 0
    for step, scale in (1, 100), (2, 0.01):
        groups = [[replace(target, advantage=scale * target.advantage) for target in PAIR]]
        gradient = flat(
            learner.gradient(state.adapter, learner.accumulate(state.adapter, groups))[0]
        )
        norm = np.linalg.norm(gradient)
        assert (norm > 1) == (step == 1)
        gradient /= max(norm, 1)
        mu, nu = 0.9 * mu + 0.1 * gradient, 0.999 * nu + 0.001 * gradient**2
        expected -= 0.01 * mu / (1 - 0.9**step) / (np.sqrt(nu / (1 - 0.999**step)) + 1e-8)
        state, metrics = learner.update(state, groups, 0.01)
        assert metrics["grad_norm"] == pytest.approx(norm, rel=1e-4)
        np.testing.assert_allclose(flat(state.adapter), expected, atol=1e-5)


def test_a_second_pass_takes_a_second_step_and_clips():
    learner, state = start(llama(), replace(DEFAULT, passes=2))
    sampled = [
        replace(x, turn=replace(x.turn, logprobs=(-1.0,) * len(x.turn.token_ids))) for x in PAIR
    ]
    state, metrics = learner.update(state, [sampled], 0.02)
    assert state.count == 2
    assert metrics["clip_share"] == 0.5  # None in the first pass, and all in the second.


def test_a_teachers_text_has_no_metrics_about_sampling():
    learner, state = start(llama())
    _, metrics = learner.update(state, [[Target(PAIR[0].turn, likelihood=1.0)]], 0.01)
    assert set(metrics) == {"loss", "tokens", "entropy", "grad_norm"}


def test_the_validation_loss_is_the_mean_over_all_tokens_whatever_their_groups():
    learner, state = start(llama())
    turns = [target.turn for target in PAIR] + [Turn(random_ids(9, seed=1), (7,))]
    targets = [Target(turn, likelihood=1.0) for turn in turns]
    scores = [
        llama().score(turn.prompt_ids, turn.token_ids, ADAPTERS["wide"], temperature=0.6)
        for turn in turns
    ]
    found = learner.mean_nll(state.adapter, [targets[:2], targets[2:]])
    assert found == pytest.approx(-np.concatenate(scores).mean(), abs=1e-4)
    assert math.isnan(learner.mean_nll(state.adapter, []))


def test_the_rate_warms_up_and_then_decays_without_reaching_zero():
    settings = LearnerSettings(learning_rate=2.0, warmup=0.4)
    assert [learning_rate(settings, step, 5) for step in range(5)] == [1, 2, 2, 2, 2]
    cosine = [learning_rate(replace(settings, schedule="cosine"), step, 5) for step in range(5)]
    assert cosine == pytest.approx([1, 2, 2, 1.5, 0.5])


def test_lengths_fall_into_few_buckets():
    assert all(length <= bucket(length) <= max(16, 1.5 * length) for length in range(5000))
    assert sorted(set(map(bucket, range(257)))) == [16, 24, 32, 48, 64, 96, 128, 192, 256]


def test_two_steps_are_adamws_by_hand():
    settings = replace(DEFAULT, beta1=0.8, beta2=0.98, weight_decay=0.1)
    learner, state = start(llama())
    weights, mu, nu = flat(state.adapter), 0, 0
    for count in 1, 2:
        accumulator = learner.accumulate(state.adapter, [PAIR])
        gradient = flat(learner.gradient(state.adapter, accumulator)[0])
        gradient /= max(np.linalg.norm(gradient), 1)
        mu, nu = 0.8 * mu + 0.2 * gradient, 0.98 * nu + 0.02 * gradient**2
        direction = mu / (1 - 0.8**count) / (np.sqrt(nu / (1 - 0.98**count)) + 1e-8)
        weights = weights - 0.01 * (direction + 0.1 * weights)
        state, _ = replace(learner, settings=settings).step(state, accumulator, 0.01)
    np.testing.assert_allclose(flat(state.adapter), weights, atol=1e-6)
