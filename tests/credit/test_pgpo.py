import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.pgpo import pgpo, potential_gains
from harness_jax.settings.credit import PgpoSettings
from tests.credit.groups import (
    SHARES,
    added,
    assert_close,
    assert_rows,
    flat,
    for_all,
    groups,
    paid_at_the_end,
    z,
    z_at,
)

DEFAULTS = PgpoSettings()


def test_by_hand():
    """Phi is 0.95/3 at the start, 1/2 at `a` and 0 at `b`, and w = (2/3)^2. There is no A_i."""
    got = pgpo([1, 0, 0], [["", "a"], ["", "a"], ["", "b"]], 1 / 3, DEFAULTS)
    start = np.add(z([0.95, 0, 0]), 4 / 9 * np.array(z([0.5, 0.5, 0])))
    assert_rows(got, [[start[0], 13 / 9], [start[1], -13 / 9], [start[2], 0]], 1e-5)


@for_all(groups(), SHARES)
def test_without_its_weight_or_if_all_succeed_the_step_term_is_left_alone(group, rate):
    steps = z_at(paid_at_the_end(group), group.states)
    assert_rows(pgpo(group.rewards, group.states, rate, PgpoSettings(weight=0)), steps)
    assert_rows(pgpo(group.rewards, group.states, 1, DEFAULTS), steps)


@for_all(groups(states="abcdef"), SHARES)
def test_an_anchor_visited_once_gives_zero(group, rate):
    states, got = flat(group.states), flat(pgpo(group.rewards, group.states, rate, DEFAULTS))
    assert not any(a for a, state in zip(got, states, strict=True) if states.count(state) == 1)


@for_all(groups())
def test_the_potential_term_adds_up_to_zero_within_an_anchor(group):
    whole, plain = (pgpo(group.rewards, group.states, rate, DEFAULTS) for rate in (0, 1))
    term, states = np.concatenate(added(whole, plain, -1)), np.array(flat(group.states))
    assert_close([term[states == state].sum() for state in states], [0] * len(states))


@for_all(groups())
def test_the_gains_add_up_to_the_reward_less_the_first_potential(group):
    returns = paid_at_the_end(group)
    start = np.mean([row[0] for row in returns])
    totals = [row.sum() for row in potential_gains(group.rewards, returns, group.states)]
    assert_close(totals, np.array(group.rewards) - start)


@for_all(st.integers(1, 4), st.integers(1, 4), st.integers(1, 4))
def test_a_failure_that_moves_to_where_another_succeeded_gets_more(near, far, way):
    states = [["", "a", *"x" * near], ["", "b", *"y" * far], ["", "a", *"z" * way]]
    got = pgpo([0, 0, 1], states, 1 / 3, DEFAULTS)
    assert got[0][0] > got[1][0] + 0.5


@for_all(groups(rewards=st.just(0)))
def test_without_a_success_every_advantage_is_zero(group):
    assert not any(flat(pgpo(group.rewards, group.states, 0, DEFAULTS)))
