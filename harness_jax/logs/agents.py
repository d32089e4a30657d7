"""Recognises each agent's own log format, and reads it into transcripts."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from harness_jax.formats.records import NotJsonError, Record, json_values
from harness_jax.logs.transcripts import (
    MALFORMED,
    AgentTranscript,
    ToolRequest,
    code_blocks,
    content_text,
    first_value,
    gemini_response,
    is_message,
    listed,
    swe_agent_call,
)

CHAT, ATIF = "chat messages", "ATIF"

_Events = Sequence[Record]
_Found = Iterator[AgentTranscript]

_HOLDERS = (
    *("messages", "traj", "trajectory", "history", "events"),
    *("conversation", "conversations", "contents", "items", "input", "prompt"),
)
_SESSIONS = ("session_id", "conversation_id", "thread_id")
_CLAUDE_ASIDES = ("<local-command-", "<bash-", "<command-name>/")
_LOGIN_SHELL = re.compile(r"""\A\S*sh -l?c (["']?)(.*)\1\Z""", re.DOTALL)
_NORMAL_EXIT = re.compile(r"(?i)submit(ted)?|success|(complete|finishe)d?|done|ok|0")
_MINI_BLOCK = re.compile(r"```(?:bash|mswea_bash_command)\s*?\n")
_OPENHANDS_TOOLS = {"run": "execute_bash", "run_ipython": "execute_ipython_cell"}
_OPENHANDS_ASIDES = re.compile(r"null|recall|start|change_agent_state|condensation.*|loop_recovery")
_OPENHANDS_ARGUMENTS = (
    *("command", "code", "path", "old_str", "new_str", "file_text", "content", "view_range"),
    *("url", "browser_actions", "arguments", "inputs", "task_list", "final_thought"),
)


def transcripts_in(values: Sequence[Any]) -> _Found:
    """The transcripts in JSON values, however deep. A record without one gives an empty one."""
    if known := _known(values):
        yield from known
        return
    if any(map(is_message, values)):
        yield from _loose_messages(values)
    for value in values:
        if isinstance(value, list):
            yield from transcripts_in(value)
        elif isinstance(value, dict) and not _is_loose(value):
            yield next(found := _in_object(value), AgentTranscript(CHAT))
            yield from found


def _in_object(record: Record) -> _Found:
    if known := _known([record]):
        yield from known
        return
    if isinstance(request := record.get("request") or record.get("body"), dict):
        record = {**request, **record}
    for key in _HOLDERS:
        if known := _known(held := _held(record.get(key))):
            for transcript in known:
                transcript.fields = {**record, **transcript.fields}
                transcript.stopped = transcript.stopped or content_text(record.get("error") or "")
                yield transcript
            return
        if any(map(is_message, held)):
            transcript = AgentTranscript(CHAT, record, _exit_status(record))
            transcript.tell("system", first_value(record, "system", "instructions"))
            yield transcript.read(held + _api_reply(record))
            return
    for inner in record.values():
        if isinstance(inner, list) and not any(map(is_message, inner)):
            found = list(transcripts_in(inner))
            if any(each.replies for each in found):
                yield from found


def _held(value: Any) -> list[Any]:
    """A field as a list. Data sets keep it as JSON text, and early OpenHands kept pairs."""
    if isinstance(value, str):
        try:
            return [each for _, each in json_values(value)]
        except NotJsonError:
            return []
    value = listed(value)
    paired = all(isinstance(each, list) and not any(map(is_message, each)) for each in value)
    return [each for pair in value for each in pair] if paired else value


def _api_reply(record: Record) -> list[Any]:
    """What the API answered, where that is kept beside the request."""
    match answer := record["response"] if isinstance(record.get("response"), dict) else record:
        case {"choices": [{"message": message}, *_]}:
            return [message]
        case {"output": list(items)} if any(map(is_message, items)):
            return items
        case {"completion": list(items)} if any(map(is_message, items)):
            return items
        case {"role": "assistant", "content": list()}:
            return [answer]
    return []


def _is_loose(value: Any) -> bool:
    return is_message(value) or (_has(value, "type") and value["type"] == "reasoning")


def _loose_messages(values: Sequence[Any]) -> _Found:
    """Messages one after another, split by their session, and where the system prompt returns."""
    sessions: dict[str, list[list[Record]]] = {}
    session = ""
    for message in filter(_is_loose, values):
        if (named := first_value(message, *_SESSIONS)) is not None:
            session = str(named)
        chats = sessions.setdefault(session, [])
        first = chats[-1][0] if chats else message
        same = all(message.get(key) == first.get(key) for key in ("role", "content"))
        if not chats or (same and first.get("role") in ("system", "developer")):
            chats.append([])
        chats[-1].append(message)
    yield from (AgentTranscript(CHAT).read(chat) for each in sessions.values() for chat in each)


def _claude_code(events: _Events) -> _Found:
    """Session files and `stream-json`. A reply has a line for each block, under one id."""
    threads: dict[Any, AgentTranscript] = {}  # By session and subagent, and by each line's uuid.
    for event in events:
        if (uuid := event.get("uuid")) in threads:
            continue
        agent = event.get("parent_tool_use_id")
        if uuid and event.get("isSidechain"):
            agent = agent or event.get("agentId") or uuid
        key = event.get("sessionId") or event.get("session_id"), agent or None
        log = threads.get(event.get("parentUuid"))
        if not log or log.subagent != bool(agent):
            log = threads.get(key) or AgentTranscript("Claude Code", subagent=bool(agent))
        threads[key] = threads[uuid or key] = log
        message = event.get("message")
        if event.get("type") == "result":
            log.stopped = _said_if(event.get("subtype") != "success", event.get("subtype"))
            log.stopped = log.stopped or _said_if(event.get("is_error"), event.get("result"))
        elif isinstance(message, dict) and not event.get("isMeta"):
            _claude_message(log, event, message)
    for log in {id(log): log for log in threads.values()}.values():
        for request in log.requests:  # It marks every failure, but not every success.
            request.error = request.error or (None if request.result is None else False)
        if log.requests or (log.replies and not log.subagent):  # Idle subagents warm a cache.
            yield log


def _claude_message(log: AgentTranscript, event: Record, message: Record) -> None:
    content = message.get("content")
    if event.get("type") == "assistant":
        log.stopped = _said_if(event.get("isApiErrorMessage"), content)
    if isinstance(content, str) and content.startswith(_CLAUDE_ASIDES):
        return
    goes_on = log.replies and message.get("id") and log.replies[-1].key == message["id"]
    if goes_on and isinstance(content, list):  # A call that one reply logs twice counts once.
        content = [part for part in content if not (_has(part, "id") and part["id"] in log.by_id)]
    log.add({"role": event.get("type"), **message, "content": content}, message.get("id"))


def _codex_rollout(events: _Events) -> _Found:
    """Items of the Responses API, wrapped or bare. An `event_msg` mostly tells one again."""
    log, own_from = AgentTranscript("Codex"), 0
    for event in events:
        item = event.get("payload", event)
        if event.get("ordinal", own_from) < own_from:  # A subagent's copy of its parent's history.
            continue
        match event.get("type"), item:
            case "session_meta", _:
                if log.replies and not item.get("forked_from_id"):
                    yield log
                    log = AgentTranscript("Codex")
                log.subagent = log.subagent or _has(item.get("source"), "subagent")
                own_from = item.get("subagent_history_start_ordinal") or 0
            case "event_msg", {"type": "turn_aborted" | "error" as kind}:
                log.stopped = content_text(item.get("message") or kind)
            case "event_msg", {"item": {"exit_code": int(code)}} | {"exit_code": int(code)}:
                if len(waiting := log.waiting) == 1:  # A script may not print its commands' codes.
                    waiting[0].exit_code = code
            case "event_msg", _:
                pass
            case _, {"role": "user", "content": list(parts)}:
                for part in parts:
                    log.tell("user", [part])
            case _, {"role": "assistant"}:
                log.stopped = ""
                log.go_on(item.get("content"))
            case kind, _ if kind == "response_item" or (kind and item is event):
                log.add(item)
    yield log


def _codex_exec(events: _Events) -> _Found:
    """`codex exec --json`. Each item starts, may be updated, and completes. It has no prompt."""
    log, calls = AgentTranscript("Codex"), dict[str, ToolRequest]()
    for event in events:
        kind, item = event.get("type"), event.get("item") or {}
        tool = item.get("type") or item.get("item_type")
        if kind == "thread.started" and log.replies:
            yield log
            log, calls = AgentTranscript("Codex"), {}
        elif kind == "turn.failed":
            log.stopped = content_text(event["error"].get("message"))
        elif "text" in item and kind == "item.completed":
            if tool == "reasoning":
                log.go_on(thought=item["text"])
            else:
                log.go_on(item["text"])
        elif tool and "text" not in item and tool not in ("error", "todo_list"):
            if item["id"] not in calls:
                log.go_on()
                given = first_value(item, "command", "changes", "arguments", "query", "prompt")
                given = _LOGIN_SHELL.sub(r"\2", given) if "command" in item else given
                calls[item["id"]] = log.call(None, item.get("tool") or tool, given)
            if kind == "item.completed":
                output = item.get("aggregated_output", item.get("status"))
                output = (item.get("error") or {}).get("message", output)
                output = (item.get("result") or {}).get("content", output)
                failed = item.get("status") in ("failed", "declined")
                if output is not None:
                    log.settle(calls[item["id"]], output, failed, item.get("exit_code"))
    yield log


def _gemini_chat(events: _Events) -> _Found:
    """A saved chat, as one object or as lines. A later line with the same id replaces a message."""
    messages: dict[Any, Record] = {}
    for event in events:
        for message in event.get("$set", event).get("messages", [event]):
            messages[message.get("id") or len(messages)] = message
    subagent = any(event.get("kind") == "subagent" for event in events)
    log, seen = AgentTranscript("Gemini CLI", subagent=subagent), set()
    for message in messages.values():
        said = [p for p in listed(message.get("content")) if isinstance(p, str) or "text" in p]
        text = "\n".join(p if isinstance(p, str) else p["text"] for p in said)
        if message.get("type") == "user":
            log.tell("user", text)
        elif message.get("type") == "gemini":
            thoughts = (each.get("description", "") for each in message.get("thoughts") or ())
            log.reply(text, "\n".join(thoughts))
            for call in message.get("toolCalls") or ():
                if (mark := (call.get("id"), call.get("timestamp"))) not in seen or not mark[0]:
                    seen.add(mark)
                    _gemini_call(log, call)
    yield log


def _gemini_call(log: AgentTranscript, call: Record) -> None:
    request = log.call(call.get("id"), call.get("name"), call.get("args"))
    result, failed = call.get("result"), None
    for part in listed(result):
        if _has(part, "functionResponse"):
            result, failed = gemini_response(part["functionResponse"])
    if (status := call.get("status")) in ("success", "error", "cancelled") or result:
        failed = failed or (status and status != "success")
        log.settle(request, result or call.get("resultDisplay"), failed)


def _gemini_stream(events: _Events) -> _Found:
    """`--output-format stream-json`."""
    log = AgentTranscript("Gemini CLI")
    for event in events:
        failure = (event.get("error") or {}).get("message")
        match event.get("type"):
            case "init" if log.replies:
                yield log
                log = AgentTranscript("Gemini CLI")
            case "message" if event.get("role") == "user":
                log.tell("user", event.get("content"))
            case "message":
                log.go_on()
                log.replies[-1].text += content_text(event.get("content"))  # It comes in pieces.
            case "tool_use":
                log.go_on()
                log.call(event.get("tool_id"), event.get("tool_name"), event.get("parameters"))
            case "tool_result":
                failed = event.get("status") == "error" or None  # Any exit code is a "success".
                log.answer(event.get("tool_id"), failure or event.get("output"), failed)
            case "result":
                log.stopped = content_text(failure)
    yield log


def _atif(trajectories: _Events, subagent: bool = False) -> _Found:
    """Harbor's Agent Trajectory Interchange Format. One that is continued joins the next."""
    logs: list[AgentTranscript] = []
    continued = False
    for trajectory in trajectories:
        if not continued:
            log = AgentTranscript(ATIF, trajectory, subagent=subagent)
            logs.append(log)
        for step in trajectory["steps"]:
            if not (step.get("is_copied_context") and (log.replies or step["source"] == "agent")):
                _atif_step(log, step)
        logs += _atif(trajectory.get("subagent_trajectories") or (), subagent=True)
        continued = bool(trajectory.get("continued_trajectory_ref"))
    for log in logs:
        log.find_calls_in_text()
        yield log


def _atif_step(log: AgentTranscript, step: Record) -> None:
    if step["source"] != "agent":
        log.tell(step["source"], step.get("message"))
        return
    log.reply(step.get("message"), step.get("reasoning_content"))
    for call in step.get("tool_calls") or ():
        tool, arguments = call.get("function_name"), call.get("arguments")
        if tool == "swe_agent_action":
            tool, arguments = swe_agent_call(arguments["raw_action"])
        log.call(call.get("tool_call_id"), tool, arguments)
    results, extra = (step.get("observation") or {}).get("results") or (), step.get("extra") or {}
    for result in results:
        id, own = result.get("source_call_id"), result.get("extra") or {}
        details = (extra.get("tool_call_details") or {}).get(id) or {}
        details = {**extra, "metadata": extra.get("tool_metadata"), **details, **own}
        error = first_value(details, "tool_result_is_error", "is_error")
        code = first_value(details, "exit_code", "returncode")
        if raw := (details.get("tool_result_metadata") or {}).get("raw_tool_result"):
            result, error = raw, bool(error)  # Claude Code's own. Harbor's repeats the output.
        if not log.waiting or (len(results) == 1 and log.waiting[0].keystrokes is not None):
            log.hear(content_text(result.get("content")))
        else:
            log.answer(id, result.get("content"), error, code)


def _openhands(events: _Events) -> _Found:
    """Actions, and observations that name them as their `cause`, up to version 0."""
    log = AgentTranscript("OpenHands")
    for event in events:
        action, given = event.get("action"), event.get("args") or {}
        metadata, extras = event.get("tool_call_metadata") or {}, event.get("extras") or {}
        if action == "system" or (action == "message" and event.get("source") != "agent"):
            log.tell("system" if action == "system" else "user", given.get("content"))
        elif action == "message":
            log.reply(given.get("content"))
        elif action and event.get("source") != "user" and not _OPENHANDS_ASIDES.fullmatch(action):
            log.reply(given.get("thought"), key=(metadata.get("model_response") or {}).get("id"))
            log.call(event.get("id"), *_openhands_call(action, given, metadata))
        elif extras.get("agent_state") == "error":
            log.stopped = content_text(extras.get("reason") or "error")
        elif (kind := event.get("observation")) not in (None, "null", "agent_state_changed"):
            cause = content_text(event.get("cause"))
            if cause in log.by_id or (not cause and log.waiting):
                failed = kind in ("error", "user_rejected") or extras.get("error") is True or None
                text = (event.get("content"), first_value(extras, "suffix"))  # As of a timeout.
                log.answer(cause, "".join(map(content_text, text)), failed, _openhands_code(extras))
            elif kind == "error":  # The reply could not be parsed, and is not logged.
                log.reply()
                log.settle(log.call(None, MALFORMED, ""), event.get("content"), True)
    yield log


def _openhands_call(action: str, given: Record, metadata: Record) -> tuple[str, Any]:
    """The call as the model made it, if that is logged. An edit may have run as Python."""
    for message in _api_reply(metadata.get("model_response") or {}):
        for call in message.get("tool_calls") or ():
            if call.get("id") == metadata.get("tool_call_id"):
                return call["function"]["name"], call["function"]["arguments"]
    arguments = {name: given[name] for name in _OPENHANDS_ARGUMENTS if given.get(name)}
    return given.get("name") or _OPENHANDS_TOOLS.get(action, action), arguments


def _openhands_sdk(events: _Events) -> _Found:
    """Events that name their class as `kind`, from version 1."""
    log = AgentTranscript("OpenHands")
    for event in events:
        id = event.get("tool_call_id")
        match event.get("kind"):
            case "SystemPromptEvent":
                log.tell("system", [event["system_prompt"]])
            case "MessageEvent":
                log.add(event["llm_message"])
            case "ActionEvent":
                thoughts = event.get("thought"), event.get("reasoning_content")
                log.reply(*thoughts, key=event.get("llm_response_id"))
                call = event.get("tool_call") or {}
                arguments = (call.get("function") or call).get("arguments") or event.get("action")
                log.call(id, event.get("tool_name"), arguments)
            case "ObservationEvent":
                seen = event["observation"]
                failed = seen.get("is_error") or bool(seen.get("error") or seen.get("timeout"))
                text = first_value(seen, "error", "output", "content", "message")
                log.answer(id, text, failed, _openhands_code(seen))
            case "AgentErrorEvent" | "UserRejectObservation":
                log.answer(id, event.get("error") or event.get("rejection_reason"), True)
            case "ConversationErrorEvent":
                log.stopped = content_text(event.get("code"))
    yield log


def _openhands_code(observation: Record) -> Any:
    """The exit code. It is -1 while a command still runs."""
    code = first_value(observation, "exit_code")
    return None if code == -1 else code


def _swe_agent(record: Record) -> AgentTranscript:
    """A `.traj`. Its `trajectory` has every step, and its `history` may have been shortened."""
    log = AgentTranscript("SWE-agent", record, _exit_status(record))
    for message in _held(record.get("history")):
        if not message.get("is_demo"):
            if message.get("role") == "assistant":
                break
            log.tell(message.get("role"), message.get("content"))
    for step in _held(record["trajectory"]):
        action, seen = content_text(step.get("action")).strip(), step.get("observation")
        said = content_text(step.get("thought") or step.get("response"))
        if action or not said.startswith(("Exit due to", "Exiting due to")):  # Not the model's.
            log.reply(said)
            call = swe_agent_call(action) if action else (MALFORMED, step.get("response"))
            refused = not action or (str(step.get("execution_time")) == "0.0" and not seen)
            log.settle(log.call(None, *call), seen, refused or None)
    return log


def _mini_swe_agent(record: Record) -> AgentTranscript:
    """Version 1 has each action as a block of code. Version 2 lists them under `extra`."""
    log = AgentTranscript("mini-swe-agent", record, _exit_status(record))
    for message in record["messages"]:
        extra, role = message.get("extra") or {}, message.get("role")
        content = content_text(first_value(message, "content", "output"))
        if "actions" in extra:
            log.reply(message.get("content"), message.get("reasoning_content"))
            for action in extra["actions"]:
                log.call(action.get("tool_call_id"), "bash", {"command": action["command"]})
        elif extra.get("interrupt_type") == "FormatError":  # The reply itself is not logged.
            log.reply()
            log.settle(log.call(None, MALFORMED, extra.get("model_response")), content, True)
        elif role == "assistant" and not message.get("tool_calls"):
            log.reply(content)
            blocks = code_blocks(content, _MINI_BLOCK)
            call = ("bash", {"command": blocks[0]}) if len(blocks) == 1 else (MALFORMED, content)
            log.call(None, *call)
        elif waiting := log.waiting:
            output = extra.get("raw_output", content) + (extra.get("exception_info") or "")
            failed = waiting[0].tool == MALFORMED or None
            log.settle(waiting[0], output, failed, extra.get("returncode"))
        elif role != "exit":
            log.add(message)
    return log


def _exit_status(record: Record) -> str:
    status = record["info"] if isinstance(record.get("info"), dict) else record
    text = content_text(status.get("exit_status"))
    return "" if _NORMAL_EXIT.fullmatch(text) else text


def _said_if(condition: Any, content: Any) -> str:
    return content_text(content) if condition else ""


def _has(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)


def _known(values: Sequence[Any]) -> _Found | None:
    """The transcripts in an agent's own document, or in its events, by what only it writes."""
    events = [each for each in values if isinstance(each, dict)]
    all_have_steps = all("steps" in each for each in events)
    match values:
        case [{"steps": [{"source": _, "step_id": _}, *_]}, *_] if all_have_steps:
            return _atif(events)
        case [{"trajectory": [{"action": str() | None, "observation": _}, *_]}]:
            return map(_swe_agent, events)
        case [{"trajectory_format": str(), "messages": list()}]:
            return map(_mini_swe_agent, events)
        case [{"projectHash": _, "messages": list()}]:
            return _gemini_chat(events)
    for event in events:
        match event:
            case {"type": "user" | "assistant", "message": {"content": _} | {"parts": _}}:
                return _claude_code(events)
            case {"type": "session_meta" | "response_item", "payload": dict()}:
                return _codex_rollout(events)
            case {"record_type": "state"} | {"timestamp": _, "instructions": _} if len(event) <= 4:
                return _codex_rollout(events)
            case {"type": "thread.started" | "item.completed"}:
                return _codex_exec(events)
            case {"type": "gemini"} | {"projectHash": _} if "messages" not in event:
                return _gemini_chat(events)
            case {"type": "init", "session_id": _} | {"type": "tool_use", "tool_id": _}:
                return _gemini_stream(events)
            case {"action": str(), "args": dict()}:
                return _openhands(events)
            case {"kind": "ActionEvent" | "MessageEvent" | "SystemPromptEvent"}:
                return _openhands_sdk(events)
    return None
