"""Kinds, errors and scores, read from a call's words."""

import pytest

from harness_jax.episode import Verdict
from harness_jax.logs import ToolCall
from harness_jax.logs.calls import (
    error_line,
    kind_of_action,
    kind_of_call,
    reads_as_error,
    tool_call,
    verdicts_from_tests,
)
from harness_jax.logs.outputs import _gist
from harness_jax.logs.transcripts import ToolRequest

COMMANDS = {
    "cd /app && grep -n '>' a.txt | head 2>/dev/null": "read",
    "git diff": "read",
    "sed -n 1,5p a": "read",
    "sed -i s/a/b/ a": "write",
    "echo 1 >> a": "write",
    "cat <<'E' > a\nls\nE": "write",
    "ls; sudo rm a": "write",
    "python -m pytest 2>&1 | tail": "run",
    "find . -name '*.py' | xargs -r grep -n x": "read",
    "find . | xargs rm": "write",
}


@pytest.mark.parametrize(("command", "kind"), COMMANDS.items())
def test_a_shell_command_has_one_kind_in_a_transcript_and_in_a_run(command, kind):
    assert kind_of_call("execute_bash", {"command": command}) == kind
    assert kind_of_call("shell", {"command": ["bash", "-lc", command]}) == kind
    assert kind_of_action(f"```bash\n{command}\n```") == kind


def test_other_calls_go_by_their_verb():
    tools = {"getWeather": "read", "cancel_order": "write", "run_tests": "run", "think": "think"}
    assert {tool: kind_of_call(tool, {}) for tool in tools} == tools
    for editor in ("str_replace_editor", "str_replace_based_edit_tool"):
        assert kind_of_call(editor, {"command": "view"}) == "read"
    assert [kind_of_call(tool, {}) for tool in ("TodoWrite", "list_todos")] == ["think", "read"]
    actions = {
        "Search: delete": "read",
        "Answer: 3": "finish",
        "Done": "finish",
        "TRACE 2": "read",
        "<<<<<<< SEARCH\na\n=======\nb\n>>>>>>> REPLACE": "write",
        "```\ndef solve(model, question):\n    return ''\n```": "write",
        "": "unknown",
    }
    assert {action: kind_of_action(action) for action in actions} == actions


def test_an_error_is_told_from_talk_of_errors():
    errors = [
        "Error: no such order",
        "ValueError: bad",
        '{"error": "denied"}',
        "x" * 5000 + "\nTraceback (most recent call last):",
        '{"output": "", "exit_code": 2}',
        "bash: foo: command not found",
        '{"success": false, "message": "no such order"}',
        '{"status": "error"}',
        '{"id": 1, "error": {"code": 404}}',
    ]
    others = ['{"error": null, "n": 1}', "exit code: 0", "errors.py", "a.py:3: raise ValueError"]
    others += ['{"success": true, "error": ""}', '{"loss": 2, "error": 0.3}']
    assert [text for text in errors + others if reads_as_error(text)] == errors


def verdicts_of(*runs):
    return verdicts_from_tests([ToolCall(command, output) for command, output in runs])


def test_pytest_gives_scores_and_a_run_of_one_test_gives_none():
    red = "FAILED t.py::a[x y] - assert 1\r\n\x1b[31m=== 1 failed, 3 passed, 2 warnings in 0.1s ==="
    assert verdicts_of(
        ("pytest", red),
        ("pytest -k b", "1 passed, 3 deselected in 0.01s"),
        ("ls", "t.py"),
        ("pytest -q", "....\n4 passed in 61.20s (0:01:01)"),
    ) == [Verdict(0.75, {"t.py::a[x y]": False}), None, None, Verdict(1, {"t.py::a[x y]": True})]


def test_a_test_that_did_not_run_or_was_not_named_has_not_passed():
    _, broken, cut = verdicts_of(
        ("pytest", "FAILED t.py::a\n1 failed, 1 passed in 0.1s"),
        ("pytest", "ERROR t.py\n!!!! Interrupted: 1 error !!!!\n1 error in 0.1s"),
        ("pytest | tail -1", "1 failed, 1 passed in 0.1s"),
    )
    assert (broken, cut) == (Verdict(0), Verdict(0.5))


@pytest.mark.parametrize(
    ("result", "kind", "failed"),
    [
        ("No replacement was performed, since that text is not in kettle.py.", "write", True),
        ("Invalid `view_range`: [9, 1].", "read", True),
        ("The path /a/b.py does not exist.", "read", True),
        ("Your proposed edit has introduced new syntax error(s).", "write", True),
        ("Your edit was not applied (file not modified).", "write", True),
        ("cat: fuse: No such file or directory\r\n", "read", True),
        ("/usr/bin/python: No module named pytest", "run", True),
        ("Ran 4 tests in 0.1s\n\nFAILED (failures=2)", "run", True),
        ("FAILED (failures=2)", "run", True),
        ("Compiling\nkettle.c:3:1: error: expected ';'", "run", True),
        ('  File "a.py", line 1\nSyntaxError: invalid syntax', "run", True),
        ("Ran 4 tests in 0.1s\n\nOK (expected failures=1)", "run", False),
        ("Usage: kettle [--boil]", "run", False),
        ("import os\nif returncode == 1:\n    pass", "read", False),
        ("An old log:\nTraceback (most recent call last):", "read", False),
        ("a.py:12:    # Permission denied\nb.py:    # No such file or directory", "read", False),
        ("[File: a.py]\n12: # sh: x: command not found", "read", False),
        ("error.log\nkettle.py", "read", False),
        ("Edited:\n     3\tif returncode == 1:\n     4\t    exit_code=2", "write", False),
        ("Traceback (most recent call last):\nRan 2 tests in 0.1s\n\nOK", "run", False),
        ("bash: boil: command not found", "finish", False),
        ("[Your proposed edit has introduced new syntax error(s).]", "run", True),
        ("rg: fuse: No such file or directory (os error 2)", "read", True),
        ("python: can't open file 'a': [Errno 2] No such file or directory", "run", True),
    ],
)
def test_a_failure_is_read_from_its_words_and_not_from_a_files(result, kind, failed):
    assert reads_as_error(result, kind) == failed


def test_a_log_that_a_shell_prints_is_no_failure_of_the_shell():
    log = "ERROR: cold\n" + "INFO: warming\n" * 3
    assert [reads_as_error(log, "read", tool) for tool in ("bash", "get_kettle")] == [False, True]
    assert reads_as_error(f"The last command find / timed out.\n{log}", "read", "bash")


@pytest.mark.parametrize(
    ("command", "result", "code", "failed"),
    [
        ("cd /app && grep -rn fuse .", "", 1, False),
        ("find . | xargs grep fuse", "", 123, False),
        ("find . -exec grep fuse {} +", "", 1, False),
        ("pytest | grep FAILED", "", 1, False),
        ("diff a b", "< x", 1, False),
        ("grep fuse gone", "", 2, True),
        ("cd gone && grep fuse a", "bash: cd: gone: No such file or directory", 1, True),
        ("./boil && grep fuse a", "cold", 1, True),
        ("grep fuse a | ./boil", "", 1, True),
        ("cat log", "[Command finished with exit code 1]\nmore", None, None),
    ],
)
def test_an_exit_code_that_only_answers_a_search_is_no_failure(command, result, code, failed):
    request = ToolRequest("", "bash", {"command": command}, 0, result, code and True, code)
    assert (tool_call(request).error, tool_call(request).exit_code) == (failed, code)


THREE_OF_FOUR = {
    "pytest, subtests": "=== 1 failed, 3 passed, 2 subtests passed in 0.1s ===",
    "sympy": "== tests finished: 3 passed, 2 expected to fail, 1 exceptions, in 1.3 seconds ==",
    "unittest": "FAIL: a (t.T.a)\nRan 5 tests in 0.1s\n\nFAILED (failures=1, skipped=1)",
    "unittest, twice over": "Ran 8 tests in 1.0s\r\n\r\nFAILED (failures=1, errors=1)",
    "jest": "Test Suites: 1 failed, 1 total\nTests:       1 failed, 1 skipped, 3 passed, 5 total",
    "vitest": " Test Files  1 failed (1)\n      Tests  1 failed | 3 passed (4)",
    "mocha": "  3 passing (9ms)\n  2 pending\n  1 failing",
    "bun": " 3 pass\n 1 fail\n 4 expect() calls",
    "node": "# tests 4\n# suites 0\n# pass 3\n# fail 1",
    "cargo": "test result: ok. 2 passed; 0 failed;\ntest result: FAILED. 1 passed; 1 failed;",
    "go": "ok  \ta\t0.1s\nok  \tb\t(cached)\nok  \tc\t0.1s\n--- FAIL: TestA\nFAIL\nFAIL\td\t0.1s",
    "go -v": "=== RUN A\n" + "--- PASS: A (0s)\n" * 3 + "--- FAIL: B (0s)\nFAIL\tkettle\t0.1s",
    "maven": "Tests run: 1, Failures: 0\n[ERROR] Tests run: 5, Failures: 0, Errors: 1, Skipped: 1",
    "gradle": "4 tests completed, 1 failed",
    "rspec": "5 examples, 1 failure, 1 pending",
    "minitest": "4 runs, 9 assertions, 1 failures, 0 errors, 0 skips",
    "phpunit": "FAILURES!\nTests: 4, Assertions: 9, Failures: 1.",
    "dotnet": "Failed!  - Failed:     1, Passed:     3, Skipped:     0, Total:     4",
    "ctest": "75% tests passed, 1 tests failed out of 4",
}


@pytest.mark.parametrize("runner", THREE_OF_FOUR)
def test_each_runner_gives_the_share_of_its_tests_that_pass(runner):
    assert verdicts_of(("test", THREE_OF_FOUR[runner]))[0].score == 0.75


def test_a_file_that_quotes_a_test_run_is_none():
    assert verdicts_from_tests([ToolCall("cat README", "4 passed in 0.1s", kind="read")]) == [None]


@pytest.mark.parametrize(
    ("result", "gist"),
    [
        ("ERROR:\nInvalid `path`: /a/b.py", "Invalid `path`: …"),
        (
            "Your edit was not applied.\n7: raise Error\nThe same error.",
            "Your edit was not applied.",
        ),
        ("No replacement was made: `a = 1\nerror = 2`", "No replacement was made: …"),
        ("Traceback (most recent call last):\n  f()\nKeyError: 3", "KeyError: N"),
    ],
)
def test_errors_are_grouped_by_what_the_tool_said_and_not_by_what_it_quoted(result, gist):
    assert _gist(error_line(ToolCall("edit", result))) == gist
