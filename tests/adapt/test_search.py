"""`adapt` with its defaults: the portfolio, the full prompt, and when the search stops."""

import itertools
import json
import re
import shutil

import pytest

import harness_jax as api
from tests.adapt.adapting import models, program, sent
from tests.adapt.requests import TOPICS, copies_an_example, requests, write_requests
from tests.commands import harness_jax, journal, result_of, write_jsonl, write_sums
from tests.endpoint.providers import error, prompt_of
from tests.mock_endpoint import Response, completion, no_back_off

pytestmark = pytest.mark.slow

FEW_HELDOUT = "--config.questions.heldout=2"  # For tests of the search alone.


@pytest.fixture
def adapt(tmp_path):
    """On requests of which some cannot be told, so that no harness is perfect."""

    def command(server, *flags, proposer=False, workdir="run", rows=100):
        task = write_requests(tmp_path, rows, telling=0.7)
        proposing = [f"--proposer=proposer@{server.url}", "--candidates=1"] * proposer
        where = f"--task={task}", f"--workdir={tmp_path / workdir}"
        return ["adapt", *where, f"--solver=solver@{server.url}", *proposing, *flags]

    return command


def proposers_prompts(server):
    return [prompt_of(each) for each in server.requests if each["model"] == "proposer"]


def test_without_a_proposer_the_result_travels_with_its_rows(adapt, tmp_path):
    with models(None, copies_an_example) as server:
        printed = harness_jax(*adapt(server, "--budget_calls=200"))
        result = result_of(*adapt(server, "--budget_calls=200"))
        assert len(server.requests) <= 200
        assert "examples" in printed.stderr.splitlines()[0] and "No model" in printed.stdout
        assert re.search(r"Adapting 1/1.* \d+ solver calls, best score 0\.\d\d", printed.stderr)
        assert (result["verdict"], result["seed_heldout"], result["rounds"]) == ("better", 0, 0)
        assert result["baselines"]["constant"] == 0.25
        assert result["final_heldout"] >= result["baselines"]["no_model"] - 0.1 > 0.5

        solver, task = f"--solver=solver@{server.url}", f"--task={tmp_path / 'requests.jsonl'}"
        again = result_of("run", task, solver, f"--harness={tmp_path / 'run'}", "--split=heldout")
        assert again["score"] == result["final_heldout"]

        (tmp_path / "ship").mkdir()
        for name in ("harness.py", "examples.jsonl"):
            shutil.copy(tmp_path / "run" / name, tmp_path / "ship")
        files = [tmp_path / "run" / each["file"] for each in result["finalists"]]
        for file in (tmp_path / "ship" / "harness.py", *files[:3]):
            with api.load_harness(file, f"solver@{server.url}") as harness:
                assert harness("my parcel and its courier") == "shipping"
    shipped = {
        json.loads(line)["question"] for line in (tmp_path / "ship" / "examples.jsonl").open()
    }
    assert len(shipped) == 60 and not shipped & {trial["question"] for trial in again["trials"]}
    assert "Score against cost" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize("examples", ["self.model.examples", "getattr(self.model, 'examples')"])
def test_the_rows_travel_however_the_harness_reaches_them(examples, tmp_path):
    source = (
        "class Router:\n"
        "    def __init__(self, model):\n"
        "        self.model = model\n"
        "    def route(self, question):\n"
        f"        return {examples}.predict(question)[0][0]\n"
        "def solve(model, question):\n"
        "    return Router(model).route(question)\n"
    )
    api.adapt_harness(
        requests(60),
        solver=lambda _: "no idea",
        proposer=lambda _: f"```python\n{source}```",
        workdir=tmp_path / "run",
        rounds=1,
        candidates=1,
        overrides={"portfolio": False, "questions.heldout": 2},
    )
    with api.load_harness(tmp_path / "run") as harness:
        assert harness("my parcel and its courier") == "shipping"


def test_the_budget_that_a_refusal_asks_for_is_accepted(adapt):
    with models(None, copies_an_example) as server:
        refused = harness_jax(*adapt(server, "--budget_calls=30"))
        least = int(re.search(r"--budget_calls=(\d+)", refused.stderr)[1])
        assert harness_jax(*adapt(server, f"--budget_calls={least - 1}")).status == 2
        assert result_of(*adapt(server, f"--budget_calls={least}"))["verdict"] == "better"


def test_the_estimate_counts_the_retries_of_a_proposer_that_writes_nothing_that_loads(adapt):
    with models(lambda _: "```python\ndef solve(:\n```") as server:
        command = adapt(server, "--rounds=1", "--config.portfolio=false", proposer=True)
        result_of(*command, FEW_HELDOUT)
        estimate = result_of(*command, FEW_HELDOUT, "--estimate")
    assert estimate["proposer_calls"] == len(sent(server, "proposer")) == 3


def test_a_response_that_ran_out_of_tokens_is_logged_with_that_cause(adapt):
    with models(lambda _: Response(200, completion("The fault is in", "length"))) as server:
        flags = "--rounds=1", "--config.portfolio=false", "--config.revision.attempts=1"
        finished = harness_jax(*adapt(server, *flags, FEW_HELDOUT, proposer=True))
    assert re.search(r"1\.1: .*proposer_sampling\.max_tokens", finished.stderr)


def test_without_a_budget_it_spends_no_more_than_the_papers_search_could(tmp_path):
    task = write_requests(tmp_path, 600, telling=0.3)
    asks = "def solve(model, q):\n    return model.choose('{} ' + q, model.examples.labels)\n"

    def knows_some(request):
        label = truth.get(request["messages"][-1]["content"][-34:].strip())
        return json.dumps({"answer": label}) if label and request["seed"] % 3 else "no idea"

    truth = {row["question"][-34:].strip(): row["answer"] for row in requests(600, 0.3)}
    with models(lambda r: program(asks.format(r["seed"])), knows_some) as server:
        roles = (f"--{role}={role}@{server.url}" for role in ("solver", "proposer"))
        result = result_of("adapt", f"--task={task}", f"--workdir={tmp_path / 'run'}", *roles)
    assert 400 < len(sent(server, "solver")) <= 25 + 5 * (8 + 4 * 25) + 2 * 75
    assert result["heldout_questions"] == 715 // 7


def test_an_interrupted_search_ends_as_a_whole_one_and_pays_nothing_twice(adapt, monkeypatch):
    no_back_off(monkeypatch)
    served = itertools.count()

    def flaky(request):
        return Response(402) if next(served) == 40 else copies_an_example(request)

    with models(None, flaky) as server:
        assert harness_jax(*adapt(server, rows=40)).status == 2
        resumed, paid = result_of(*adapt(server, rows=40)), len(server.requests)
        whole = result_of(*adapt(server, workdir="whole", rows=40))
    assert resumed["finalists"] == whole["finalists"]
    assert paid <= len(server.requests) - paid + 1


@pytest.mark.parametrize("served", [50, 75])
def test_an_outage_in_mid_race_decides_nothing(served, adapt, tmp_path, monkeypatch):
    no_back_off(monkeypatch)

    def goes_down(request):
        return Response(503) if len(server.requests) > served else copies_an_example(request)

    with models(None, goes_down) as server:
        assert harness_jax(*adapt(server)).status == 1
    assert not journal(tmp_path / "run", "portfolio")


def test_a_small_budget_still_finds_the_classifier_and_no_resume_loses_it(adapt):
    with models(lambda _: "NO CHANGE", copies_an_example) as server:
        for budget, proposer in (70, False), (120, False), (120, True):
            result = result_of(*adapt(server, f"--budget_calls={budget}", proposer=proposer))
            assert result["verdict"] == "better" and len(sent(server, "solver")) <= budget


def test_a_budget_may_end_before_an_unchanged_candidate_has_run(adapt, tmp_path):
    def spends_the_budget(request):
        usage = {"prompt_tokens": 99_500, "completion_tokens": 2}
        return completion("NO CHANGE") | {"usage": usage}

    flags = "--budget_tokens=100000", "--config.portfolio=false"
    with models(spends_the_budget) as server:
        finished = harness_jax(*adapt(server, *flags, proposer=True, rows=20))
    (stop,) = journal(tmp_path / "run", "stop")
    assert [each["trials"] for each in stop["round"]["candidates"]] == [[]]
    assert finished.status == 2 and "--budget_tokens=" in finished.stderr


def test_a_perfect_score_ends_the_search_before_the_proposer_is_paid(tmp_path):
    rows = [row | {"question": f"{row['question']} {row['answer']}"} for row in requests(100)]
    task = write_jsonl(tmp_path / "easy.jsonl", rows)
    with models(lambda _: "NO CHANGE", copies_an_example) as server:
        roles = (f"--{role}={role}@{server.url}" for role in ("solver", "proposer"))
        where = f"--task={task}", f"--workdir={tmp_path / 'run'}"
        finished = harness_jax("adapt", *where, *roles, FEW_HELDOUT)
    (result,) = journal(tmp_path / "run", "result")
    assert (result["ended"], result["final_cost"]["calls"]) == ("perfect", 0)
    assert not sent(server, "proposer") and "never called the model" in finished.stdout
    assert result["all_heldout"] == {"score": 1, "questions": 40}


def test_a_plateau_ends_it_and_more_rounds_go_on(adapt, tmp_path):
    with models(lambda _: "All is well.\nNO CHANGE", copies_an_example) as server:
        result_of(*adapt(server, FEW_HELDOUT, rows=40))  # A proposer may join such a search.
        result = result_of(*adapt(server, "--rounds=5", proposer=True, rows=40))
        assert (result["ended"], result["rounds"], result["still_rising"]) == ("plateau", 3, False)
        longer = harness_jax(*adapt(server, "--rounds=6", proposer=True, rows=40))
    assert journal(tmp_path / "run", "result")[-1]["rounds"] == 6
    assert "All is well" not in longer.stdout  # The proposer did not write the portfolio's winner.


def test_it_says_when_the_last_round_still_gained(adapt, tmp_path):
    words = {word: label for label, some in TOPICS.items() for word in some.split()}
    rules = (
        f"W = {words}\n\n\ndef solve(model, q):\n    return max(W.get(w, '') for w in q.split())\n"
    )
    with models(lambda _: program(rules)) as server:
        result = result_of(*adapt(server, "--rounds=1", "--config.portfolio=false", proposer=True))
    assert result["still_rising"] and not journal(tmp_path / "run", "portfolio")
    assert result["outside_labels"] == round(40 * (1 - result["final_heldout"])) > 0


def test_the_proposer_is_told_what_it_needs_and_no_row_that_scores_it(adapt, tmp_path):
    few_shot = (
        "def solve(model, q):\n"
        "    rows = model.examples.nearest(q)\n"
        "    return model(' '.join(row.question for row in rows) + q, system='Be terse.')\n"
    )
    (tmp_path / "own.py").write_text(few_shot)
    with models(lambda _: "NO CHANGE", copies_an_example) as server:
        own = f"--harness={tmp_path / 'own.py'}", "--description=Route each request."
        result_of(*adapt(server, "--rounds=2", FEW_HELDOUT, *own, proposer=True))
    first, second = proposers_prompts(server)
    for told in ("'billing' (15)", "exact match", "512 tokens", "model.choose", "response_format"):
        assert told in first
    assert "system: Be terse." in first and "- classifier: 0." in first
    assert "Solved question" in second
    rows = [json.loads(line) for line in (tmp_path / "run" / "splits.jsonl").open()]
    assert {row["split"] for row in rows if row["question"] in first + second} == {"feedback"}


def test_each_response_has_its_own_aim_and_is_told_of_failures_beyond_the_traces(adapt, tmp_path):
    (tmp_path / "own.py").write_text("def solve(model, q):\n    return 'none'\n")
    flags = "--candidates=2", "--config.portfolio=false", "--config.questions.feedback=20"
    with models(lambda _: "NO CHANGE") as server:
        own = f"--harness={tmp_path / 'own.py'}"
        result_of(*adapt(server, "--rounds=1", FEW_HELDOUT, own, *flags, proposer=True))
    first, second = proposers_prompts(server)
    assert first != second and first.splitlines()[:-1] == second.splitlines()[:-1]
    assert (first.count("Returned: 'none'"), first.count(": returned 'none', expected")) == (8, 12)


@pytest.mark.parametrize(
    ("flags", "tokens"),
    [
        ((), 16_384),
        (("--budget_tokens=96000",), 6000),
        (("--config.revision.prompt=brief",), 4096),
        (("--config.proposer_sampling.max_tokens=4096",), 4096),
    ],
)
def test_a_proposer_at_an_endpoint_has_room_for_a_long_program(flags, tokens, adapt):
    flags += FEW_HELDOUT, "--config.portfolio=false"
    with models(lambda _: "NO CHANGE", copies_an_example) as server:
        result_of(*adapt(server, "--rounds=1", *flags, proposer=True, rows=20))
    asked = [each for each in server.requests if each["model"] == "proposer"]
    assert {each["max_tokens"] for each in asked} == {tokens}


@pytest.mark.parametrize(("asked", "aims"), [((), 1), (("--config.revision.branches=true",), 2)])
def test_an_adapter_gets_the_prompt_that_it_was_trained_on(asked, aims, adapt, monkeypatch):
    monkeypatch.setattr("harness_jax.commands.adapt.adapter_digests", lambda _: {"proposer": "a1"})
    flags = "--rounds=1", "--candidates=2", FEW_HELDOUT, "--config.portfolio=false", *asked
    with models(lambda _: "NO CHANGE") as server:
        command = adapt(server, *flags, proposer=True, rows=20)
        assert result_of(*command) == result_of(*command)  # The same command resumes.
    first, _ = prompts = proposers_prompts(server)
    assert "a frozen model's continuation" in first and "model.examples" not in first
    assert len(set(prompts)) == aims


def test_the_prompt_shrinks_to_fit_a_small_context(adapt):
    def propose(request):
        fits = len(prompt_of(request)) < 3500
        return "NO CHANGE" if fits else error(400, "The request exceeds the context size.")

    with models(propose, copies_an_example) as server:
        assert result_of(*adapt(server, "--rounds=1", FEW_HELDOUT, proposer=True))["rounds"] == 1
    assert "'billing' (15)" in proposers_prompts(server)[-1]


def test_a_proposer_that_cannot_write_code_ends_with_an_instruction_that_loads(adapt, tmp_path):
    def propose(request):
        asked_for_prose = "<instruction> and" in prompt_of(request)
        return 'Mind the "topic" words\\.' if asked_for_prose else program("def solve(:\n")

    with models(propose, copies_an_example) as server:
        result_of(*adapt(server, "--rounds=1", FEW_HELDOUT, proposer=True))
    assert ["SyntaxError" in each for each in proposers_prompts(server)] == [False, True, False]
    (candidate,) = journal(tmp_path / "run", "round")[0]["candidates"]
    assert candidate["trials"] and not candidate["error"]
    assert any('Mind the "topic" words\\.' in prompt_of(each) for each in server.requests[-99:])


@pytest.mark.parametrize(
    ("answer", "recipes"),
    [
        (lambda n: n * 7, {"reasoning", "reasoning with voting", "code"}),
        (lambda n: f"town {n}", {"reasoning", "code"}),
        (lambda n: {"size": n, "name": f"town {n}"}, {"schema"}),
    ],
)
def test_every_recipe_runs_on_its_kind_of_task(answer, recipes, tmp_path, real_sandbox):
    rows = [row | {"answer": answer(n)} for n, row in enumerate(requests(20))]
    (tmp_path / "prompt.txt").write_text("You are a careful model. Read this: {question}")
    task = write_jsonl(tmp_path / "rows.jsonl", rows)
    with models(None, lambda _: '{"size": 1, "name": "x"}') as server:
        flags = f"--solver=solver@{server.url}", f"--template={tmp_path / 'prompt.txt'}"
        result_of("adapt", f"--task={task}", f"--workdir={tmp_path / 'run'}", *flags, FEW_HELDOUT)
    (record,) = journal(tmp_path / "run", "portfolio")
    common = {"nearest answer", "nearest examples", "own with examples", "own with voting"}
    assert {each["name"] for each in record["candidates"]} == common | recipes
    assert {t["outcome"] for each in record["candidates"] for t in each["trials"]} == {"ok"}


def test_the_summary_gives_the_diagnosis_of_the_kept_revision_on_one_line(tmp_path):
    solve = "```python\ndef solve(model, question):\n    return {}\n```".format
    replies = iter(["Give up.\n" + solve("'0'"), "It\nguesses.\n" + solve("str(eval(question))")])
    result = api.adapt_harness(
        write_sums(tmp_path / "sums.jsonl"),
        workdir=tmp_path / "run",
        solver=lambda messages: "no idea",
        proposer=lambda messages: next(replies),
        rounds=1,
        candidates=2,
        overrides={"portfolio": False},
    )
    assert "\nDiagnosis It guesses.\nScoring" in result.text
