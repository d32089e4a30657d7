import asyncio
import csv

import pytest

from harness_jax import HarnessError, load_harness
from harness_jax.commands.run import score_trials
from harness_jax.harness.trial import Call, Trial
from harness_jax.tasks.load import load_task
from tests.commands import harness_jax, write_jsonl
from tests.mock_endpoint import completion, serve

WHOLE = Call("model", "q", "yes")
CUT = Call("model", "q", "Well, first", cut_off=True)
THOUGHT = Call("model", "q", "", cut_off=True, reasoning_only=True)

RIGHT = Trial("q", "yes", "yes", 1.0, "ok", calls=(WHOLE,))
WRONG = Trial("q", "no", "yes", 0.0, "ok", calls=(WHOLE,))
LOST = Trial("q", "no", None, None, "unavailable", "HTTP 503")
FILTERED = Trial("q", "no", None, 0.0, "refused", "It is flagged.", refusal="It is flagged.")
TOO_LONG = Trial("q", "no", None, 0.0, "error", "ValueError", refusal="It is too long.")
FALLBACK = Trial("q", "no", "no", 1.0, "ok", refusal="It is too long.")


@pytest.fixture
def score_of(tmp_path):
    def score(*trials):
        rows = [{"question": f"q{n}", "answer": trial.expected} for n, trial in enumerate(trials)]
        task = load_task(str(write_jsonl(tmp_path / "rows.jsonl", rows)))
        return asyncio.run(score_trials(task, task.questions(None, 0), trials, None))

    return score


def test_an_outage_shows_in_the_score_line_and_fails_the_run(score_of):
    score = score_of(RIGHT, LOST, LOST, WRONG, LOST)
    assert score.text.splitlines()[-1] == "Score 0.500 on 2 of 5 questions (3 unavailable, 2 ok)"
    assert score.failure == "3 of 5 trials could not be run: HTTP 503"
    assert (score.json["scored"], score.json["unavailable"]) == (2, 3)


def test_a_refused_row_is_named_and_is_in_no_figure(score_of):
    score = score_of(RIGHT, FILTERED, FILTERED)
    result = score.json
    assert (result["score"], result["strict"], result["refused"], score.failure) == (1, 1, 2, "")
    assert result["constant"] == {"answer": "yes", "score": 1, "strict": 1}
    assert [trial["score"] for trial in result["trials"]] == [1, None, None]
    assert "Not scored, line 3: It is flagged." in score.text.splitlines()
    assert "on 1 of 3 questions" in score.text.splitlines()[-1]


def test_a_refusal_that_the_harness_caused_or_caught_counts_and_is_named(score_of):
    score = score_of(RIGHT, TOO_LONG, FALLBACK, WRONG)
    assert (score.json["score"], score.failure) == (0.5, "")
    assert {"Scored after a refusal, line 3: It is too long.", "Where     line 4"} < {
        *score.text.splitlines()
    }
    assert score.trials[1].detail == "ValueError\nIt is too long."


@pytest.mark.parametrize("trials", [[FILTERED] * 2, [TOO_LONG, FILTERED], [FALLBACK, TOO_LONG]])
def test_there_is_no_score_if_every_trial_failed_after_a_refusal(score_of, trials):
    score = score_of(*trials)
    assert score.json["score"] is None and trials[0].refusal in score.failure
    assert score.text.splitlines()[-1].startswith("No score")


@pytest.mark.parametrize(
    ("calls", "answer", "mark", "reported", "counted"),
    [
        ((CUT,), "first", 0.0, 0.0, 1),
        ((CUT,), "yes", 1.0, 1.0, 0),
        ((CUT,), None, 0.0, 0.0, 1),
        ((THOUGHT,), "", 0.0, None, 0),
        ((THOUGHT,), "yes", 1.0, None, 0),  # The harness's default, which was right by luck.
        ((WHOLE, THOUGHT), None, 0.0, None, 0),
        ((THOUGHT, WHOLE), "no", 0.0, 0.0, 1),
    ],
)
def test_a_cut_off_reply_is_no_ordinary_wrong_answer(
    score_of, calls, answer, mark, reported, counted
):
    outcome = "error" if answer is None else "ok"
    score = score_of(RIGHT, Trial("q", "yes", answer, mark, outcome, calls=calls))
    assert (score.trials[1].score, score.json["cut_off"]) == (reported, counted)
    for text in (score.trials[1].detail, score.text):
        assert ("solver_sampling.max_tokens" in text) == (reported != 1)


def test_the_command_writes_the_cause_beside_the_row(tmp_path):
    task = write_jsonl(tmp_path / "t.jsonl", [{"question": "Why?", "answer": "x"}])
    with serve(lambda request: completion("Because the", "length")) as server:
        flags = [f"--task={task}", f"--solver=m@{server.url}", f"--out={tmp_path / 'out.csv'}"]
        assert "cut off at max_tokens: 1." in harness_jax("run", *flags).stdout
    with (tmp_path / "out.csv").open() as file:
        assert "solver_sampling.max_tokens" in next(csv.DictReader(file))["detail"]


def test_a_loaded_harness_gives_no_answer_from_unfinished_reasoning(tmp_path):
    (tmp_path / "h.py").write_text("def solve(model, q):\n    return model(q) or 'other'\n")
    with (
        load_harness(tmp_path / "h.py", lambda messages: "<think>So far") as harness,
        pytest.raises(HarnessError, match="max_tokens") as failure,
    ):
        harness("q")
    assert failure.value.outcome == "refused"
