"""The tables, plots and CSV files, and the paper's figures in them."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from harness_jax.evaluate import measures
from harness_jax.evaluate.measures import summarise
from harness_jax.evaluate.results import Results
from harness_jax.report import plots
from harness_jax.report.evaluation_files import as_json, brief_report, markdown_report
from harness_jax.report.evaluation_tables import sheets
from harness_jax.tasks.gym.families import HEADLINE, UNSEEN
from tests.evaluate.journals import family, results_of

TABLE_9 = Path(__file__).parents[2] / "../shared/data/paper_table9.csv"
VARIED = [family(f"gym:{name}?wording=varied", tool_loop="0.3") for name in UNSEEN]


def cells(markdown):
    """The rows of every table as a renderer shows them. A cell with markup in it is None."""
    rows, inside = [], False
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and inside:
            plain = all(child.type == "text" for child in token.children)
            rows[-1].append("".join(child.content for child in token.children) if plain else None)
        inside = token.type in ("th_open", "td_open")
    return rows


@pytest.mark.skipif(not TABLE_9.exists(), reason="The paper's table is not here.")
def test_table_9_is_restated_exactly():
    with TABLE_9.open() as file:
        rows = list(csv.DictReader(file))
    assert [row["family"] for row in rows] == list(measures.TABLE_9)
    for row in rows:
        one = [family(f"gym:{row['family']}?wording=varied")]
        assert measures.paper_figures(one, measures.BASELINES) == {
            "tool_loop": float(row["tool_loop"])
        }
        for label in ("base", "sft", "rl", "teacher"):
            expected = {"mean": float(row[label]), "oracle_8": float(row[f"{label}_best8"])}
            assert measures.paper_figures(one, label) == expected


@pytest.mark.parametrize(
    ("label", "mean", "oracle_8"),
    [("Base", 0.32, 0.63), ("sft", 0.49, 0.78), ("RL", 0.62, 0.83), ("TEACHER", 0.56, 0.85)],
)
def test_table_9_gives_the_papers_headline(label, mean, oracle_8):
    figures = measures.paper_figures(VARIED[:21], label)
    assert (figures["mean"], figures["oracle_8"]) == pytest.approx((mean, oracle_8), abs=0.006)


def test_the_paper_stands_only_beside_its_own_families_wording_and_labels():
    assert measures.paper_figures([family("gym:sudoku")], "RL") == {}
    assert measures.paper_figures([family("gym:maze?wording=varied")], "RL") == {}
    assert measures.paper_figures(VARIED, "RL-2") == {}
    assert measures.paper_figures([*VARIED, family("mine.jsonl")], "RL") == {}
    assert measures.paper_figures([family("gym:sudoku"), family("gym:ab")], "RL") == {
        "round_5": 0.699
    }
    assert measures.paper_figures([family("hotpotqa:train.json")], measures.BASELINES) == {
        "seed": 0.39
    }


def test_the_report_has_table_9s_form_with_the_headline_apart_from_all(tmp_path):
    def score(each, label, number):
        return {1: 1.0, 2: 0.7}.get(number, 0.0 if each.gym in HEADLINE else None)

    results = results_of(tmp_path, VARIED, ["RL"], score)
    summaries = summarise(results)
    text = markdown_report(summaries)
    rows = cells(text)
    assert ["Family", "Seed", "Constant", "Tool loop", "RL", "RL Oracle@8"] in rows
    assert ["sudoku", "0.10", "0.05", "0.30 (0.88)", "0.21 (0.94)", "1.00 (1.00)"] in rows
    assert ["ab", "0.10", "0.05", "0.30 (0.39)", "0.29 (0.16)", "1.00 (0.43)"] in rows
    headline, everything = (
        next(r for r in rows if r[0] == n) for n in ("Headline (21)", "All (26)")
    )
    assert headline[3:5] == ["0.30 ± 0.00 (0.69)", "0.21 ± 0.00 (0.62)"]
    assert everything[4] == "0.23 ± 0.01 (0.53)"
    assert ["Round 5", "0.000 ± 0.000 (0.725)"] in rows
    assert ["Share: structural composition", "0.250 ± 0.000"] in rows
    assert ["Share: functional composition", "0.125 ± 0.000"] in rows
    assert all(words in text for words in ("not strictly", "grader=package", "24 families"))


def test_each_wording_is_averaged_apart(tmp_path):
    families = [family("gym:maze"), family("gym:dice"), *VARIED[:3]]
    results = results_of(tmp_path, families, ["mine"], lambda *_: 0.5)
    assert [each.name for each in summarise(results).groups] == [
        "All (2, canonical)",
        "All (3, varied)",
    ]


@pytest.mark.parametrize(("options", "wording"), [("", "canonical"), ("?wording=varied", "varied")])
def test_a_twin_is_in_the_groups_of_its_task(tmp_path, options, wording):
    families = [family(f"gym:{name}{options}{twin}") for name in HEADLINE for twin in ("", "#2")]
    assert {each.wording for each in families} == {wording}
    results = results_of(tmp_path, families, ["mine"], lambda *_: 0.5, proposals=1, runs=0)
    assert [each.name for each in summarise(results).groups] == ["Headline (42)"]


def test_a_family_where_every_edit_failed_is_left_out_only_where_failures_are(tmp_path):
    families = [family("a"), family("b")]
    results = results_of(tmp_path, families, ["x"], lambda f, *_: {"a": 0.5, "b": None}[f.name])
    (group,) = summarise(results).groups
    names = "mean", "mean_failed_as_zero", "mean_failed_left_out", "kind: single call"
    assert [group.proposers["x"][name].value for name in names] == [0.3, 0.25, 0.5, 0.5]
    assert "brackets" not in markdown_report(summarise(results))


def compared(path, scores, questions=40, refused=0, specs="a", **plan):
    """Proposers whose proposals have these scores. Each program solves the first questions."""
    families, sizes = [*map(family, specs)], {"proposals": len(scores["x"]), "runs": 0}
    results = results_of(path, families, [*scores], lambda _, k, n: scores[k][n - 1], **sizes)
    labels = [label for label in scores if ", seed" not in label]
    results = Results(replace(results.plan, proposers=labels, **plan), results.journal)
    for record in results.journal.all("heldout"):
        trial, solved = record["trials"][0], round(float(record["harness"]) * questions)
        record["trials"] = [trial | {"score": float(n < solved)} for n in range(questions)]
    for record in results.journal.all("questions"):
        record["heldout"] = [{"question": "?"}] * questions
    for trial in results.journal.get("heldout", "a", "0.1")["trials"][questions - refused :]:
        trial["outcome"] = "refused"
    return summarise(results)


@pytest.mark.parametrize(
    ("x", "y", "verdict", "p_value", "sampling_p_value"),
    [
        ([0.8] * 4, [0.6] * 4, "better", 2 / 2**8, 2 / 70),  # 8 questions, and C(8, 4) deals.
        ([0.8] * 3, [0.6] * 3, "better_harnesses", 2 / 2**8, 2 / 20),
        ([0.8, 0.8, 0.8, 0.6], [0.8, 0.6, 0.6, 0.6], "better_harnesses", 2 / 2**8, 34 / 70),
        ([0.8] * 4, [0.75] * 4, "noise", 2 / 2**2, 2 / 70),  # Both are far above the seed.
        ([0.8, 0.6], [0.6, 0.8], "tied", 1, 1),
    ],
)
def test_the_leader_is_tested_against_the_runner_up(
    tmp_path, x, y, verdict, p_value, sampling_p_value
):
    summaries = compared(tmp_path, {"last": [0.2] * len(x), "x": x, "y": y})
    (lead,) = as_json(summaries)["leads"]["a"]
    assert (lead["leader"], lead["runner_up"], lead["verdict"]) == ("x", "y", verdict)
    assert lead["gain"]["p_value"] == pytest.approx(p_value)
    assert lead["sampling_p_value"] == pytest.approx(sampling_p_value, abs=0.01)
    for text in (brief_report(summaries), markdown_report(summaries)):
        assert ("x and y are tied" if verdict == "tied" else "ahead of y") in text
        assert ("more than noise" in text) == (verdict == "better")


@pytest.mark.parametrize(
    ("second_seed", "verdict", "spread"),
    [(0.9, "better", 0.1 / 2**0.5), (0.6, "better_harnesses", 0.4 / 2**0.5)],
)
def test_seeds_are_averaged_and_a_lead_must_hold_for_each(tmp_path, second_seed, verdict, spread):
    scores = {"x": [1.0] * 4, "x, seed 2": [second_seed] * 4, "y": [0.6] * 4}
    summaries = compared(tmp_path, scores, seeds={"x": ["x", "x, seed 2"]})
    found = as_json(summaries)["proposers"]["x"]["families"]["a"]
    mean = (1 + second_seed) / 2
    names = "mean", "oracle_4", "mean_seed_1", "mean_seed_2", "spread"
    assert [found[name] for name in names] == pytest.approx([mean, mean, 1, second_seed, spread])
    assert [lead.verdict for lead in summaries.groups[0].leads] == [verdict]
    rows = csv.DictReader(io.StringIO(sheets(summaries)["proposals.csv"].lstrip("\ufeff")))
    assert [row["proposer"] + row["proposer_seed"] for row in rows][::4] == ["x1", "x2", "y1"]


def test_arms_without_a_model_have_no_luck_in_sampling(tmp_path):
    scores = {"x": [0.8], "y": [0.6]}
    (lead,) = compared(tmp_path, scores, unsampled=["x", "y"]).groups[0].leads
    assert (lead.verdict, lead.sampling_p_value) == ("better", 0)
    (lead,) = compared(tmp_path, scores, unsampled=["x"]).groups[0].leads
    assert lead.verdict == "better_harnesses"


def test_each_arm_is_compared_with_the_one_before_and_a_control_with_its_own(tmp_path):
    scores = {"x": [0.2], "twin": [0.1], "y": [0.5], "z": [0.4]}
    summaries = compared(tmp_path, scores, controls={"twin": "x"})
    (group,) = summaries.groups
    found = [(each.leader, each.runner_up, each.gain.value) for each in group.comparisons]
    assert found == [
        (*pair, pytest.approx(gain))
        for pair, gain in [("yx", 0.3), ("yz", 0.1), (["x", "twin"], 0.1)]
    ]
    assert ["x", "twin", "Mean", "0.100"] in [r[:4] for r in cells(markdown_report(summaries))]


def test_twins_ask_the_same_questions_and_so_are_no_further_evidence(tmp_path):
    def lead(*specs):
        (group,) = compared(tmp_path, scores, specs=specs).groups
        return group.leads[0]

    scores = {"x": [0.8] * 2, "y": [0.7] * 2}
    alone, twins, two = lead("a"), lead("a", "a#2"), lead("a", "b")
    assert twins.gain == alone.gain and twins.task_error is None
    assert (alone.gain.p_value, two.gain.p_value) == pytest.approx((2 / 2**4, 2 / 2**8))
    found = [each.sampling_p_value for each in (alone, twins, two)]
    assert found == pytest.approx([2 / 6, 2 / 6, 2 / 6**2], abs=0.01)  # C(4, 2) deals a task.


def test_outages_that_leave_no_question_to_pair_show_no_lead(tmp_path):
    results = compared(tmp_path, {"x": [1.0], "y": [0.0]}, questions=2).results
    for place, harness in enumerate(["1.0", "0.0"]):
        results.journal.get("heldout", "a", harness)["trials"][place]["score"] = None
    (lead,) = summarise(results).groups[0].leads
    assert (lead.verdict, lead.gain.questions) == ("noise", 0)


def test_a_row_that_the_seed_was_refused_is_no_evidence_of_a_lead(tmp_path):
    summaries = compared(tmp_path, {"x": [1.0], "y": [0.8]}, refused=6)
    (lead,) = summaries.groups[0].leads
    assert (lead.gain.questions, lead.gain.p_value) == (34, 0.5)
    assert lead.gain.value == pytest.approx(2 / 34)


def test_each_protocol_has_its_own_leader(tmp_path):
    scores = {"x": [0.9, 0.3], "y": [0.2, 0.4]}
    sizes = {"proposals": 2, "rounds": 2}
    results = results_of(tmp_path, [family("a")], "xy", lambda _, k, n: scores[k][n - 1], **sizes)
    leads = [(each.measure, each.leader) for each in summarise(results).groups[0].leads]
    assert leads == [("final", "y"), ("mean", "x")]


def test_labels_and_errors_stay_text(tmp_path):
    labels = [r"$\frac{$ a|b", "_[x](y) <b>*z*</b> &amp; `c`", "=1+1", "@\x1b[2J 名"]
    families = [family("-2+3 | $x^$.jsonl")]
    results = results_of(tmp_path, families, labels, lambda *_: None, error="\t=cmd()\nmore")
    summaries = summarise(results)
    shown = [label.replace("\x1b", r"\x1b") for label in labels]
    rows = cells(markdown_report(summaries))
    assert ["Measure", *shown] in rows and [families[0].name, "0.10", "0.05"] in [
        r[:3] for r in rows
    ]
    assert "\x1b" not in brief_report(summaries)
    for text in sheets(summaries).values():
        values = {cell for row in csv.reader(io.StringIO(text)) for cell in row}
        assert "'=1+1" in values and not any(cell.startswith(tuple("=+-@\t")) for cell in values)
    assert [png[:4] for png in plots.plots(summaries).values()] == [b"\x89PNG"] * 4


def test_a_label_that_starts_with_an_underscore_is_in_the_legend(tmp_path):
    results = results_of(tmp_path, [family("a")], ["_mine"], lambda *_: 0.5)
    (legend,) = plots.curve_plot(summarise(results), "oracle").legends
    assert [text.get_text() for text in legend.get_texts()] == ["_mine", "Seed", "Constant"]


def test_a_curve_has_each_rounds_mean_and_a_band_of_one_standard_error(tmp_path):
    def score(each, label, number):
        return number * {"a": 0.2, "b": 0.4}[each.name]

    results = results_of(tmp_path, [family("a"), family("b")], ["x"], score, proposals=0, rounds=2)
    (axes,) = plots.curve_plot(summarise(results), "round").axes
    assert axes.lines[-1].get_ydata() == pytest.approx([0.1, 0.3, 0.6])
    (band,) = axes.collections
    corners = {(x, round(y, 6)) for x, y in band.get_paths()[0].vertices}
    assert corners == {(0, 0.1), (1, 0.2), (1, 0.4), (2, 0.4), (2, 0.8)}
