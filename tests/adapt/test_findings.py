"""What `adapt` concludes from its trials, and what it says first and last."""

import re
from collections import defaultdict

import pytest

from harness_jax.adapt.findings import HeldoutRows, heldout_findings
from harness_jax.harness.trial import Trial
from harness_jax.runs.folder import RunFolder
from harness_jax.tasks.constant import Constant
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Question
from tests.adapt.adapting import CALCULATOR, asking, careful_solver, models, program
from tests.commands import harness_jax, result_of
from tests.mock_endpoint import Response, completion
from tests.report.parsed import Parsed

pytestmark = pytest.mark.slow


def judged(scores, constant=0.0, group=lambda n: n):
    """Each of `scores` is a question's, before and after. None is a refusal."""
    outcomes = defaultdict(lambda: "ok", {None: "refused"})
    asked = [Question(f"q{n}", f"a{n}") for n in range(len(scores))]
    pairs = [
        tuple(Trial(row.text, row.expected, "", score or 0, outcomes[score]) for score in both)
        for row, both in zip(asked, scores, strict=True)
    ]
    rows = HeldoutRows([], [], asked, {row.text: group(n) for n, row in enumerate(asked)}, 0)
    return heldout_findings(pairs, rows, True, Constant("a", constant, constant))


@pytest.mark.parametrize(
    ("better", "worse", "same", "verdict", "too_small"),
    [
        (4, 0, 0, "noise", True),
        (4, 0, 8, "noise", True),
        (5, 0, 70, "noise", False),
        (0, 5, 70, "noise", False),
        (6, 0, 69, "better", False),
        (12, 0, 0, "better", False),
        (3, 1, 8, "noise", True),
        (10, 7, 58, "noise", False),
        (1, 15, 59, "worse", False),
    ],
)
def test_a_gain_is_told_from_noise_and_from_too_little_data(
    better, worse, same, verdict, too_small
):
    found = judged([(0, 1)] * better + [(1, 0)] * worse + [(1, 1)] * same)
    assert (found.verdict, found.too_small) == (verdict, too_small)


def test_partial_credit_needs_the_exact_test_too():
    gains = [(0, 1), (0, 0.9), (0.1, 0.9), (0, 0.95), (0.05, 1)]
    five, six = judged(gains + [(1, 1)] * 7), judged([*gains, (0.2, 1)] + [(1, 1)] * 6)
    assert five.gain_interval[0] > 0 and five.gain_p_value == 2 / 2**5
    assert (five.verdict, six.verdict) == ("noise", "better")


def test_near_duplicates_among_the_held_out_rows_are_one_piece_of_evidence():
    found = judged([(0, 1)] * 10 + [(1, 1)] * 20, group=lambda n: n // 5)
    assert (found.verdict, found.gain_p_value) == ("noise", 0.5)


@pytest.mark.parametrize(
    ("constant", "verdict"),
    [(0.45, "better"), (0.5, "no_better_than_constant"), (0.8, "no_better_than_constant")],
)
def test_a_gain_that_ends_at_or_below_the_constant_answer_is_no_success(constant, verdict):
    assert judged([(0, 1), (0, 0)] * 10, constant).verdict == verdict


@pytest.mark.parametrize(
    ("scores", "figures", "verdict"),
    [
        ([(None, 1)] * 10 + [(1, 1), (0, 0)] * 5, (10, 0.5, 0.5), "noise"),
        ([(1, None)] * 10 + [(1, 1), (0, 0)] * 5, (10, 0.5, 0.5), "noise"),
        ([(1, None)] * 1 + [(0, 1)] * 10, (10, 0, 1), "better"),
        ([(1, None)] * 8 + [(0, 1)] * 10, (10, 0, 1), "noise"),
        ([(1, None)] * 40 + [(0, 1)] * 10, (10, 0, 1), "noise"),
    ],
)
def test_a_refusal_is_no_score_and_makes_no_gain(scores, figures, verdict):
    found = judged(scores)
    assert (found.heldout_questions, found.seed_heldout, found.final_heldout) == figures
    assert found.verdict == verdict


def rows_of(tmp_path, split):
    return load_task(str(tmp_path / "sums.jsonl")).sample(split, 12, seed=0)


def test_an_interval_above_zero_is_not_printed_beside_a_verdict_of_noise(command, tmp_path):
    unknown = [row.text for row in rows_of(tmp_path, "heldout")[4:]]

    def solve(request):
        return "" if any(text in str(request) for text in unknown) else careful_solver(request)

    with models(lambda _: asking("Careful"), solve) as server:
        printed = harness_jax(*command(server, "--rounds=1")).stdout
    (gain,) = [line for line in printed.splitlines() if line.startswith("Gain")]
    assert "+0.33" in gain and "within noise" in gain and "p = 0.125" in gain
    assert "p = 0.125" in (tmp_path / "run" / "report.html").read_text()


def test_refused_rows_are_named_and_asked_again(command, tmp_path):
    (both, one, *_), (scoring, *_) = rows_of(tmp_path, "heldout"), rows_of(tmp_path, "scoring")
    filtered = [both.text, f"Careful 0: {one.text}", scoring.text]

    def solve(request):
        refuses = any(text in request["messages"][-1]["content"] for text in filtered)
        error = {"error": {"code": "content_filter", "message": "Flagged by moderation."}}
        return Response(400, error) if refuses else careful_solver(request)

    with models(lambda _: asking("Careful"), solve) as server:
        result = result_of(*command(server, "--rounds=1"))
        printed = harness_jax(*command(server, "--rounds=1")).stdout
        page = (tmp_path / "run" / "report.html").read_text()
        shown = Parsed(RunFolder.read(tmp_path / "run")).text
        filtered.clear()
        again = result_of(*command(server, "--rounds=1"))
    assert (result["heldout_questions"], result["final_heldout"]) == (10, 1)
    assert result["final_scoring"] == 1
    named = [(r["row"], r["harnesses"], r["left_out"]) for r in result["heldout_refused"]]
    places = [row.item["place"] for row in (both, one, scoring)]
    assert named == [(places[0], ["seed", "final"], True), (places[1], ["final"], True)]
    for text in (printed, page):
        assert all(f"({place})" in text for place in places) and "Flagged by moderation." in text
    assert server.url not in page and "Solver calls 1 → 1" in shown
    assert (again["heldout_questions"], again["final_heldout"]) == (12, 1)


def test_answers_after_a_reply_that_was_cut_off_are_counted(command, tmp_path):
    long = [row.text for row in rows_of(tmp_path, "heldout")[:3]]

    def solve(request):
        cut = any(text in str(request) for text in long)
        return Response(200, completion("The sum of", "length")) if cut else "0"

    with models(lambda _: "NO CHANGE", solve) as server:
        printed = harness_jax(*command(server, "--rounds=1")).stdout
    assert re.search("3 held-out answers followed .* cut off.*solver_sampling.max_tokens", printed)


def test_more_rounds_say_that_the_held_out_rows_were_looked_at_again(command):
    with models(lambda _: program(CALCULATOR)) as server:
        printed = [harness_jax(*command(server, f"--rounds={n}")).stdout for n in (1, 1, 2)]
    assert ["looked at 2 times" in text for text in printed] == [False, False, True]


def test_it_says_first_who_sees_the_rows_and_last_what_was_copied(command, tmp_path):
    def quote(request):
        row = re.search(r"Question: (\S+)", request["messages"][-1]["content"])[1]
        return program(f"def solve(model, q):\n    'As in {row}.'\n    return str(eval(q))\n")

    with models(quote) as server:
        finished = harness_jax(*command(server, "--rounds=1"))
    solver, proposer, estimate, *_ = finished.stderr.splitlines()
    assert f"solver@{server.url}, will see every question" in solver
    assert f"proposer@{server.url}, will see the feedback rows" in proposer
    assert estimate.startswith("Estimate")
    assert "Text of 1 feedback row is in the harness" in finished.stdout.splitlines()[-1]
    assert (tmp_path / "run" / "report.html").exists()
