"""One made-up episode, as each agent would log it."""

import json

import pytest

from harness_jax.logs.behaviour import rows_of
from harness_jax.logs.read import read_transcripts
from harness_jax.logs.transcripts import MALFORMED
from tests.commands import write_jsonl
from tests.logs.made_up_logs import answers, asks, transcript

TASK = "Mend the kettle."
USER = {"role": "user", "content": TASK}
# Only the exit codes show that the second call failed, and that the third did not.
STORY = [("a", "ls", "kettle.py", 0), ("b", "./boil", "cold", 3), ("c", "cat log", "Error: x", 0)]
FLAGGED, GUESSED = [False, True, False], [False, False, True]


def told(step):
    """The events that `step` makes of each call."""
    return [event for call in STORY for event in step(*call)]


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def claude(role, content, id=None, **fields):
    return {"type": role, "sessionId": "s", "message": says(role, content, id=id), **fields}


def use(id, command):
    given = {"command": command, "description": f"Step {id}"}
    return {"type": "tool_use", "id": id, "name": "Bash", "input": given}


def used(id, output, code=0):
    text = f"Exit code {code}\n{output}" if code else [{"type": "text", "text": output}]
    return {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": bool(code)}


def claude_step(id, command, output, code):
    yield claude("assistant", [{"type": "thinking", "thinking": "Hmm."}], id)
    yield claude("assistant", [use(id, command)], id)
    yield {"type": "system", "content": "A hook ran."}
    yield claude("user", [used(id, output, code)], toolUseResult={"stdout": output})


def codex_items(wrap):
    def step(id, command, output, code):
        arguments = json.dumps({"command": ["bash", "-lc", command], "timeout_ms": 9})
        yield {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm."}]}
        yield {"type": "function_call", "name": "shell", "arguments": arguments, "call_id": id}
        yield {"type": "function_call_output", "call_id": id, "output": wrap(output, code)}

    texts = ("<environment_context>bash</environment_context>", TASK)
    asked = [says("user", [{"type": "input_text", "text": text}], type="message") for text in texts]
    return [*asked, *told(step)]


def rollout(wrap):
    again = {"type": "event_msg", "payload": {"type": "user_message", "message": TASK}}
    items = ({"type": "response_item", "payload": item} for item in codex_items(wrap))
    return [{"type": "session_meta", "payload": {"id": "s"}}, again, *items]


def with_metadata(output, code):
    return json.dumps({"output": output, "metadata": {"exit_code": code}})


def codex_script(id, command, output, code):
    call = {"type": "custom_tool_call", "name": "exec", "call_id": id, "input": command}
    ran = {"type": "item_completed", "item": {"type": "CommandExecution", "exit_code": code}}
    text = f"Script completed\nWall time 0.1 seconds\nOutput:\n{output}"
    result = {"type": "custom_tool_call_output", "call_id": id, "output": text}
    yield {"type": "response_item", "payload": call}
    yield {"type": "event_msg", "payload": ran}
    yield {"type": "response_item", "payload": result}


def codex_exec(id, command, output, code):
    item = {"id": id, "type": "command_execution", "command": f"/bin/bash -lc '{command}'"}
    yield {"type": "item.started", "item": item}
    yield {
        "type": "item.completed",
        "item": item | {"aggregated_output": output, "exit_code": code},
    }


def gemini_messages(wrap, scheduled=False):
    def step(id, command, output, code):
        call = {"id": id, "name": "run_shell_command", "args": {"command": command}}
        result = [{"functionResponse": {"id": id, "response": {"output": wrap(output, code)}}}]
        message = {"id": id, "type": "gemini", "content": ""}
        if scheduled:
            yield message | {"toolCalls": [call | {"status": "scheduled"}]}
            yield {"$set": {"lastUpdated": "now"}}
        yield message | {"toolCalls": [call | {"status": "success", "result": result}]}
        yield {"id": id * 2, "type": "user", "content": result}

    return [{"id": "u", "type": "user", "content": [{"text": TASK}]}, *told(step)]


def older_gemini(output, code):
    return (
        f"Command: x\nDirectory: (root)\nOutput: {output}\nError: (none)\nExit Code: {code}\n"
        "Signal: (none)\nBackground PIDs: (none)\nProcess Group PGID: 7"
    )


def newer_gemini(output, code):
    text = f"Output: {output}\n" + f"Exit Code: {code}\n" * bool(code) + "Process Group PGID: 7"
    return f"<untrusted_context>\n{text}\n</untrusted_context>"


def gemini_stream(id, command, output, code):
    yield {"type": "tool_use", "tool_name": "sh", "tool_id": id, "parameters": {"command": command}}
    yield {"type": "tool_result", "tool_id": id, "status": "success", "output": output}


def gemini_api(id, command, output, code):
    yield {"role": "model", "parts": [{"functionCall": {"name": "sh", "args": {"cmd": command}}}]}
    response = {"error" if code else "output": output}
    yield {"role": "user", "parts": [{"functionResponse": {"name": "sh", "response": response}}]}


def atif_step(id, command, output, code):
    call = {"tool_call_id": id, "function_name": "Bash", "arguments": {"command": command}}
    result = {"source_call_id": id, "content": output, "extra": {"tool_result_is_error": code > 0}}
    yield {"source": "agent", "tool_calls": [call], "observation": {"results": [result]}}


def atif_claude(id, command, output, code):
    (step,) = atif_step(id, command, f"{output}\n\n[stdout]\n{output}", code)
    extra = step["observation"]["results"][0]["extra"]
    extra["tool_result_is_error"] = code > 0 or None
    extra["tool_result_metadata"] = {"raw_tool_result": used(id, output, code)}
    yield step


def atif(steps=None, **fields):
    steps = [{"source": "user", "message": TASK}, *(steps or told(atif_step))]
    return {"steps": [step | {"step_id": n} for n, step in enumerate(steps, 1)], **fields}


def openhands_step(id, command, output, code):
    given, extras = {"command": command, "is_input": False}, {"metadata": {"exit_code": code}}
    yield {"id": ord(id), "source": "agent", "action": "run", "args": given}
    yield {"cause": ord(id), "observation": "run", "content": output, "extras": extras}


OPENHANDS = [
    {"id": 0, "source": "user", "action": "message", "args": {"content": TASK}},
    {"id": 1, "source": "user", "action": "recall", "args": {"query": TASK}},
    {"id": 2, "cause": 1, "observation": "recall", "content": "Added context."},
    {"id": 3, "observation": "agent_state_changed", "extras": {"agent_state": "running"}},
    *told(openhands_step),
]


def openhands_chat(trailer):
    """Its results as the model saw them, which is how data sets keep them."""

    def step(id, command, output, code):
        yield asks((id, "execute_bash", {"command": command}))
        end = f"{trailer.format(code)}\n[Command finished with exit code {code}]"
        yield answers(id, f"OBSERVATION:\n{output}\n{end}")

    return [{"messages": [USER, *told(step)]}]


def atif_swe_agent(id, command, output, code):
    call = {"function_name": "swe_agent_action", "arguments": {"raw_action": command}}
    results = [{"content": output}]
    yield {"source": "agent", "tool_calls": [call], "observation": {"results": results}}


def sdk_step(id, command, output, code):
    both = {"tool_name": "terminal", "tool_call_id": id}
    yield {"kind": "ActionEvent", "tool_call": {"arguments": json.dumps({"cmd": command})}, **both}
    screen = [{"type": "text", "text": f"\x1b[?2004l{output}\x1b[?2004h"}]
    seen = {"content": screen, "is_error": False, "exit_code": code}
    yield {"kind": "ObservationEvent", "observation": seen, **both}


SDK = [{"kind": "MessageEvent", "llm_message": USER}, *told(sdk_step)]
SWE_AGENT = {
    "trajectory": [{"action": f"{command}\n", "observation": out} for _, command, out, _ in STORY],
    "history": [says("user", "An example.", is_demo=True), USER],
}


def mini(step, **fields):
    return {"trajectory_format": "mini-swe-agent-1", "messages": [USER, *told(step)], **fields}


def mini_1(id, command, output, code):
    yield says("assistant", f"THOUGHT: Hmm.\n\n```bash\n{command}\n```")
    yield says("user", f"<returncode>{code}</returncode>\n<output>\n{output}</output>")


def mini_2(id, command, output, code):
    yield says("assistant", None, extra={"actions": [{"command": command, "tool_call_id": id}]})
    yield says("tool", "Shortened.", extra={"raw_output": output, "returncode": code})


def sharegpt(caller, call, answerer, result="{}"):
    """A conversation in which `call` has COMMAND, and `result` has {} for the output."""

    def step(id, command, output, code):
        yield {"from": caller, "value": call.replace("COMMAND", command)}
        yield {"from": answerer, "value": result.format(output)}

    return [{"conversations": [{"from": "human", "value": TASK}, *told(step)]}]


def anthropic_step(id, command, output, code):
    return says("assistant", [use(id, command)]), says("user", [used(id, output, code)])


CALL = '{"name": "bash", "arguments": {"command": "COMMAND"}}'
XML = "<function=bash>\n<parameter=command>\nCOMMAND\n</parameter>\n</function>"
RESPONSE = "<tool_response>\n{}\n</tool_response>"
GEMINI = {"sessionId": "s", "projectHash": "p"}

WITH_FLAGS = {
    "Claude Code": [
        {"type": "summary", "summary": "Kettles"},
        claude("user", "Caveat.", isMeta=True),
        claude("user", "<command-name>/model</command-name>"),
        claude("user", TASK),
        *told(claude_step),
    ],
    "Anthropic's API": [{"messages": [USER, *told(anthropic_step)]}],
    "Codex, bare": [
        {"id": "s", "timestamp": "t", "instructions": None},
        *codex_items(with_metadata),
    ],
    "Codex, first": [{"session": {"id": "s"}, "items": codex_items(with_metadata)}],
    "Codex, JSON": rollout(with_metadata),
    "Codex, shell": rollout(lambda out, code: f"Exit code: {code}\nWall time: 1 s\nOutput:\n{out}"),
    "Codex, process": rollout(
        lambda out, code: (
            f"Chunk ID: 7d\nWall time: 1 s\nProcess exited with code {code}\n"
            f"Original token count: 2\nOutput:\n{out}"
        )
    ),
    "Codex, script": [*rollout(with_metadata)[:4], *told(codex_script)],
    "Codex, no prompt": [{"type": "thread.started"}, *told(codex_exec)],
    "Gemini, object": [GEMINI | {"messages": gemini_messages(older_gemini)}],
    "Gemini, lines": [GEMINI, *gemini_messages(newer_gemini, scheduled=True)],
    "ATIF": [atif()],
    "Claude Code in Harbor": [atif(told(atif_claude))],
    "OpenHands": [OPENHANDS],
    "OpenHands, output": [{"instance_id": "k", "history": OPENHANDS}],
    "OpenHands, pairs": [{"history": [OPENHANDS[n : n + 2] for n in range(0, 10, 2)]}],
    "OpenHands, older chat": openhands_chat("[Python Interpreter: /bin/python]\nroot@box:/app # "),
    "OpenHands, newer chat": openhands_chat(
        "[The command completed with exit code {}.]\n[Current working directory: /app]\n"
        "[Python interpreter: /bin/python]"
    ),
    "OpenHands SDK": [{"history": SDK}],
    "mini 1": [mini(mini_1)],
    "mini 1, bare": [USER, *told(mini_1)],
    "mini 2": [mini(mini_2)],
}
WITHOUT_FLAGS = {
    "Gemini, stream": [USER | {"type": "message"}, *told(gemini_stream)],
    "SWE-agent": [SWE_AGENT],
    "SWE-agent in Harbor": [atif(told(atif_swe_agent))],
    "ShareGPT": sharegpt("function_call", CALL, "observation"),
    "Hermes": sharegpt("gpt", f"<tool_call>\n{CALL}\n</tool_call>", "tool", RESPONSE),
    "Qwen": sharegpt("gpt", f"<tool_call>\n{XML}\n</tool_call>", "human", RESPONSE),
    "SWE-smith": sharegpt("gpt", XML, "human", "OBSERVATION:\n{}"),
    "Glaive": sharegpt("gpt", f"<functioncall> {CALL}", "function_response"),
    "CodeAct": sharegpt("gpt", "<execute_bash>COMMAND</execute_bash>", "human"),
    "ReAct": sharegpt("gpt", "Action: bash\nAction Input: COMMAND", "human", "Observation: {}"),
    "Terminus": sharegpt("gpt", '{"commands": [{"keystrokes": "COMMAND\\n"}]}', "human"),
    "Terminus, XML": sharegpt("gpt", '<keystrokes duration="1">COMMAND\n</keystrokes>', "human"),
}
FORMATS = {
    **{name: (records, FLAGGED) for name, records in WITH_FLAGS.items()},
    **{name: (records, GUESSED) for name, records in WITHOUT_FLAGS.items()},
    "Gemini's API": ([{"contents": [USER, *told(gemini_api)]}], [False, True, True]),
}


@pytest.fixture
def read(tmp_path):
    """Reads a folder that holds these files, each given as its lines."""

    def read(files):
        for name, records in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            write_jsonl(tmp_path / name, records)
        return read_transcripts(tmp_path)

    return read


def commands(log):
    return [call.action.removeprefix(f"{call.tool} ") for call in log.calls]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_tells_the_same_story(read, name):
    records, errors = FORMATS[name]
    logs = read({"log.jsonl": records})
    (log,) = logs.episodes
    assert commands(log) == ["ls", "./boil", "cat log"]
    assert [call.result for call in log.calls] == ["kettle.py", "cold", "Error: x"]
    assert [call.step for call in log.calls] == [0, 1, 2]
    assert [row.error for row in rows_of(log)] == errors
    assert log.problem.instruction == ("" if "no prompt" in name else TASK)
    assert not logs.left_out and not any("left out" in remark for remark in logs.remarks)


def test_episodes_of_many_formats_may_share_a_file(read):
    documents = [atif(), SWE_AGENT, mini(mini_1), transcript(("ls", "a")), atif(), OPENHANDS]
    logs = read({"all.jsonl": [*documents, {"instance_id": "k", "history": None}]})
    assert list(logs.left_out) == ["all.jsonl#7"]
    assert [len(log.calls) for log in logs.episodes] == [3, 3, 3, 1, 3, 3]


@pytest.mark.parametrize(
    "marks",
    [
        lambda n: {"parent_tool_use_id": "a"},
        lambda n: {"isSidechain": True, "agentId": "x", "uuid": f"u{n}"},
        lambda n: {"isSidechain": True, "uuid": f"u{n}", "parentUuid": f"u{n - 1}"},
    ],
)
def test_a_subagent_is_an_episode_and_parallel_calls_share_their_step(read, marks):
    events = [
        claude("user", TASK),
        claude("assistant", [use("a", "delegate")], "m"),
        claude("user", "Find the fuse.", **marks(0)),
        claude("assistant", [use("s", "find")], "n", **marks(1)),
        claude("user", [used("s", "here")], **marks(2)),
        claude("user", [used("a", "found")]),
        claude("assistant", [use("b", "ls")], "m"),
        claude("user", "Warmup", isSidechain=True, agentId="idle", uuid="w"),
        {"type": "result", "subtype": "error_max_turns", "sessionId": "s"},
    ]
    main, sub = read({"s.jsonl": events}).episodes
    assert [(call.step, call.result) for call in main.calls] == [(0, "found"), (0, None)]
    assert (main.stopped, sub.name) == ("error_max_turns", "s.jsonl#2 (subagent)")
    assert (sub.problem.instruction, commands(sub)) == ("Find the fuse.", ["find"])


def test_a_resumed_session_counts_its_calls_once(read):
    first = [claude("user", TASK), *claude_step("toolu_" + "1" * 24, "ls", "a", 0)]
    logs = read({"new.jsonl": [*first, *claude_step("b", "id", "me", 0)], "old.jsonl": first})
    assert [*map(commands, logs.episodes)] == [["ls", "id"]]


def test_a_result_whose_call_was_not_logged_is_counted_and_is_no_instruction(read):
    stray = [claude("assistant", "Hmm.", "m"), claude("user", [used("z", "cold")])]
    logs = read({"s.jsonl": [*stray, *told(claude_step)]})
    assert logs.episodes[0].problem.instruction == ""
    assert logs.remarks["Results that answer no call, which are left out: {}."] == 1


def trial(name, reward, **fields):
    result = {"trial_name": name, "task_name": "kettle", **fields}
    return [result | {"verifier_result": {"rewards": {"reward": reward}}}]


def test_a_harbor_job_has_an_episode_for_each_trial_with_its_reward(read):
    steps = told(atif_step)
    copied = [steps[0] | {"is_copied_context": True}, *steps[1:]]
    logs = read(
        {
            "a/agent/trajectory.json": [atif(steps[:1], continued_trajectory_ref="next")],
            "a/agent/trajectory.cont-1.json": [atif(copied)],
            "a/agent/sessions/own.jsonl": WITH_FLAGS["Claude Code"],
            "a/verifier/ctrf.json": [{"results": {}}],
            "config.json": [{"job_name": "j"}],
            "a/result.json": trial("a", 1.0),
            "b/agent/own.txt": WITH_FLAGS["Claude Code"],
            "b/result.json": trial("b", 0.0, exception_info={"exception_type": "AgentTimeout"}),
            "c/agent/trajectory.json": [atif()],
            "c/result.json": trial("c", 0.0, reward_valid=False),
            "d/result.json": trial("d", 1.0),
        }
    )
    found = [(log.group, len(log.calls), log.passed, log.stopped) for log in logs.episodes]
    wanted = [(3, True, ""), (3, False, "AgentTimeout"), (3, None, "")]
    assert found == [("kettle", *each) for each in wanted]
    assert list(logs.left_out) == ["d"]


def observed(text, **fields):
    return {"source": "agent", "observation": {"results": [{"content": text}]}, **fields}


@pytest.mark.parametrize(
    ("screen", "results"),
    [
        ("$ ./boil\ncold\n$ cd a\n$ cat b\nno newline$ ", ["cold", "", "no newline"]),
        ("$ cat b\nold\n$ ./boil\ncold\n$ cd a\n$ cat b\nnew\n$", ["cold", "", "new"]),
        ("cold\n$ cd a\n$ cat b\nx\n$", ["cold", "", "x"]),
        ("$ ./boil\nwarming", ["warming", None, None]),
        ("New Terminal Output:\nx", [None, None, "x"]),
    ],
)
def test_each_command_gets_its_own_part_of_one_screen(read, screen, results):
    typed = ({"keystrokes": keys} for keys in ("./boil\n", "cd a\n", "cat b\n"))
    calls = [{"function_name": "bash_command", "arguments": each} for each in typed]
    calls.append({"function_name": "mark_task_complete", "arguments": {}})
    step = observed(screen.replace("$", "root@box:/app#"), tool_calls=calls)
    (log,) = read({"t.json": [atif([step])]}).episodes
    assert [call.result for call in log.calls] == [*results, None]


def test_a_reply_that_was_refused_is_a_failed_call_in_a_trajectory_and_in_a_chat(read):
    broken = observed("Previous response had parsing errors:\nx", message='{"commands": [')
    two = says("assistant", "```bash\nls\n```\n```bash\nid\n```")
    chat = [USER, two, says("user", "Please always provide EXACTLY ONE action."), *told(mini_1)]
    for log in read({"t.jsonl": [atif([broken, *told(atif_step)]), chat]}).episodes:
        assert (log.calls[0].tool, [call.step for call in log.calls]) == (MALFORMED, [0, 1, 2, 3])
        assert [call.error for call in log.calls] == [True, *FLAGGED]


def test_a_trajectory_whose_text_was_answered_is_not_counted_as_having_no_calls(read):
    unknown, idle = observed("a", message="RUN ls"), {"source": "agent", "message": "```\nx\n```"}
    logs = read({"t.jsonl": [atif(), atif([unknown]), atif([idle])]})
    assert [len(log.calls) for log in logs.episodes] == [3, 0]
    assert list(logs.left_out) == ["t.jsonl#2"]


def test_swe_agents_own_last_word_is_no_call_and_a_command_that_it_blocked_failed(read):
    steps = [
        {"action": "vim a", "observation": "", "execution_time": 0.0},
        {"action": "touch a", "observation": "", "execution_time": 0.1},
        {"action": "", "observation": "", "thought": "Hmm."},
        {"action": "", "observation": "", "thought": "Exit due to cost limit"},
    ]
    (log,) = read(
        {"k.traj": [{"trajectory": steps, "info": {"exit_status": "exit_cost"}}]}
    ).episodes
    assert ([call.error for call in log.calls], log.stopped) == ([True, None, True], "exit_cost")


def test_a_data_set_of_swe_agents_chats_brings_its_outcome_and_its_ending(read):
    turns = [("user", TASK), ("ai", "```\nls\n```"), ("user", "a\nbash-$")]
    chat = [{"role": "system", "system_prompt": "Be brief.", "text": None}]
    chat += [{"role": role, "text": text} for role, text in turns]
    record = {"trajectory": chat, "target": False, "exit_status": "exit_context"}
    (log,) = read({"rows.jsonl": [record]}).episodes
    assert (log.problem.system, log.passed, log.stopped) == ("Be brief.", False, "exit_context")


def test_openhands_gives_the_call_that_the_model_made_and_a_timeout_is_a_failure(read):
    reply = {"choices": [{"message": asks(("t", "str_replace_editor", {"command": "view"}))}]}
    metadata = {"tool_call_id": "t", "model_response": reply}
    late = {"metadata": {"exit_code": -1, "suffix": "\n[The command timed out after 9 seconds.]"}}
    events = [
        {"id": 1, "action": "run_ipython", "args": {"code": "x"}, "tool_call_metadata": metadata},
        {"cause": 1, "observation": "run_ipython", "content": "A log:\nValueError: x"},
        {"id": 3, "action": "run", "args": {"command": "./boil"}},
        {"cause": 3, "observation": "run", "content": "warming", "extras": late},
    ]
    retold = ("output.jsonl", "output.critic_attempt_1.jsonl", "llm_completions/k/1.json")
    (log,) = read(
        {name: [{"history": events}] for name in retold} | {"metadata.json": [{}]}
    ).episodes
    assert [(row.call.kind, row.error) for row in rows_of(log)] == [("read", False), ("run", True)]


def test_a_submission_to_swe_bench_has_its_outcomes_beside_its_trajectories(read):
    files = {f"{run}/trajs/k-{n}.traj": [SWE_AGENT] for run in "ab" for n in (1, 2)}
    files["a/results/results.json"] = [{"resolved": ["k-1"], "no_generation": []}]
    files["b/logs/k-2/report.json"] = [{"k-2": {"resolved": True}}]
    logs = read(files)
    assert [log.passed for log in logs.episodes] == [True, False, None, True]
    assert not logs.left_out


def test_swe_bench_runs_bring_their_tasks_outcomes_and_endings(read):
    logs = read(
        {
            "one/k-1/k-1.traj": [SWE_AGENT | {"info": {"exit_status": "submitted"}}],
            "one/k-2.traj.json": [mini(mini_1, info={"exit_status": "LimitsExceeded"})],
            "one/report.json": [{"resolved_ids": ["k-1"], "unresolved_ids": ["k-2"]}],
            "two/k-1.traj": [SWE_AGENT],
            "two/output.jsonl": [{"instance_id": "k-3", "history": SDK, "report": {"resolved": 1}}],
        }
    )
    assert [(log.group, log.passed, log.stopped) for log in logs.episodes] == [
        ("k-1", True, ""),
        ("k-2", False, "LimitsExceeded"),
        ("k-1", None, ""),
        ("k-3", True, ""),
    ]


def test_a_folder_of_events_is_one_episode_in_the_order_of_their_numbers(read):
    older = {f"a/events/{n}.json": [event] for n, event in enumerate(OPENHANDS, 5)}
    newer = {f"b/events/event-{n:05}-9f-0e.json": [event] for n, event in enumerate(SDK)}
    results = [[call.result for call in log.calls] for log in read(older | newer).episodes]
    assert results == [["kettle.py", "cold", "Error: x"]] * 2


def test_a_reply_that_mini_swe_agent_could_not_parse_is_a_failed_call(read):
    older = [says("assistant", "```bash\nls\n```\n```bash\nid\n```"), says("user", "Just one.")]
    newer = [says("user", "Just one.", extra={"interrupt_type": "FormatError"})]
    record = mini(mini_1)
    record["messages"] += [*older, *newer, says("exit", "")]
    calls = read({"t.json": [record]}).episodes[0].calls
    assert [(call.result, call.error) for call in calls[3:]] == [("Just one.", True)] * 2
