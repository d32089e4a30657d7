"""Dropping early, against scoring everything. A program here is only a name for its trials."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from harness_jax.adapt.scoring import PaperScorer
from harness_jax.revise.prompt import Context
from harness_jax.settings import CostSettings, RevisionSettings, Settings
from tests.adapt.adapting import CALCULATOR, asking, careful_solver, models, program
from tests.adapt.tabled import Tabled, trials
from tests.commands import result_of


def score_all(table, config, one_by_one=False):
    """The round of `table[0]` and its children, and the count of trials that it ran."""
    world = Tabled(table, config, capped=one_by_one)

    async def main():
        await world.board.run("0", range(len(table[0])))
        world.ran.clear()
        scorer = PaperScorer(world.board, world.allowance, "0")
        return await scorer(Context(None, "0", ()), world.children)

    return asyncio.run(main()), len(world.ran)


@settings(max_examples=120, derandomize=True, database=None, deadline=None)
@given(st.data(), st.integers(1, 14), st.sampled_from([0, 0.1]), st.booleans(), st.booleans())
def test_dropping_early_keeps_the_same_harness(data, count, per_call, history, one_by_one):
    scores = st.lists(st.sampled_from([1.0, 0.0, 0.1]), min_size=count, max_size=count)
    harnesses = st.builds(trials, scores, st.integers(0, 2))
    table = data.draw(st.lists(harnesses, min_size=2, max_size=5))
    fields = {"cost": CostSettings(per_call), "revision": RevisionSettings(history=history)}
    quick, _ = score_all(table, Settings(**fields), one_by_one)
    whole, ran = score_all(table, Settings(**fields, drop_early=False))
    assert ran == count * (len(table) - 1)
    assert quick.kept == whole.kept
    assert not history or quick.history == whole.history


def test_a_candidate_that_mends_none_of_its_parents_failures_is_dropped_after_them():
    parent = trials([1] * 15 + [0] * 5)
    played, ran = score_all([parent, parent], Settings())
    assert ran == 5 and played.candidates[0].ended_early == "dropped"


def test_a_finished_candidate_ends_its_weaker_siblings():
    table = [trials([0] * 20), trials([1] * 20), trials([0, 1] * 10), trials([0] * 20)]
    played, ran = score_all(table, Settings(), one_by_one=True)
    assert (ran, played.kept.source) == (20, "1")


def test_a_cost_for_each_call_prefers_the_cheaper_of_two_right_harnesses(command, tmp_path):
    replies = [asking("Careful", calls=2), program(CALCULATOR)]
    with models(lambda _: replies.pop(0), careful_solver) as server:
        flags = "--rounds=2", "--candidates=1", "--config.cost.per_call=0.01"
        result = result_of(*command(server, *flags))
    assert (tmp_path / "run" / "harness.py").read_text() == CALCULATOR
    assert result["seed_cost"] == {"calls": 1, "tokens": 10}
    assert result["final_cost"] == {"calls": 0, "tokens": 0}


def test_a_cost_for_each_token_can_outweigh_a_gain():
    table = [trials([1, 0], calls=1), trials([1, 1], calls=4)]  # 0.5 more, for 30 more tokens.
    kept = [
        score_all(table, Settings(cost=CostSettings(per_token=x)))[0].kept for x in (0.016, 0.017)
    ]
    assert [each.source for each in kept] == ["1", "0"]
