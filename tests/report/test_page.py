"""What the page says, read without a browser."""

import base64
import hashlib
import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from harness_jax.adapt.records import Finalist
from harness_jax.hosts import Hosts
from harness_jax.report import adaptation, page
from harness_jax.report.data import Chart, ChartSeries
from harness_jax.report.page import LivePage, write_report
from harness_jax.report.snapshot import Snapshot
from harness_jax.runs.folder import RunFolder
from tests.bucket import use_bucket
from tests.commands import harness_jax, result_of
from tests.report import made_up
from tests.report.made_up import RUNS, hostile, page_of, rewrite, segments
from tests.report.parsed import Parsed


def test_adapt_leads_with_the_held_out_gain_and_whether_it_is_noise(tmp_path):
    few, many = (Parsed(made_up.adapt_run(tmp_path / str(n), n)) for n in (10, 100))
    assert "The held-out score rose from 0.20 to 0.60 That is within noise" in few.text
    assert "+0.40 (-0.06 to +0.72)" in few.text  # 4/12 ± 1.96 * sqrt((7/12 - 1/9) / 12)
    assert "more than noise" in many.text and "Fixed / broken 50 / 10" in many.text
    assert "Solver calls 1 → 2 and 100 → 200 tokens" in many.text
    assert "give it hint 4." in many.text and "- reply = model(question)" in many.text
    assert "Unfinished" not in many.text and "/home/me" not in many.html


def test_the_tree_puts_each_revision_below_its_parent_with_its_diff_and_cost(tmp_path):
    shown = Parsed(made_up.adapt_run(tmp_path))
    assert shown.tree() == [
        ("Seed", "start", 0.2),
        *[("Revision 1.1", "scored", 0.3), ("Revision 1.3", "failed", None)],
        ("Revision 1.2", "kept", 0.4),
        *[("Revision 2.1", "scored", 0.5), ("Revision 2.3", "failed", None)],
        ("Revision 2.2", "kept", 0.6),
    ]
    last = shown.data["lineages"][0]["revisions"][-1]
    diagnosis, diff, *_ = (shown.data["programs"][place] for place in last["texts"])
    assert diagnosis == "The solver answers in sentences, so give it hint 4."
    assert re.findall(r"^([-+]).*Hint (\d)", diff, re.MULTILINE) == [("-", "2"), ("+", "4")]
    assert last["cost"] == "2 calls, 200 tokens"
    assert shown.changes()["Revision 1.2 against seed, scoring"] == (3, 1)
    assert shown.changes()["Revision 2.2 against revision 1.2, scoring"] == (2, 0)


def test_the_costs_give_what_was_paid_and_what_was_metered(tmp_path):
    folder = made_up.adapt_run(tmp_path)
    solver = {"model": "m", "calls": 80, "cached": 7, "prompt_tokens": 900, "completion_tokens": 5}
    folder.write("spent.json", json.dumps({"seconds": 75, "roles": {"solver": solver}}))
    shown = Parsed(folder)
    assert ["Solver", "m", "80", "7", "900", "5"] in shown.rows and "1 min 15 s" in shown.text
    assert ["Scoring", "50", "70", "7,000"] in shown.rows
    assert ["Total", "74", "104", "10,400"] in shown.rows


def test_a_candidate_that_ended_early_is_matched_by_question_and_has_no_score(tmp_path):
    def drop(record):
        first = record["candidates"][0]
        first |= {"trials": first["trials"][2:4], "score": None, "ended_early": "dropped"}

    rewrite(folder := made_up.adapt_run(tmp_path, rounds=1), "round", drop)
    shown = Parsed(folder)
    assert ("Revision 1.1", "dropped", None) in shown.tree()
    assert shown.changes()["Revision 1.1 against seed, scoring"] == (2, 0)


def test_a_result_that_later_rounds_outdate_is_not_shown(tmp_path):
    rewrite(folder := made_up.adapt_run(tmp_path), "result", lambda r: r.update(rounds=1))
    text = Parsed(folder).text
    assert "Unfinished" in text and "So far, the score on the scoring questions rose" in text


def test_a_round_that_the_budget_cut_short_still_gives_the_final_harness(tmp_path):
    folder = made_up.adapt_run(tmp_path)
    last = segments(folder, "round")[-1]
    folder.journal.append("stop", rounds=1, round=json.loads(last.read_text()))
    last.unlink()
    rewrite(folder, "result", lambda record: record.update(rounds=1, stopped="No calls are left."))
    shown = Parsed(folder)
    assert shown.tree()[-1] == ("Revision 2.2", "kept", 0.6)
    assert "No calls are left." in shown.text and "Unfinished" not in shown.text


def test_json_answers_get_accuracy_by_field_and_confusions(tmp_path):
    def mark(record):
        for trial in (*record["seed"], *record["final"]):
            team = ["team", trial["expected"], trial["answer"], trial["score"] == 1]
            trial["fields"] = [team, ["urgent", "no", "no", True]]

    rewrite(folder := made_up.adapt_run(tmp_path), "heldout", mark)
    rows = Parsed(folder).rows
    assert ["team", "0.20", "0.60"] in rows and ["urgent", "1.00", "1.00"] in rows
    assert ["team", "billing", "shipping", "3", "2"] in rows


def test_grpo_shows_its_reward_its_groups_and_its_cost(tmp_path):
    shown = Parsed(made_up.grpo_run(tmp_path))
    assert "The reward rose from 0.30 to 0.47" in shown.text  # (0.4 + 0.5) / 3, (0.6 + 0.8) / 3
    assert shown.tree()[1:] == [
        *[("Response 1", "scored", 0.5), ("Response 2", "scored", 0.7)],
        ("Response 3", "failed", None),
    ]
    assert ["Total", "6", "100", "42", "44", "64", "6,400", "1 min 0 s"] in shown.rows
    assert set(shown.changes().values()) == {(1, 0), (2, 0)}


def test_sft_shows_its_loss_and_a_repeated_step_counts_once(tmp_path):
    folder = made_up.sft_run(tmp_path, steps=4)
    folder.journal.append("update", step=4, metrics=made_up.learned(15))
    shown = Parsed(folder)
    assert "The loss fell from 4.00 to 1.00" in shown.text and "Unfinished" not in shown.text
    assert ["Total", "84", "12.0 s"] in shown.rows


def test_training_shows_its_validation_curve_and_the_step_that_is_kept_as_best(tmp_path):
    folder = made_up.grpo_run(tmp_path, steps=3)
    for step, scores in enumerate([[0.2, 0.2], [0.5, 0.7], [0.9, None], [0.6, 0.6]]):
        problems = [{"score": score, "tokens": 5} for score in scores]
        record = {"step": step, "score": [0.2, 0.6, 0.9, 0.6][step], "solved": 0, "seconds": 1}
        folder.journal.append("validation", **record, problems=problems)
    shown = Parsed(folder)
    assert "0.20 → 0.60" in shown.text and "at best, after 1 update" in shown.text
    assert "Validation tasks" in shown.text and "Score: 0.9 at 2" in shown.html
    assert "Update 3, group 1" in shown.html


def test_evaluate_names_the_leader_with_an_interval_that_narrows_over_tasks(tmp_path):
    one, four = (Parsed(made_up.evaluate_run(tmp_path / str(n), tasks=n)) for n in (1, 4))
    assert "RL and Base are too close to call, 0.70 against 0.30" in one.text  # 4 fixed: p = 1/8.
    assert "RL wrote better harnesses than Base this time" in four.text  # 4 wins: p = 1/8.
    assert "+0.50 (+0.02 to +0.81)" in one.text  # 5/12 ± 1.96 * sqrt((8/12 - 25/144) / 12)
    assert "+0.50 (+0.26 to +0.66)" in four.text
    assert ["task0.csv", "0.20", "0.30", "0.25", "0.45"] in one.rows
    assert ["RL", "4", "2,000", "280"] in four.rows


def test_the_headline_is_of_the_first_group_that_has_several_tasks(tmp_path):
    def say(text):
        return f"gym:{text}?wording=varied" if text in ("task1.csv", "task2.csv") else text

    assert "held-out, on 2 tasks" in Parsed(made_up.evaluate_run(tmp_path, tasks=3, say=say)).text


def test_a_lead_is_green_only_if_it_would_hold_on_another_try(tmp_path):
    few, many = (Parsed(made_up.evaluate_run(tmp_path / str(n), tasks=n)) for n in (4, 7))
    assert "verdict plain" in few.html and "evaluate.runs" in few.text
    assert "verdict good" in many.html and "RL beats Base, 0.70 against 0.30" in many.text
    assert "RL over Base +0.40" in many.text


def test_a_harness_below_the_constant_answer_gets_no_praise(tmp_path):
    folder = made_up.adapt_run(tmp_path, count=100)
    assert "verdict good" in Parsed(folder).html
    constant = {"answer": "billing", "score": 0.7, "strict": 0.7}
    rewrite(folder, "result", lambda record: record.update(constant=constant))
    shown = Parsed(folder)
    assert "no better than a constant answer" in shown.text and "more than noise" not in shown.text
    assert "verdict plain" in shown.html and 'class="good"' not in shown.html


def problems_of(folder):
    """The words of the red box, which must stand above the figures."""
    top = Parsed(folder).html.partition('class="card answer"')[0]
    return "".join(re.findall('class="problems">(.*?)</div>', top, re.DOTALL))


@pytest.mark.parametrize("kind", RUNS)
def test_a_healthy_run_has_no_problem(tmp_path, kind):
    assert not problems_of(RUNS[kind](tmp_path))


@pytest.mark.parametrize(
    ("metrics", "updates", "cause"),
    [
        ({"failed_edit_rate": 1.0}, range(8), "every edit failed.*No line matches"),
        ({"failed_edit_rate": 0.75}, range(3, 8), "last 5 updates, 75% of edits failed"),
        ({"failed_edit_rate": 1.0}, range(3), None),  # It has recovered.
        ({"reward/score": 0}, range(8), "scored 0"),
        ({"cut_off_share": 0.6}, range(8), "60% of responses.*tokens"),
        ({"cut_off_share": 1, "turns": 9}, range(8), "every episode ran out of turns"),
        ({"equal_reward_share": 1}, range(8), "equal rewards"),
    ],
)
def test_unhealthy_training_says_so_at_the_top(tmp_path, metrics, updates, cause):
    folder = made_up.grpo_run(tmp_path, count=1, steps=8)
    healthy = {"reward/score": 0.5, "equal_reward_share": 0}
    for place in range(8):
        changed = healthy | (metrics if place in updates else {})
        rewrite(folder, "update", lambda r, changed=changed: r["metrics"].update(changed), place)
    assert re.search(cause or "^$", problems_of(folder))


@pytest.mark.parametrize(
    ("change", "trials", "cause"),
    [
        ({"outcome": "error", "score": 0.0}, 3, "crashed on 3 of 10 held-out"),
        ({"outcome": "timeout", "score": 0.0}, 1, "out of time on 1 of 10"),
        ({"score": 0.0}, 10, "scored 0.*grader"),
    ],
)
def test_a_final_harness_that_does_not_work_is_a_problem(tmp_path, change, trials, cause):
    folder = made_up.adapt_run(tmp_path)
    rewrite(folder, "heldout", lambda r: [each.update(change) for each in r["final"][:trials]])
    assert re.search(cause, problems_of(folder))


def test_a_proposer_whose_edits_mostly_fail_is_a_problem(tmp_path):
    def fail(record):
        record["candidates"][0] = record["candidates"][-1]

    rewrite(adapted := made_up.adapt_run(tmp_path / "a", rounds=1), "round", fail)
    assert re.search("3 revisions, 2 failed.*No line matches", problems_of(adapted))
    rewrite(evaluated := made_up.evaluate_run(tmp_path / "b"), "proposals", fail)
    assert "4 edits, 3 failed" in problems_of(evaluated)


def test_the_top_says_that_revisions_ran_only_on_the_parents_failures(tmp_path):
    top = Parsed(made_up.ended_early_run(tmp_path)).html.partition("</header>")[0]
    assert "none was kept. 2 ended early, having run only on questions that the parent" in top


def test_an_unchanged_harness_is_not_said_to_have_beaten_a_better_finalist(tmp_path):
    folder = made_up.ended_early_run(tmp_path)
    seed, trials = folder.save_harness(made_up.harness(0)), made_up.trials(10, 0, first=30_000)
    folder.journal.append("heldout", seed=trials, final=trials)
    stored = {"rounds": 1, "final": seed, "stopped": "", "budget": {}}
    stored |= {"spent": {"seconds": 0, "roles": {}}, "constant": None, "heldout_unaffordable": 0}
    result, _ = adaptation._read_result(Snapshot(folder), stored, [*folder.journal.read("round")])
    finalists = [Finalist(name, x, 10, 1, 9, "") for name, x in {"start": 0.2, "code": 0.5}.items()]
    folder.journal.append("result", **replace(result, finalists=finalists).to_json())
    text = Parsed(folder).text
    assert "'code', scored more" in text and "It is the seed, unchanged" in text


def test_a_revision_of_another_parent_is_compared_with_that_one(tmp_path):
    folder = made_up.adapt_run(tmp_path)
    seed = folder.save_harness(made_up.harness(0))
    rewrite(folder, "round", lambda record: record["candidates"][0].update(parent=seed))
    assert Parsed(folder).changes()["Revision 2.1 against seed, scoring"] == (4, 1)


def test_the_top_explains_the_terms_that_it_uses_and_no_others(tmp_path):
    def explained(folder):
        return set(re.findall(r"<b>([\w-]+):</b>", Parsed(folder).html))

    finished = explained(made_up.adapt_run(tmp_path / "a"))
    assert finished == {"Harness", "Solver", "Seed", "Proposer", "Held-out", "Score"}
    assert "Scoring" in explained(made_up.adapt_run(tmp_path / "b", finished=False))
    assert "Reward" in explained(made_up.grpo_run(tmp_path / "c"))


def test_a_program_that_does_not_fit_is_left_out_whole_and_the_final_one_last(
    tmp_path, monkeypatch
):
    final = made_up.harness(4).encode()
    monkeypatch.setattr(page, "MAX_SOURCE_BYTES", len(final) + 10)
    data = Parsed(made_up.adapt_run(tmp_path)).data
    assert data["sources"] == {data["final"]: base64.b64encode(final).decode()}


def test_an_evaluation_under_way_shows_its_revisions_so_far(tmp_path):
    shown = Parsed(made_up.evaluate_run(tmp_path, finished=False))
    assert "Unfinished" in shown.text and shown.tree(1)[-1] == ("Revision 1.1", "kept", 0.7)


@pytest.mark.parametrize("kind", RUNS)
def test_markup_and_controls_in_any_text_add_nothing_to_the_page(tmp_path, kind):
    clean, shown = (
        Parsed(RUNS[kind](tmp_path / "a")),
        Parsed(RUNS[kind](tmp_path / "b", say=hostile)),
    )
    assert set(shown.tags) == set(clean.tags) and shown.html.count("</script") == 2
    assert not re.search("[\x00\x1b\u202e\u2066]|<img|<!--", shown.html)
    assert any("</script><img src=x onerror=" in text for text in shown.data["texts"])
    assert "<b>" in shown.text and "\\u202e" in shown.text


def test_the_policy_allows_the_pages_own_script_and_style_and_nothing_else(tmp_path):
    html = Parsed(made_up.sft_run(tmp_path)).html.replace("&#39;", "'")
    own = re.findall('<(?:style|script type="module")>(.*?)</', html, re.DOTALL)
    style, script = (base64.b64encode(hashlib.sha256(x.encode()).digest()).decode() for x in own)
    assert f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}';" in html
    assert not re.search(r"https?:|url\(|src=|innerHTML", html)


@pytest.mark.parametrize("kind", RUNS)
def test_a_run_has_a_page_after_any_record_even_with_the_next_one_torn(tmp_path, kind):
    folder = RUNS[kind](tmp_path, count=1)
    for segment in reversed(segments(folder, "*")):
        segment.write_bytes(segment.read_bytes()[:20])
        assert "Unfinished" in Parsed(folder).text
        segment.unlink()


@pytest.mark.parametrize("kind", RUNS)
def test_any_one_damaged_file_costs_only_its_part_of_the_page(tmp_path, kind):
    folder = RUNS[kind](tmp_path, count=1)
    for file in [*segments(folder, "*"), *(folder.path / "harnesses").iterdir()]:
        whole = file.read_bytes()
        file.write_bytes(b"\xff[")
        assert f"does without them: {file.relative_to(folder.path)}" in Parsed(folder).text
        file.write_bytes(whole)


def test_a_large_run_is_cut_to_size_and_says_so(tmp_path, monkeypatch):
    for name, limit in {"MAX_TRIALS": 74, "MAX_CALLS": 80, "MAX_TRIAL_CHARS": 1000}.items():
        monkeypatch.setattr(page, name, limit)
    shown = Parsed(made_up.adapt_run(tmp_path, count=100))
    assert "Of 704 trials, 170 are listed: the first 11 of each set" in shown.text
    assert len(shown.data["batches"][shown.data["mainBatch"]]["trials"]) == 100
    assert "A trace shows its last 1 call." in shown.text and "keep their two ends" in shown.text
    assert sum(len(text.replace(" [...] ", "")) for text in shown.data["texts"]) <= 1000
    assert shown.changes()["Final against seed, held-out"] == (50, 10)


def test_of_many_groups_the_first_and_the_last_are_among_those_shown(tmp_path, monkeypatch):
    monkeypatch.setattr("harness_jax.report.training._MOST_GROUPS", 3)
    shown = Parsed(made_up.grpo_run(tmp_path, count=1, steps=9))
    assert [each["title"][:8] for each in shown.data["lineages"]] == [f"Update {n}" for n in "951"]
    assert "3 of 9 groups" in shown.text


@pytest.mark.parametrize("values", [[0, 0], [1e-5], [-0.3, 0.7], [-4, -2], [3e9, 1]])
def test_every_point_of_a_curve_lies_within_its_axes(values):
    chart = Chart("", "", [ChartSeries("", list(enumerate(values)))])
    assert all(0 < chart.x.percent(x) < 100 for x, _ in chart.points)
    assert all(0 <= chart.y.percent(y) <= 100 for _, y in chart.points)


def test_the_command_needs_neither_the_runs_lock_nor_jax(tmp_path):
    live = made_up.adapt_run(tmp_path, finished=False)
    script = (
        "import sys; from harness_jax.cli.main import execute; status = execute(sys.argv[1:]);"
        "sys.exit(status or 'jax' in sys.modules)"
    )
    command = [sys.executable, "-c", script, "report", f"--workdir={tmp_path}", "--json"]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(printed) == {"path": str(tmp_path / "report.html")}
    assert "So far" in page_of(live)


def test_the_command_refuses_a_folder_that_has_no_page(tmp_path):
    RunFolder.open(tmp_path / "corpus", "collect", {})
    for name, cause in {"corpus": "a run of `collect`", "absent": "run.json"}.items():
        finished = harness_jax("report", f"--workdir={tmp_path / name}")
        assert finished.status == 2 and cause in finished.stderr
    assert not (tmp_path / "absent").exists()


def test_a_run_in_a_bucket_has_a_page(monkeypatch):
    folder = made_up.grpo_run(workdir := f"{use_bucket(monkeypatch)}/run")
    assert result_of("report", f"--workdir={workdir}") == {"path": f"{workdir}/report.html"}
    assert "The reward rose" in page_of(folder)


def test_only_host_0_writes_and_a_failure_is_only_a_warning(tmp_path, caplog):
    folder = made_up.sft_run(tmp_path)
    write_report(RunFolder(folder.path, "train", folder.config, Hosts(rank=1, count=2)))
    assert not (tmp_path / "report.html").exists()
    (tmp_path / "report.html").mkdir()
    write_report(folder)
    assert "Could not write report.html" in caplog.text


def test_a_live_page_takes_a_hundredth_of_the_time(monkeypatch):
    clock, written = [0], []

    def write(folder):
        written.append(clock[0])
        clock[0] += 2

    monkeypatch.setattr(page, "monotonic", lambda: clock[0])
    monkeypatch.setattr(page, "write_report", write)
    live = LivePage(None)
    while clock[0] < 500:
        live.refresh()
        clock[0] += 1
    assert written == [0, 200, 400]


def test_an_outage_shows_no_address_and_lowers_no_cost(tmp_path):
    lost = {"score": None, "outcome": "unavailable", "calls": []}
    lost["detail"] = "small@https://inner.example/v1 is unavailable."
    rewrite(folder := made_up.adapt_run(tmp_path), "heldout", lambda r: r["final"][0].update(lost))
    shown = Parsed(folder)
    assert "small is unavailable." in shown.data["texts"] and "inner.example" not in shown.html
    assert "Solver calls 1 → 2 and 100 → 200 tokens" in shown.text
