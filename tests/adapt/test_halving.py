"""Successive halving, on tables of trials whose best harness is known."""

import asyncio
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_jax.adapt.scoring import HalvingScorer
from harness_jax.revise.prompt import Context
from harness_jax.settings import BudgetSettings, Settings
from tests.adapt.tabled import Tabled, trials

pytestmark = pytest.mark.slow


def halve(table, calls, heldout=0):
    config = Settings(budget=BudgetSettings(calls=calls))
    world = Tabled(table, config, heldout=heldout)
    scorer = HalvingScorer(world.board, world.allowance, "0", 1)
    return asyncio.run(scorer(Context(None, "0", ()), world.children)), world


def drawn(chance, rng, rows=240, calls=1):
    return trials([float(rng.random() < chance) for _ in range(rows)], calls)


def test_it_finds_the_best_of_eight_more_often_than_an_even_spread_of_the_same_calls():
    halved = spread = 0
    for seed in range(60):
        rng = random.Random(seed)
        table = [drawn(chance, rng) for chance in (0.1, 0.3, 0.4, 0.5, 0.5, 0.6, 0.6, 0.72)]
        halved += halve(table, calls=240)[0].kept.source == "7"
        spread += max(range(8), key=lambda n: sum(t.score for t in table[n][:30])) == 7
    assert halved > spread > 20


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.randoms(), st.lists(st.integers(0, 3), min_size=1, max_size=8), st.integers(200, 600))
def test_it_leaves_enough_for_the_winners_held_out_trials(rng, costs, calls):
    table = [drawn(rng.random(), rng, 100, cost) for cost in (1, *costs)]
    played, world = halve(table, calls, heldout=40)
    assert world.account.calls + 40 * (1 + played.kept.trials[0].model_calls) <= calls


def test_a_harness_without_calls_runs_on_every_row_for_nothing():
    rng = random.Random(0)
    played, world = halve([drawn(0, rng), drawn(0.9, rng, calls=0)], calls=20)
    assert (played.kept.source, len(played.kept.trials)) == ("1", 240)
    assert world.account.calls <= 8


def test_of_level_harnesses_the_cheaper_wins_unless_it_gets_nothing_right():
    half = [1.0, 0.0] * 20
    assert halve([trials(half, 2), trials(half, 3), trials(half, 1)], 500)[0].kept.source == "2"
    assert halve([trials([0.0] * 40), trials([0.0] * 40, 0)], 500)[0].kept.source == "0"
    assert halve([trials(half, 0), trials([1.0] * 40, 3)], 500)[0].kept.source == "1"


def test_a_tie_on_four_rows_does_not_replace_the_start_with_a_cheaper_harness():
    assert halve([trials([1.0] * 4), trials([1.0] * 4, 0)], 500)[0].kept.source == "0"
    assert halve([trials([1.0] * 8), trials([1.0] * 8, 0)], 500)[0].kept.source == "1"


def test_the_front_holds_what_is_right_where_the_leader_is_wrong():
    leader, its_shadow, other = [1] * 7 + [0] * 3, [1] * 6 + [0] * 4, [0] * 5 + [1] * 5
    world = Tabled([trials(each) for each in (leader, its_shadow, other)], Settings())
    for source in "012":
        asyncio.run(world.board.run(source, range(10)))
    assert world.board.front("0", 3) == ["0", "2"]


def test_a_harness_that_has_run_every_row_seldom_loses_to_a_lucky_worse_one():
    replaced = 0
    for seed in range(40):
        rng = random.Random(seed)
        table = [drawn(0.8, rng, calls=0), *(drawn(0.6, rng) for _ in range(4))]
        replaced += halve(table, calls=120)[0].kept.source != "0"
    assert replaced <= 3


def test_a_free_harness_does_not_win_a_tie_at_zero_by_rows_that_the_other_never_ran():
    table = [trials([0.0] * 200), trials([0.0] * 199 + [1.0], 0)]
    assert halve(table, calls=20)[0].kept.source == "0"


def test_a_clear_winner_is_kept_though_the_budget_allows_only_four_rows():
    played, _ = halve([trials([0.0] * 40), trials([1.0] * 40)], calls=9)
    assert played.kept.source == "1"


def test_the_best_is_kept_when_its_rivals_are_pruned_just_before_a_halving():
    best, rest = trials([0.0, 0.0, 1.0] * 80), [trials([0.0] * 240) for _ in range(4)]
    assert halve([*rest, best], calls=300)[0].kept.source == "4"


def test_no_candidate_is_clearly_ahead_of_the_one_that_is_kept():
    for seed in range(150):
        rng = random.Random(seed)
        costs = [1, *rng.choices((0, 1, 1, 2), k=rng.randint(1, 6))]
        table = [drawn(rng.random() ** 2, rng, 120, cost) for cost in costs]
        played, world = halve(table, calls=rng.randint(100, 500))
        board, kept = world.board, played.kept.source
        assert not any(board.is_clearly_ahead(source, kept) for source in board.trials), seed
