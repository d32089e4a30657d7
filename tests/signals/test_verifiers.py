"""The signals that come from a verifier: TCPO's counterfactuals, and VICT's atoms."""

from dataclasses import replace

import pytest
from hypothesis import strategies as st

from harness_jax.episode import Episode, Step, Verdict
from harness_jax.signals.atoms import proof
from tests.credit.groups import assert_close, assert_rows, for_all, some, z
from tests.signals.scripted import PROBLEM, Ladder, advantages, climbed, credits, means_on

GROUP = climbed("up wait up", "up down wait", "up wait wait")


def surprising(group, i, k):
    turns = list(group[i].turns)
    # The others have a lower sum, and a higher mean.
    turns[k] = replace(turns[k], logprobs=(-2.0,))
    return [replace(each, turns=tuple(turns)) if n == i else each for n, each in enumerate(group)]


def test_without_resampling_tcpo_has_hindsight_alone():
    got = advantages("tcpo", GROUP, means_on(Ladder()), resampled=0, discount=1)
    assert_close([row[1] for row in got], z([0.75, -0.75, 0]))  # The futures are 1, 0 and 0.5.


@for_all(some(some(st.sampled_from(["up", "down", "wait"])).map(" ".join), 2, 4))
def test_without_resampling_tcpo_makes_no_call(moves):
    means = means_on(ladder := Ladder())
    credits("tcpo", climbed(*moves), means, resampled=0)
    assert not (ladder.attempts or means.player.policy.calls or means.spent)


def test_the_most_surprising_turn_is_drawn_again_from_its_own_history():
    means = means_on(ladder := Ladder(), "up")
    got = advantages("tcpo", surprising(GROUP, 2, 1), means, resampled=1, discount=1)
    assert_close([row[1] for row in got], z([0.75, -0.75, 0.5 - 1]))
    assert [attempt.replies for attempt in ladder.attempts] == [["up", "up"]] * 4
    messages, samplings = zip(*means.player.policy.calls, strict=True)
    assert [each["content"] for each in messages[0][1:]] == ["Reach the top.", "up", "higher"]
    assert len({sampling.key for sampling in samplings}) == 4
    assert means.spent == {"resampled_turns": 4, "resampled_tokens": 8, "verifications": 4}


def test_alternatives_that_score_the_same_leave_hindsight_in_place():
    got = advantages("tcpo", surprising(GROUP, 0, 1), means_on(Ladder(), "wait"), resampled=1)
    assert_close([row[1] / 0.95 for row in got], z([0.75, -0.75, 0]))


def test_only_turns_that_gained_nothing_before_a_success_are_drawn_again():
    ladder, group = Ladder(), climbed("up up down", "wait up down")
    credits("tcpo", group, means_on(ladder, "other"), alternatives=1)
    assert [each.replies for each in ladder.attempts] == [["other"], ["wait", "up", "other"]]


def test_episodes_of_one_turn_get_grpo_s_advantages_without_resampling():
    got = advantages("tcpo", climbed("up", "wait"), means_on(ladder := Ladder()))
    assert_rows(got, [[1], [-1]], 1e-5)
    assert not ladder.attempts


@pytest.mark.parametrize(
    ("history", "ending", "witnesses"),
    [
        ("0011", "done", [1]),
        ("0101", "done", [2]),
        ("0100", "done", [1]),  # It broke the check.
        ("0000", "done", [2]),  # It finished without it.
        ("0000", "turns", []),
        ("1111", "done", []),
        ("?111", "done", []),
        ("?011", "done", [1]),
        ("00?1", "done", []),
    ],
)
def test_an_atom_s_witness_is_the_turn_that_last_changed_it(history, ending, witnesses):
    start, *later = ({} if x == "?" else {"atom": x == "1"} for x in history)
    steps = tuple(Step("", "", "", verdict=Verdict(0, checks)) for checks in later)
    assert proof(Episode((), 0, steps, ending), start).witnesses == {"atom": witnesses}


def test_vict_credits_the_turns_behind_the_core_s_checks():
    problem = replace(PROBLEM, prerequisites={"top": ["half"]})
    group, means = climbed("up wait up stop", "up down stop"), means_on(Ladder())
    got = advantages("vict", group, means, problem)
    assert_rows(got, [[1.25, 1, 1.25, 1], [-1, -1.5, -1]], 1e-5)
    assert means.spent == {"verifications": 1}


def test_the_first_turn_cannot_claim_what_held_at_the_start():
    group = climbed("wait up stop", "down stop", start=1)
    got = advantages("vict", group, means_on(Ladder(start=1)))
    assert_rows(got, [[1, 1.25, 1], [-1.25, -1.25]], 1e-5)


def test_vict_abstains_if_the_checks_do_not_give_the_verdict():
    good, bad = climbed("up up", "up down")
    last = replace(bad.steps[-1], verdict=Verdict(0, {"half": True, "top": True}))
    got = advantages("vict", [good, replace(bad, steps=(bad.steps[0], last))], means_on(Ladder()))
    assert_rows(got, [[1, 1], [-1, -1]], 1e-5)
