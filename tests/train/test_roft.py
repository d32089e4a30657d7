"""ROFT through `train`. test_roft_parts.py has its prompt, filters and loss."""

from pathlib import Path

import pytest

from harness_jax.sampler.local import LocalModel
from harness_jax.train.roft import INSTRUCTION
from tests.commands import harness_jax, journal, result_of, setting
from tests.train import corridor, small
from tests.train.test_grpo import adapter

pytestmark = pytest.mark.slow

ROFT = setting(
    *("method=roft", "group_size=1", "roft.retrospections=3", "roft.max_tokens=40"),
    *("roft.task_chars=40", "roft.output_chars=40", "roft.artefact_chars=40"),
    *("roft.temperature=0.4", "steps=2"),
)
UNGUARDED = "--config.roft.guard_batches=0"


@pytest.fixture(scope="module")
def command(agent_command, sft_run):
    """The proposer has learnt to end a reply."""
    return [*agent_command, f"--config.proposer={sft_run}", *ROFT]


def listen(monkeypatch):
    """A list that gets the texts of each request to a local model."""
    requests, complete = [], LocalModel.complete

    def listening(model, messages, sampling):
        requests.append([message["content"] for message in messages])
        return complete(model, messages, sampling)

    monkeypatch.setattr(LocalModel, "complete", listening)
    return requests


@pytest.fixture(scope="module")
def trained(command, tmp_path_factory):
    """The run's folder, its result, and its requests."""
    run = tmp_path_factory.mktemp("roft")
    with pytest.MonkeyPatch.context() as patch:
        asked = listen(patch)
        result = result_of(*command, f"--workdir={run}", UNGUARDED, "--config.agent.heldout=2")
    return run, result, asked


def looks(run):
    return [look for each in journal(run, "lesson") for look in each["notes"]["retrospections"]]


def test_only_retrospections_are_learnt_and_the_ledger_keeps_them_apart(trained, sft_run):
    run, result, _ = trained
    ledger, written = result["ledger"], looks(run)
    assert (ledger["updates"], ledger["attempts"], ledger["retrospections"]) == (2, 4, 12)
    assert ledger["learnt_tokens"] == sum(len(look["target_ids"]) for look in written) > 0
    assert ledger["retrospection_tokens"] == sum(look["completion_tokens"] for look in written)
    assert {"playing", "retrospecting", "learning", "evaluation"} <= set(ledger["seconds"])
    assert (adapter(run) != adapter(sft_run)).any()
    assert "ROFT on Corridor" in (run / "report.html").read_text()


def test_no_reward_enters_the_update(command, trained, tmp_path):
    source = Path(corridor.__file__).read_text()
    (tmp_path / "paid.py").write_text(source.replace("float(self.place == 2)", "-7.0 - self.place"))
    flags = f"--environment={tmp_path}/paid.py:Corridor", f"--workdir={tmp_path}/run"
    assert result_of(*command, *flags, UNGUARDED)["metrics"]["reward"] <= -7
    assert adapter(tmp_path / "run") == pytest.approx(adapter(trained[0]), abs=1e-6)


def test_no_later_attempt_and_no_evaluation_reads_a_retrospection(trained):
    run, _, asked = trained
    episodes = [(g["index"], e) for g in journal(run, "episodes") for e in g["episodes"]]
    for evaluation in journal(run, "evaluation"):
        episodes += enumerate(evaluation["problems"], 100)
    expected = []
    for number, episode in episodes:
        texts = [corridor.pose(number).instruction]
        for step in episode["steps"]:
            expected.append(texts)
            texts = [*texts, step["reply"], step["observation"]]
    assert len(episodes) == 8 and any(look["target_ids"] for look in looks(run))
    assert sorted(texts for texts in asked if texts[0] != INSTRUCTION) == sorted(expected)


def test_a_collapse_stops_the_run_until_the_guard_is_changed(command, tmp_path):
    command = [*command, f"--workdir={tmp_path}", "--config.steps=3", "--json"]
    for _ in range(2):
        stopped = harness_jax(*command)
        assert (stopped.status, stopped.json["steps"]) == (1, 2) and "collapsed" in stopped.stderr
    assert "collapsed" in (tmp_path / "report.html").read_text() and adapter(tmp_path).any()
    assert result_of(*command, UNGUARDED)["steps"] == 3
    assert "collapsed" not in (tmp_path / "report.html").read_text()


def test_a_single_revision_is_an_attempt(grpo_command, tmp_path, monkeypatch):
    asked = listen(monkeypatch)
    fields = setting("steps=1", "learner.kl_weight=0", "agent.heldout=2")
    result = result_of(*grpo_command, *ROFT, *fields, f"--workdir={tmp_path}")
    assert len(journal(tmp_path, "group")) == 2 and len(looks(tmp_path)) == 6
    assert result["metrics"]["grad_norm"] > 0 and result["heldout"]["newly_solved"] == []
    records = [texts[1] for texts in asked if texts[0] == INSTRUCTION]
    for lesson in journal(tmp_path, "lesson"):
        (group,) = (g for g in journal(tmp_path, "group") if g["index"] == lesson["index"])
        shown = bytes(i for i in lesson["notes"]["retrospections"][0]["prompt_ids"] if i < 256)
        response = group["candidates"][0]["response"].strip()
        assert any(response in each and small.shown(each).encode() in shown for each in records)


def test_a_revision_is_recalled_with_its_thought_and_as_cut_off(
    grpo_command, tmp_path, monkeypatch
):
    asked = listen(monkeypatch)
    monkeypatch.setattr("harness_jax.sampler.local.split_reasoning", lambda x, opened: ("Hm.", x))
    fields = setting("steps=1", "learner.kl_weight=0", "proposer_sampling.max_tokens=2")
    result_of(*grpo_command, *ROFT, *fields, f"--workdir={tmp_path}")
    records = [texts[1] for texts in asked if texts[0] == INSTRUCTION]
    assert len(records) == 6
    assert all("Thought 1: Hm." in each and "ran out of room" in each for each in records)
