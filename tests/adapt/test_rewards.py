import asyncio

import pytest

from harness_jax.adapt.candidate import Candidate, select
from harness_jax.adapt.prompt import Context
from harness_jax.adapt.reviser import Reviser
from harness_jax.adapt.rewards import load_reward
from harness_jax.chat import Sampling
from harness_jax.errors import InputError
from harness_jax.harness.runner import Runner
from harness_jax.harness.trial import Trial
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.load import load_task
from tests.commands import write_sums

PARENT = "def solve(model, question):\n    return str(eval(question))\n"


def edit(new, old="    return str(eval(question))"):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


def scored(*scores):
    trials = [Trial("q", "a", "a", s, "unavailable" if s is None else "ok") for s in scores]
    return Candidate("", "edited", True, "source", trials=trials)


def test_each_stage_of_validity_earns_what_the_paper_says(tmp_path):
    rewards = {
        "I have no idea.": 0.0,
        edit("    return ''", old="    no such line"): 0.05,
        edit("    return ("): 0.05,
        edit("    return 1 / 0"): 0.15,
        edit("    return 'wrong'"): 0.30,
        edit("    return f'{eval(question)}'"): 1.30,
        "NO CHANGE": 1.30,
    }
    context = Context(load_task(str(write_sums(tmp_path / "sums.jsonl"))), PARENT, [])

    async def score():
        async with Sandbox() as sandbox:
            reviser = Reviser(Runner(sandbox, None, Sampling()), None, Settings())
            return await reviser.score(context, list(rewards), index=0)

    totals = [sum(load_reward("gym")(candidate).values()) for candidate in asyncio.run(score())]
    assert totals == pytest.approx(list(rewards.values()))


def test_finishing_is_credited_by_the_share_of_trials():
    trials = [Trial("q", "a", "a", 1.0, "ok"), *[Trial("q", "a", None, 0.0, "timeout")] * 3]
    terms = load_reward("gym")(Candidate("", "edited", True, "source", trials=trials))
    assert terms == pytest.approx({"score": 0.25, "parses": 0.05, "loads": 0.1, "finishes": 0.0375})


def test_selection_needs_a_strict_gain_on_every_question():
    better, best, partly_scored = scored(1, 0, 0), scored(1, 1, 0), scored(1, None, None)
    assert select(0.0, [better, partly_scored, best]) is best
    assert select(2 / 3, [better, best]) is None
    assert select(0.0, [Candidate("", "no_edit", False, None, "no edit")]) is None


def test_a_users_reward_gives_a_number_or_named_terms(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "def plain(c): return c.score * 2\n"
        "def named(c): return {'score': c.score, 'length': -len(c.source)}\n"
        "def broken(c): return float('nan')\n"
    )
    assert load_reward(f"{file}:plain")(scored(1, 0)) == {"plain": 1.0}
    assert load_reward(f"{file}:named")(scored(1, 0)) == {"score": 0.5, "length": -6}
    with pytest.raises(InputError, match="finite"):
        load_reward(f"{file}:broken")(scored(1))
    with pytest.raises(InputError, match="defines no `other`"):
        load_reward(f"{file}:other")
