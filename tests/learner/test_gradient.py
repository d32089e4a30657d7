"""The learner's gradient against Eq. 2, written out over whole sequences and whole logits.

Gradients are compared, not updates, since Adam would hide a wrong scale.
"""

import math
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness_jax.episode import Turn
from harness_jax.learner.batches import Target, Widths
from harness_jax.learner.update import Learner
from harness_jax.models import lora
from harness_jax.settings import LearnerSettings
from tests import tiny
from tests.models import naive
from tests.models.compilations import compilations
from tests.models.loaded import ADAPTERS, WEIGHTS, llama, random_ids

pytestmark = pytest.mark.slow

TENSORS, TEMPERATURE, LENGTH = ADAPTERS["wide"], 0.6, 384
OTHER = {name: 0.9 * value for name, value in TENSORS.items()}
DEFAULT = LearnerSettings()
PROMPT = random_ids(12)


def group(prompt, lengths, advantages):
    return [
        Target(Turn(prompt, random_ids(length, seed=length)), advantage)
        for length, advantage in zip(lengths, advantages, strict=True)
    ]


UNEVEN = [group(PROMPT, [1, 3, 9, 200], [1.5, -1.0, 0.7, -0.4])]
# All of these fall into one shape, so that the tests on them compile little.
SHORT = [group(PROMPT, [9, 2], [1.0, -1.0]), group(random_ids(1), [3, 16], [-0.5, 2.0])]


def all_logprobs(tensors, ids):
    logprobs = jax.nn.log_softmax(naive.logits(WEIGHTS, tensors, ids) / TEMPERATURE)
    return logprobs[np.arange(LENGTH - 1), ids[1:]]


forwards = jax.jit(all_logprobs)
backwards = jax.jit(jax.grad(lambda tensors, ids, weights: all_logprobs(tensors, ids) @ weights))


def sequence(turn):
    """The ids, and where the response's log-probabilities are."""
    ids = turn.prompt_ids + turn.token_ids
    return naive.padded(ids, LENGTH), slice(len(turn.prompt_ids) - 1, len(ids) - 1)


def naive_logprobs(tensors, turn):
    ids, response = sequence(turn)
    return np.asarray(forwards(tensors, ids))[response]


def naive_gradient(groups, settings, old=TENSORS):
    """The loss and its gradient. The chain rule is split at the log-probabilities."""
    counts = [sum(len(target.turn.token_ids) for target in each) for each in groups]
    total, gradient = 0, jax.tree.map(np.zeros_like, TENSORS)
    for targets, count in zip(groups, counts, strict=True):
        denominator = len(groups) * count if settings.average == "group" else sum(counts)
        for target in targets:
            ids, response = sequence(target.turn)
            fields = np.zeros((3, LENGTH - 1), np.float32)
            for field, value in zip(fields, [1, target.advantage, target.likelihood], strict=True):
                field[response] = value
            logprobs = [forwards(each, ids) for each in (TENSORS, old, OTHER)]
            loss, weights = token_losses(*logprobs, *fields, settings.kl_weight)
            total += loss / denominator
            for name, value in backwards(TENSORS, ids, weights).items():
                gradient[name] += np.asarray(value) / denominator
    return total, gradient


@jax.jit
@jax.value_and_grad
def token_losses(new, old, reference, mask, advantage, likelihood, kl_weight):
    ratio = jnp.exp(new - old)
    surrogate = jnp.minimum(ratio * advantage, jnp.clip(ratio, 0.8, 1.2) * advantage)
    kl = jnp.exp(reference - new) - (reference - new) - 1
    return jnp.sum(mask * (-surrogate + kl_weight * kl - likelihood * new))


def learner_for(settings, model, **options):
    return Learner(model.params, model.mesh, settings, TEMPERATURE, model.adapter(OTHER), **options)


def gradient_of(groups, settings=DEFAULT, model=None, **options):
    model = model or llama()
    learner = learner_for(settings, model, **options)
    adapter, accumulator = model.adapter(TENSORS), None
    for each in groups:  # One at a time, as they arrive in GRPO.
        accumulator = learner.accumulate(adapter, [each], accumulator)
    return *learner.gradient(adapter, accumulator), accumulator.batches


def assert_same(found, expected, tolerance=1e-4):
    (gradient, metrics, _), (loss, tensors) = found, expected
    assert metrics["loss"] == pytest.approx(float(loss), abs=tolerance)
    for name, value in lora.to_host(gradient).items():
        assert np.linalg.norm(value - tensors[name]) < tolerance * np.linalg.norm(tensors[name])


@pytest.mark.parametrize(
    ("mesh", "budget", "micro_batches"),
    [((1, 1), 1024, 1), ((1, 1), 512, 2), ((1, 1), 16, 4), ((2, 2), 512, 1), ((2, 2), 16, 2)],
)
def test_any_split_gives_the_naive_gradient(mesh, budget, micro_batches):
    found = gradient_of(UNEVEN, replace(DEFAULT, micro_batch_tokens=budget), llama(mesh))
    assert len(found[2][0].micro_batches) == micro_batches
    assert_same(found, naive_gradient(UNEVEN, DEFAULT))


@pytest.mark.parametrize("mesh", [(1, 1), (2, 2)])
def test_long_prompts_and_responses_that_keep_no_activations_give_the_naive_gradient(mesh):
    groups = [group(random_ids(300), [60], [1.0])]
    groups += [group(PROMPT, [300], [-1.0])] if mesh == (1, 1) else []
    found = gradient_of(groups, replace(DEFAULT, activation_gib=0), llama(mesh))
    assert_same(found, naive_gradient(groups, DEFAULT))


def test_coarse_widths_give_the_naive_gradient_and_share_programs():
    groups = [group(random_ids(prompt), [5, 9, 12], [-3.0, 1.0, 4.0]) for prompt in (70, 300, 370)]
    settings = replace(DEFAULT, kl_weight=0.1, micro_batch_tokens=32, activation_gib=0)
    with compilations() as names:
        found = gradient_of(groups, settings, llama((2, 1)), widths=Widths(True, 512, 128))
    programs = Counter(names)
    assert programs["jit(read_prompt)"] == 4
    assert programs["jit(micro_batch_gradient)"] == programs["jit(score_responses)"] == 1
    assert_same(found, naive_gradient(groups, settings))


def test_settings_that_the_loss_does_not_read_compile_no_other_gradient():
    gradient_of(SHORT)
    with compilations() as names:
        gradient_of(SHORT, replace(DEFAULT, learning_rate=0.5, passes=3, micro_batch_tokens=64))
    assert names == []


@pytest.mark.parametrize("average", ["group", "token"])
def test_equal_rewards_stay_in_the_denominator_but_cost_nothing(average):
    groups, settings = [*SHORT, group(PROMPT, [5, 7], [0, 0])], replace(DEFAULT, average=average)
    found = gradient_of([*groups, []], settings)
    assert len(found[2]) == 2
    assert_same(found, naive_gradient(groups, settings))


def test_one_group_may_hold_several_prompts_and_an_advantage_for_each_token():
    groups = [SHORT[1] + group(PROMPT, [4, 3], [np.array([1, 0, -2, 0.5]), 0])]
    assert_same(gradient_of(groups), naive_gradient(groups, DEFAULT))


def test_the_kl_term_pulls_even_on_equal_rewards():
    groups, settings = [*SHORT, group(PROMPT, [5, 7], [0, 0])], replace(DEFAULT, kl_weight=3.0)
    found = gradient_of(groups, settings)
    assert_same(found, naive_gradient(groups, settings))
    turns = [target.turn for targets in groups for target in targets]
    d = np.concatenate([naive_logprobs(OTHER, x) - naive_logprobs(TENSORS, x) for x in turns])
    assert found[1]["kl"] == pytest.approx(np.mean(np.exp(d) - d - 1), rel=1e-3)


def test_equal_responses_are_computed_once_and_all_count():
    targets = group(PROMPT, [9, 9, 9, 2, 2, 9], [1.0, 1.0, 1.0, -1.0, -1.0, 0.5])
    groups = [[replace(x, likelihood=0.3) for x in targets]]
    settings = replace(DEFAULT, kl_weight=3.0)
    found = gradient_of(groups, settings)
    assert_same(found, naive_gradient(groups, settings))
    (batch,) = found[2][0].micro_batches
    assert batch.mask.sum() == 9 + 9 + 2 and found[1]["tokens"] == 4 * 9 + 2 * 2


def test_sft_is_the_negative_log_likelihood():
    groups = [[Target(target.turn, likelihood=1.0) for target in each] for each in SHORT]
    assert_same(gradient_of(groups), naive_gradient(groups, DEFAULT))


@pytest.mark.parametrize("pad", [0, tiny.IM_END])
def test_a_pad_id_counts_in_mid_prompt_and_as_the_stop_token(pad):
    prompt = (5, pad, pad, 6, pad, pad)
    groups = [[Target(Turn(prompt, (7, pad, 8, pad)), 1.0), Target(Turn(prompt, (pad,)), -1.0)]]
    found = gradient_of(groups)
    assert found[1]["tokens"] == 5
    assert_same(found, naive_gradient(groups, DEFAULT))


def test_a_later_pass_clips_against_the_adapter_that_sampled():
    learner, old = learner_for(DEFAULT, llama()), OTHER
    sampler, later = llama().adapter(old), llama().adapter(TENSORS)
    accumulator = learner.accumulate(sampler, SHORT)
    _, first = learner.gradient(sampler, accumulator)
    for _ in range(2):
        accumulator = learner.recompute(later, accumulator)
        found = *learner.gradient(later, accumulator), accumulator.batches
        assert_same(found, naive_gradient(SHORT, DEFAULT, old))
    clipped = []
    for target in (target for targets in SHORT for target in targets):
        ratio = np.exp(naive_logprobs(TENSORS, target.turn) - naive_logprobs(old, target.turn))
        clipped.extend(ratio > 1.2 if target.advantage > 0 else ratio < 0.8)
    assert 0 == first["clip_share"] < found[1]["clip_share"] == pytest.approx(np.mean(clipped))


def test_the_importance_weight_is_capped_token_by_token():
    turn, gaps = SHORT[0][0].turn, np.array([-1, 0, 0.5, 2, 0, 0, 0, 0, 0])
    sampled = replace(turn, logprobs=tuple(naive_logprobs(TENSORS, turn) - gaps))
    found = gradient_of([[Target(sampled, 1.0)]], replace(DEFAULT, importance_cap=3.0))
    weights = np.array([1 / math.e, 1, math.e**0.5, 3, 1, 1, 1, 1, 1])
    assert_same(found, naive_gradient([[Target(turn, weights)]], DEFAULT))
    assert found[1]["logprob_gap"] == pytest.approx(3.5 / 9, abs=1e-4)


def test_entropy_is_the_mean_over_the_responses_at_the_sampling_temperature():
    entropies = []
    for target in SHORT[0]:
        ids, response = sequence(target.turn)
        logprobs = np.asarray(naive.distributions(WEIGHTS, TENSORS, ids[:128], TEMPERATURE))
        entropies.extend(-(np.exp(logprobs) * logprobs).sum(axis=1)[response])
    assert gradient_of(SHORT[:1])[1]["entropy"] == pytest.approx(np.mean(entropies), abs=1e-4)


def test_bfloat16_weights_give_nearly_the_float32_gradient():
    found = gradient_of(SHORT, model=llama(dtype="bfloat16"))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(found[0])} == {"float32"}
    assert_same(found, naive_gradient(SHORT, DEFAULT), tolerance=0.15)
