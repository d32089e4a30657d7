from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from harness_jax.credit.vict import Proof, core, vict
from harness_jax.settings.credit import VictSettings
from tests.credit.groups import SHARES, assert_rows, between, flat, for_all, some, z

CHAIN, DEFAULTS = {"b": ["a"], "c": ["b"]}, VictSettings()


def proof(holds, **witnesses):
    return Proof(3, len(holds) == 3, {atom: atom in holds for atom in "abc"}, witnesses)


TURNS = st.lists(st.integers(0, 2), unique=True, max_size=2)
HOLDS = st.sampled_from(["", "a", "ab", "abc", "ac", "c"])
PROOFS = some(st.builds(proof, HOLDS, a=TURNS, b=TURNS, c=TURNS), 2, 4)


def corrections(proofs, settings=DEFAULTS):
    rewards = [float(each.passed) for each in proofs]
    got = vict(rewards, proofs, CHAIN, settings)
    assert rewards == [float(each.passed) for each in proofs]  # They are left as they were.
    return [row - a for row, a in zip(got, z(rewards), strict=True)]


def test_a_core_is_all_of_a_success_or_the_first_failures_with_their_prerequisites():
    cores = ["".join(core(proof(holds).atoms, CHAIN)) for holds in ("abc", "ab", "a", "", "b")]
    assert cores == ["abc", "abc", "ab", "a", "a"]
    assert core(proof("b").atoms, {}) == ["a", "c"]
    assert core(proof("").atoms, {"a": ["b"], "b": ["a"]}) == ["c"]


def test_by_hand():
    """All hold `a`, so it earns nothing. `c` is outside the failure's core, which has two atoms."""
    proofs = [proof("abc", a=[0], b=[1], c=[1, 2]), proof("a", a=[0], b=[2], c=[1])]
    expected = [[1, 1 + 0.5 * (1 + 1 / 2) / 3, 1 + 0.5 * (1 / 2) / 3], [-1, -1, -1 - 0.5 / 2]]
    assert_rows(vict([1, 0], proofs, CHAIN, DEFAULTS), expected, 1e-5)


def test_failures_are_told_apart_by_how_far_they_came():
    proofs = [proof("a", a=[0], b=[2]), proof("", a=[2])]
    assert_rows(corrections(proofs), [[0.25, 0, 0], [0, 0, -0.5]], 1e-5)


@for_all(PROOFS)
def test_a_turn_without_an_edge_keeps_its_advantage(proofs):
    for row, each in zip(corrections(proofs), proofs, strict=True):
        assert set(np.flatnonzero(row.round(9))) <= set(flat(each.witnesses.values()))


@for_all(PROOFS)
def test_it_is_grpo_without_its_weight_or_where_it_abstains(proofs):
    nothing = [[0] * 3] * len(proofs)
    assert_rows(corrections(proofs, VictSettings(weight=0)), nothing)
    assert_rows(corrections([replace(each, witnesses={}) for each in proofs]), nothing)
    assert_rows(corrections([replace(each, atoms={}) for each in proofs]), nothing)
    at_odds = replace(proofs[0], passed=not proofs[0].passed)
    assert_rows(corrections([at_odds, *proofs[1:]]), [[0] * 3, *corrections(proofs[1:])])


@for_all(PROOFS, between(0, 3), SHARES)
def test_the_correction_is_bounded(proofs, weight, bound):
    got = corrections(proofs, VictSettings(weight, bound / 4))
    assert np.abs(got).max() <= weight * bound / 4 + 1e-9
