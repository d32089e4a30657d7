"""Transcripts as APIs, frameworks and people save them."""

import gzip
import itertools
import json

import pytest

from harness_jax.episode import Verdict
from harness_jax.errors import InputError
from harness_jax.logs import NOT_A_LOG
from harness_jax.logs.read import read_transcripts
from tests.commands import write_jsonl
from tests.logs.made_up_logs import answers, asks, transcript

TWO = [transcript(("ls", "café")), transcript(("pwd", "/app"), ("id", "me"))]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in TWO)
BARE = [each["messages"] for each in TWO]
SYSTEM = {"role": "system", "content": "Be brief."}


def lines(values):
    return "\n".join(map(json.dumps, values)).encode()


def with_calls_as_text(message):
    return message | {"tool_calls": json.dumps(message.get("tool_calls"))}


SAVED = {
    "lines.jsonl": LINES.encode(),
    "windows.jsonl": (LINES + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell.txt": LINES.encode("utf-16"),
    "western.jsonl": LINES.encode("cp1252"),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(TWO, indent=2).encode(),
    "wrapped.json": json.dumps({"data": TWO}).encode(),
    "bare.json": json.dumps(BARE).encode(),
    "bare.jsonl": "\n".join(map(json.dumps, BARE)).encode(),
    "text.json": json.dumps([{"role": "a", "messages": json.dumps(m)} for m in BARE]).encode(),
    "bare.json.gz": gzip.compress(json.dumps(BARE).encode()),
    "bare.jsonl.gz": gzip.compress(lines(BARE)),
    "appended.jsonl": lines(message for m in BARE for message in (SYSTEM, *m)),
    "sessions.jsonl": lines(each | {"session_id": n} for n, m in enumerate(BARE) for each in m),
    "batch.jsonl": lines({"custom_id": "a", "body": each} for each in TWO),
    "rollouts.jsonl": lines({"prompt": m[:1], "completion": m[1:]} for m in BARE),
    "calls_as_text.jsonl": lines({"conversations": [*map(with_calls_as_text, m)]} for m in BARE),
}


@pytest.fixture
def read(tmp_path):
    return lambda *records: read_transcripts(write_jsonl(tmp_path / "logs.jsonl", records))


def calls_of(logs):
    return [[(call.action, call.result) for call in log.calls] for log in logs.episodes]


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_reads_the_same(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    wanted = [[("bash ls", "café")], [("bash pwd", "/app"), ("bash id", "me")]]
    assert calls_of(read_transcripts(tmp_path / name)) == wanted


def test_a_folder_may_hold_a_file_for_each_with_a_message_on_each_line(tmp_path):
    for name, messages in zip("ab", BARE, strict=True):
        write_jsonl(tmp_path / f"{name}.jsonl", messages)
    (tmp_path / "config.json").write_text('{"model": "m"}')
    logs = read_transcripts(tmp_path)
    assert [(log.name, len(log.calls)) for log in logs.episodes] == [
        ("a.jsonl#1", 1),
        ("b.jsonl#1", 2),
    ]
    assert len(logs.groups) == 1  # By their prompt.
    assert logs.left_out == {"config.json": NOT_A_LOG}


def test_parallel_calls_share_a_step_and_find_their_results_by_id(read):
    messages = [
        asks(("a", "get", {"city": "Oslo"}), ("b", "get", {"day": 2, "city": "Rome"})),
        answers("b", [{"type": "text", "text": "hot"}]),
        answers("a", [{"type": "snow", "cm": 3}]),
        answers("z", "stray"),
        asks(("a", "get", {}), ("c", "put", {})),
        answers("a", None),
    ]
    logs = read({"messages": messages})
    assert calls_of(logs) == [
        [
            ("get Oslo", '[{"type": "snow", "cm": 3}]'),
            ("get city=Rome day=2", "hot"),
            ("get", ""),
            ("put", None),
        ]
    ]
    assert [call.step for call in logs.episodes[0].calls] == [0, 0, 1, 1]
    assert logs.remarks["Results that answer no call, which are left out: {}."] == 1


def test_the_older_and_the_newer_api_and_a_logged_response(read):
    call, user = {"name": "get", "arguments": '{"city": "Os'}, {"role": "user", "content": "Hi"}
    older = [
        {"role": "assistant", "function_call": call},
        {"role": "function", "name": "get", "content": "cold"},
    ]
    newer = [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "a", **call},
        {"type": "function_call_output", "call_id": "a", "output": "cold"},
    ]
    response = {"choices": [{"message": older[0]}]}
    logs = read({"messages": older}, {"input": newer}, {"messages": [user], "response": response})
    assert calls_of(logs) == [[('get {"city": "Os', result)] for result in ("cold", "cold", None)]


def test_a_log_of_requests_counts_each_call_once(read):
    messages = [*BARE[1], {"role": "assistant", "content": "Mended."}]
    requests = [
        {"request": {"messages": messages[:n]}, "response": {"choices": [{"message": messages[n]}]}}
        for n in (1, 3, 5)
    ]
    gave_up = {"messages": messages[:2], "passed": False}
    whole = [("bash pwd", "/app"), ("bash id", "me")]
    logs = read(*requests, *requests, gave_up)
    assert calls_of(logs) == [whole, whole, [("bash pwd", None)]]
    assert logs.remarks["Transcripts that only begin a longer one, which are left out: {}."] == 4


def test_outcomes_and_scores_are_read_as_given(read):
    checked = {"checks": {"a": True, "b": "false"}, "is_error": True}
    first, second, third = read(
        transcript(("ls", "a", checked), ("id", "b", {"score": 1.0, "error": {}}), reward=1.0),
        transcript(("ls", "a"), metadata={"passed": "False"}, start_verdict={"score": 0.25}),
        transcript(("ls", "a")),
    ).episodes
    assert [(call.verdict, call.error) for call in first.calls] == [
        (Verdict(0.5, {"a": True, "b": False}), True),
        (Verdict(1), False),
    ]
    outcomes = [(log.passed, log.episode.reward) for log in (first, second, third)]
    assert outcomes == [(True, 1), (False, 0), (None, None)]
    assert second.start == Verdict(0.25)


def test_rewards_on_another_scale_do_not_say_who_passed(read):
    logs = read(*(transcript(("ls", "a"), reward=reward) for reward in (1, 10)))
    assert [(log.passed, log.episode.reward) for log in logs.episodes] == [(None, 1), (None, 10)]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (transcript(("ls", "a"), passed="maybe"), "#2: `passed` is 'maybe'"),
        (transcript(("ls", "a", {"score": 80})), "#2: message 3: a call's `score` is 80"),
        (transcript(("ls", "a"), reward="high"), "#2: `reward` is 'high'"),
        ({"messages": [{"role": "bard"}]}, "#2: message 1: its role is 'bard'"),
        ({"messages": [{"role": "assistant", "tool_calls": [3]}]}, "3 names no function"),
        ({"messages": [{"role": "assistant", "content": [{"type": "tool_use"}]}]}, "no function"),
        ({"steps": [{"step_id": 1, "source": "agent", "observation": 3}]}, "#2: its layout"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_place(read, record, cause):
    with pytest.raises(InputError, match=cause):
        read(TWO[0], record)


def test_a_crash_spoils_only_its_own_line_even_within_a_character(tmp_path):
    first, second = LINES.encode().splitlines(keepends=True)
    cut = first[: first.index("é".encode()) + 1]
    (tmp_path / "cut.jsonl").write_bytes(first + b"Warning: low disk\n" + second + cut)
    logs = read_transcripts(tmp_path / "cut.jsonl")
    assert calls_of(logs) == [[("bash ls", "café")], [("bash pwd", "/app"), ("bash id", "me")]]
    assert list(logs.left_out) == ["cut.jsonl, line 2", "cut.jsonl, line 4"]


def test_a_file_that_is_one_cut_value_is_refused_alone_and_named_in_a_folder(tmp_path):
    (tmp_path / "cut.json").write_bytes(SAVED["array.json"][:-99])
    with pytest.raises(InputError, match=r"cut\.json, line \d+: cut short"):
        read_transcripts(tmp_path / "cut.json")
    (tmp_path / "whole.jsonl").write_bytes(LINES.encode())
    (tmp_path / "picture.png").write_bytes(b"\x89PNG\0")
    (tmp_path / "trial.log").write_text("Started.")
    logs = read_transcripts(tmp_path)
    assert len(logs.episodes) == 2 and list(logs.left_out) == ["cut.json"]


def chat(*texts, system="Be brief."):
    turns = zip(itertools.cycle(["user", "assistant"]), texts)
    return {"messages": [{"role": r, "content": t} for r, t in [("system", system), *turns]]}


@pytest.mark.parametrize(
    ("record", "has_none"),
    [
        (chat("Hi.", "Hello.", system="Chat."), True),
        (chat("Hi.", "Your order?", "Never mind.", "Bye."), True),  # That agent calls by fields.
        (chat("Mend it.", "RUN ls", "kettle.py", "Done.", system="Write RUN."), False),
        (chat("Mend it.", "<shell>ls</shell>", "kettle.py"), False),
        (chat("Mend it.", [{"type": "tool-call", "toolName": "ls"}]), False),
        (chat("Mend it.", None), False),  # Its words are in a field that we do not know.
        (chat("Mend it.", [{"type": "text", "text": "So."}, {"type": "tool"}]), False),
        (chat("How do I list?", "```sh\nls\n```", "Thanks."), False),
    ],
)
def test_a_chat_counts_as_having_no_calls_only_where_that_is_sure(read, record, has_none):
    logs = read({"messages": [SYSTEM, *BARE[0]]}, record)
    assert [len(log.calls) for log in logs.episodes] == ([1, 0] if has_none else [1])
    assert list(logs.left_out) == ([] if has_none else ["logs.jsonl#2"])


def test_a_gzipped_file_is_refused_if_cut_short_or_too_large_unpacked(tmp_path, monkeypatch):
    (path := tmp_path / "logs.jsonl.gz").write_bytes(SAVED["packed.jsonl.gz"][:-20])
    with pytest.raises(InputError, match="as gzipped text"):
        read_transcripts(path)
    path.write_bytes(SAVED["packed.jsonl.gz"])
    monkeypatch.setattr("harness_jax.logs.read.MAX_BYTES", len(LINES) - 9)
    with pytest.raises(InputError, match="unpacks to over"):
        read_transcripts(path)
