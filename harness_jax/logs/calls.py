"""What a tool call's words say: its kind, whether it failed, and what its tests showed."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness_jax.episode import Verdict
from harness_jax.harness.report import excerpt
from harness_jax.logs import Kind, ToolCall
from harness_jax.logs.transcripts import (
    ToolRequest,
    content_text,
    first_field,
    first_value,
    parse_if_json,
)
from harness_jax.runs.progress import printable

_MOST_CHECKS = 200  # Failing tests that are followed by name, in one episode.

_VERBS: dict[Kind, str] = {
    "read": "read get list search find view show open fetch lookup look browse retrieve query "
    "grep glob ls cat describe inspect trace goto scroll filemap",
    "write": "write edit create update delete remove replace insert patch apply set add save "
    "move rename modify cancel book send undo change",
    "run": "run test tests check verify validate execute exec python build",
    "finish": "submit finish answer done complete exit",
}
_KINDS = {verb: kind for kind, verbs in _VERBS.items() for verb in verbs.split()}
_READERS = re.compile(
    r"ls|cat|head|tail|less|[ef]?grep|rg|find|wc|pwd|cd|echo|printf|stat|file|tree|du|df|which|"
    r"sort|true|uniq|cut|tr|awk|sed|nl|diff|cmp|jq|env|git (status|log|diff|show|grep|blame)"
)
_WRITERS = re.compile(
    r"(rm|rmdir|mv|cp|mkdir|touch|tee|chmod|chown|ln|patch|apply_patch|unzip|truncate)\b"
    r"|git (add|apply|checkout|commit|merge|mv|reset|restore|revert|rm|stash)\b"
    r"|(pip3?|npm|apt|apt-get) install\b|(sed|perl) .*(?<= )(-\w*i|--in-place)|find .* -delete\b"
)
_COMPARES = re.compile(r"[ef]?grep\b|rg\b|git (grep|diff)\b|diff\b|cmp\b")  # 1 is an answer.
_PREFIX = re.compile(r"\A(sudo |xargs (-\S+ )*|find .* -exec (?=grep ))")
_SILENT = re.compile(r"\S+ (cd|export|source|sleep|clear)\b[^;&|\n]*")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_REDIRECT = re.compile(r"(?<![2>])>>?+(?!&|\s*/dev/)")
_THINKS = re.compile(r"(?i)think|todo_?write|write_todos|update_plan|plan_?mode|task_track")
_SHELLS = re.compile(r"sh$|shell|bash|terminal|command|cmd", re.IGNORECASE)
_INCIDENTAL = re.compile(  # Arguments beside a command that do not change what it does.
    r"description|summary|justification|security_risk|login|timeout.*|duration|yield_time_ms"
    r"|max_output_tokens"
)

_EXIT = r"(?P<code>-?\d{1,9})"
_WRAPPERS = [  # What agents put around a command's output. Each is removed, and has any exit code.
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"\AOBSERVATION:\n",  # SWE-agent and OpenHands
        r"\A<untrusted_context>\n(?P<body>.*)\n</untrusted_context>\Z",  # Gemini CLI
        rf"\A(Chunk ID: \w+\n|Script completed\n|Exit code: {_EXIT}\n)?Wall time.*?\n",  # Codex
        rf"\AProcess exited with code {_EXIT}\n",
        r"\A((Process running|Original token count|Total output lines)[^\n]*\n)*Output:(\n|\Z)",
        rf"\A(Error: )?Exit code {_EXIT}(\n|\Z)",  # Claude Code
        rf"\A<returncode>{_EXIT}</returncode>\s*(<output>\n?(?P<body>.*)</output>)?",  # mini's
        r"\A(Command: .*?\nDirectory: [^\n]*\n)?(Output|Stdout): (?P<body>.*?)"  # Gemini CLI
        rf"(\nStderr: \(empty\))?(\nError: \(none\))?(\nExit Code: ({_EXIT}|\(none\)))?"
        r"(\n(Signal|Background PIDs|Process Group PGID): [^\n]*)+\Z",
        rf"\n?\[Command finished with exit code {_EXIT}]\s*\Z",  # OpenHands
        r"(\n?\[(Current|Jupyter|Python) [\w ]{0,20}(directory|[Ii]nterpreter): [^\n]*]){1,2}"
        r"(\s+\S+@\S+ ?[#$])?\s*\Z",
        rf"\n?\[The command completed with exit code {_EXIT}\.]\s*\Z",
        r"\A(New Terminal Output|Current Terminal Screen):\n",  # Terminus
        r"\n\(Open file: [^\n]*\n\(Current directory: [^\n]*\nbash-\$\s*\Z",  # SWE-agent
    )
]

_OPENS_WITH_ERROR = re.compile(
    r"\W{0,3}([\w.]*(error|exception)|fatal|failed)( ?:|!)|error(?![\w/-]|\.\w)"
    r"|(failed|unable) to |script failed|apply_patch verification failed|no replacement was "
    r"|<tool_use_error>|failed in sandbox|execution error|\[no exact match"
    r"|invalid `|parameter `|\[?your (proposed edit has|edit was not|search and replace strings)"
    r"|file already exists"
    r"|(the path|file|directory) \S+ (does not exist|not found|is not an absolute)"
    r"|no file open|command timed out|\w+ failed:|(patch|exec command) rejected|aborted\b"
    r"""|\{\s*["']error["']\s*:(?!\s*(null|none|false|["']{2}|[\d.]))""",
    re.IGNORECASE,
)
_SHELL_ERROR = re.compile(
    r"^[^\s:]+: (?! ).*(command not found|syntax error near|No module named \S+$"
    r"|(: not found|No such file or directory|Permission denied)( \(os error \d+\))?$)"
    r"|^\[((The c|C)ommand timed out|Your command .* is NOT executed|Error occurred in process)"
    r"|\AThe (last )?command (?s:.*) (timed out|was cancelled)",
    re.MULTILINE,
)
_LISTING = re.compile(r"^( *\d+[\t:|→]|> ).*", re.MULTILINE)  # A file's line, or a here-document's.
_PROGRAM_ERROR = re.compile(
    r"^Traceback \(most recent call last\)|^[\w.]*(Error|Exception): |^(fatal|panic): |^FAILED\b"
    r"|^(\S+ ){0,2}(error|ERROR)(\[\w+]| TS\d+)?: |^npm (ERR!|error)|^make\S*: \*\*\*"
    r"|Segmentation fault|\b(?i:exit[ _]?(code|status)|return_?code|exited with code)"
    r"""["']?(: ?|=| )[1-9]""",
    re.MULTILINE,
)
_TELLING = [  # Lines that say what went wrong, the best first.
    re.compile(r"^(E +)?[\w.]*(Error|Exception): "),
    re.compile(r"(?i)\b(error|fatal|fail(ed|ing)?|not found|no such|denied)\b"),
]
_EMPTY = re.compile(  # The third line is our own terminal's and search's.
    r"""|\[]|\{}|""|null|None|\((no output|no content|empty|Bash completed with no output)\)"""
    r"|No (matches|files) found[^\n]*|Your command ran successfully and did not produce any output."
    r"|\[exit 0, no output]|No passage matches\..*",
    re.DOTALL,
)
_BRIEF = 3  # Lines. A shell's longer output is the file that was read, however it opens.
_ENDS = 1000  # The characters at either end of a result in which an error shows.

_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_N = r"\d{1,9}"
_SUMMARIES = [  # The lines that count the tests. If there are several, the last one counts.
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"^(?:=+ )?(?:{_N} (?:subtests )?[a-z]+,? )+in [\d.]+ ?s",  # pytest
        rf"(?<=tests finished: ){_N} passed, .*",  # SymPy
        rf"^Ran {_N} tests? in .*\s+(?:OK|FAILED).*",  # unittest
        rf"^ *Tests:? +{_N} (?:passed|failed|skipped).*",  # Jest, Vitest
        rf"^ *{_N} passing .*(?:\n *{_N} (?:pending|failing))*",  # Mocha
        rf"^ *{_N} pass\n(?: *{_N} (?:skip|todo)\n)* *{_N} fail",  # Bun
        rf"^\S pass {_N}\n\S fail {_N}",  # Node
        rf"Tests run: {_N}, Failures: .*",  # Maven
        rf"^{_N} (?:examples?|runs|tests?(?: completed)?), .*fail.*",  # RSpec, Minitest, Gradle
        rf"^OK \({_N} tests?, |^Tests: {_N}, Assertions: .*",  # PHPUnit
        rf"Failed: +{_N}, Passed: +{_N}",  # .NET
        rf"(?<=passed, ){_N} tests failed out of {_N}",  # CTest
    )
]
_CARGO = re.compile(rf"^test result: \w+\. ({_N}) passed; ({_N}) failed", re.MULTILINE)
_GO_TESTS = re.compile(r"^--- (PASS|FAIL): ", re.MULTILINE)
_GO_PACKAGES = re.compile(r"^(ok|FAIL) *\t\S", re.MULTILINE)
_COUNTED = {
    "passed": r"pass(?:ed|ing)?",
    "failed": r"(?:tests )?fail(?:ed|ing|ures?)?|errors?|exceptions",
    "skipped": r"skip(?:ped|s)?|pending",
    "total": r"tests?(?: run)?|examples?|runs|out of",
}
_FAILURE = re.compile(
    r"^(?:(?:FAILED|ERROR) (\S+::.*?)(?: - .*)?|(?:FAIL|ERROR): (\w+ \(\S+\)).*"  # Python's
    r"|--- FAIL: (\S+).*|test (\S+) \.\.\. FAILED| +● (?!Console)(.*))$",  # Go, Cargo, Jest
    re.MULTILINE,
)
_CUT_SHORT = re.compile(r"^!{3,} ", re.MULTILINE)  # By -x, or by a file that does not import.


def tool_call(request: ToolRequest) -> ToolCall:
    """A transcript's call. A flag or an exit code in the log says whether it failed."""
    result, code = (None, None) if request.result is None else _unwrapped(request.result)
    code = code if request.exit_code is None else request.exit_code
    error = request.error if code is None else bool(request.error or code)
    kind = kind_of_call(request.tool, request.arguments)
    if code in (1, 123) and _only_answers(_command(request.arguments)[1], result or "", kind):
        error = False
    action = " ".join([request.tool, *_arguments(request.arguments)]).strip()
    step, verdict, tool = request.step, request.verdict, request.tool
    return ToolCall(action, result, step, kind, error, verdict, tool=tool, exit_code=code)


def shows_nothing(call: ToolCall) -> bool:
    """Whether its result is blank, though a call of its kind should show something."""
    silent = call.kind in ("write", "think", "finish") or _SILENT.fullmatch(call.action)
    return not silent and bool(_EMPTY.fullmatch((call.result or "").strip()))


def _only_answers(script: str, result: str, kind: Kind) -> bool:
    """Whether its exit code is that of a search without a match, or of files that differ."""
    if not any(map(_COMPARES.match, _commands(script)[-1:])):
        return False
    if kind == "read":
        return not _SHELL_ERROR.search(result)
    return bool(_EMPTY.fullmatch(result.strip()))


def _arguments(arguments: Any) -> list[str]:
    """The arguments without JSON's punctuation, which makes all calls look alike."""
    if not isinstance(arguments, dict):
        return [content_text(arguments)]
    name, command = _command(arguments)
    texts = {
        content_text(key): content_text(value)
        for key, value in arguments.items()
        if not (command and (key == name or _INCIDENTAL.fullmatch(key)))
    }
    if len(arguments) == 1 and not command:
        return [*texts.values()]
    order = sorted(texts, key=lambda key: ("path" not in key, key))
    return [*filter(None, [command]), *(f"{key}={texts[key]}" for key in order)]


def _command(arguments: Any) -> tuple[str, str]:
    """The name of the argument that is a command, and the command."""
    if not isinstance(arguments, dict):
        return "", content_text(arguments)
    name, command = first_field(arguments, "command", "cmd", "keystrokes")
    if isinstance(command, list):  # As in ["bash", "-lc", "ls"].
        words = list(map(str, command))
        command = words[-1] if {"-c", "-lc"} & set(words[1:2]) else " ".join(words)
    return name, content_text(command).strip()


def _unwrapped(result: str) -> tuple[str, int | None]:
    """A command's own output and its exit code. Wrappers hold times and ids, which hide repeats."""
    result, code = plain_output(result), None
    for wrapper in _WRAPPERS:
        if found := wrapper.search(result):
            result = wrapper.sub(lambda each: each.groupdict().get("body") or "", result)
            code = found.groupdict().get("code") or code
    if code is None and isinstance(held := parse_if_json(result), dict):
        own = first_value(held, "exit_code", "returncode")
        if type(own) is int and held.keys() & {"output", "output_head"}:
            parts = ("output", "output_head", "output_tail", "stderr", "exception_info")
            return "".join(content_text(held.get(part)) for part in parts), own
    return result, None if code in (None, "-1") else int(code)  # With -1, it is still running.


def kind_of_call(tool: str, arguments: Any) -> Kind:
    """Whether a tool call reads, writes or runs. A `command` says more than the tool's name."""
    command = _command(arguments)[1]
    if _THINKS.search(tool):
        return "think"
    if re.search("editor|edit_tool", tool, re.IGNORECASE):
        return _kind_of_name(f"{command[:80]} edit")
    if command and _SHELLS.search(tool):
        return _kind_of_shell(command)
    return "run" if tool == "write_stdin" else _kind_of_name(tool)


def kind_of_action(action: str) -> Kind:
    """Whether a step in a built-in environment reads, writes or runs."""
    if re.search(r"^<{5,} ?SEARCH|^def (solve|run)\(", action, re.MULTILINE):
        return "write"
    if shell := re.match(r"`{3,} *(bash|sh|shell)?\s*\n", action, re.IGNORECASE):
        return _kind_of_shell(action[shell.end() :].rstrip("`"))
    return "finish" if action.strip() == "NO CHANGE" else _kind_of_name(action[:80], words=1)


def _kind_of_name(name: str, words: int | None = None) -> Kind:
    """The kind of the first known verb in a name."""
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)[:words]
    return next((_KINDS[p] for p in map(str.lower, parts) if p in _KINDS), "unknown")


def _kind_of_shell(script: str) -> Kind:
    """A write if any command writes, a read if all read, and otherwise a run."""
    if re.match(r"echo \w+_FINAL_OUTPUT", script):  # How mini-swe-agent submits.
        return "finish"
    commands = _commands(script)
    if any(_REDIRECT.search(each) or _WRITERS.match(each[:200]) for each in commands):
        return "write"
    heads = (command.split()[: 1 + command.startswith("git ")] for command in commands)
    return "read" if all(_READERS.fullmatch(" ".join(head)) for head in heads) else "run"


def _commands(script: str) -> list[str]:
    """A script's commands up to any here-document, without their quoted text."""
    bare = _QUOTED.sub("_", re.sub(r"(<<.*)(?s:.*)", r"\1", script))
    parts = (part.strip() for part in re.split(r"[|\n]|(?<!\\);|&&", bare))
    return [_PREFIX.sub("", part) for part in parts if part and part[0] != "#"]


def reads_as_error(result: str, kind: Kind = "unknown", tool: str = "") -> bool:
    """Whether a result's words tell of a failure. A file that was read may tell of any."""
    match parse_if_json(result):
        case {"success": False} | {"ok": False} | {"isError": True} | {"status": "error"}:
            return True
        case {"error": str() | dict() as error} if error:
            return True
    ends = result if len(result) <= 2 * _ENDS else f"{result[:_ENDS]}\n…{result[-_ENDS:]}"
    ends = plain_output(ends).lstrip()
    is_file = kind == "read" and _SHELLS.search(tool) and ends.strip().count("\n") >= _BRIEF
    if not is_file and _OPENS_WITH_ERROR.match(ends):
        return True
    if kind in ("think", "finish"):
        return False
    if run := kind != "read" and _test_run(result):  # Tests that pass may well log errors.
        return run.failed > 0
    ends = _LISTING.sub("", ends)
    return bool(_SHELL_ERROR.search(ends) or (kind != "read" and _PROGRAM_ERROR.search(ends)))


def error_line(call: ToolCall) -> str:
    """The line of a failed call's result that best says what went wrong."""
    text = plain_output(call.result or "").strip().removeprefix("ERROR:\n")
    lines = [line.strip()[:200] for line in text.split("\n")]
    if _OPENS_WITH_ERROR.match(lines[0]):  # A tool's refusal, which may go on to quote a file.
        lines = [re.sub(r"(?<= )`(?!\w+`).*", "…", lines[0])]
    telling = (line for pattern in _TELLING for line in reversed(lines) if pattern.search(line))
    silent = f"Exit code {call.exit_code}" if call.exit_code else "No message"
    line = next(telling, "") or next(filter(None, lines), silent)
    words = re.sub(r"</?tool_use_error>|={3,}", "", line).split()
    return printable(excerpt(" ".join(words), 120))


def plain_output(output: str) -> str:
    """A terminal's output without its colours."""
    return _COLOUR.sub("", output).replace("\r\n", "\n")


@dataclass(frozen=True)
class _TestRun:
    passed: int
    failed: int
    failures: frozenset[str]
    whole: bool  # It ran to its end, and names every failure.

    @property
    def tests(self) -> int:
        return self.passed + self.failed


def verdicts_from_tests(calls: Sequence[ToolCall]) -> list[Verdict | None]:
    """Each call's verdict, if its result is a test runner's output.

    The score is the share of the tests that pass, and the checks are the tests that ever fail.
    A run of a few chosen tests says nothing of the rest, so only the largest runs' commands count.
    """
    ran = {n: call.result for n, call in enumerate(calls) if call.result and call.kind != "read"}
    runs = {n: run for n, result in ran.items() if (run := _test_run(result))}
    most = max((run.tests for run in runs.values()), default=0)
    commands = {calls[n].action for n, run in runs.items() if run.tests == most}
    runs = {n: run for n, run in runs.items() if calls[n].action in commands}
    names = sorted({name for run in runs.values() for name in run.failures})[:_MOST_CHECKS]
    verdicts: list[Verdict | None] = [None] * len(calls)
    for n, run in runs.items():
        known = names if run.whole and run.tests == most else sorted(run.failures)
        verdicts[n] = Verdict(run.passed / most, {name: name not in run.failures for name in known})
    return verdicts


def _test_run(result: str) -> _TestRun | None:
    passed, failed = _test_counts(text := plain_output(result))
    if not passed + failed:
        return None
    failures = frozenset("".join(groups) for groups in _FAILURE.findall(text))
    whole = len(failures) == failed and not _CUT_SHORT.search(text)
    return _TestRun(passed, failed, failures, whole)


def _test_counts(text: str) -> tuple[int, int]:
    """How many tests passed, and how many failed."""
    if crates := _CARGO.findall(text):
        return sum(int(n) for n, _ in crates), sum(int(n) for _, n in crates)
    if packages := _GO_PACKAGES.findall(text):  # Only with -v are passing tests listed.
        ends = _GO_TESTS.findall(text) if "=== RUN" in text else packages
        return len(ends) - ends.count("FAIL"), ends.count("FAIL")
    if not (lines := next(filter(None, (each.findall(text) for each in _SUMMARIES)), None)):
        return 0, 0
    line = re.sub(r"expected failures=\d+", "", lines[-1].lower())
    counts = Counter[str]()
    for name, words in _COUNTED.items():
        pattern = rf"({_N}) (?:{words})\b(?! failed)|\b(?:{words})[:= ] *({_N})"
        counts[name] = sum(int(before or after) for before, after in re.findall(pattern, line))
    ran = counts["total"] - counts["skipped"]
    return counts["passed"] or max(ran - counts["failed"], 0), counts["failed"]
