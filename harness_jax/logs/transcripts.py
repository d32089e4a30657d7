"""A transcript, which every reader fills, and the reader of lists of chat messages.

Messages may be OpenAI's, Anthropic's, Gemini's or ShareGPT's, with calls as fields or as text.
"""

import json
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from harness_jax.chat import valid_text
from harness_jax.episode import Verdict
from harness_jax.formats.records import Record

MALFORMED = "(malformed)"  # The tool of a reply that had to hold a call, and did not.

_TRUTHS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "pass", "passed", "success", "resolved"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "fail", "failed", "failure", "unresolved"), False),
}
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "ai"), "assistant"),
    **dict.fromkeys(("function_call", "function-call", "tool_call"), "call"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "result"),
    **dict.fromkeys(("function_response", "function-response", "tool_response"), "result"),
}
_CONTEXT = re.compile(
    r"\s*(<(environment_context|session_context|user_instructions)>|# AGENTS\.md)"
)
_PART = re.compile(r"(input_|output_|summary_)?(text|refusal|image|image_url|audio|file|document)")

_TAGGED_CALL = re.compile(r"<(tool_call|functioncall|execute_\w+|function=[\w.-]+)>")
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?")
_REACT = re.compile(r"^Action(?: \d+)?: *([\w.-]+)(?:\s*\nAction Input:)?(.*)", re.M | re.S)
_FENCE = re.compile(r"^```[\w-]* *\n", re.MULTILINE)
_OBSERVED = re.compile(r"\A\s*(OBSERVATION|Observation( \d+)?|EXECUTION RESULT of \[.*]):\s?")
_SHELL_OUTPUT = re.compile(r"<returncode>|\(Open file: |bash-\$\s*\Z")
_COMPLAINT = re.compile(  # What Terminus and the SWE-agents say to a reply that they cannot parse.
    r"Previous response had parsing errors|Your output was not formatted correctly"
    r"|(Format error:.*?)?Please always provide EXACTLY ONE action",
    re.DOTALL,
)
_KEYSTROKES = re.compile(r"<keystrokes[^<>]*>")
_PROMPT = re.compile(r"(?:root|\b(?!\w*root@)[a-z]\w{0,31})@[\w.-]+:[^\s#$@]*[#$] ?(.*)\n?")
_SWE_AGENT_TOOLS = re.compile(
    r"(str_replace_editor|open|goto|scroll_(up|down)|create|edit|insert|filemap|submit"
    r"|find_file|search_(dir|file)|exit_[a-z]+)(?!\S)"
)


@dataclass
class ToolRequest:
    """A tool call as the transcript has it."""

    id: str
    tool: str
    arguments: Any  # Parsed, if they are JSON.
    step: int
    result: str | None = None
    error: bool | None = None
    exit_code: int | None = None
    verdict: Verdict | None = None  # As the message with its result gives it.

    @property
    def keystrokes(self) -> Any:
        """What Terminus typed into its terminal. Other calls have None."""
        return self.arguments.get("keystrokes") if isinstance(self.arguments, dict) else None


@dataclass
class AgentReply:
    """One turn of the agent."""

    key: Any = None  # Shared by the pieces of a reply that was logged piece by piece.
    text: str = ""
    thought: str = ""
    requests: list[ToolRequest] = field(default_factory=list)
    responses: list[str] = field(default_factory=list)  # What tools and the user said to it.


@dataclass
class AgentTranscript:
    """An episode while it is being read. Methods raise `ValueError` for what would be misread."""

    format: str
    fields: Record = field(default_factory=dict)  # Such as `task_id` and `reward`.
    stopped: str = ""
    subagent: bool = False
    system: list[str] = field(default_factory=list)
    instruction: list[str] = field(default_factory=list)
    replies: list[AgentReply] = field(default_factory=list)
    remarks: Counter[str] = field(default_factory=Counter)
    by_id: dict[str, ToolRequest] = field(default_factory=dict)

    @property
    def requests(self) -> list[ToolRequest]:
        return [request for reply in self.replies for request in reply.requests]

    @property
    def waiting(self) -> list[ToolRequest]:
        """The last reply's calls that have no result yet."""
        return [each for last in self.replies[-1:] for each in last.requests if each.result is None]

    def tell(self, role: str, content: Any) -> None:
        """Adds what the `user` or the `system` said."""
        if not (text := content_text(content)):
            return
        if self.replies:
            self.replies[-1].responses.append(text)
        if not (self.replies and self.instruction):
            asks = role == "user" and not _CONTEXT.match(text)
            (self.instruction if asks else self.system).append(text)

    def reply(self, content: Any = "", thought: Any = "", key: Any = None) -> None:
        """Starts a reply, or adds to the last one if that has the same `key`."""
        if not (key and self.replies and self.replies[-1].key == key):
            self.replies.append(AgentReply(key))
        last = self.replies[-1]
        last.text = f"{last.text}\n{content_text(content)}".strip()
        last.thought = f"{last.thought}\n{content_text(thought)}".strip()

    def go_on(self, content: Any = "", thought: Any = "") -> None:
        """Adds to the last reply, unless something has answered it."""
        if not self.replies or self.replies[-1].responses:
            self.reply()
        self.replies[-1].key = self.replies[-1].key or object()
        self.reply(content, thought, self.replies[-1].key)

    def call(self, id: Any, tool: Any, arguments: Any) -> ToolRequest:
        """Adds a call to the last reply."""
        if not isinstance(tool, str):
            raise ValueError(f"the tool call with {arguments!r:.60} names no function")
        step = len(self.replies) - 1
        request = ToolRequest(_as_text(id), valid_text(tool), parse_if_json(arguments), step)
        self.replies[-1].requests.append(request)
        if request.id and self.by_id.setdefault(request.id, request).step < step:
            self.by_id[request.id] = request
        return request

    def answer(
        self, id: Any, content: Any, error: Any = None, exit_code: Any = None, tool: Any = None
    ) -> ToolRequest | None:
        """Gives a call its result. Some servers reuse ids, and some give none."""
        request = self.by_id.get(id := _as_text(id))
        if not request or request.result is not None:
            waiting = [each for each in self.waiting if not id or each.id in ("", id)]
            waiting = [each for each in waiting if tool == each.tool] or waiting
            if not waiting:
                self.remarks["Results that answer no call, which are left out: {}."] += 1
                return None
            request = waiting[0]
            if len(waiting) > 1:
                self.remarks["Results matched by their order, for want of an id: {}."] += 1
        self.settle(request, content, error, exit_code)
        return request

    def settle(
        self, request: ToolRequest, content: Any, error: Any = None, exit_code: Any = None
    ) -> None:
        request.result, request.error = content_text(content), read_bool("is_error", error)
        request.exit_code = exit_code if type(exit_code) is int else request.exit_code
        self.replies[request.step].responses.append(request.result)

    def read(self, messages: Sequence[Any]) -> Self:
        """Adds chat messages. If none has a call as a field, calls are looked for in the text."""
        for place, message in enumerate(messages, 1):
            try:
                self.add(message)
            except ValueError as error:
                raise ValueError(f"message {place}: {error}") from None
        self.find_calls_in_text()
        return self

    def add(self, message: Any, key: Any = None) -> None:
        """Adds one chat message, or one item of OpenAI's Responses."""
        if not isinstance(message, dict):
            raise ValueError(f"{message!r:.60} is not a JSON object")
        named = message.get("role") or message.get("from")
        if not named and "type" in message:
            self._add_item(message)
            return
        if not (role := _ROLES.get(str(named).lower())):
            raise ValueError(f"its role is {named!r:.60}, which no known format has")
        content = first_value(message, "content", "value", "parts", "text", "refusal")
        content = message.get("system_prompt") if content is None else content
        if role == "assistant":
            self._add_reply(message, content, key)
        elif role == "call":
            self.go_on()
            self._add_calls(content)
        elif role == "result" and not any(map(_is_result, listed(content))):
            self._add_result(message, content or message.get("output"))
        elif isinstance(content, list):
            for part in filter(_is_result, content):
                self._add_result_part(part)
            self.tell(role, [part for part in content if not _is_result(part)])
        else:
            self.tell(role, content)

    def _add_reply(self, message: Record, content: Any, key: Any) -> None:
        self.reply("", first_value(message, "reasoning_content", "reasoning"), key or object())
        key = self.replies[-1].key
        for part in listed(content):
            match part:
                case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use"}:
                    self._add_calls(part)
                case {"functionCall": dict(call)} | {"function_call": dict(call)}:
                    self._add_calls(call)
                case {"thinking": str(thought)} | {"thought": True, "text": thought}:
                    self.reply("", thought, key)
                case _ if _is_result(part):
                    self._add_result_part(part)
                case _:
                    self.reply([part] if isinstance(part, dict) else part, "", key)
        self._add_calls(first_value(message, "tool_calls", "toolCalls", "function_call"))

    def _add_calls(self, calls: Any) -> None:
        for call in map(parse_if_json, listed(parse_if_json(calls) or None)):
            if not isinstance(call, dict):
                raise ValueError(f"the tool call {call!r:.80} names no function")
            inner = call.get("function") or call.get("custom") or call
            inner = inner if isinstance(inner, dict) else call | {"name": inner}
            arguments = first_value(inner, "arguments", "args", "input", "parameters")
            self.call(call.get("call_id") or call.get("id"), inner.get("name"), arguments)

    def _add_item(self, item: Record) -> None:
        kind, id = str(item["type"]), item.get("call_id") or item.get("id")
        if kind == "reasoning":
            self.go_on("", item.get("summary"))
        elif kind.endswith("_output"):
            self._add_result(item, first_value(item, "output", "tools"))
        elif kind.endswith("_call"):
            self.go_on()
            arguments = first_value(item, "arguments", "input", "action", "operation", "code")
            request = self.call(id, item.get("name") or kind.removesuffix("_call"), arguments)
            request.error = item.get("status") == "failed" or None
            name, output = first_field(item, "error", "output")
            if output is not None:  # A hosted tool's.
                self.settle(request, output, name == "error")
        else:
            self.remarks["Items of unknown types, which are left out: {}."] += 1

    def _add_result(self, message: Record, content: Any) -> None:
        if self.replies and not (self.replies[-1].requests or self.by_id or _is_result(message)):
            self.tell("user", content)  # It may answer a call in the text.
            return
        name, error = first_field(message, "is_error", "isError", "error")
        status = first_value(message, "status")
        if error is None:
            error = status == "error" if status in ("error", "success") else None
        elif name == "error":  # It may hold the error's message.
            error = bool(error) and str(error).lower() != "false"
        id = first_value(message, "tool_call_id", "call_id", "tool_use_id")
        code = first_value(message, "exit_code", "returncode")
        if request := self.answer(id, content, error, code, message.get("name")):
            request.verdict = logged_verdict(message)

    def _add_result_part(self, part: Record) -> None:
        if "tool_use_id" in part:
            self._add_result(part, part.get("content"))
            return
        given = part.get("functionResponse") or part["function_response"]
        self.answer(given.get("id"), *gemini_response(given), tool=given.get("name"))

    def find_calls_in_text(self) -> None:
        """Finds the replies that could not be parsed and, if no call is a field, those in text."""
        as_fields = bool(self.requests)
        heard = [text for reply in self.replies for text in reply.responses]
        bare = any(_OBSERVED.match(text) or _SHELL_OUTPUT.search(text) for text in heard)
        written, self.replies = self.replies, []
        for reply in written:
            refused = not reply.requests and any(map(_COMPLAINT.match, reply.responses[:1]))
            if as_fields and not refused:
                self.replies.append(reply)
                continue
            self.reply(reply.text, reply.thought)
            if refused:
                self.settle(self.call(None, MALFORMED, reply.text), reply.responses.pop(0), True)
            else:
                for tool, arguments in _calls_in_text(reply.text, bare):
                    self.call(None, tool, arguments)
            for text in reply.responses:
                for result in _enclosed(text, "<tool_response>", "</tool_response>") or [text]:
                    self.hear(_OBSERVED.sub("", result.strip()))

    def hear(self, text: str) -> None:
        """Adds a result, or else the user's words."""
        if typed := [each for each in self.waiting if each.keystrokes is not None]:
            for n, output in _outputs_on_screen(text, [each.keystrokes for each in typed]).items():
                self.settle(typed[n], output)
        elif waiting := self.waiting:
            self.settle(waiting[0], text)
        else:
            self.tell("user", text)


def _outputs_on_screen(screen: str, typed: Sequence[Any]) -> dict[int, str]:
    """Each command's part of one screen, by its place. A part begins at the command's echo."""
    lines = [_as_text(each).strip().partition("\n")[0].strip()[:30] for each in typed]
    screen = screen.partition("\n\nAre you sure you want to mark the task as complete?")[0]
    first, *rest = _PROMPT.split(screen)
    outputs: dict[int, str] = {}
    left, below = len(lines), ""
    for echo, output in zip(rest[-2::-2], rest[::-2], strict=True):  # The top may be older.
        below = output + below
        echoed = (n for n in reversed(range(left)) if lines[n] and echo.startswith(lines[n]))
        if (n := next(echoed, None)) is not None:
            outputs[n], left, below = below.strip(), n, ""
    if left:  # Its echo has scrolled away.
        outputs[left - 1] = (first + below).strip()
    return dict(sorted(outputs.items()))


def _calls_in_text(text: str, bare: bool) -> Iterator[tuple[str, Any]]:
    """Each call in a reply. With `bare`, a block of code or an `Action:` line is one too."""
    text = text.rpartition("</think>")[2]
    _, *tagged = _TAGGED_CALL.split(text)
    for tag, rest in zip(tagged[::2], tagged[1::2], strict=True):
        body = rest.partition(f"</{tag.partition('=')[0]}>")[0].strip()
        if tag.startswith("function="):
            _, *pairs = _PARAMETER.split(body)
            values = (each.partition("</parameter>")[0].removesuffix("\n") for each in pairs[1::2])
            yield tag.removeprefix("function="), dict(zip(pairs[::2], values, strict=True)) or body
        elif tag.startswith("execute_"):
            yield tag, body
        elif isinstance(call := parse_if_json(body), dict) and isinstance(call.get("name"), str):
            yield call["name"], first_value(call, "arguments", "parameters")
        elif body:  # It is empty around a <function=...>.
            name = re.match(r"""\{\s*["']name["']: *["']([\w.-]+)""", body)
            yield name[1] if name else MALFORMED, body
    if tagged:
        return
    match parse_if_json(text[text.find("{") : text.rfind("}") + 1]):
        case {"commands": [{"keystrokes": _}, *_] as commands}:  # Terminus's.
            yield from (("bash_command", each) for each in commands)
        case _ if typed := _KEYSTROKES.split(text)[1:]:
            for each in typed:
                yield "bash_command", {"keystrokes": each.partition("</keystrokes>")[0]}
        case _ if bare and (action := _REACT.search(text)):
            yield action[1], action[2].strip()
        case _ if bare and (blocks := code_blocks(text)):
            yield swe_agent_call(blocks[-1])


def code_blocks(text: str, opening: re.Pattern[str] = _FENCE) -> list[str]:
    """What each fenced block holds."""
    blocks, at = [], 0
    while (start := opening.search(text, at)) and (end := text.find("\n```", start.end() - 1)) > 0:
        blocks.append(text[start.end() : end].strip())
        at = end + 4
    return blocks


def _enclosed(text: str, opening: str, closing: str) -> list[str]:
    return [each.partition(closing)[0] for each in text.split(opening)[1:]]


def swe_agent_call(action: str) -> tuple[str, str]:
    """The tool and the arguments of a line for SWE-agent's shell."""
    if own := _SWE_AGENT_TOOLS.match(action := action.strip()):
        return own[0], action[own.end() :].strip()
    return "bash", action


def gemini_response(given: Record) -> tuple[Any, bool | None]:
    """The result in a `functionResponse`, and whether it is an error."""
    match response := given.get("response"):
        case {"error": error} if error:
            return error, True
        case {"output": output}:
            return output, None
    return response, None


def is_message(value: Any) -> bool:
    if not isinstance(value, dict) or "messages" in value:
        return False
    return bool(value.get("role") or value.get("call_id")) or {"from", "value"} <= value.keys()


def _is_result(part: Any) -> bool:
    keys = ("tool_use_id", "functionResponse", "function_response")
    return isinstance(part, dict) and any(part.get(key) for key in keys)


def content_text(content: Any) -> str:
    """A message's content as text. A tool's own list of typed objects is not a list of parts."""
    if isinstance(content, list) and None not in (texts := [*map(_part_text, content)]):
        content = "\n".join(filter(None, texts))
    return valid_text(_as_text(content))


def _part_text(part: Any) -> str | None:
    match part:
        case {"type": "redacted_thinking"}:
            return ""
        case {"type": str(kind)} if _PART.fullmatch(kind):
            if kind.endswith(("text", "refusal")):
                return _as_text(part.get("text") or part.get("refusal"))
            held = "_" in kind or {kind, "source", "data", "image_urls"} & part.keys()
            return f"[{kind}]" if held else None
        case {"text": str(text)} if part.keys() <= {"text", "thoughtSignature", "cache_prompt"}:
            return text
        case {"inlineData": _}:
            return "[file]"
    return None


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def first_field(record: Record, *names: str) -> tuple[str, Any]:
    """The name and value of the first field that is set, in the record or else its `metadata`."""
    for source in (record, record.get("metadata")):
        for name in names:
            if isinstance(source, dict) and source.get(name) not in (None, ""):
                return name, source[name]
    return names[0], None


def first_value(record: Record, *names: str) -> Any:
    return first_field(record, *names)[1]


def parse_if_json(value: Any) -> Any:
    """What a JSON text holds. Anything else stays as it is, since models write broken JSON."""
    try:
        return json.loads(value)
    except (TypeError, ValueError, RecursionError):
        return value


def read_bool(name: str, value: Any) -> bool | None:
    truth = _TRUTHS.get(str(value).strip().lower())
    if truth is None and value is not None:
        raise ValueError(f"`{name}` is {value!r:.60} in place of true, false or null")
    return truth


def read_number(name: str, value: Any) -> float | None:
    try:
        if value is None or math.isfinite(value := float(value)):
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"`{name}` is {value!r:.60} in place of a number or null")


def logged_verdict(record: Any) -> Verdict | None:
    """A record's `score` and `checks`. The score defaults to the share of checks that hold."""
    if not isinstance(record, dict):
        raise ValueError(f"{record!r:.60} is not an object with a `score` or `checks`")
    score = read_number(*first_field(record, "score"))
    given = first_value(record, "checks") or {}
    if not isinstance(given, dict):
        raise ValueError(f'`checks` is {given!r:.60} in place of {{"name": true, ...}}')
    if score is not None and not 0 <= score <= 1:
        raise ValueError(f"a call's `score` is {score:g}, outside 0 to 1, where 1 is a pass")
    checks = {valid_text(n): bool(read_bool(n, x)) for n, x in given.items() if x is not None}
    if score is None and checks:
        score = statistics.fmean(checks.values())
    return None if score is None else Verdict(score, checks)
