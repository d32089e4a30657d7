"""The table of methods: what holds for all of them, and what is refused at the start."""

import asyncio
import re
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from harness_jax.agents.environment import Offers, Problem
from harness_jax.credit.base import LEFT_OUT, CreditContext
from harness_jax.credit.methods import (
    METHODS,
    assign,
    check_signals,
    credit_by_method,
    verifies_turns,
)
from harness_jax.episode import Episode, Turn
from harness_jax.errors import InputError
from harness_jax.settings import Settings
from harness_jax.settings.credit import (
    AdrsSettings,
    CreditSettings,
    DracoSettings,
    MethodName,
    PcsdSettings,
    RepetitionSettings,
    TcpoSettings,
)
from tests.credit.groups import BINARY, assert_close, assert_rows, flat, for_all, z
from tests.credit.judges import judge
from tests.credit.scripted import (
    OFFERS,
    PROBLEM,
    Ladder,
    Model,
    Scorer,
    advantages,
    climbed,
    context_on,
    credits,
    episode,
    text_of,
)

GROUP = climbed("up wait up stop", "wait wait up", "up down down stop", "up up stop")
NEEDS = {
    "grpo": "",
    "gigpo": "",
    "trace": "gold",
    "pcsd": "skills",
    "turnsight": "",
    "abseeker": "gold judge",
    "tcpo": "scores replay",
    "agentopsd": "skills",
    "adrs": "skills",
    "efca": "patterns",
    "trca": "rules",
    "vict": "checks",
    "pgpo": "",
    "draco": "judge",
}
PAGE = Path(__file__).parents[2] / "docs" / "credit.md"


def full_context():
    scorer = Scorer(lambda context, token: -1 - zlib.crc32((context + token).encode()) % 9 / 4)
    models = {"policy": scorer, "reference": scorer, "judge": Model(judge)}
    return context_on(Ladder(), **models, decode=text_of, update=21)


def by_token(rows, group):
    """[advantage, likelihood weight, mask] by token."""
    return np.hstack(
        [
            [np.broadcast_to(value, len(turn.token_ids)) for value in asdict(credit).values()]
            for row, each in zip(rows, group, strict=True)
            for credit, turn in zip(row, each.turns, strict=True)
        ]
    )


def check(method, offers=OFFERS, judge="judge", steps=100, **fields):
    check_signals(
        Settings(judge=judge, steps=steps, credit=CreditSettings(method, **fields)), offers
    )


def test_the_config_field_names_every_method():
    assert list(METHODS) == list(get_args(MethodName)) == list(NEEDS)


def test_every_method_gives_finite_credit_of_its_own_and_the_same_again():
    found = {name: by_token(credits(name, GROUP, full_context()), GROUP) for name in METHODS}
    assert len({each.round(4).tobytes() for each in found.values()}) == len(METHODS)
    for name, each in found.items():
        assert np.isfinite(each).all() and each[0].min() < 0 < each[0].max(), name
        assert (each == by_token(credits(name, GROUP, full_context()), GROUP)).all(), name


@pytest.mark.parametrize("method", METHODS)
def test_an_episode_without_a_reward_is_left_out_and_changes_nothing(method):
    lost = [episode(None, "up>higher", "up>higher"), Episode(())]
    got = credits(method, [*lost, *GROUP], full_context())
    assert got[:2] == [[LEFT_OUT] * 2, []]
    assert_close(by_token(got[2:], GROUP), by_token(credits(method, GROUP, full_context()), GROUP))
    assert credits(method, lost, CreditContext()) == got[:2]


@pytest.mark.parametrize("method", METHODS)
def test_a_lone_episode_of_one_turn_has_no_advantage(method):
    assert advantages(method, climbed("stop"), full_context()) == [[0]]


def test_a_single_revision_needs_no_steps():
    group = [Episode((Turn((1,), (2, 3)),), reward) for reward in (0.25, 0.75)]
    assert_rows(advantages("grpo", group, CreditContext()), [[-1], [1]], 1e-5)


def test_gigpo_and_pgpo_read_states_and_passes_from_the_episodes():
    group = [episode(1, "a>s", "b>"), episode(0, "a>s", "c>"), episode(0, "d>t", "e>")]
    a = z([1, 0, 0])
    expected = [[2 * a[0], a[0] + 1], [2 * a[1], a[1] - 1], [2 * a[2], a[2]]]
    assert_rows(advantages("gigpo", group, CreditContext()), expected, 1e-5)
    last = [row[1] for row in advantages("pgpo", group, CreditContext())]
    assert_close(last, [1 + 4 / 9, -1 - 4 / 9, 0], 1e-5)


@for_all(BINARY, BINARY)
def test_the_penalty_is_added_after_normalising_also_if_rewards_are_equal(one, other):
    group = episode(one, "ls>a", "ls>a", "ls>b"), episode(other, "ls>a", "pwd>a")
    settings = CreditSettings(repetition=RepetitionSettings(0.05))
    got = flat(asyncio.run(assign(PROBLEM, group, CreditContext(), settings)))
    a, b = z([one, other])
    assert_close([turn.advantage for turn in got], [a, a - 0.05, a, b, b])


@pytest.mark.parametrize("method", METHODS)
def test_the_penalty_goes_with_any_method(method):
    settings = CreditSettings(method, repetition=RepetitionSettings(0.05))
    got = by_token(asyncio.run(assign(PROBLEM, GROUP, full_context(), settings)), GROUP)
    change = got - by_token(credits(method, GROUP, full_context()), GROUP)
    spelt = "up wait UP stop", "wait WAIT up", "up down DOWN stop", "up UP stop"
    repeated = [x.isupper() for x in "".join(spelt) if x != " "]
    assert_close(change, np.outer([-0.05, 0, 0], repeated))


@pytest.mark.parametrize("method", METHODS)
def test_a_method_is_refused_for_each_signal_that_it_needs_and_for_no_other(method):
    without = {name: {name: False} for name in ("gold", "skills", "scores", "checks", "replay")}
    without |= {"patterns": {"positive": (), "negative": ()}, "rules": {"rules": ()}, "judge": {}}
    for signal, fields in without.items():
        given = replace(OFFERS, **fields), "" if signal == "judge" else "judge"
        if signal in NEEDS[method].split():
            with pytest.raises(InputError, match=rf"^credit.method={method} needs .*\({signal}\)"):
                check(method, *given)
        else:
            check(method, *given)


@pytest.mark.parametrize("method", list(METHODS)[1:])
def test_single_revisions_feed_grpo_alone(method):
    with pytest.raises(InputError, match=r"environment.*: grpo\.$"):
        check(method, None)


def test_a_refusal_names_the_mend_and_the_methods_that_would_do():
    with pytest.raises(InputError) as refusal:
        check("trace", Offers(), judge="")
    assert refusal.match(r"credit\.method=trace .*\(gold\).*: grpo, gigpo, turnsight, pgpo\.$")
    with pytest.raises(InputError, match=r"needs a judge.* judge=MODEL"):
        check("draco", judge="")
    with pytest.raises(InputError, match=r"Set credit\.tcpo\.resampled=0"):
        check("tcpo", Offers(scores=True))
    check("tcpo", Offers(scores=True), tcpo=TcpoSettings(resampled=0))
    check("draco", judge="", draco=DracoSettings(self_judge=True))


@pytest.mark.parametrize(
    ("method", "fields", "cause"),
    [
        ("grpo", {"offers": None, "repetition": RepetitionSettings(0.05)}, "several turns"),
        ("adrs", {"steps": 20}, "updates 21 to 70, and steps is 20"),
        ("adrs", {"adrs": AdrsSettings(last_update=5)}, "updates 21 to 5"),
        ("pcsd", {"pcsd": PcsdSettings(low_variance=0.5)}, "must be below"),
    ],
)
def test_settings_that_could_not_act_are_refused(method, fields, cause):
    with pytest.raises(InputError, match=cause):
        check(method, **fields)


def test_a_problem_without_the_promised_gold_is_named():
    with pytest.raises(InputError, match=r"gold answer.* climb"):
        credits("trace", GROUP, full_context(), replace(PROBLEM, gold=""))


def test_only_the_methods_that_read_verdicts_pay_for_one_on_every_turn():
    assert [name for name in METHODS if verifies_turns(CreditSettings(name))] == ["tcpo", "vict"]


def test_the_page_explains_every_field_in_the_section_of_its_method():
    sections = PAGE.read_text().lower().split("\n### ")
    for name, fields in asdict(CreditSettings()).items():
        if isinstance(fields, dict):
            (section,) = [each for each in sections if name in each.partition("\n")[0].split()]
            assert set(fields) <= set(re.findall(r"\w+", section)), name


BARE = Problem("log", "Reach the top.")


def read(problem, group, context):
    transcripts = tuple(replace(each, turns=()) for each in group)
    return asyncio.run(credit_by_method(problem, transcripts, context, CreditSettings()))


def applied(found):
    return " ".join(name for name, each in found.items() if not isinstance(each, str))


def test_outcomes_alone_feed_three_methods_and_the_rest_say_what_they_need():
    group = [episode(1, "a>", "b>"), episode(None, "a>"), episode(0, "c>")]
    found = read(BARE, group, CreditContext())
    assert applied(found) == "grpo gigpo pgpo"
    assert_rows(found["grpo"], [[1, 1], [], [-1]], 1e-5)
    assert found["tcpo"] == "It needs a verifier's score after every turn (scores)."


def test_all_methods_apply_but_those_that_score_tokens():
    found = read(
        PROBLEM, climbed("wait up up", "up down"), CreditContext(OFFERS, judge=Model(judge))
    )
    assert applied(found) == "grpo gigpo abseeker tcpo efca trca vict pgpo draco"
    assert all([*map(len, found[name])] == [3, 2] for name in applied(found).split())
    assert_rows(found["vict"], [[1, 1.25, 1.25], [-1, -1.25]], 1e-5)


def test_without_rewards_only_a_rubric_applies():
    group = [episode(None, "a>", "a>"), episode(None, "a>", "b>")]
    found = read(BARE, group, CreditContext(judge=Model(judge)))
    assert (applied(found), found["grpo"]) == ("draco", "It needs a reward.")
    assert [*map(len, found["draco"])] == [2, 2]


def test_a_judge_that_fails_costs_only_its_own_methods():
    found = read(
        PROBLEM, [episode(1, "a>"), episode(0, "b>")], CreditContext(judge=Model(lambda _: "No."))
    )
    assert found["abseeker"].startswith("The judge gave no clues.")
    assert applied(found).startswith("grpo gigpo")
