from harness_jax.chat import Completion
from harness_jax.harness.report import excerpt, execution_report, shown_failures
from harness_jax.harness.seeds import SEED
from harness_jax.harness.trial import Call, Trial
from harness_jax.settings import ReportSettings
from harness_jax.tasks.task import Question
from tests.harness.scripted import Script


def wrong(question):
    return Trial(question, "4", "5", 0.0, "ok")


def test_a_report_gives_the_score_the_outcomes_and_each_failure_with_its_calls():
    calls = (Call("model", "Solve 2+2", "2+2 is", cut_off=True), Call("python", "print(5)", "5\n"))
    trials = [
        Trial("1+1", "2", "2", 1.0, "ok"),
        Trial("2+2", "4", "5", 0.5, "ok", "Close.", calls),
        Trial("3+3", None, None, 0.0, "error", "line 2: KeyError"),
        Trial("4+4", "8", None, None, "unavailable", "The server is down."),
    ]
    assert execution_report(trials, ReportSettings()).split("\n") == [
        "Score 0.50 on 3 questions (2 ok, 1 error).",
        "",
        "Question: 2+2",
        "model('Solve {question}') -> '2+2 is' (cut off at max_tokens)",
        "python('print(5)') -> '5\\n'",
        "Returned: '5'",
        "Grader: Close.",
        "Expected: '4'",
        "",
        "Question: 3+3",
        "Failed (error): line 2: KeyError",
    ]


def test_a_rare_crash_is_shown_before_more_wrong_answers():
    trials = [*map(wrong, "abc"), Trial("d", "4", None, 0.0, "timeout", "too slow")]
    report = execution_report(trials, ReportSettings(failures=2))
    assert [line for line in report.split("\n") if "Question" in line] == [
        "Question: a",
        "Question: d",
    ]


def test_a_report_stays_short_however_much_a_harness_writes():
    calls = (Call("model", "x" * 10**5, "y" * 10**5),) * 30
    trial = Trial("q" * 10**5, "e" * 10**5, "a" * 10**5, 0.0, "ok", "d" * 10**5, calls)
    report = execution_report([trial] * 50, ReportSettings(1, question_chars=50, excerpt_chars=20))
    assert len(report) < 700
    assert "(26 more calls)" in report


def test_an_excerpt_keeps_both_ends():
    assert excerpt("abcdefghij", 5) == "abc [...] ij"
    assert excerpt("abcde", 5) == "abcde"


def right(question):
    return Trial(question, "4", "4", 1.0, "ok")


def headings(trials, **settings):
    lines = execution_report(trials, ReportSettings(**settings)).split("\n")
    return [line for line in lines if "uestion:" in line or "passes" in line]


def test_solved_questions_fill_only_the_places_that_failures_leave():
    trials = [right("a"), wrong("b"), right("c"), wrong("d")]
    failures = ["Question: b", "Question: d"]
    assert headings(trials, failures=3, successes=True) == [*failures, "Solved question: a"]
    assert headings(trials, failures=1, successes=True) == failures[:1]
    assert headings(trials, failures=3) == failures


def test_passes_show_each_question_once_with_the_steadiest_failure_first():
    lost = Trial("b", "4", None, None, "unavailable")
    trials = [right("a"), wrong("b"), right("c"), wrong("a"), lost, right("c")]
    trials += [right("a"), wrong("b"), right("c")]
    assert headings(trials, passes=3, successes=True) == [
        "Score 0.62 on 3 passes of 3 questions (8 ok).",
        *("Question: b", "Failed 2 of 2 passes."),
        *("Question: a", "Failed 1 of 3 passes."),
        *("Solved question: c", "Failed 0 of 3 passes."),
    ]
    assert shown_failures(trials, ReportSettings(passes=3)) == [wrong("b"), wrong("a")]


def test_a_whole_budget_of_retrievals_and_calls_is_shown_in_little_more_room_than_six():
    def report(hops):
        calls = (Call("retrieve", "x" * 999, "Title\n" * 999), Call("model", "y" * 999, "z" * 999))
        return execution_report(
            [Trial("q", "a", "b", 0.0, "ok", "", calls * hops)], ReportSettings()
        )

    assert (report(12).count("\nretrieve("), report(12).count("\nmodel(")) == (12, 12)
    assert len(report(12)) < 1.2 * len(report(3))


def test_a_reply_that_is_all_reasoning_is_no_answer_and_the_report_says_so(attempt):
    thought = Completion("", "length", 7, 77, reasoning="It is 4, or")
    report = execution_report(
        [attempt(SEED, Script(thought), Question("q", "4"))], ReportSettings()
    )
    assert "-> '' (only reasoning, and no answer) (cut off at max_tokens)\nReturned: ''" in report

    source = "def solve(model, question): return str([model(question) for _ in range(6)])"
    trial = attempt(source, Script("a", "b", thought, "c"), Question("q", "4"))
    assert "(2 more calls, 1 with reasoning and no answer)" in execution_report(
        [trial], ReportSettings()
    )
