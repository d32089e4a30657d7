import asyncio
import contextlib
import json
import shutil
import threading
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from etils import epath

from harness_jax.advantages import group_advantages
from harness_jax.agents import Problem
from harness_jax.chat import Sampling
from harness_jax.commands.local_models import find_local_model
from harness_jax.credit.base import CreditContext
from harness_jax.episode import Episode, Turn
from harness_jax.learner.checkpoints import Checkpoints
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import Settings
from harness_jax.train.episodes import EpisodeRollouts
from harness_jax.train.loop import Policy, update
from harness_jax.train.revisions import RevisionRollouts
from harness_jax.train.targets import PolicyGradient
from harness_jax.train.trainer import Trainer
from tests.bucket import use_bucket
from tests.commands import harness_jax, journal, result_of
from tests.mock_endpoint import Response, no_back_off, serve

pytestmark = pytest.mark.slow


def adapter(run):
    tensors = safetensors.numpy.load_file(run / "adapter" / "adapter_model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def samples(run):
    names = "prompt_ids", "token_ids", "rewards", "parent", "feedback"
    return {group["index"]: [group[name] for name in names] for group in journal(run, "group")}


def assert_same_run(resumed, unbroken, start):
    assert samples(resumed) == samples(unbroken)
    change = np.linalg.norm(adapter(unbroken) - adapter(start))
    assert np.linalg.norm(adapter(resumed) - adapter(unbroken)) < 0.01 * change


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_serves(
    grpo_command, grpo_run, sft_run, tmp_path
):
    run = shutil.copytree(grpo_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "4" / "mu")
    refused = harness_jax(*grpo_command, f"--workdir={run}")
    assert refused.status == 2 and "checkpoints/4" in refused.stderr
    shutil.rmtree(run / "checkpoints" / "4")
    shutil.rmtree(run / "adapter")
    result_of(*grpo_command, f"--workdir={run}")
    assert_same_run(run, grpo_run, sft_run)


def test_updates_whose_checkpoints_were_lost_are_made_again_from_the_journal(
    grpo_command, grpo_run, sft_run, tmp_path
):
    run = shutil.copytree(grpo_run, tmp_path / "run")
    for lost in "adapter", "checkpoints/3", "checkpoints/4":
        shutil.rmtree(run / lost)
    result_of(*grpo_command, f"--workdir={run}")
    assert_same_run(run, grpo_run, sft_run)
    assert len(journal(run, "group")) == 8


def test_a_run_trains_and_resumes_in_a_bucket(grpo_command, grpo_run, tmp_path, monkeypatch):
    """Orbax would go past the stand-in to the network, so its checkpoints stay on the disk."""
    run = f"{use_bucket(monkeypatch)}/run"

    def on_disk(path, *kept, **options):
        return Checkpoints(epath.Path(tmp_path) if "://" in str(path) else path, *kept, **options)

    monkeypatch.setattr("harness_jax.train.trainer.Checkpoints", on_disk)
    for steps in 1, 2:
        found = result_of(*grpo_command, f"--workdir={run}", f"--config.steps={steps}")["metrics"]
    expected = journal(grpo_run, "update")[1]["metrics"]
    assert (found["reward"], found["loss"]) == pytest.approx((expected["reward"], expected["loss"]))
    assert find_local_model(f"{run}/adapter", Settings()).adapter


def test_the_logged_metrics_describe_the_journalled_groups(grpo_run):
    updates = journal(grpo_run, "update")
    groups = sorted(journal(grpo_run, "group"), key=lambda group: group["index"])
    statuses = {candidate["status"] for group in groups for candidate in group["candidates"]}
    assert statuses == {"no_change", "no_edit", "malformed"}
    for record, first, second in zip(updates, groups[::2], groups[1::2], strict=True):
        metrics, candidates = record["metrics"], first["candidates"] + second["candidates"]
        failed = fmean(candidate["status"] != "no_change" for candidate in candidates)
        assert metrics["failed_edit_rate"] == failed == 1 - metrics["reward/loads"]
        assert metrics["reward"] == pytest.approx(fmean(first["rewards"] + second["rewards"]))
        assert metrics["reward"] == pytest.approx(
            metrics["reward/loads"] + metrics["reward/solver"] + metrics["reward/short"]
        )
        equal = [min(group["rewards"]) == max(group["rewards"]) for group in (first, second)]
        assert metrics["equal_reward_share"] == fmean(equal)
        assert 0 < metrics["entropy"] < np.log(264) and metrics["clip_share"] == 0
        assert {"time/feedback", "time/proposing", "time/trials", "time/learning"} <= set(metrics)
    assert len(list((grpo_run / "tensorboard").iterdir())) == 4


def test_each_update_samples_from_the_adapter_that_it_trains(grpo_run):
    metrics = [record["metrics"] for record in journal(grpo_run, "update")]
    assert max(each["logprob_gap"] for each in metrics) < 1e-4
    assert metrics[0]["kl"] < 1e-8 and metrics[-1]["kl"] > 1e-4  # It did move from the reference.


@pytest.mark.parametrize("by_credit", [False, True])
def test_a_missing_reward_is_left_out_of_its_group(by_credit, tmp_path):
    turns = [Turn((1,), (token,)) for token in range(4)]
    rewards, learnt = [1.0, None, 0.0, 0.0], []

    class Fixed(EpisodeRollouts):
        async def problem_at(self, group_id):
            return Problem("", "")

        async def rollout(self, problem, group_id, member):
            return Episode((turns[member],), rewards[member])

    trainer = SimpleNamespace(
        folder=RunFolder.open(tmp_path, "train", {}),
        settings=Settings(contexts=1, group_size=4),
        step=0,
        profiled=contextlib.nullcontext,
        accumulate=learnt.extend,
        take_step=lambda metrics, pool: metrics,
        sync_weights=lambda: asyncio.sleep(0),
    )
    rollouts = Fixed(trainer)
    algorithm = PolicyGradient(trainer, rollouts, CreditContext()) if by_credit else None
    assert asyncio.run(update(Policy(trainer, rollouts, algorithm)))["missing_rewards"] == 1
    (kept,) = learnt
    assert [target.turn for target in kept] == [turns[0], turns[2], turns[3]]
    assert [t.advantage for t in kept] == pytest.approx([1.4142, -0.7071, -0.7071], abs=1e-4)


def scoring_questions(run):
    candidates = (each for group in journal(run, "group") for each in group["candidates"])
    return {tuple(t["question"] for t in each["trials"]) for each in candidates if each["trials"]}


def test_another_proposer_seed_draws_anew_on_the_same_questions(grpo_command, grpo_run, tmp_path):
    fields = ("--config.proposer_seed=1", "--config.fixed_scoring=true", "--config.steps=4")
    result_of(*grpo_command, f"--workdir={tmp_path}", *fields)
    ours, theirs = (
        sorted(journal(run, "group"), key=lambda group: group["index"])[:4]
        for run in (tmp_path, grpo_run)
    )
    assert [group["feedback"] for group in ours] == [group["feedback"] for group in theirs]
    assert [g["token_ids"] for g in ours[:2]] != [g["token_ids"] for g in theirs[:2]]
    scored = [
        group
        for group in journal(tmp_path, "group")
        if any(each["trials"] for each in group["candidates"])
    ]
    assert len(scoring_questions(tmp_path)) == 1 < len(scored)


def test_shuffled_rewards_reach_the_learner_and_not_the_journal(
    grpo_command, grpo_run, tmp_path, monkeypatch
):
    learnt = []

    def watched(rewards):
        learnt.append(rewards)
        return group_advantages(rewards)

    monkeypatch.setattr("harness_jax.train.loop.group_advantages", watched)
    fields = ("--config.shuffle_rewards=true", "--config.steps=1")
    result_of(*grpo_command, f"--workdir={tmp_path}", *fields)
    true = [samples(grpo_run)[index][2] for index in (0, 1)]
    assert [samples(tmp_path)[index][2] for index in (0, 1)] == true
    assert sorted(learnt) != sorted(true) and sorted(map(sorted, learnt)) == sorted(
        map(sorted, true)
    )


def test_an_outage_in_scoring_is_masked_and_counted(grpo_command, grpo_run, tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    feedback = {t["question"] for group in journal(grpo_run, "group") for t in group["feedback"]}

    def solve(request):
        asked = request["messages"][-1]["content"].split("\n")[0]
        return "0" if asked in feedback else Response(503)

    with serve(solve) as server:
        flags = [f"--workdir={tmp_path}", f"--config.solver=m@{server.url}", "--config.steps=1"]
        metrics = result_of(*grpo_command, *flags)["metrics"]
    groups = journal(tmp_path, "group")
    responses = [
        (candidate["status"], reward, len(ids))
        for group in groups
        for candidate, reward, ids in zip(
            group["candidates"], group["rewards"], group["token_ids"], strict=True
        )
    ]
    assert all((reward is None) == (status == "no_change") for status, reward, _ in responses)
    assert metrics["missing_rewards"] == sum(reward is None for _, reward, _ in responses) > 0
    assert metrics["tokens"] == sum(length for _, reward, length in responses if reward is not None)


def test_a_run_that_never_updated_starts_afresh(grpo_command, files, tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    command = [*grpo_command, f"--workdir={tmp_path}", "--config.steps=1"]
    with serve(lambda request: Response(503)) as server:
        flags = [f"--config.solver=m@{server.url}", f"--config.proposer={files / 'model'}"]
        assert harness_jax(*command, *flags, "--config.lora_rank=4").status == 1
    result_of(*command)
    start, warm = (
        find_local_model(name, Settings()).adapter for name in (f"{tmp_path}#0", str(files / "sft"))
    )
    assert all(np.array_equal(start[name], warm[name]) for name in warm)


def test_a_resume_with_another_learning_rate_is_refused(grpo_command, grpo_run):
    refused = harness_jax(
        *grpo_command, f"--workdir={grpo_run}", "--config.learner.learning_rate=1"
    )
    assert refused.status == 2 and "learner.learning_rate was 0.003" in refused.stderr


def test_a_run_goes_on_on_a_two_by_two_mesh(grpo_command, grpo_run, sft_run, tmp_path):
    result_of(*grpo_command, f"--workdir={tmp_path}", "--config.steps=2")
    mesh = ["--config.devices.data=2", "--config.devices.model=2"]
    result_of(*grpo_command, f"--workdir={tmp_path}", *mesh)
    assert_same_run(tmp_path, grpo_run, sft_run)


def test_neither_sft_nor_rl_changes_the_solver_that_shares_their_base(
    grpo_command, files, tmp_path, monkeypatch
):
    """The solver is asked inside the run, on the very arrays that the learner reads."""
    probe, heard, proposed = Sampling(temperature=0, max_tokens=6), [], []
    hello = [{"role": "user", "content": "Hello"}]

    async def listening(rollouts, group_id, sample=RevisionRollouts.sample):
        heard.append((await rollouts.reviser.solver.complete(hello, probe)).turn)
        proposed.append((await rollouts.reviser.proposer.complete(hello, probe)).turn)
        return await sample(rollouts, group_id)

    monkeypatch.setattr(RevisionRollouts, "sample", listening)
    result_of(*grpo_command, f"--workdir={tmp_path}", "--config.contexts=1")
    flags = ["--prompt=Hello", "--temperature=0", "--max_tokens=6"]
    untrained = result_of("sample", f"--model={files / 'model'}", *flags)
    for turn in heard:
        assert list(turn.token_ids) == untrained["token_ids"]
        assert turn.logprobs == pytest.approx(untrained["logprobs"], abs=1e-5)
    assert len(heard) == 4 and len({turn.logprobs for turn in proposed} | {heard[0].logprobs}) == 5


def test_learning_and_the_next_reports_do_not_wait_for_an_updates_last_group(
    grpo_command, grpo_run, tmp_path, monkeypatch
):
    learnt, learn, given = threading.Event(), Trainer.accumulate, {}

    async def lagging(rollouts, group_id, sample=RevisionRollouts.sample):
        given[group_id.index] = group_id.index in rollouts._prefetched
        assert group_id.index != 1 or await asyncio.to_thread(learnt.wait, 300)
        return await sample(rollouts, group_id)

    monkeypatch.setattr(RevisionRollouts, "sample", lagging)
    monkeypatch.setattr(Trainer, "accumulate", lambda *given: (learn(*given), learnt.set()))
    result_of(*grpo_command, f"--workdir={tmp_path}", "--config.steps=2")
    assert given == {0: False, 1: False, 2: True, 3: True}
    assert samples(tmp_path) == {index: samples(grpo_run)[index] for index in range(4)}


def test_a_run_stored_before_a_field_existed_resumes(grpo_command, grpo_run, tmp_path):
    run = shutil.copytree(grpo_run, tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    del manifest["config"]["pool"], manifest["config"]["report"]["passes"]
    (run / "run.json").write_text(json.dumps(manifest))
    refused = harness_jax(*grpo_command, f"--workdir={run}", "--config.report.passes=2")
    assert refused.status == 2 and "report.passes was 1" in refused.stderr
    assert result_of(*grpo_command, f"--workdir={run}", "--config.steps=5")["steps"] == 5


def test_training_leaves_a_page_and_counts_what_each_update_used(grpo_run, sft_run):
    assert "The loss fell" in (sft_run / "report.html").read_text()
    assert "Update 4, group 2" in (grpo_run / "report.html").read_text()
    groups = [group for group in journal(grpo_run, "group") if group["index"] < 2]
    loaded = sum(bool(each["trials"]) for group in groups for each in group["candidates"])
    metrics = journal(grpo_run, "update")[0]["metrics"]
    assert (metrics["cost/responses"], metrics["cost/trials"]) == (8, 2 * (2 + loaded))
