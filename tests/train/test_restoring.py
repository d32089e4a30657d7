"""What a resumed run, or another host, gets back from the run folder."""

import asyncio
import json

import pytest

from harness_jax.commands import training
from harness_jax.episode import Turn
from harness_jax.harness.seeds import SEED, TAGGED_SEED
from harness_jax.harness.trial import Trial
from harness_jax.revise.candidate import Candidate
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import Settings
from harness_jax.train.revisions import RevisionGroup, ScoredResponse, revision_metrics
from harness_jax.train.rollouts import GroupId
from tests.commands import write_jsonl


@pytest.mark.parametrize(("second_prompt", "prompt_tokens"), [((1, 2, 3), 3), ((1, 3), 5)])
def test_each_response_is_restored_with_the_prompt_that_it_answered(
    second_prompt, prompt_tokens, tmp_path
):
    folder, settings = RunFolder.open(tmp_path, "train", {}), Settings()
    turns = [Turn((1, 2, 3), (4,), (-0.5,)), Turn(second_prompt, (5,), (-1.0,))]
    failed = Candidate("No.", "no_edit", False, None, "It has no edit.")
    responses = [ScoredResponse(turn, "stop", "", failed, {"score": 0.0}) for turn in turns]
    episodes = tuple(response.episode(settings) for response in responses)
    feedback = [Trial("q", "a", "b", 0.0, "ok")]
    group = RevisionGroup(GroupId(0), episodes, {}, "task", SEED, feedback, responses, None)
    record = json.loads(json.dumps(group.to_json(folder)))
    restored = RevisionGroup.from_json(record, folder, settings)
    assert [episode.turns[0] for episode in restored.episodes] == turns
    assert revision_metrics([restored])["cost/prompt_tokens"] == prompt_tokens


@pytest.mark.parametrize("environment", ["", "workbench"])
@pytest.mark.parametrize(("stored", "seed"), [({}, TAGGED_SEED), ({"contents": {}}, SEED)])
def test_a_released_run_keeps_its_seed_harness(environment, stored, seed, tmp_path):
    rows = [{"question": f"Count on from {n}.", "answer": f"{n + 1}\n{n + 2}"} for n in range(30)]
    task = str(write_jsonl(tmp_path / "lines.jsonl", rows))  # Answers of several lines are tagged.
    settings = Settings(tasks=(task,), solver="solver", environment=environment)
    assert asyncio.run(training._rollouts(settings, stored)).starts[task].harness == seed
