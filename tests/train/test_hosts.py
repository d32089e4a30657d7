"""`train` as two processes, against the same command as one."""

import json
import re

import pytest

from tests.commands import journal, result_of, setting, write_jsonl
from tests.pods import kinds_by_host, pod
from tests.train import small
from tests.train.test_agents import rewards
from tests.train.test_folds import example
from tests.train.test_grpo import adapter, assert_same_run

pytestmark = pytest.mark.slow


def updates(run):
    return {
        (record["step"], name): value
        for record in journal(run, "update")
        for name, value in record["metrics"].items()
        if not name.startswith("time/")
    }


@pytest.fixture(scope="module")
def sft_with_folds(files):
    """Examples differ in length. One fold validates on one, which leaves a host with nothing."""
    rows = [example("a", "1", "aaa"), example("a", "2", "a" * 9), example("b", "3", "bbbbb")]
    fields = setting(
        *("method=sft", f"proposer={files / 'model'}", "lora_rank=4", "contexts=3", "steps=2"),
        *(f"examples={write_jsonl(files / 'uneven.jsonl', rows)}", "sft.folds=2"),
        *("learner.average=token", "learner.learning_rate=0.01", "learner.micro_batch_tokens=16"),
    )
    return ["train", *fields]


@pytest.fixture(scope="module")
def multistep(grpo_command):
    """The second of three groups lies on both hosts. They also share the growing of the pool."""
    return grpo_command + setting(
        *("contexts=3", "candidates=2", "pool.size=1", "pool.revised_share=1", "steps=3"),
        *("pool.advance=offline", "pool.refresh_step=1", "pool.refresh_size=3"),
        "learner.kl_weight=0",  # As the agents have it, to share their programs.
    )


@pytest.fixture(scope="module")
def shared(redrawing_command, sft_with_folds, multistep, tmp_path_factory):
    """Two hosts make the runs `agent` and `sft`. They then resume `killed`, until one is killed.

    Returns their folder, each host's results, and how the surviving host ended.
    """
    folder = tmp_path_factory.mktemp("hosts")
    killed = [*multistep, f"--workdir={folder / 'killed'}"]
    result_of(*killed, "--config.steps=1")
    commands = (
        [*redrawing_command, f"--workdir={folder / 'agent'}"],
        [*sft_with_folds, f"--workdir={folder / 'sft'}", "--profile=2", "--config.devices.model=2"],
        killed,
    )
    (folder / "commands.json").write_text(json.dumps(commands))
    last_group = "8"  # Host 1's, in the third update.
    heartbeat = "--config.hosts.heartbeat_seconds=6"
    with pod(folder, last_group, heartbeat, module=small.__name__) as hosts:
        survivor, victim = (host.finished() for host in hosts)
    assert victim.status == -9, survivor.stderr + victim.stderr
    return folder, [small.results(folder, host) for host in hosts], survivor


def test_both_hosts_print_the_same_results(shared):
    _, (first, second), _ = shared
    assert first == second and len(first) == 2


def test_two_hosts_play_one_hosts_episodes(shared, redrawn):
    folder, ((result, _), _), _ = shared
    alone, expected = redrawn
    assert rewards(folder / "agent") == rewards(alone) and result["heldout"] == expected["heldout"]
    assert result["metrics"]["grad_norm"] == pytest.approx(expected["metrics"]["grad_norm"], 1e-3)
    assert all("episodes" in kinds for kinds in kinds_by_host(folder / "agent"))


def test_two_hosts_give_one_hosts_run_also_when_killed_and_resumed(
    shared, multistep, sft_run, tmp_path
):
    folder, _, survivor = shared
    alone, run = tmp_path, folder / "killed"
    assert survivor.status == 1
    assert re.search(r"Host 1 \(.+\) has died", survivor.stderr), survivor.stderr
    assert kinds_by_host(run) == [
        {"group", "pool_round", "pool_score", "update"},
        {"group", "pool_round"},
    ]

    for workdir in alone, run:
        result_of(*multistep, f"--workdir={workdir}")
    assert_same_run(run, alone, sft_run)
    assert updates(run) == pytest.approx(updates(alone), rel=1e-2, abs=1e-4)
    assert len(journal(run, "group")) == 9 and len(journal(run, "pool_round")) == 3


def test_sft_and_its_folds_on_two_hosts_give_one_hosts_losses(shared, sft_with_folds, tmp_path):
    alone, run = tmp_path, shared[0] / "sft"
    result_of(*sft_with_folds, f"--workdir={alone}")
    assert updates(run) == pytest.approx(updates(alone), rel=1e-3)
    assert adapter(run) == pytest.approx(adapter(alone), abs=1e-4)
    for fold in "folds/0", "folds/1":
        ours, theirs = ([r["loss"] for r in journal(x / fold, "validation")] for x in (run, alone))
        assert ours and ours == pytest.approx(theirs, rel=1e-4)
    traces = sorted((run / "profile").glob("*/plugins/profile/*/*.xplane.pb"))
    assert [trace.parts[-5] for trace in traces] == ["host0", "host1"]
    assert all(b"_optimiser_step" in trace.read_bytes() for trace in traces)
