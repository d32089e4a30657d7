from dataclasses import replace

import pytest

from harness_jax.credit.draco import Ruling
from harness_jax.errors import UnavailableError
from harness_jax.signals.means import LEFT_OUT, Means
from harness_jax.signals.rubrics import agreed
from tests.credit.groups import assert_rows
from tests.signals.scripted import Ladder, advantages, credits, episode, judging, means_on

RUBRIC = {"criteria": ["Looks first.", "Checks.", "Stops."]}
GROUP = [episode(0, "a>1", "bbb>"), episode(1, "cc>2", "dd>")]
MARKS = {
    "a": [("PASS", [1]), ("**Passed**", ["step 1"]), ("fail", [2, 7])],
    "cc": [("FAIL", [2]), ("FAILED", 2), ("PASS", [1])],
    "unsure": [("PASS", [1]), ("maybe", [1]), ("PASS", [1])],
    "brief": [("PASS", [1])],
    "aside": [("N/A", []), ("not applicable", []), ("NA", None)],
}
EXPECTED = [[4, 0], [0, -2]]  # Each episode's 4 tokens' worth goes to one step, against its reward.


def verdicts(case):
    marks = enumerate(MARKS[case["steps"][0]["reply"]], 1)
    return {"verdicts": [{"criterion": n, "verdict": v, "steps": s} for n, (v, s) in marks]}


def proposals(case):
    about = case["steps"][0]["reply"] if "steps" in case else "the task"
    return {"criteria": [f"About {about}.", " Stops. ", "stops.", ""]}


def scripted(**jobs):
    return judging(**{"criteria": proposals, "merge": RUBRIC, "verdicts": verdicts} | jobs)


def test_the_rubric_and_not_the_outcome_gives_the_credit():
    means = Means(judge=scripted())
    assert_rows(advantages("draco", GROUP, means), EXPECTED, 1e-4)
    assert means.spent["judge_calls"] == 3 + 1 + 2
    assert {sampling.temperature for _, sampling in means.judge.calls} == {0.1}
    assert not any("Always go up" in str(messages) for messages, _ in means.judge.calls)


def test_criteria_come_from_the_task_and_from_each_episode_and_are_merged():
    credits("draco", GROUP, Means(judge=(judge := scripted())), criteria=2)
    (merge,) = judge.cases("merge")
    assert merge["criteria"] == ["About the task.", "stops.", "About a.", "About cc."]
    rubric = [{"number": 1, "text": "Looks first."}, {"number": 2, "text": "Checks."}]
    assert [case["criteria"] for case in judge.cases("verdicts")] == [rubric] * 2


def test_if_the_merge_fails_the_first_proposals_are_the_rubric():
    credits("draco", GROUP, Means(judge=(judge := scripted(merge="No."))), criteria=3)
    texts = [each["text"] for each in judge.cases("verdicts")[0]["criteria"]]
    assert texts == ["About the task.", "stops.", "About a."]


@pytest.mark.parametrize("reply", ["unsure", "brief"])
def test_an_episode_that_is_not_marked_on_every_criterion_is_left_out(reply):
    got = credits("draco", [episode(1, reply, "z"), *GROUP], Means(judge=scripted()))
    assert got[0] == [LEFT_OUT] * 2
    assert_rows([[turn.advantage for turn in row] for row in got[1:]], EXPECTED, 1e-4)


def test_an_episode_to_which_no_criterion_applies_has_a_reward_of_zero():
    got = advantages("draco", [episode(1, "aside"), GROUP[0]], Means(judge=scripted()))
    assert_rows(got, [[1], [-1, -1]], 1e-4)  # Only the third is ever failed.


@pytest.mark.parametrize(("job", "lack"), [("criteria", "criteria"), ("verdicts", "verdicts on")])
def test_a_judge_that_gives_nothing_is_an_outage(job, lack):
    with pytest.raises(UnavailableError, match=f"The judge gave no {lack}"):
        credits("draco", GROUP, Means(judge=scripted(**{job: {job: [3]}})))


def test_the_policy_as_its_own_judge_marks_each_episode_three_times():
    means, policy = means_on(Ladder()), scripted()
    means = replace(means, player=replace(means.player, policy=policy))
    assert_rows(advantages("draco", GROUP, means, self_judge=True), EXPECTED, 1e-4)
    assert len(policy.cases("verdicts")) == 6
    assert len({sampling.key for _, sampling in policy.calls}) == len(policy.calls)


def test_a_criterion_passes_only_if_every_vote_passes_it():
    one, two, failed = (Ruling(step < 3, frozenset([step])) for step in (1, 2, 3))
    votes = [{0: one, 1: one, 2: one}, {0: two, 1: failed, 2: one}, {0: one, 1: two}]
    assert agreed(votes) == {0: Ruling(True, frozenset([1, 2])), 1: failed}
