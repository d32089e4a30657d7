import asyncio
import gc
import os
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import pytest

from harness_jax import HarnessError, InputError, UnavailableError, load_harness
from harness_jax.runs.folder import RunFolder
from harness_jax.settings import SamplingSettings, Settings
from tests.commands import write_jsonl
from tests.mock_endpoint import Response, no_back_off, serve

ASKS = "def solve(model, question):\n    return model(question, temperature=0)\n"


@pytest.fixture
def saved(tmp_path):
    def save(source=ASKS):
        (tmp_path / "harness.py").write_text(source)
        return tmp_path / "harness.py"

    return save


def shout(messages):
    return messages[-1]["content"].upper()


def children():
    """Whichever thread started them."""
    stats = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            stats.append((path.parent.name, path.read_text().rpartition(")")[2].split()[1]))
        except OSError:
            continue
    return {pid for pid, parent in stats if int(parent) == os.getpid()}


def test_threads_are_served_at_once_and_each_gets_its_own_answer(saved):
    everyone = threading.Barrier(24, timeout=60)

    def solver(messages):
        everyone.wait()
        return shout(messages)

    with load_harness(saved().parent, solver) as harness, ThreadPoolExecutor(24) as pool:
        assert list(pool.map(harness, [f"q{n}" for n in range(24)])) == [f"Q{n}" for n in range(24)]


def test_a_workdirs_harness_samples_as_it_did_when_it_was_scored(saved, tmp_path):
    def settings(messages, temperature, max_tokens):
        return f"{temperature} {max_tokens}"

    stored = asdict(Settings(solver_sampling=SamplingSettings(temperature=0.25, max_tokens=9)))
    RunFolder.open(tmp_path, "adapt", stored)
    saved("def solve(model, question):\n    return model(question)\n")
    with load_harness(tmp_path, settings, overrides={"solver_sampling.max_tokens": 5}) as harness:
        assert harness("q") == "0.25 5"


def test_a_repeated_question_is_asked_again_and_nothing_is_kept(saved):
    class Reply(str):
        pass

    replies = []

    def solver(messages):
        replies.append(weakref.ref(reply := Reply(len(replies))))
        return reply

    with load_harness(saved(), solver) as harness:
        assert [harness("same") for _ in range(4)] == ["0", "1", "2", "3"]
        gc.collect()
        assert [reply() for reply in replies[:3]] == [None] * 3


def test_both_twins_work_in_a_running_loop_and_an_async_solver_runs_on_the_callers(saved):
    loops = []

    async def solver(messages):
        loops.append(asyncio.get_running_loop())
        return shout(messages)

    async def notebook():
        async with load_harness(saved(), solver=solver) as harness:
            assert await asyncio.gather(*map(harness.acall, "ab")) == ["A", "B"]
            assert harness("c") == "C"
        assert [loop is asyncio.get_running_loop() for loop in loops] == [True, True, False]

    asyncio.run(notebook())


def test_cancelling_or_closing_ends_a_call_under_way(saved):
    async def service():
        asked, cancelled = asyncio.Queue(), asyncio.Queue()

        async def solver(messages):
            asked.put_nowait(shout(messages))
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.put_nowait(shout(messages))

        async with load_harness(saved(), solver) as harness:
            first, second = (asyncio.create_task(harness.acall(q)) for q in "ab")
            assert {await asked.get(), await asked.get()} == {"A", "B"}
            first.cancel()
            assert await cancelled.get() == "A"
        with pytest.raises(UnavailableError, match="closed"):
            await second
        with pytest.raises(InputError, match="closed"):
            harness("c")

    before = children(), set(threading.enumerate())
    asyncio.run(asyncio.wait_for(service(), 60))
    assert children() <= before[0]
    assert "harness-jax" not in {thread.name for thread in set(threading.enumerate()) - before[1]}


def test_a_function_gets_the_options_that_it_takes_and_a_call_keeps_its_meaning(saved):
    source = """
def solve(model, question):
    model(question, temperature=0, response_format={"type": "json_object"})
    return model(question, system="Be brief.", prefill="Team:", stop=";", max_tokens=9)
"""
    seen = []

    def greedy(messages, **options):
        seen.append((messages, options))
        return "Team: billing; or so"

    def picky(messages, temperature):
        return greedy(messages, temperature=temperature)

    for solver in greedy, picky:
        with load_harness(saved(source), solver) as harness:
            assert harness("q") == " billing"
    (plain, held), (messages, options), (in_words, few), _ = seen
    assert [message["role"] for message in messages] == ["system", "user"]
    assert messages[1]["content"].endswith("Team:")
    assert options == {"temperature": 0.7, "max_tokens": 9 + 2, "stop": [";"]}  # 2 for the prefill.
    assert (plain[0]["content"], held["response_format"]) == ("q", {"type": "json_object"})
    assert few == {"temperature": 0} and "JSON" in in_words[0]["content"]


def test_each_failure_has_its_type_and_the_next_call_works(saved, tmp_path):
    (tmp_path / "secret").write_text("key")
    source = f"""
def solve(model, question):
    while question == "hang":
        pass
    while question == "chatter":
        model("more")
    return open("{tmp_path}/secret").read() if question == "read" else model(question)
"""

    def solver(messages):
        return {"more": "", "fine": "yes", "null": None}[messages[0]["content"]]

    with load_harness(saved(source), solver, trial_timeout=0.3) as harness:
        for question, outcome in {"hang": "timeout", "chatter": "budget", "read": "error"}.items():
            with pytest.raises(HarnessError) as failure:
                harness(question)
            assert pickle.loads(pickle.dumps(failure.value)).outcome == outcome
        with pytest.raises(UnavailableError) as outage:
            harness("unknown")
        assert isinstance(outage.value.__cause__, KeyError)
        for question in "null", 7:
            with pytest.raises(InputError, match="string"):
                harness(question)
        assert harness("fine") == "yes"
    with load_harness(saved(source), unconfined=True) as harness, pytest.raises(HarnessError):
        harness("read")  # The guards that a host has stay in force.


@pytest.mark.parametrize(
    ("source", "keywords", "cause"),
    [
        ("def solve(:", {}, "line 1"),
        (f"import no_such_package\n{ASKS}", {}, "no_such_package"),
        ("def run(model, retrieve, question): ...", {}, "no corpus.*--corpus"),
        ("def solve(model, question): return model.tools.find(question)", {}, "given no tools"),
        (ASKS, {"solver": lambda prompt, client: ""}, "cannot serve as a model"),
        (ASKS, {"tools": [shout]}, "Give tools as"),
        (ASKS, {"tools": "~nosuchuser/tools.py"}, "no user's home"),
        (ASKS, {"overrides": {"trial.secnds": 1}}, "trial.seconds"),
    ],
)
def test_wrong_input_is_refused_on_loading(saved, source, keywords, cause):
    before = children()
    with pytest.raises(InputError, match=cause):
        load_harness(saved(source), **keywords)
    assert children() <= before


def test_it_takes_an_endpoint_a_corpus_tools_and_several_columns(saved, tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    source = """
import json
def run(model, retrieve, question):
    row = json.loads(question)
    return model(f"{retrieve(row['subject'], k=1)[0]} {model.tools.status(row['order'])}")
"""
    texts = ["Parcels take three days.", "Refunds take a week."]
    corpus = write_jsonl(tmp_path / "help.jsonl", [{"text": text} for text in texts])
    with (
        serve(lambda request: Response(503)) as server,
        load_harness(
            saved(source),
            f"m@{server.url}",
            corpus=corpus,
            tools={"status": lambda order: f"{order} is paid"},
            overrides={"index_folder": tmp_path / "index"},
        ) as harness,
    ):
        with pytest.raises(UnavailableError, match="503"):
            harness({"subject": "refunds", "order": 7})
        server.reply = lambda request: shout(request["messages"])
        assert harness({"subject": "refunds", "order": 7}) == "REFUNDS TAKE A WEEK. 7 IS PAID"


SERVICE = """
import os, sys, threading
import harness_jax
assert "asyncio" not in sys.modules
kept, closed, dropped = (
    harness_jax.load_harness(sys.argv[1], sys.argv[2], tools={"pid": os.getpid}) for _ in range(3)
)
def check(harness):
    assert harness("q") == f"Q {os.getpid()}"
check(kept)
del dropped
parent_is_done, done = os.pipe()
if os.fork() == 0:
    check(kept)
    os.read(parent_is_done, 1)
    check(closed)
    sys.exit()
closed.close()
os.write(done, b".")
assert os.wait()[1] == 0
check(kept)
assert "jax" not in sys.modules
threading.Thread(target=lambda: (threading.main_thread().join(), check(kept))).start()
"""


@pytest.mark.slow
def test_a_service_may_fork_and_exit_without_closing_and_never_imports_jax(saved):
    path = saved("def solve(model, q):\n    return f'{model(q)} {model.tools.pid()}'\n")
    with serve(lambda request: shout(request["messages"])) as server:
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", SERVICE]
        solver = f"m@{server.url.replace('127.0.0.1', 'localhost')}"  # A name needs a thread.
        finished = subprocess.run(
            [*command, path, solver], capture_output=True, text=True, timeout=120
        )
    assert (finished.returncode, finished.stderr) == (0, "")
