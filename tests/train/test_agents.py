"""`train` in an environment: evaluations, the ledger, redraws and resumes."""

import shutil

import pytest

from tests.commands import harness_jax, journal, result_of, setting
from tests.qa_data import write_hotpotqa
from tests.train.test_grpo import adapter

pytestmark = pytest.mark.slow


def rewards(run):
    return {(g["index"], g.get("redraw", 0)): g["rewards"] for g in journal(run, "episodes")}


def test_an_evaluation_lists_what_is_newly_solved_and_newly_lost(agent_command, tmp_path):
    fields = setting("agent.heldout=16", "learner.learning_rate=0.3", "credit.method=gigpo")
    result = result_of(*agent_command, f"--workdir={tmp_path}", *fields)["heldout"]
    before, after = (
        {each["name"] for each in evaluation["problems"] if each["steps"][-1]["verdict"]["reward"]}
        for evaluation in journal(tmp_path, "evaluation")
    )
    assert after != before
    assert set(result["newly_solved"]) == after - before
    assert set(result["newly_lost"]) == before - after
    page = (tmp_path / "report.html").read_text()
    assert "The held-out score" in page and "GIGPO on Corridor" in page
    assert "&lt;b&gt;hall" in page and "<b>hall" not in page


def test_a_group_of_equal_rewards_gives_way_and_the_ledger_counts_it(redrawn):
    run, result = redrawn
    drawn = rewards(run)
    for (index, redraw), group in drawn.items():
        assert ((index, redraw + 1) in drawn) == (len(set(group)) == 1 and redraw < 2)
    kept = [
        g for g in journal(run, "episodes") if (g["index"], g.get("redraw", 0) + 1) not in drawn
    ]

    def tokens(groups):
        return sum(len(t["token_ids"]) for g in groups for e in g["episodes"] for t in e["turns"])

    expected = {
        "updates": 2,
        "attempts": 2 * len(drawn),
        "discarded_groups": len(drawn) - 4,
        "retrospections": 0,
        "sampled_tokens": tokens(journal(run, "episodes")),
        "learnt_tokens": tokens(kept),
        "evaluation_attempts": 8,
    }
    assert len(drawn) > 4 and {name: result["ledger"][name] for name in expected} == expected


def test_every_turn_is_learnt_under_the_policy_that_drew_it(redrawn):
    assert all(each["metrics"]["logprob_gap"] < 1e-4 for each in journal(redrawn[0], "update"))


def test_a_resume_plays_no_group_twice(redrawing_command, redrawn, tmp_path):
    run = shutil.copytree(redrawn[0], tmp_path / "run")
    for lost in "adapter", "checkpoints/2":
        shutil.rmtree(run / lost)
    result_of(*redrawing_command, f"--workdir={run}")
    assert journal(run, "episodes") == journal(redrawn[0], "episodes")
    assert adapter(run) == pytest.approx(adapter(redrawn[0]), abs=1e-5)


def test_an_environments_outage_is_retried_masked_and_counted(agent_command, tmp_path):
    (tmp_path / "flaky.py").write_text(
        "from harness_jax.errors import UnavailableError\n"
        "from tests.train.corridor import Corridor\n"
        "class Flaky(Corridor):\n"
        "    def open(self, problem):\n"
        "        if problem.name.endswith(' 1'):\n"
        "            raise UnavailableError('The hall is shut.')\n"
        "        return super().open(problem)\n"
    )
    flags = f"--environment={tmp_path}/flaky.py:Flaky", f"--workdir={tmp_path}/run"
    result = result_of(*agent_command, *flags)
    assert rewards(tmp_path / "run")[1, 0] == [None] * 4 and result["metrics"]["faults"] == 12
    assert (result["ledger"]["attempts"], result["ledger"]["lost_attempts"]) == (4, 4)


def test_search_trains(agent_command, tmp_path):
    task = f"--task=hotpotqa:{write_hotpotqa(tmp_path / 'dev.json', 30)}"
    flags = "--environment=search", f"--workdir={tmp_path}/run", task
    fields = setting("credit.method=trace", "agent.turns=2", "group_size=2", "contexts=1")
    metrics = result_of(*agent_command, *flags, *fields)["metrics"]
    assert metrics["turns"] == 2 and metrics["grad_norm"] > 0  # With no reward at all.


def test_rounds_at_the_workbench_are_one_episode(grpo_command, tmp_path):
    fields = setting("steps=1", "contexts=1", "workbench.rounds=2", "workbench.turns=1")
    fields += setting("learner.kl_weight=0")  # As in the other environments, to share programs.
    result_of(*grpo_command, "--environment=workbench", f"--workdir={tmp_path}", *fields)
    (group,) = journal(tmp_path, "episodes")
    assert [len(episode["turns"]) for episode in group["episodes"]] == [2] * 4
    assert group["rewards"] == [e["steps"][-1]["verdict"]["reward"] for e in group["episodes"]]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (["group_size=1"], "group_size"),
        (["credit.method=draco"], "judge=MODEL"),
        (["method=roft", "resample=1"], "`resample`"),
        (["joint=true"], "`joint`"),
        (["shuffle_rewards=true", "credit.method=gigpo"], "credit.method=grpo"),
    ],
)
def test_a_config_that_cannot_work_is_refused_at_once(agent_command, fields, cause, tmp_path):
    refused = harness_jax(*agent_command, f"--workdir={tmp_path}/run", *setting(*fields))
    assert refused.status == 2 and cause in refused.stderr and not (tmp_path / "run").exists()
