import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.gigpo import gigpo
from harness_jax.credit.trca import rule_rewards, trca
from harness_jax.settings.credit import GigpoSettings, TrcaSettings
from tests.credit.groups import BINARY, assert_close, assert_rows, for_all, groups, some, z

KINDS = ["evidence", "evidence", "execution", "invalidity", "invalidity"]
OUTPUTS = st.integers(0, 31).map(lambda bits: [bits >> n & 1 for n in range(5)])
EPISODES, QUIET = some(OUTPUTS), [0] * 5


def test_rule_rewards_by_hand():
    fired = [[1, 0, 0, 0, 0], [1, 1, 1, 1, 0], [1, 0, 0, 1, 1]]
    assert_close(rule_rewards(fired, KINDS, 1), [[0.5, 1.5, -0.5], [0.5, 1.5, 0]])
    assert_close(rule_rewards(fired, KINDS, 2), [[1, 3, -1], [1, 3, 0]])


def test_advantages_by_hand():
    """A rule of execution pays 1, and 0.2 after that. One of invalidity costs 0.1."""
    done, wrong = [0, 0, 1, 0, 0], [0, 0, 0, 1, 0]
    fired, states = [[done, done], [wrong, done], [QUIET, QUIET]], [["", "a"]] * 3
    first, second = z([1 + 0.95 * 1.2, -0.1 + 0.95, 0]), z([1.2, 1, 0])
    expected = np.transpose([first, second]) + np.c_[z([1, 0, 0])]
    assert_rows(trca([1, 0, 0], states, fired, KINDS, TrcaSettings()), expected)


@for_all(EPISODES)
def test_novelty_is_never_negative_and_adds_up_to_the_last_potential(fired):
    _, novel = rule_rewards(fired, KINDS, 1)
    ever = np.any(fired, axis=0)
    assert novel.min() >= 0 and novel.sum() <= 2
    assert_close(novel.sum(), ever[0] / 2 + ever[1] / 2 + ever[2])


@for_all(EPISODES)
def test_a_rule_earns_novelty_once(fired):
    assert not rule_rewards(fired * 2, KINDS, 1)[1][len(fired) :].any()


@for_all(EPISODES)
def test_the_present_reward_lies_between_minus_one_and_two(fired):
    assert all(-1 <= reward <= 2 for reward in rule_rewards(fired, KINDS, 1)[0])


@for_all(EPISODES, st.sampled_from(KINDS))
def test_duplicating_every_rule_of_a_category_changes_nothing(fired, category):
    columns = [*range(5), *(n for n in range(5) if KINDS[n] == category)]
    doubled = rule_rewards(np.array(fired)[:, columns], [KINDS[n] for n in columns], 1)
    assert_close(doubled, rule_rewards(fired, KINDS, 1))


@for_all(groups(st.just(QUIET), BINARY))
def test_with_no_rule_firing_it_is_gigpo(group):
    got = trca(group.rewards, group.states, group.signals, KINDS, TrcaSettings())
    assert_rows(got, gigpo(group.rewards, group.states, GigpoSettings()))


@for_all(groups(st.just(QUIET), st.just(0)), st.integers(0, 2))
def test_a_group_of_failures_can_have_advantages(group, rule):
    fired = [[np.eye(5)[rule], *group.signals[0][1:]], *group.signals[1:]]
    got = trca(group.rewards, group.states, fired, KINDS, TrcaSettings())
    assert got[0][0] > 0 > got[1][0]
