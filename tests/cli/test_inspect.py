"""`harness-jax inspect`, on transcripts and on runs."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness_jax.agents.custom import CustomEnvironment
from harness_jax.commands.environments import check_environment
from harness_jax.runs.folder import RunFolder
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings.load import read_settings
from tests.commands import harness_jax, result_of, write_jsonl
from tests.credit.judges import case_of, judge
from tests.logs.made_up_logs import answers, asks, journal_run, read_csv, transcript
from tests.mock_endpoint import Response, no_back_off, serve
from tests.qa_data import company, person, town, write_hotpotqa

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE, GAME = EXAMPLES / "transcripts.jsonl", EXAMPLES / "guessing_game.py"


@pytest.fixture
def inspect(tmp_path):
    return lambda logs, *flags: result_of(*command(tmp_path, logs, *flags))


def command(tmp_path, logs, *flags):
    if isinstance(logs, list):
        logs = write_jsonl(tmp_path / "logs.jsonl", logs)
    return "inspect", f"--logs={logs}", f"--workdir={tmp_path / 'out'}", *flags


def column(result, name, episode=""):
    rows = read_csv(result["calls_path"])
    return [row[name] for row in rows if row["episode"].endswith(episode)]


def numbers(result, name, episode=""):
    return [float(cell) for cell in column(result, name, episode)]


def page_of(result):
    return Path(result["path"]).read_text(encoding="utf-8")


def listed(result):
    """The episodes that the page's script is given."""
    return json.loads(re.search('id="data">(.*?)</script>', page_of(result))[1])["episodes"]


def test_the_example_has_a_row_for_each_call(inspect):
    result = inspect(EXAMPLE)
    assert (result["episodes"], result["passed"], result["calls"]) == (5, 2, 25)
    assert column(result, "progress", "#2") == ["", "", "improved", "", "", "", "", "kept"]
    assert column(result, "useful", "#2") == ["false", "true", *["false"] * 6]
    assert column(result, "stall", "#2") == ["false"] * 3 + ["true"] * 5
    assert column(result, "made_pass", "#2")[2] == "tests/test_dates.py::test_1900"
    assert column(result, "caused_by", "#2")[2] == "2"
    assert numbers(result, "credit_grpo", "#1") == pytest.approx([2**0.5] * 6, abs=1e-4)
    assert (result["agreement"]["share"], result["agreement"]["false_passes"]) == (0.8, 1)
    assert result["methods"] == ["grpo", "gigpo", "pgpo"]
    assert len(result["inapplicable"]) == 11 and "judge" in result["inapplicable"]["draco"]
    assert [row["calls"] for row in read_csv(result["episodes_path"])] == list("68542")


def test_it_never_imports_jax(tmp_path):
    script = (
        "import sys; from harness_jax.cli.main import execute; "
        "sys.exit(execute(sys.argv[1:]) or 'jax' in sys.modules)"
    )
    arguments = command(tmp_path, EXAMPLE, "--environment=terminal")
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"25 tool calls in 5 episodes, of which 2 passed and 3 failed." in done.stdout


def test_scores_and_checks_on_every_call_feed_tcpo_and_vict(inspect):
    def attempt(holds):
        calls = [(f"edit {n}", "", {"checks": {"a": held}}) for n, held in enumerate(holds)]
        return transcript(*calls, passed=holds[-1])

    result = inspect([attempt([False, True, True]), attempt([False, False])])
    assert result["methods"] == ["grpo", "gigpo", "tcpo", "vict", "pgpo"]
    # A = 1, and the one action that made the check pass gets 0.5 more.
    assert numbers(result, "credit_vict", "#1") == pytest.approx([1, 1.5, 1], abs=1e-4)


def test_an_episode_too_long_for_trca_gets_the_other_methods(inspect, monkeypatch):
    monkeypatch.setattr("harness_jax.logs.inspection.MAX_RULED_TURNS", 1)
    result = inspect(JUDGED, "--environment=terminal")
    assert "efca" in result["methods"] and "at most 1 turn" in result["inapplicable"]["trca"]


def test_logs_without_outcomes_still_get_their_rows(inspect):
    chat = {"messages": [{"role": "user", "content": "Hello?"}]}
    result = inspect([transcript(("ls", "")), chat])
    assert (result["methods"], result["agreement"], result["counts"]["empty"]) == ([], None, 1)
    assert "Episodes without an outcome: 2." in page_of(result)


def test_behaviour_that_decides_the_outcome_has_an_auc_of_one(inspect):
    ways = {True: [("ls", "a"), ("touch b", "")], False: [("touch b", "")]}
    logs = [transcript(*ways[way], task_id=n, passed=way) for n in range(10) for way in ways]
    result = inspect(logs)
    assert result["behaviour"]["auc"] == 1
    assert "an AUC of 1.00 on held-out tasks" in page_of(result)


def test_text_stays_text_in_the_page_and_the_sheets(inspect):
    text = '=1+1<img src="x">{{ 7 }}{}\x1b\ud800'
    calls = [(text, text * n, {"checks": {text: n > 1}}) for n in (1, 20)]
    result = inspect([transcript(*calls, task_id=text, passed=False)])
    page = page_of(result)
    assert "<img" not in page and "\x1b" not in page
    assert listed(result)[0]["task"] == '=1+1<img src="x">{{ 7 }}{}\\x1b?'
    for name in ("task", "result", "made_pass"):
        assert column(result, name)[1].startswith("'=1+1<img")


def scripted_judge(request):
    """It takes any episode that edits for a pass."""
    if (case_of(request["messages"]) or {}).get("job") == "outcome":
        return f'{{"passed": "{"touch" in request["messages"][-1]["content"]}"}}'
    return judge(request["messages"])


JUDGED = [
    transcript(("ls", "Tromso"), ("touch a", ""), passed=True, gold="Tromso"),
    transcript(("touch b", "", {"checks": {"hidden": False}}), passed=False, gold="Tromso"),
    transcript(("pwd", "/"), ("pwd", "/"), passed=False, gold="Tromso"),
]


def test_a_judge_is_held_against_outcomes_that_it_never_sees_and_is_paid_once(inspect):
    with serve(scripted_judge) as server:
        result = inspect(JUDGED, f"--judge=mock@{server.url}")
        cases = [case for each in server.requests if (case := case_of(each["messages"]))]
        assert inspect(JUDGED, f"--judge=mock@{server.url}") == result
        assert sum(bool(case_of(each["messages"])) for each in server.requests) == len(cases)
    agreed = result["agreement"]
    assert (agreed["both_pass"], agreed["false_passes"], agreed["both_fail"]) == (1, 1, 1)
    assert {"abseeker", "draco"} < set(result["methods"])
    outcomes = [case for case in cases if case["job"] == "outcome"]
    assert len(outcomes) == 3 and not re.search("hidden|passed", str(outcomes))
    assert len(cases) == 17  # As estimated: 3 for each episode and the group, 1 for each step.


def test_a_judge_that_is_out_costs_no_report_and_is_no_verdict(tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    with serve(lambda request: Response(503)) as server:
        done = harness_jax(*command(tmp_path, JUDGED, f"--judge=mock@{server.url}", "--json"))
        server.reply = scripted_judge
        again = result_of(*command(tmp_path, JUDGED, f"--judge=mock@{server.url}"))
    assert done.status == 1 and "asks the judge only what is missing" in done.stderr
    assert done.json["agreement"] is None and done.json["methods"] == ["grpo", "gigpo", "pgpo"]
    assert "Episodes on which the judge gave no verdict: 3." in done.json["remarks"]
    assert again["agreement"]["both_pass"] == 1


def test_a_judge_that_rambles_gives_no_verdict(inspect):
    with serve(lambda request: "It depends.") as server:
        result = inspect(JUDGED, f"--judge=mock@{server.url}")
    assert result["agreement"] is None and "no criteria" in result["inapplicable"]["draco"]


def test_a_run_of_searches_brings_its_own_signals(tmp_path, inspect):
    task = f"hotpotqa:{write_hotpotqa(tmp_path / 'dev.json', 30)}"
    settings = read_settings(None, {"environment": "search", "tasks": task, "search.passages": "1"})

    async def train():
        blueprint = await check_environment(settings)
        async with Sandbox() as sandbox:
            search = blueprint.build(sandbox, None, {})
            n = re.search(r"\d+", (await search.problem(0)).instruction)[0]
            first, second = f"Search: {company(n)}", f"Search: {person(n)} born"
            scripts = [
                [first, second, f"Answer: {town(n)}"],
                ["Hmm.", first, f"{first} !", "Search: zzz", "Answer: Nowhere"],
            ]
            await journal_run(tmp_path / "run", search, scripts, environment="search")

    asyncio.run(train())
    result = inspect(tmp_path / "run")
    assert result["methods"] == ["grpo", "gigpo", "tcpo", "efca", "trca", "vict", "pgpo"]
    assert column(result, "progress", "attempt 1")[1:] == ["improved", "improved"]
    flagged = {
        name: [n for n, cell in enumerate(column(result, name, "attempt 2"), 1) if cell == "true"]
        for name in ("error", "useful", "unchanged", "empty")
    }
    assert flagged["useful"][0] == 2
    assert (flagged["error"], flagged["unchanged"], flagged["empty"]) == ([1], [3, 4], [4])


@pytest.fixture
def guesses(tmp_path):
    game = CustomEnvironment(GAME, "GuessingGame")
    scripts = [["0", asyncio.run(game.problem(0)).gold], ["0", "0"]]
    named = f"{tmp_path / 'gone.py'}:GuessingGame"
    played = journal_run(tmp_path / "run", game, scripts, (2, 0, 2), False, environment=named)
    return asyncio.run(played)


def test_a_run_is_read_in_order_and_its_environment_only_on_request(inspect, guesses):
    result = inspect(guesses.path)
    names = [f"update {update}, group 1, attempt {n}" for update in (1, 2) for n in (1, 2)]
    assert column(result, "episode")[::2] == names
    assert "efca" in result["inapplicable"]
    assert re.search("agent.verify_turns was off: 4.*--environment", " ".join(result["remarks"]))
    result = inspect(guesses.path, "--last=1", f"--environment={GAME}:GuessingGame")
    assert column(result, "episode")[::2] == names[2:] and "efca" in result["methods"]
    assert numbers(result, "credit_grpo") == pytest.approx([1, 1, -1, -1], abs=1e-4)


def test_the_config_sets_the_methods_fields(inspect, guesses):
    result = inspect(guesses.path, "--last=1", "--config.credit.repetition.penalty=0.05")
    assert numbers(result, "credit_grpo") == pytest.approx([1, 1, -1, -1.05], abs=1e-4)


def test_a_verdict_of_the_start_lets_the_first_call_improve(inspect, guesses):
    record = next(guesses.journal.read("episodes"))
    guesses.journal.append("episodes", **record | {"index": 3, "start_verdict": {"score": 0}})
    assert column(inspect(guesses.path, "--last=1"), "progress") == ["", "improved", "", "kept"]


def test_the_page_shortens_its_texts_and_keeps_every_call(inspect, monkeypatch):
    monkeypatch.setattr("harness_jax.logs.outputs.PAGE_CHARS", 60)
    result = inspect([transcript(("ls", "a" * 50 + "z" * 50), ("id", "me"))])
    assert [call["result"] for call in listed(result)[0]["calls"]] == ["aaaaa [...] zzzzz", "me"]
    assert len(column(result, "result")[0]) == 100


def test_a_folder_with_actions_as_functions_and_as_text_has_all_its_calls(tmp_path, inspect):
    (folder := tmp_path / "logs").mkdir()
    steps = [
        ("str_replace_editor str_replace a.py", "No replacement was performed."),
        ("python -m pytest", "/usr/bin/python: No module named pytest"),
        ("python -m unittest", "Ran 4 tests in 0.1s\n\nFAILED (failures=2)"),
    ]
    trajectory = [{"action": action, "observation": seen} for action, seen in steps]
    write_jsonl(folder / "a.traj", [{"trajectory": trajectory}])
    thinking = [asks(("a", "think", {"thought": "Try the fuse."})), answers("a", "")]
    write_jsonl(folder / "b.traj", [{"history": thinking}])
    result = inspect(folder)
    assert column(result, "error") == ["true", "true", "true", "false"]
    assert result["counts"]["empty"] == 0


def test_what_is_left_out_is_named_on_the_terminal_and_on_the_page(tmp_path):
    said = [("user", "Mend it."), ("assistant", "RUN ls"), ("user", "kettle.py")]
    odd = {"messages": [{"role": role, "content": text} for role, text in said]}
    done = harness_jax(*command(tmp_path, [transcript(("ls", "a")), odd]))
    assert done.status == 0 and done.stdout.startswith("1 tool call in 1 episode.")
    for text in (done.stdout, (tmp_path / "out/report.html").read_text()):
        assert "Left out logs.jsonl#2" in text
    done = harness_jax(*command(tmp_path, [odd]))
    assert done.status == 2 and "logs.jsonl#1" in done.stderr


def test_the_workdir_may_lie_among_the_logs(tmp_path, inspect):
    write_jsonl(tmp_path / "logs.jsonl", JUDGED)
    assert inspect(tmp_path) == inspect(tmp_path)


@pytest.mark.parametrize(
    ("logs", "flags", "cause"),
    [
        ("missing.jsonl", (), "No such file"),
        ([], (), "holds no transcripts"),
        ([transcript()], (), "holds no tool calls"),
        ([*JUDGED, transcript(task_id="idle")], ["--last=1"], "leaves no tool calls"),
        (JUDGED, ["--last=0"], "at least 1"),
        (JUDGED, ["--environment=shell"], "no environment 'shell'"),
        ([transcript(*[("ls", "")] * 501)] * 2, (), "1,002 tool calls.* 1,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_input_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, logs, flags, cause
):
    monkeypatch.setattr("harness_jax.logs.MAX_CALLS", 1000)
    done = harness_jax(*command(tmp_path, logs, *flags))
    assert done.status == 2 and re.search(cause, done.stderr)
    assert not (tmp_path / "out").exists()


def test_a_runs_own_folder_is_never_written_to(tmp_path):
    run = RunFolder.open(tmp_path / "out", "adapt", {})
    run.write("report.html", "the run's")
    for logs, cause in ((run.path, "holds no episodes"), (EXAMPLE, "Choose another --workdir")):
        done = harness_jax(*command(tmp_path, logs))
        assert done.status == 2 and cause in done.stderr
    assert (run.path / "report.html").read_text() == "the run's"


def test_too_many_questions_for_a_judge_are_refused_before_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr("harness_jax.commands.inspect.MAX_JUDGE_CALLS", 16)
    with serve(scripted_judge) as server:
        done = harness_jax(*command(tmp_path, JUDGED, f"--judge=mock@{server.url}"))
    assert done.status == 2 and "about 17 times, and the most is 16" in done.stderr
    assert server.requests == []
