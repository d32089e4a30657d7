from harness_jax.harness.report import excerpt, execution_report
from harness_jax.harness.trial import Call, Trial
from harness_jax.settings import ReportSettings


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
