"""`collect` and `evaluate` from Python, on tasks that each have their own settings."""

import json
from pathlib import Path

import pytest
from ml_collections import ConfigDict

import harness_jax
from harness_jax.api.functions import training_settings
from harness_jax.cli.configs import base_config
from harness_jax.commands.starts import load_starts
from harness_jax.settings import TaskEntry
from harness_jax.settings.load import read_settings
from tests.commands import write_jsonl, write_sums
from tests.mock_endpoint import serve

ADDS = "def solve(model, question):\n    return str(sum(map(int, question.split('+'))))\n"
SMALL = {"questions.feedback": 1, "questions.scoring": 2, "questions.heldout": 2}
SMALL |= {"collect.contexts": 1, "collect.revisions": 1}


def teacher(messages):
    return f"```python\n{ADDS}```"


def test_each_task_has_its_own_columns_grader_description_harness_and_solver(tmp_path, monkeypatch):
    rows = [{"sum": f"{n}+{n * n}", "total": f"{n + n * n}.0"} for n in range(100, 130)]
    (own := tmp_path / "own.py").write_text(
        "def solve(model, question):\n    return model('Mine ' + question)\n"
    )
    monkeypatch.setenv("MY_KEY", "secret")
    prompts = []
    with serve(lambda _: "0") as usual, serve(lambda _: "1") as other:
        config = base_config()
        config.solver, config.solver_key_variable = f"usual@{usual.url}", "MY_KEY"
        config.tasks = [
            str(write_sums(tmp_path / "plain.jsonl")),
            {
                "task": write_jsonl(tmp_path / "own.jsonl", rows),
                "question_columns": "sum",
                "answer_columns": ["total"],
                "grader": "numeric",
                "description": "Add them up.",
                "harness": own,
                "solver": f"other@{other.url}?key=hidden",
            },
        ]
        result = harness_jax.collect_revisions(
            config,
            workdir=tmp_path / "run",
            teacher=lambda messages: prompts.append(json.dumps(messages)) or teacher(messages),
            overrides=SMALL,
        )
    assert result.json["accepted"] == 2  # Only `numeric` takes 10100 for 10100.0.
    assert sorted(("Add them up." in p, "Mine" in p) for p in prompts) == [(0, 0), (1, 1)]
    mine = [json.dumps(server.requests).count("Mine") for server in (usual, other)]
    assert mine == [0, 3] and len(usual.requests) >= 3  # One feedback trial, and two for scoring.
    keys = [{each["Authorization"] for each in server.headers} for server in (usual, other)]
    assert keys == [{"Bearer secret"}, {None}]
    assert "hidden" not in (tmp_path / "run" / "run.json").read_text()


def test_a_task_has_its_own_judge_grader_and_its_own_solver_is_cached(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sums(tmp_path / "sums.jsonl")
    with serve(lambda _: "0") as solver, serve(lambda _: "VERDICT: CORRECT") as judge:
        entry = ConfigDict({"task": "sums.jsonl", "grader": "judge", "solver": f"m@{solver.url}"})
        config = SMALL | {"tasks": [entry], "judge": f"j@{judge.url}", "reply_cache": "replies"}
        config |= {"evaluate.protocol": "independent", "evaluate.proposals": 1}
        calls = []
        for name in "ab":
            result = harness_jax.evaluate_proposers(config, workdir=name, proposers={"T": teacher})
            calls.append(len(solver.requests))
    assert [each["seed"] for each in result.json["baselines"]["families"].values()] == [1]
    assert calls[0] == calls[1] > 0


def test_the_scripted_teacher_writes_a_tasks_own_description_into_its_programs(tmp_path):
    entry = {"task": write_sums(tmp_path / "sums.jsonl"), "description": "Add them up."}
    with serve(lambda _: "0") as server:
        config = SMALL | {"tasks": [entry], "solver": f"m@{server.url}"}
        harness_jax.collect_revisions(config, workdir=tmp_path / "run", teacher="scripted")
    assert "Add them up." in json.dumps(server.requests)


def test_one_file_may_be_two_tasks_and_a_changed_harness_is_no_resume(tmp_path):
    task, own = str(write_sums(tmp_path / "sums.jsonl")), tmp_path / "own.py"
    own.write_text(ADDS)
    with serve(lambda _: "0") as server:
        entries = [{"task": task, "solver": f"m@{server.url}"} for _ in range(2)]
        entries[1]["harness"] = own

        def evaluate():
            return harness_jax.evaluate_proposers(
                SMALL | {"tasks": entries, "evaluate.protocol": "independent"},
                workdir=tmp_path / "run",
                proposers={"Teacher": teacher},
                overrides={"evaluate.proposals": 1},
            )

        result = evaluate().json
        assert [each["seed"] for each in result["baselines"]["families"].values()] == [0, 1]
        assert [f["mean"] for f in result["proposers"]["Teacher"]["families"].values()] == [1, 1]
        own.write_text(f"{ADDS}# Changed.\n")
        with pytest.raises(harness_jax.InputError, match="another config"):
            evaluate()


def test_only_the_split_seed_deals_the_rows_again(tmp_path):
    task = str(write_sums(tmp_path / "sums.jsonl"))

    def splits(name, **seeds):
        with serve(lambda _: "0") as server:
            config = SMALL | seeds | {"task": task, "solver": f"m@{server.url}"}
            harness_jax.collect_revisions(config, workdir=tmp_path / name, teacher=teacher)
        return (tmp_path / name / "splits.jsonl").read_text()

    assert splits("a") == splits("b", seed=1) == splits("b", seed=1) != splits("c", split_seed=1)
    # A run whose rows were dealt by its seed, as the release's were, goes on with them.
    dealt_by_seed = splits("d", seed=1, split_seed=1)
    manifest = json.loads((file := tmp_path / "d" / "run.json").read_text())
    del manifest["config"]["split_seed"]
    file.write_text(json.dumps(manifest))
    assert splits("d", seed=1) == splits("d", seed=1) == dealt_by_seed


def test_entries_are_read_from_the_command_line_too():
    text = '["a.csv", {"task": "b.csv", "answer_columns": "x,y"}, {"task": "c.csv"}]'
    expected = "a.csv", TaskEntry("b.csv", answer_columns=("x", "y")), "c.csv"
    assert read_settings(None, {"tasks": text}).tasks == expected


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"grader": "f1"}, "`task`"),
        ({"task": "a.csv", "graders": "f1"}, "graders"),
        ({"task": "a.csv", "grader": 3}, "text"),
        ({"task": "gym:gcd", "grader": "f1"}, "file of rows"),
    ],
)
def test_a_wrong_entry_is_refused_by_name(entry, cause, tmp_path):
    config = {"tasks": [entry], "solver": "m@http://127.0.0.1:1/v1"}
    with pytest.raises(harness_jax.InputError, match=cause):
        harness_jax.collect_revisions(config, workdir=tmp_path, teacher=teacher)


@pytest.mark.parametrize(
    ("overrides", "flags"),
    [
        ({"learner": {"passes": 2}}, {"learner.passes": "2"}),
        ({"learner": ConfigDict({"passes": 2})}, {"learner.passes": "2"}),
        (ConfigDict({"keep_steps": [1, 3]}), {"keep_steps": "1,3"}),
        ({"tasks": Path("a,b.csv")}, {"tasks": "'a,b.csv'"}),
        ({"task": Path("a.csv")}, {"tasks": "a.csv", "task": ""}),
        (
            {"validation": {"tasks": [Path("a.csv"), ConfigDict({"task": "b.csv", "sheet": "x"})]}},
            {"validation.tasks": '["a.csv", {"task": "b.csv", "sheet": "x"}]'},
        ),
    ],
)
def test_overrides_may_be_nested_and_hold_paths_and_lists(overrides, flags):
    assert training_settings("train", "quickstart", overrides) == read_settings("quickstart", flags)


@pytest.mark.parametrize(
    ("overrides", "cause"), [({"reply_cache": None}, "reply_cache"), (["seed=1"], "dict")]
)
def test_wrong_overrides_are_refused(overrides, cause):
    with pytest.raises(harness_jax.InputError, match=cause):
        training_settings("train", "quickstart", overrides)


def test_a_path_in_nobodys_home_is_wrong_input(tmp_path):
    config = {"task": "~nosuchuser/a.csv", "solver": "m@http://127.0.0.1:1/v1"}
    with pytest.raises(harness_jax.InputError, match="~nosuchuser, which"):
        harness_jax.collect_revisions(config, workdir=tmp_path, teacher=teacher)
    rows = [{"question": "Is ~5 close?", "answer": "yes"}]
    with pytest.raises(harness_jax.InputError, match="~nosuchuser, which"):
        harness_jax.run_harness(task=rows, harness="~nosuchuser/h.py", solver=teacher)


def test_a_config_builds_on_the_file_beside_it(tmp_path):
    (tmp_path / "parent.py").write_text("def get_config():\n    return {'steps': 7}\n")
    (child := tmp_path / "child.py").write_text(
        "from harness_jax.cli.configs import extend\n"
        "def get_config():\n    return extend('parent.py', {'seed': 3})\n"
    )
    settings = read_settings(child, {})
    assert (settings.steps, settings.seed) == (7, 3)


def test_twins_share_their_splits_and_another_grader_does_not(tmp_path):
    sums = str(write_sums(tmp_path / "sums.jsonl"))
    (own := tmp_path / "own.py").write_text(ADDS)
    entries = [TaskEntry(sums), TaskEntry(sums, solver="other", harness=str(own))]
    entries.append(TaskEntry(sums, grader="exact"))
    one, twin, exact = load_starts(entries, read_settings({}, {})).values()
    assert one.task.splits is twin.task.splits is not exact.task.splits
    assert one.task is not twin.task and one.harness != twin.harness == ADDS
