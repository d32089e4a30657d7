"""The benchmark of `adapt`: its proxy, mailbox and statistics, and cells that need no peer."""

import csv
import functools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from experiments.adapt import mailbox, protocol, run, server
from experiments.adapt.proxy import Proxy
from experiments.adapt.tables import mean_interval, read_results, tables
from harness_jax.errors import UnavailableError
from tests.adapt.unforked import no_forks
from tests.mock_endpoint import Response, no_back_off, serve

pytestmark = pytest.mark.slow


def ask(url, text, **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": text}], **fields}
    return httpx.post(f"{url}/chat/completions", json=body, trust_env=False)


def test_the_proxy_counts_each_different_request_once_and_pays_once(tmp_path):
    with serve(lambda request: "yes") as model:
        for _ in range(2):  # The second finds the first's replies.
            with Proxy(f"m@{model.url}", tmp_path).serving() as proxy:
                for temperature, seed in (0, 1), (0.0, 2), (0.7, 1), (0.7, 2), (0.7, 2):
                    reply = ask(proxy.url, "a", temperature=temperature, seed=seed)
                    assert reply.json()["choices"][0]["message"]["content"] == "yes"
            assert proxy.usage(proxy.take()) == {"calls": 3, "tokens_in": 21, "tokens_out": 9}
            assert len(model.requests) == 3


def test_an_outage_is_not_stored_and_is_a_fault_until_the_request_is_served(tmp_path):
    replies = iter([Response(400), Response(503), "yes"])
    with (
        serve(lambda request: next(replies)) as model,
        Proxy(f"m@{model.url}", tmp_path).serving() as proxy,
    ):
        assert ask(proxy.url, "too long").status_code == 400
        proxy.check()
        assert ask(proxy.url, "a").status_code == 503
        with pytest.raises(UnavailableError, match="503"):
            proxy.check()
        assert ask(proxy.url, "a").status_code == 200
        proxy.check()
        assert proxy.calls == 1


def test_the_mailbox_waits_for_a_reply_and_uses_it_again(tmp_path):
    with server.serve(functools.partial(mailbox.answer, tmp_path)) as url:
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(ask, url, "Ça va?")
            while not (requests := list(tmp_path.glob("*.request.txt"))) and not waiting.done():
                time.sleep(0.01)
            assert requests[0].read_text() == "[user]\nÇa va?\n"
            (tmp_path / requests[0].name.replace("request", "reply")).write_text("Très bien")
        for reply in waiting.result(), ask(url, "Ça va?"):
            assert reply.json()["choices"][0]["message"]["content"] == "Très bien"


def line(task, arm, right, run=1, digest=""):
    usage = {"calls": 10, "tokens_in": 70, "tokens_out": 30}
    return {
        "task": task,
        "arm": arm,
        "rows": "all",
        "run": run,
        "solver": "m",
        "proposals": None,
        "scores": [1] * right + [0] * (10 - right),
        "heldout_digest": digest,
        "search": usage,
        "heldout": usage,
    }


def test_the_statistics_match_hand_worked_numbers():
    # The standard error is 0.1 / sqrt(3), and t is 4.303 at two degrees of freedom.
    assert mean_interval([0.1, 0.2, 0.3]) == pytest.approx((-0.0484, 0.4484), abs=1e-4)
    lines = [line("a", "adapt", 10, run=2), line("a", "adapt", 0), line("b", "adapt", 6)]
    lines += [line("a", "seed", 2), line("b", "seed", 4), line("a", "no_model", 9)]
    text = "\n".join(tables(lines))
    assert "| adapt | 1.00 | 0.60 | 0.800 |" in text
    assert "| no_model | 0.90 |  |  |" in text
    assert "| seed | +0.500 (-3.312 to +4.312), 2 tasks |" in text  # 12.706 * 0.3 either way.
    # With two imaginary rows: -8/12 +- 1.96 * sqrt((9/12 - (8/12)^2) / 12), and so for -2/12.
    assert "| seed | **-0.80 (-0.98 to -0.35)** | -0.20 (-0.43 to +0.10) |" in text
    assert "| seed | 10 (10) | 100 | 1.00 | 10 |  |  |" in text
    with pytest.raises(ValueError, match="held-out rows"):
        list(tables([*lines, line("b", "no_model", 1, digest="other")]))


@pytest.fixture
def flags(tmp_path, monkeypatch):
    """For a task whose label is a word of its question."""
    no_forks(monkeypatch)
    monkeypatch.setattr(protocol, "HELDOUT_ROWS", 6)
    monkeypatch.setattr(protocol, "FEW_ROWS", {"feedback": 4, "scoring": 8})
    rng = random.Random(0)
    with (tmp_path / "colours.csv").open("w", newline="") as file:
        rows = [
            (f"{colour} {''.join(rng.choices('abcdefgh', k=8))}", colour)
            for colour in ["crimson", "turquoise"] * 20
        ]
        csv.writer(file).writerows([("question", "answer"), *rows])
    entry = {"name": "colours", "description": "Name the colour.", "grader": "choice"}
    (tmp_path / "tasks.json").write_text(json.dumps([entry]))
    paths = {"data": tmp_path, "workdir": tmp_path / "work", "results": tmp_path / "results.jsonl"}
    return [*(f"--{name}={path}" for name, path in paths.items()), "--tasks=colours", "--port=0"]


def test_cells_share_their_rows_and_count_the_search_apart(flags, tmp_path):
    with serve(lambda request: "crimson") as solver:
        flags += [f"--solver=m@{solver.url}", "--arms", "seed", "adapt"]
        assert run.main(flags) == 0
        assert run.main(flags) == 0  # It adds nothing.
    seed, whole, few = lines = read_results(tmp_path / "results.jsonl")
    assert sorted(seed["scores"]) == [0, 0, 0, 1, 1, 1]
    assert (seed["search"]["calls"], seed["heldout"]["calls"]) == (0, 6)
    assert whole["scores"] == few["scores"] == [1] * 6
    assert whole["heldout"]["calls"] == 0  # The classifier.
    assert len({each["heldout_digest"] for each in lines}) == 1
    assert "crimson" not in json.dumps(lines)
    with (tmp_path / "work/run-1/colours-adapt-50/colours.csv").open() as file:
        heldout = [row["question"] for row in csv.DictReader(file) if row["split"] == "heldout"]
    sent = [request["messages"][-1]["content"].partition("\n")[0] for request in solver.requests]
    assert sorted(text for text in sent if text in heldout) == sorted(heldout)  # Once for all.
    searches = whole["search"]["calls"], few["search"]["calls"]
    assert max(searches) <= len(sent) - 6 <= sum(searches)


def test_a_cell_that_meets_an_outage_is_not_recorded(flags, tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    with serve(lambda request: Response(503)) as solver:
        assert run.main([*flags, f"--solver=m@{solver.url}", "--arms=seed"]) == 1
    assert not (tmp_path / "results.jsonl").exists()
