from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from harness_jax.credit.abseeker import abseeker, abseeker_released, sft_weights, step_score
from harness_jax.credit.base import CreditContext
from harness_jax.errors import UnavailableError
from tests.credit.groups import (
    SHARES,
    assert_close,
    assert_rows,
    between,
    flat,
    for_all,
    groups,
    logistic,
    z,
    z_at,
)
from tests.credit.scripted import PROBLEM, advantages, credits, episode, judging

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


CLUES = {"clues": [{"name": "rope", "type": "entity", "description": "It hangs."}, "ledge", 7, {}]}
RULINGS = {
    "find": {"found": [1, "clue 1", 3]},  # There are two clues, and each counts once.
    "both": {"found": [1, 2]},
    "drop": {"found": [], "dismissed": [2]},
    "miss": {"found": [], "ignored": [1]},
    "rule": {"found": [], "ruled_out": ["Cave", "cave", "", "The top"]},  # The last is gold.
    "idle": {"found": []},
    "mute": "I cannot say.",
}
GROUP = [
    episode(1, "find>1", "rule>2", "idle>"),
    episode(0, "drop>3", "miss>4", "mute>5", "both>6", "idle>"),
]
STEP_SCORES = [1.8, 1.4, 2, 0.2, 1, 1, 2, 0]


def scripted(clues=CLUES):
    return judging(clues=clues, step=lambda case: RULINGS[case["step"]["reply"]])


def test_events_become_scores_and_a_reply_that_cannot_be_read_scores_one():
    context = CreditContext(judge=scripted())
    assert_close(flat(advantages("abseeker", GROUP, context, discount=0)), z(STEP_SCORES))
    assert context.spent == {"judge_calls": 10, "judge_tokens": 100, "unparsed_replies": 2}


def test_a_clue_is_found_only_once_in_an_episode():
    """SmolLM3-3B gave this reply for a search that timed out, after the clue had been found."""
    again = '{"said": "search: Reyl awards", "saw": "Error: timeout.", "found": [1], "ignored": []}'
    context = CreditContext(judge=judging(clues=CLUES, step=again))
    got = advantages("abseeker", [episode(0, "a>1", "b>2", "c>")] * 2, context, discount=0)
    assert_close(flat(got), z([1.8, 1, 0] * 2))


def test_the_released_form_counts_ignored_clues_and_ends_in_the_outcome():
    judge, steps = scripted(), z([1.8, 1.4, 0.2, 0.8, 1, 2])
    scaled = [each * 6 / sum(map(abs, steps)) for each in steps]
    got = advantages("abseeker", GROUP, CreditContext(judge=judge), form="released", discount=0)
    assert_rows(got, [[*scaled[:2], 1], [*scaled[2:], -1]], 1e-5)
    assert "idle" not in [case["step"]["reply"] for case in judge.cases("step")]


def test_the_sft_form_weights_the_likelihood_of_failures_too():
    got = flat(credits("abseeker", GROUP, CreditContext(judge=scripted()), form="sft"))
    assert_close([x.likelihood for x in got], [2 * logistic(2 * (r - 1)) for r in STEP_SCORES])
    assert not any(x.advantage for x in got)


def test_a_step_is_judged_with_the_clues_and_its_past_but_not_its_future():
    credits("abseeker", GROUP, CreditContext(judge=(judge := scripted())))
    asked = {"question": "Reach the top.", "answer": "the top"}
    assert judge.cases("clues") == [{"job": "clues", **asked}]
    assert judge.cases("step")[1] == {
        "job": "step",
        **asked,
        "clues": [
            {"number": 1, "name": "rope", "type": "entity", "description": "It hangs."},
            {"number": 2, "name": "ledge", "type": "", "description": ""},
        ],
        "earlier_steps": [{"thought": "", "reply": "find", "observation": "1"}],
        "step": {"thought": "", "reply": "rule", "observation": "2"},
    }


def test_clues_are_recovered_once_for_each_question():
    context = CreditContext(judge=scripted())
    for key, problem in enumerate([PROBLEM, replace(PROBLEM, instruction="Climb."), PROBLEM]):
        credits("abseeker", GROUP, replace(context, key=key), problem)
    assert [case["question"] for case in context.judge.cases("clues")] == [
        "Reach the top.",
        "Climb.",
    ]


def test_a_judge_that_gives_no_clue_or_no_score_is_an_outage_and_is_not_cached():
    context = CreditContext(judge=scripted({"clues": []}))
    with pytest.raises(UnavailableError, match=r"no clues.* names no clue"):
        credits("abseeker", GROUP, context)
    assert not context.clues
    with pytest.raises(UnavailableError, match="no score for any step"):
        credits("abseeker", GROUP, CreditContext(judge=judging(clues=CLUES, step="Fine.")))
