"""What a resumed run gets back from the run folder."""

import asyncio

import pytest

from harness_jax.commands import training
from harness_jax.harness.seeds import SEED, TAGGED_SEED
from harness_jax.settings import Settings
from tests.commands import write_jsonl


@pytest.mark.parametrize("environment", ["", "workbench"])
@pytest.mark.parametrize(("stored", "seed"), [({}, TAGGED_SEED), ({"contents": {}}, SEED)])
def test_a_released_run_keeps_its_seed_harness(environment, stored, seed, tmp_path):
    rows = [{"question": f"Count on from {n}.", "answer": f"{n + 1}\n{n + 2}"} for n in range(30)]
    task = str(write_jsonl(tmp_path / "lines.jsonl", rows))  # Answers of several lines are tagged.
    settings = Settings(tasks=(task,), solver="solver", environment=environment)
    assert asyncio.run(training._rollouts(settings, stored)).starts[task].harness == seed
