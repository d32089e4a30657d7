"""What each call did, against hand-worked episodes."""

from hypothesis import given, settings
from hypothesis import strategies as st

from harness_jax.credit.repetition import repeats
from harness_jax.episode import Verdict
from harness_jax.logs import ToolCall
from harness_jax.logs.behaviour import rows_of
from tests.logs.made_up_logs import log_of


def scored(*scores):
    return [
        ToolCall(f"do {n}", f"did {n}", n, verdict=None if score is None else Verdict(score))
        for n, score in enumerate(scores)
    ]


def marked(rows, flag):
    return [row.number for row in rows if getattr(row, flag)]


def test_progress_is_against_the_best_so_far_and_not_the_last():
    rows = rows_of(log_of(*scored(0.5, 0.25, 0.4, None, 0.5, 1), start=Verdict(0.25)))
    progress = ["improved", "regressed", "regressed", None, "kept", "improved"]
    assert [row.effect.progress for row in rows] == progress
    assert [row.effect.best for row in rows] == [0.25, 0.5, 0.5, 0.5, 0.5, 0.5]


def test_a_first_score_claims_no_gain_where_the_start_is_unknown():
    rows = rows_of(log_of(*scored(0.5, 0.5), passed=False))
    assert [row.effect.progress for row in rows] == [None, "kept"]
    assert marked(rows, "useful") == []


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([None, 0, 0.25, 0.5, 1]), min_size=1, max_size=8))
def test_the_improvements_add_up_to_the_best_score(scores):
    rows = rows_of(log_of(*scored(*scores), start=Verdict(0)))
    improved = [row for row in rows if row.effect.progress == "improved"]
    gains = [row.call.verdict.score - row.effect.best for row in improved]
    assert sum(gains) == max(score or 0 for score in scores)


def test_a_check_is_put_down_to_the_edit_and_not_to_the_test_that_shows_it():
    calls = [
        ToolCall("test", "1", 0, "run", verdict=Verdict(0, {"a": False, "b": False})),
        ToolCall("look", "2", 1, "read"),
        ToolCall("edit", "3", 2, "write"),
        ToolCall("test", "4", 3, "run", verdict=Verdict(0.5, {"a": True, "b": False})),
        ToolCall("edit more", "5", 4, "write"),
        ToolCall("edit again", "6", 5, "write"),
        ToolCall("test", "7", 6, "run", verdict=Verdict(0.5, {"a": False, "b": True})),
    ]
    rows = rows_of(log_of(*calls, passed=False))
    changes = [(r.number, m.made_pass, m.broke, m.causes) for r in rows if (m := r.effect).causes]
    assert changes == [(4, ("a",), (), (3,)), (7, ("b",), ("a",), (5, 6))]
    assert marked(rows, "useful") == [3]  # To trade one check for another is no gain.
    assert marked(rows_of(log_of(*calls, passed=True)), "useful") == []


def test_a_first_pass_of_a_check_is_useful_and_undoing_ones_own_damage_is_not():
    held = [(True, False), (False, False), (True, False), (True, True)]
    calls = [
        ToolCall(f"do {n}", "", n, verdict=Verdict(0, {"a": a, "b": b}))
        for n, (a, b) in enumerate(held)
    ]
    start = Verdict(0, {"a": False, "b": False})
    assert marked(rows_of(log_of(*calls, passed=False, start=start)), "useful") == [1, 4]


def test_a_loop_may_alternate_and_new_results_are_no_repeat():
    steps = ["a 1", "b 2", "a 1", "b 2", "c 3", "a 1", "c 4", "c 5"]
    rows = rows_of(log_of(*(ToolCall(*step.split()) for step in steps)))
    assert marked(rows, "repeat") == marked(rows, "unchanged") == [3, 4, 6]
    assert marked(rows, "loop") == [3, 4]


def test_a_stall_takes_five_calls_without_progress():
    rows = rows_of(log_of(*scored(0, 0, 0, 0, 0.5, 0.5, 0.25, 0.5, 0.5, 0.5), start=Verdict(0)))
    assert marked(rows, "stall") == [6, 7, 8, 9, 10]
    results = ["new", "", "Error: no", "[]", "fatal: no", "null", "newer"]
    rows = rows_of(log_of(*(ToolCall(f"do{n}", result) for n, result in enumerate(results))))
    assert (marked(rows, "error"), marked(rows, "empty")) == ([3, 5], [2, 4, 6])
    assert marked(rows, "stall") == [2, 3, 4, 5, 6]


def test_what_the_log_says_beats_a_guess_and_what_it_lacks_stays_unknown():
    quoted, lost = rows_of(
        log_of(ToolCall("cat log", "Error: old", error=False), ToolCall("ls", None))
    )
    assert quoted.error is False
    assert (lost.error, lost.empty, lost.repeat, lost.useful) == (None,) * 4


def test_a_thought_is_not_empty_and_neither_makes_nor_breaks_a_stall():
    thoughts = [ToolCall(f"think {n}", "", kind="think") for n in range(5)]
    assert [row.flags for row in rows_of(log_of(*thoughts))] == [[]] * 5
    failures = [ToolCall(f"do{n}", "no", error=True) for n in range(5)]
    rows = rows_of(log_of(*failures[:2], thoughts[0], *failures[2:]))
    assert marked(rows, "stall") == [1, 2, 4, 5, 6]


def test_a_silent_write_is_not_empty_and_a_search_without_a_match_is():
    calls = [ToolCall("touch a", "", kind="write"), ToolCall("Grep a", "No matches found")]
    calls.append(ToolCall("bash cd /app", "", kind="read"))
    assert marked(rows_of(log_of(*calls)), "empty") == [2]


def test_repeats_are_found_across_stretches_with_work_that_is_linear(monkeypatch):
    sizes = []

    def counted(actions, results, similar):
        sizes.append(len(actions))
        return repeats(actions, results, similar)

    monkeypatch.setattr("harness_jax.logs.behaviour.repeats", counted)
    monkeypatch.setattr("harness_jax.logs.behaviour._LOOK_BACK", 10)
    words = [str(n - 10 * (n in (10, 29, 94))) for n in range(95)]
    assert marked(rows_of(log_of(*map(ToolCall, words, words))), "repeat") == [11, 30, 95]
    assert max(sizes) == 20 and len(sizes) == 10
