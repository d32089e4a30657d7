"""`evaluate` from the command line, with scripted models and scores worked by hand."""

import json
import random
import re

import pytest

from harness_jax.tasks.load import load_task
from tests import qa_data
from tests.commands import harness_jax, journal, result_of, write_jsonl
from tests.evaluate.scripted import (
    Sums,
    asked,
    command,
    in_turn,
    knowing,
    last_message,
    measures,
    models,
    program,
    sheet,
    table,
)
from tests.mock_endpoint import completion

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick")]


@pytest.mark.parametrize(
    ("rules", "mean", "oracle_2"),
    [
        ("gym", 3 / 6, 11.25 / 15),  # 0, 1/4, 1/4, 1/2, 1, 1 weigh 0 to 5 in 15.
        ("qa", 2.5 / 6, 10.5 / 15),  # 0, 0, 0, 1/2, 1, 1.
    ],
)
def test_every_proposal_counts_and_a_failed_edit_as_the_rules_say(
    tmp_path, sums, rules, mean, oracle_2
):
    good, half, zero = (sums.program(heldout=count) for count in (4, 2, 0))
    broken = program("def solve(model, question):\n    return 1\nraise ValueError\n")
    proposer = in_turn(good, good, half, zero, "Nonsense.", broken)
    with models(knowing(sums.answers(heldout=1)), a=proposer, b=lambda _: "NO CHANGE") as server:
        settings = {"protocol": "independent", "proposals": 6, "rules": rules}
        result = result_of(*command(server, tmp_path / "run", [sums.path], "ba", **settings))
    expected = {"mean": mean, "strict": mean, "gain": mean - 1 / 4, "above_seed": 3 / 6}
    expected |= {"mean_failed_as_zero": 2.5 / 6, "mean_failed_left_out": 2.5 / 4}
    expected |= {"failed": 2 / 6, "zero": 1 / 6, "kind: direct algorithm": 4 / 6}
    expected |= {"oracle_1": mean, "oracle_2": oracle_2, "oracle_6": 1}
    assert {name: measures(result, "a")[name] for name in expected} == pytest.approx(expected)
    unchanged = measures(result, "b")
    assert (unchanged["mean"], unchanged["failed"], unchanged["above_seed"]) == (1 / 4, 0, 0)
    assert unchanged["kind: single call"] == 1 and "gain" not in unchanged
    baselines = result["baselines"]["families"]["sums.jsonl"]
    assert (baselines["seed"], baselines["constant"]) == (1 / 4, 1 / 4)
    assert len(sheet(tmp_path / "run" / "proposals.csv")) == 12
    assert len(journal(tmp_path / "run", "heldout")) == 4  # The seed, and three programs.


@pytest.mark.parametrize(
    ("rules", "curve"),
    [("gym", [0, 1 / 2, 1 / 2, 1 / 2, 1 / 2, 1 / 4]), ("qa", [0, 1 / 2, 1, 3 / 4, 3 / 4, 1 / 4])],
)
def test_rounds_keep_a_harness_by_its_scoring_questions_as_the_rules_say(
    tmp_path, sums, rules, curve
):
    proposer = in_turn(
        *(sums.program(heldout=4, scoring=1), sums.program(heldout=2, scoring=2)),
        *(sums.program(heldout=4, scoring=2), "Nonsense."),  # A tie.
        *(sums.program(heldout=3, scoring=1), sums.program(heldout=4, scoring=0)),  # Worse.
        *("Nonsense.", "Nonsense."),
        *(sums.program(heldout=1, scoring=3), "Nonsense."),
    )
    with models(a=proposer) as server:
        flags, settings = ["--rounds=5", "--candidates=2"], {"protocol": "sequential"}
        run = command(server, tmp_path / "run", [sums.path], "a", *flags, rules=rules, **settings)
        found = measures(result_of(*run), "a")
    assert [found[f"round_{number}"] for number in range(6)] == curve
    assert (found["final"], found["candidates_failed"], found["candidates_zero"]) == (
        1 / 4,
        4 / 10,
        1 / 10,
    )
    assert [float(row["score"]) for row in sheet(tmp_path / "run" / "rounds.csv")] == curve
    shown = set(re.findall(r"Question: (\d+\+\d+)", "".join(asked(server, "a"))))
    assert shown == set(sums.scoring if rules == "gym" else sums.feedback)


def test_runs_are_averaged_within_a_family_and_errors_are_paired_across_families(tmp_path, sums):
    other = Sums(tmp_path / "other.jsonl", first=2000)

    def scoring(*counts):
        """Right on so many held-out questions: in two runs of one task, then of the other."""
        tasks = sums, sums, other, other
        return in_turn(*(t.program(n, scoring=1) for t, n in zip(tasks, counts, strict=True)))

    with models(base=scoring(0, 2, 3, 3), rl=scoring(1, 3, 4, 4)) as server:
        flags = "--rounds=1", "--candidates=1", "--config.at_once=1"
        arguments = tmp_path / "run", [sums.path, other.path], ["Base=base", "RL=rl"]
        result = result_of(*command(server, *arguments, *flags, protocol="sequential", runs=2))
    base, rl = (result["proposers"][label]["groups"]["All (2)"] for label in ("Base", "RL"))
    assert base["final"] == pytest.approx({"value": 1 / 2, "error": 1 / 4, "paper": None})
    assert rl["final"] == pytest.approx({"value": 3 / 4, "error": 1 / 4, "paper": None})
    assert rl["final_gain"] == {"value": 1 / 4, "error": 0, "paper": None}


def test_qa_draws_feedback_for_each_run_and_shares_each_rounds_scoring_questions(tmp_path):
    tasks = [
        f"musique:{qa_data.write_musique(tmp_path / 'musique.jsonl', 60)}",
        f"2wiki:{qa_data.write_2wiki(tmp_path / '2wiki.json', 60)}",
    ]
    reader = program(
        "def run(model, retrieve, question):\n"
        "    founder = retrieve(question.split()[-2], k=1)[0].split()[-1].strip('.')\n"
        "    found = [each for each in retrieve(founder, k=2) if 'born in' in each]\n"
        "    return found[0].split('born in ')[1].split('.')[0]\n"
    )
    flags = "--rounds=2", "--candidates=1", "--config.report.successes=true"
    flags += "--config.questions.scoring=2", "--config.questions.heldout=2"
    flags += (f"--config.index_folder={tmp_path / 'indexes'}",)
    settings = {"rules": "qa", "reports": 2, "proposals": 1, "runs": 2, "tool_loop": True}
    with models(base=lambda _: "Nonsense.", rl=lambda _: reader) as server:
        run = command(server, tmp_path / "run", tasks, ["Base=base", "RL=rl"], *flags, **settings)
        result = result_of(*run)

    base, rl = (result["proposers"][label]["groups"] for label in ("Base", "RL"))
    assert [group["mean"] for group in rl.values()] == [  # Each on its own, and no mean of both.
        {"value": 1, "error": None, "paper": 0.147},
        {"value": 1, "error": None, "paper": 0.309},
    ]
    for name in rl:
        assert (base[name]["failed"]["value"], base[name]["final"]["value"]) == (1, 0)
        assert rl[name]["round_1"]["value"] == rl[name]["kind: no solver"]["value"] == 1
        assert "tool_loop" not in result["baselines"]["groups"][name]

    def samples(split):
        records = [r for r in journal(tmp_path / "run", "trials") if r["task"] == tasks[0]]
        return {tuple(t["question"] for t in r["trials"]) for r in records if r["split"] == split}

    assert len(samples("feedback")) == 2 + 2 * 2  # Reports, and rounds of runs.
    assert len(samples("scoring")) == 2
    assert len(set(asked(server, "base")) & set(asked(server, "rl"))) == 2 * (2 + 2)


def test_proposers_get_the_same_reports_and_scores_from_a_solver_that_never_repeats_itself(
    tmp_path, sums, monkeypatch
):
    monkeypatch.setattr("harness_jax.harness.runner._KEPT_TRIALS", 0)
    monkeypatch.setattr("harness_jax.harness.meter._KEPT_REPLIES", 0)
    rng = random.Random(0)
    same = program("def solve(model, question):\n    return model(question)\n")
    with models(lambda _: str(rng.random()), a=lambda _: same, b=lambda _: same) as server:
        flags = "--rounds=2", "--candidates=2", "--config.at_once=2"
        result_of(*command(server, tmp_path / "run", [sums.path], "ab", *flags, proposals=2))
    assert asked(server, "a") == asked(server, "b")
    assert len(asked(server, "solver")) == 2 * (4 + 4)  # Two programs, once on each question.


@pytest.mark.parametrize("rules", ["gym", "qa"])
def test_held_out_questions_reach_no_prompt_and_no_selection(tmp_path, sums, rules):
    def evaluate(name):
        proposer = in_turn(
            *(sums.program(heldout=4), "NO CHANGE"),
            *(sums.program(heldout=4), sums.program(heldout=1, scoring=1)),
            *(sums.program(heldout=4, scoring=1), sums.program(heldout=2, scoring=2)),
        )
        flags = "--rounds=2", "--candidates=2", "--config.at_once=1", "--split_column=split"
        with models(a=proposer) as server:
            run = command(server, tmp_path / name, [sums.path], "a", *flags, proposals=2)
            final = measures(result_of(*run, f"--config.evaluate.rules={rules}"), "a")["final"]
        return final, asked(server, "a"), [r["kept"] for r in journal(tmp_path / name, "round")]

    # The splits are given, since stratified ones would move with the answers.
    saved = load_task(str(sums.path)).saved_splits(seed=0)
    rows = [json.loads(line) for line in saved.splitlines()]
    write_jsonl(sums.path, rows)
    before, *choices = evaluate("first")
    write_jsonl(
        sums.path, [r | {"answer": -1} if r["question"] in sums.heldout else r for r in rows]
    )
    after, *same_choices = evaluate("second")
    assert (before, after) == (1 / 2, 0)
    assert choices == same_choices
    reported = set(re.findall(r"Question: (\d+\+\d+)", "".join(choices[0])))
    assert reported and not reported & set(sums.heldout)


def test_a_lookup_table_made_from_the_report_gains_nothing_on_held_out_questions(
    tmp_path, sums, real_sandbox
):
    def memorise(request):
        found = re.findall(r"Question: (\S+)\n.*?Expected: '(\d+)'", last_message(request), re.S)
        return table(dict(found))

    with models(a=memorise) as server:
        flags = "--rounds=1", "--candidates=1"
        result = result_of(*command(server, tmp_path / "run", [sums.path], "a", *flags))
    (played,) = journal(tmp_path / "run", "round")
    assert (played["parent_score"], played["kept_score"]) == (0, 1)
    assert [measures(result, "a")[name] for name in ("mean", "oracle_8", "final")] == [0, 0, 0]


def test_the_tool_loop_and_strict_scores_stand_beside_the_seed(tmp_path, real_sandbox):
    task = tmp_path / "halves.py"
    task.write_text(
        "def questions(seed, n):\n"
        "    return [{'question': f'{i}+1', 'answer': str(i + 1)} for i in range(100, 160)]\n"
        "def grade(answer, item):\n"
        "    return 1 if answer == item['answer'] else 0.5 * (answer == 'near')\n"
    )

    def solver(request):
        if len(request["messages"]) == 1:
            return "near"
        if printed := re.search(r"Output:\n(\d+)", last_message(request)):
            return f"<answer>{printed[1]}</answer>"
        return f"```python\nprint({last_message(request)})\n```"

    with models(solver, a=lambda _: "Nonsense.") as server:
        settings = {"protocol": "independent", "proposals": 1, "tool_loop": True}
        printed = harness_jax(*command(server, tmp_path / "run", [task], "a", **settings)).stdout
    (row,) = sheet(tmp_path / "run" / "families.csv")
    assert (row["mean"], row["strict"], row["tool_loop"]) == ("0.5", "0.0", "1.0")
    assert "Seed 0.500, strict 0.000. Constant 0.250, strict 0.250. Tool loop 1.000" in printed
    assert "no standard error across families" in printed and "±" not in printed


@pytest.mark.parametrize(
    ("protocol", "measure"), [("independent", "failed"), ("sequential", "candidates_failed")]
)
def test_a_reply_that_was_cut_off_is_a_failed_edit(tmp_path, sums, protocol, measure):
    cut_off = completion(f"{sums.program(heldout=4, scoring=4)}\nOr rather", "length")
    with models(a=lambda request: cut_off) as server:
        flags, settings = ["--rounds=1", "--candidates=1"], {"protocol": protocol, "proposals": 1}
        run = command(server, tmp_path / "run", [sums.path], "a", *flags, **settings)
        assert measures(result_of(*run), "a")[measure] == 1
