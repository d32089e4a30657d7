from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_jax.credit.base import Credit
from harness_jax.episode import Turn
from harness_jax.learner.batches import Target, has_gradient, loss_denominator, merge_turns
from harness_jax.settings import LearnerSettings
from harness_jax.train.targets import episode_targets
from tests.learner.test_gradient import (
    DEFAULT,
    PROMPT,
    TENSORS,
    assert_same,
    gradient_of,
    naive_gradient,
    naive_logprobs,
)


def episode(*replies, prompt=PROMPT, observation=(40, 41)):
    turns = []
    for reply in replies:
        turns.append(Turn(prompt, reply))
        prompt += reply + observation
    return turns


def lessons(targets):
    """What each counted token follows, and all that the learner is told of it."""
    return [
        (turn.prompt_ids + turn.token_ids[: at + 1], *target.weights[:, at], turn.logprobs[at])
        for target in targets
        for turn in [target.turn]
        for at in np.flatnonzero(target.counted)
    ]


def test_an_episode_becomes_one_response_to_its_first_prompt():
    turns = [Turn((1, 2), (3, 4), (-0.1, -0.2)), Turn((1, 2, 3, 4, 5), (6, 7), (-0.3, -0.4))]
    credits = [Credit(2.0), Credit(np.array([1, -1]), 0.5, np.array([False, True]))]
    (target,) = episode_targets(turns, credits)
    assert (target.turn.prompt_ids, target.turn.token_ids) == ((1, 2), (3, 4, 5, 6, 7))
    np.testing.assert_array_equal(target.turn.logprobs, [-0.1, -0.2, np.nan, -0.3, -0.4])
    assert target.weights.tolist() == [[2, 2, 0, 0, -1], [0, 0, 0, 0, 0.5]]
    assert target.counted.tolist() == [True, True, False, False, True]


def test_a_rewritten_history_begins_a_new_target():
    turns = [*episode((1, 2), (3,)), *episode((4,), (5,), prompt=(*PROMPT, 2, 40, 41, 3, 40))]
    merged = merge_turns(Target(turn, 1.0) for turn in turns)
    assert [x.turn.token_ids for x in merged] == [(1, 2, 40, 41, 3), (4, 40, 41, 5)]
    assert merged[1].turn.prompt_ids == turns[2].prompt_ids


IDS = st.lists(st.integers(0, 2), max_size=3).map(tuple)
TOKEN = st.tuples(st.integers(0, 2), st.integers(-2, 2), st.integers(0, 2), st.booleans())


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.lists(TOKEN, min_size=1, max_size=3), IDS, st.booleans()), max_size=5))
def test_merging_keeps_every_lesson_and_adds_none(steps):
    prompt, targets = (9,), []
    for number, (tokens, observation, rewritten) in enumerate(steps):
        ids, *values = zip(*tokens, strict=True)
        logprobs = tuple(-number - at / 10 for at in range(len(ids)))
        targets.append(Target(Turn(prompt, ids, logprobs), *map(np.array, values)))
        prompt += ids[rewritten:] + observation
    assert lessons(merge_turns(targets)) == lessons(targets)
    assert len(merge_turns(targets)) <= 1 + sum(rewritten for *_, rewritten in steps)


@pytest.mark.slow
@pytest.mark.parametrize("average", ["group", "token"])
def test_merged_turns_give_the_naive_gradient_of_the_separate_turns(average):
    settings = replace(DEFAULT, average=average)
    attempts = [episode((1, 2, 3), (4,), (5, 6)), episode((7,), (8, 9))]
    separate = [
        [
            Target(replace(turn, logprobs=tuple(naive_logprobs(TENSORS, turn) - 0.5)), sign - n, n)
            for n, turn in enumerate(turns)
        ]
        for sign, turns in zip((3, -1), attempts, strict=True)
    ]
    other = [Target(Turn(PROMPT, (3, 2)), 1.0), Target(Turn(PROMPT, (1,)), -1.0)]
    found = gradient_of([[*merge_turns(separate[0]), *merge_turns(separate[1])], other], settings)
    assert_same(found, naive_gradient([separate[0] + separate[1], other], settings))
    assert [len(unit.micro_batches) for unit in found[2]] == [1, 1]
    assert found[1]["tokens"] == 12
    assert found[1]["logprob_gap"] == pytest.approx(9 * 0.5 / 12, abs=1e-4)


@pytest.mark.slow
def test_masked_tokens_count_in_no_loss_and_no_metric():
    settings, mask = replace(DEFAULT, kl_weight=3.0), np.array([False, False, True, True])
    junk = np.array([np.nan, 9, 1, -2])
    turn = Turn(PROMPT, (1, 2, 3, 4))
    masked = [Target(turn, junk, junk, mask), Target(turn, junk, junk, mask & (junk < 0))]
    plain = [
        Target(Turn((*PROMPT, 1, 2), (3, 4)), junk[2:], junk[2:]),
        Target(Turn((*PROMPT, 1, 2, 3), (4,)), -2.0, -2.0),
    ]
    found = gradient_of([masked], settings)
    assert_same(found, naive_gradient([plain], settings))
    assert found[1] == pytest.approx(gradient_of([plain], settings)[1], abs=1e-4)


def test_a_group_teaches_nothing_by_its_masked_tokens():
    target = Target(Turn(PROMPT, (1, 2)), np.array([1, 0]), mask=np.array([False, True]))
    assert not has_gradient([target], LearnerSettings())
    assert loss_denominator([[target], [replace(target, mask=False)]], LearnerSettings()) == 1
