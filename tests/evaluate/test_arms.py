"""Arms that are no plain model: harnesses, the portfolio, seeds and controls, with their calls."""

import json

import pytest

from harness_jax import InputError, adapt_harness, evaluate_proposers
from tests.commands import journal, write_jsonl
from tests.evaluate.scripted import Sums, asked, last_message, measures, models, program, sheet
from tests.mock_endpoint import serve

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick")]

SMALL = {"questions.feedback": 2, "questions.scoring": 4, "questions.heldout": 4}
ADDS = "def solve(model, question):\n    return str(sum(map(int, question.split('+'))))\n"
TWICE = "def solve(model, question):\n    return model('a' + question) + model('b' + question)\n"


def evaluate(path, server, tasks, proposers, **fields):
    config = SMALL | {"tasks": tasks, "solver": f"solver@{server.url}", "rounds": 2}
    config |= {"candidates": 1, "evaluate.proposals": 2}
    return evaluate_proposers(config | fields, workdir=path / "run", proposers=proposers).json


@pytest.mark.parametrize(("rules", "searched"), [("gym", [12, 12]), ("qa", [14, 26])])
def test_a_file_is_scored_as_it_is_and_each_arm_has_its_own_calls(tmp_path, sums, rules, searched):
    """Under qa, round 1 has 2 + 4 + 8 calls, and round 2 has 4 + 8, all by the revised harness."""
    (file := tmp_path / "adds.py").write_text(ADDS)
    arms = {"Twice": lambda _: program(TWICE), "Same": lambda _: "NO CHANGE", "File": file}
    with models() as server:
        result = evaluate(tmp_path, server, [sums.path], arms, **{"evaluate.rules": rules})
        twice, same, fixed = (measures(result, label) for label in arms)
        assert [twice["search_calls_1"], twice["final_search_calls"]] == searched
        assert (twice["calls"], twice["search_calls"]) == (2, 4 if rules == "gym" else 2)
        assert (twice["unchanged"], same["unchanged"], same["final_calls"]) == (0, 1, 1)
        assert [fixed[name] for name in ("mean", "oracle_2", "round_1", "final")] == [1] * 4
        assert (fixed["final_search_calls"], fixed["final_calls"]) == (0, 0)
        assert [lead["leader"] for lead in result["leads"]["sums.jsonl"]] == ["File"] * 2
        assert "Unfinished" not in (tmp_path / "run" / "report.html").read_text()
        file.write_text(TWICE)
        with pytest.raises(InputError, match="'File' is the harness"):
            evaluate(tmp_path, server, [sums.path], arms, **{"evaluate.rules": rules})


def test_a_file_that_holds_held_out_rows_or_does_not_load_is_refused(tmp_path, real_sandbox):
    rows = [{"question": f"what is {n} {'x' * n} of {n * 977}", "answer": n} for n in range(10, 30)]
    task, file = write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "harness.py"
    table = {row["question"]: str(row["answer"]) for row in rows}
    faults = {"held-out row": f"T = {table}\n{ADDS}", "does not load": f"{ADDS}1 / 0\n"}
    with models() as server:
        for cause, source in faults.items():
            file.write_text(source)
            with pytest.raises(InputError, match=cause):
                evaluate(tmp_path, server, [task], [file])
    assert not server.requests and not (tmp_path / "run").exists()


def test_a_harness_that_reads_examples_is_refused_while_they_are_off(tmp_path, sums):
    source = "def solve(model, question):\n    return model.examples.nearest(question)[0].answer\n"
    (file := tmp_path / "nearest.py").write_text(source)
    with models() as server:
        for tasks, arm in (
            ([sums.path], file),
            ([{"task": sums.path, "harness": file}], "portfolio"),
        ):
            with pytest.raises(InputError, match="use_examples"):
                evaluate(tmp_path, server, tasks, [arm], use_examples=False)
    assert not server.requests


def test_a_function_in_a_list_is_labelled_by_its_name(tmp_path, sums):
    def adder(messages):
        return program(ADDS)

    with models() as server:
        result = evaluate(tmp_path, server, [sums.path], [adder])
    assert measures(result, "adder")["mean"] == 1


def test_two_seeds_with_the_same_weights_are_refused(tmp_path, sums):
    with models() as server, pytest.raises(InputError, match="same weights"):
        evaluate(tmp_path, server, [sums.path], {"RL": ["starter", "starter#2"]})


def test_a_workdir_brings_its_calls_and_must_have_held_out_the_same_rows(tmp_path, sums):
    with models() as server:
        adapted = adapt_harness(
            sums.path,
            workdir=tmp_path / "adapt_sums",
            solver=f"solver@{server.url}",
            proposer=lambda _: program(ADDS),
            rounds=1,
            candidates=1,
            overrides=SMALL | {"portfolio": False, "halving": False},
        )
        arms = {"Adapted": tmp_path / "adapt_{task}"}
        with pytest.raises(InputError, match="split_seed"):
            evaluate(tmp_path, server, [sums.path], arms, split_seed=1)
        found = measures(evaluate(tmp_path, server, [sums.path], arms), "Adapted")
        arms = {"Adapted": tmp_path / "adapt_sums"}
        assert found == measures(evaluate(tmp_path, server, [sums.path], arms), "Adapted")
    searched = adapted.json["spent"]["roles"]["solver"]["calls"] - 4  # Less the seed's held-out.
    assert (found["final"], found["final_search_calls"]) == (1, searched)


def test_the_portfolio_keeps_its_best_recipe_with_the_tasks_own_solver_and_words(tmp_path, sums):
    def coder(request):
        writes_code = "Python program" in request["messages"][0]["content"]
        return f"print({last_message(request)})" if writes_code else "no idea"

    with models() as usual, serve(coder) as own:
        entry = {"task": sums.path, "solver": f"own@{own.url}", "description": "Add them up."}
        result = evaluate(tmp_path, usual, [entry], ["portfolio"])
        found, calls = measures(result, "portfolio"), len(asked(own, "own"))
        assert [found[name] for name in ("mean", "round_1", "final", "final_calls")] == [1] * 4
        assert found["search_calls"] == found["final_search_calls"] == 4 * (1 + 0 + 1 + 1 + 3 + 1)
        assert "Add them up." in json.dumps(own.requests) and not asked(usual, "solver")
        assert evaluate(tmp_path, usual, [entry], ["portfolio"]) == result
        assert len(asked(own, "own")) == calls


def test_each_of_the_scripted_teachers_recipes_is_a_proposal(tmp_path, sums):
    fields = {"evaluate.protocol": "independent", "portfolio": False, "questions.heldout": 1}
    with models() as server:
        found = measures(
            evaluate(tmp_path, server, [sums.path], ["scripted"], **fields), "scripted"
        )
    scores = [float(row["score"]) for row in sheet(tmp_path / "run" / "proposals.csv")]
    assert sorted(scores) == [0] * 9 + [1]  # Only the calculator needs no solver.
    assert (found["mean"], found["oracle_2"]) == pytest.approx((1 / 10, 2 / 10))


def test_controls_change_only_what_the_harness_did(tmp_path, sums):
    """The proposer fixes only a task whose solver it has seen rambling."""
    other, prompts = Sums(tmp_path / "other.jsonl", first=2000), {}

    def reader(messages):
        return program(ADDS) if "rambling" in messages[-1]["content"] else "NO CHANGE"

    def run(tasks, control):
        def proposer(messages):
            prompts.setdefault(control, []).append(messages[-1]["content"])
            return reader(messages)

        fields = {"evaluate.protocol": "independent", "evaluate.proposals": 1, "at_once": 1}
        arms = {"RL": proposer, "Control": f"{control}:RL"}
        result = evaluate(tmp_path / control, server, tasks, arms, **fields)
        assert not any("/" in name for name in result["baselines"]["families"])
        families = (result["proposers"][label]["families"].values() for label in arms)
        return [[each["mean"] for each in own] for own in families]

    with models(lambda _: "rambling", terse=lambda _: "silent") as server:
        twin, stranger = ({"task": x.path, "solver": f"terse@{server.url}"} for x in (sums, other))
        assert run([sums.path, twin], "twin") == [[1, 0], [0, 1]]
        assert run([sums.path, stranger], "other") == [[1, 0], [0, 1]]
        assert run([sums.path], "blank") == [[1], [0]]
    own, swapped, twins_own, twins_swapped = prompts["twin"]
    assert (swapped, twins_swapped) == (twins_own, own)
    assert prompts["other"][:2] == [own, own.replace("rambling", "silent")]
    kept = [
        line for line in own.split("\n") if not line.startswith(("model(", "Returned", "Grader"))
    ]
    assert prompts["blank"] == [own, "\n".join(kept)]


def test_each_task_has_its_own_sampling_seeds_which_its_twin_and_all_arms_share(tmp_path, sums):
    other = Sums(tmp_path / "other.jsonl", first=2000)
    with models(a=lambda _: "NO CHANGE", b=lambda _: "NO CHANGE", terse=lambda _: "?") as server:
        tasks = [sums.path, {"task": sums.path, "solver": f"terse@{server.url}"}, other.path]
        evaluate(tmp_path, server, tasks, [f"{name}@{server.url}" for name in "ab"], rounds=1)
    a, b = ([json.loads(each)[1] for each in asked(server, name)] for name in "ab")
    assert a == b and (len(a), len(set(a))) == (3 * 3, 2 * 3)  # Two proposals and one round.


def test_a_resume_adds_a_seed_and_a_greedy_control_which_asks_once(tmp_path, sums):
    def sampled(request):
        return program(ADDS) if request["temperature"] == 0 else "NO CHANGE"

    fields = {"evaluate.protocol": "independent"}
    with models(a=sampled, b=lambda _: program(ADDS)) as server:
        a, b = (f"RL={name}@{server.url}" for name in "ab")
        assert measures(evaluate(tmp_path, server, [sums.path], [a], **fields), "RL")["mean"] == 0
        server.requests.clear()
        result = evaluate(tmp_path, server, [sums.path], [a, "G=greedy:RL", b], **fields)
        assert [len(asked(server, name)) for name in "ab"] == [1, 2 + 1]
        with pytest.raises(InputError, match="'RL' is a, and is now b"):
            evaluate(tmp_path, server, [sums.path], [b, a], **fields)
    found = [measures(result, label)[name] for label in ("RL", "G") for name in ("mean", "spread")]
    assert found == pytest.approx([1 / 2, 0.5**0.5, 1, 0])
    assert journal(tmp_path / "run", "plan")[-1]["controls"] == {"G": "RL"}
    assert "Unfinished" not in (tmp_path / "run" / "report.html").read_text()
