import asyncio
from dataclasses import replace

from harness_jax.agents.environment import Problem
from harness_jax.settings.credit import CreditSettings
from harness_jax.signals.means import Means
from harness_jax.signals.recorded import credit_by_method
from tests.credit.groups import assert_rows
from tests.signals.judges import judge
from tests.signals.scripted import OFFERS, PROBLEM, Model, climbed, episode

BARE = Problem("log", "Reach the top.")


def read(problem, group, means):
    transcripts = tuple(replace(each, turns=()) for each in group)
    return asyncio.run(credit_by_method(problem, transcripts, means, CreditSettings()))


def applied(found):
    return " ".join(name for name, each in found.items() if not isinstance(each, str))


def test_outcomes_alone_feed_three_methods_and_the_rest_say_what_they_need():
    group = [episode(1, "a>", "b>"), episode(None, "a>"), episode(0, "c>")]
    found = read(BARE, group, Means())
    assert applied(found) == "grpo gigpo pgpo"
    assert_rows(found["grpo"], [[1, 1], [], [-1]], 1e-5)
    assert found["tcpo"] == "It needs a verifier's score after every turn (scores)."


def test_all_methods_apply_but_those_that_score_tokens():
    found = read(PROBLEM, climbed("wait up up", "up down"), Means(OFFERS, judge=Model(judge)))
    assert applied(found) == "grpo gigpo abseeker tcpo efca trca vict pgpo draco"
    assert all([*map(len, found[name])] == [3, 2] for name in applied(found).split())
    assert_rows(found["vict"], [[1, 1.25, 1.25], [-1, -1.25]], 1e-5)


def test_without_rewards_only_a_rubric_applies():
    group = [episode(None, "a>", "a>"), episode(None, "a>", "b>")]
    found = read(BARE, group, Means(judge=Model(judge)))
    assert (applied(found), found["grpo"]) == ("draco", "It needs a reward.")
    assert [*map(len, found["draco"])] == [2, 2]


def test_a_judge_that_fails_costs_only_its_own_methods():
    found = read(PROBLEM, [episode(1, "a>"), episode(0, "b>")], Means(judge=Model(lambda _: "No.")))
    assert found["abseeker"].startswith("The judge gave no clues.")
    assert applied(found).startswith("grpo gigpo")
