from dataclasses import replace

import pytest

from harness_jax.errors import UnavailableError
from harness_jax.signals.means import Means
from tests.credit.groups import assert_close, assert_rows, flat, logistic, z
from tests.signals.scripted import PROBLEM, advantages, credits, episode, judging

CLUES = {"clues": [{"name": "rope", "type": "entity", "description": "It hangs."}, "ledge", 7, {}]}
EVENTS = {
    "find": {"found": [1, "clue 1", 3]},  # There are two clues, and each counts once.
    "both": {"found": [1, 2]},
    "drop": {"found": [], "dismissed": [2]},
    "miss": {"found": [], "ignored": [1]},
    "rule": {"found": [], "ruled_out": ["Cave", "cave", ""]},
    "idle": {"found": []},
    "mute": "I cannot say.",
}
GROUP = [
    episode(1, "find>1", "rule>2", "idle>"),
    episode(0, "drop>3", "miss>4", "mute>5", "both>6", "idle>"),
]
SCORES = [1.8, 1.4, 2, 0.2, 1, 1, 2, 0]


def scripted(clues=CLUES):
    return judging(clues=clues, step=lambda case: EVENTS[case["step"]["reply"]])


def test_events_become_scores_and_a_reply_that_cannot_be_read_scores_one():
    means = Means(judge=scripted())
    assert_close(flat(advantages("abseeker", GROUP, means, discount=0)), z(SCORES))
    assert means.spent == {"judge_calls": 10, "judge_tokens": 100, "unparsed_replies": 2}


def test_the_released_form_counts_ignored_clues_and_ends_in_the_outcome():
    judge, steps = scripted(), z([1.8, 1.4, 0.2, 0.8, 1, 2])
    scaled = [each * 6 / sum(map(abs, steps)) for each in steps]
    got = advantages("abseeker", GROUP, Means(judge=judge), form="released", discount=0)
    assert_rows(got, [[*scaled[:2], 1], [*scaled[2:], -1]], 1e-5)
    assert "idle" not in [case["step"]["reply"] for case in judge.cases("step")]


def test_the_sft_form_weights_the_likelihood_of_failures_too():
    got = flat(credits("abseeker", GROUP, Means(judge=scripted()), form="sft"))
    assert_close([x.likelihood for x in got], [2 * logistic(2 * (r - 1)) for r in SCORES])
    assert not any(x.advantage for x in got)


def test_a_step_is_judged_with_the_clues_and_its_past_but_not_its_future():
    credits("abseeker", GROUP, Means(judge=(judge := scripted())))
    asked = {"question": "Reach the top.", "answer": "the top"}
    assert judge.cases("clues") == [{"job": "clues", **asked}]
    assert judge.cases("step")[1] == {
        "job": "step",
        **asked,
        "clues": [
            {"number": 1, "name": "rope", "type": "entity", "description": "It hangs."},
            {"number": 2, "name": "ledge", "type": "", "description": ""},
        ],
        "earlier_steps": [{"number": 1, "thought": "", "reply": "find", "observation": "1"}],
        "step": {"number": 2, "thought": "", "reply": "rule", "observation": "2"},
    }


def test_clues_are_recovered_once_for_each_question():
    means = Means(judge=scripted())
    for key, problem in enumerate([PROBLEM, replace(PROBLEM, instruction="Climb."), PROBLEM]):
        credits("abseeker", GROUP, replace(means, key=key), problem)
    assert [case["question"] for case in means.judge.cases("clues")] == ["Reach the top.", "Climb."]


def test_a_judge_that_gives_no_clue_or_no_score_is_an_outage_and_is_not_cached():
    means = Means(judge=scripted({"clues": []}))
    with pytest.raises(UnavailableError, match=r"gave no clues\. Its reply names no clue"):
        credits("abseeker", GROUP, means)
    assert not means.clues
    with pytest.raises(UnavailableError, match="no score for any step"):
        credits("abseeker", GROUP, Means(judge=judging(clues=CLUES, step="Fine.")))
