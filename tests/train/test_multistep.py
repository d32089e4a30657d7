"""Multistep RL through `train`. The real sampler and learner run, but a script says what each
response means: the harness with another LEVEL. Level n gets about n tenths right.
"""

import json
import re
from dataclasses import replace

import pytest

from harness_jax.errors import InputError
from harness_jax.revise.reviser import Reviser
from harness_jax.sampler.local import LocalModel
from tests.commands import harness_jax, journal, write_jsonl
from tests.mock_endpoint import serve

pytestmark = pytest.mark.slow

HARNESS = """\
LEVEL = {}
def solve(model, question):
    return question if int(question) % 10 < LEVEL else ""
"""


def level(source):
    return int(re.search(r"LEVEL = (-?\d+)", source)[1])


@pytest.fixture
def script(monkeypatch):
    """`script.moves` maps a parent's level to its children's. Elsewhere every edit fails."""
    complete = LocalModel.complete

    async def scripted(self, messages, sampling):
        completion = await complete(self, messages, sampling)
        scripted.prompts.append(messages[-1]["content"])
        children = scripted.moves.get(level(messages[-1]["content"]), [None])
        child = children[len(scripted.prompts) % len(children)]
        text = "I cannot say." if child is None else f"```python\n{HARNESS.format(child)}```"
        return replace(completion, text=text, finish_reason=scripted.finish_reason)

    scripted.prompts, scripted.moves, scripted.finish_reason = [], {}, "stop"
    monkeypatch.setattr(LocalModel, "complete", scripted)
    return scripted


@pytest.fixture
def train(files, tmp_path):
    (tmp_path / "start.py").write_text(HARNESS.format(0))
    rows = [{"question": number, "answer": number} for number in range(100)]
    task = write_jsonl(tmp_path / "numbers.jsonl", rows)

    def train(*fields, workdir="run"):
        with serve(lambda request: "") as server:
            fields = (
                *(f"proposer={files / 'model'}", f"solver=s@{server.url}", f"tasks={task}"),
                *(f"harness={tmp_path / 'start.py'}", "group_size=2", "contexts=1", "lora_rank=4"),
                *("proposer_sampling.max_tokens=12", "questions.feedback=1", "report.failures=0"),
                *("questions.scoring=10", "sampler.max_batch=4", "sampler.cache_tokens=4096"),
                "learner.micro_batch_tokens=16",
                *fields,
            )
            flags = [f"--config.{field}" for field in fields]
            return harness_jax("train", f"--workdir={tmp_path / workdir}", *flags)

    return train


def parents(run):
    groups = sorted(journal(run, "group"), key=lambda group: group["index"])
    return [level((run / "harnesses" / f"{g['parent']}.py").read_text()) for g in groups]


def test_a_response_that_was_cut_off_earns_nothing(train, script, tmp_path):
    script.moves, script.finish_reason = {0: [10]}, "length"
    assert train("steps=1").status == 0
    (group,) = journal(tmp_path / "run", "group")
    assert group["rewards"] == [0, 0]
    assert {(c["status"], c["harness"]) for c in group["candidates"]} == {("malformed", None)}


def test_online_each_visits_best_is_the_next_parent_also_across_a_resume(train, script, tmp_path):
    script.moves = {0: [2, 10], 10: [5, None]}
    fields = ("pool.advance=online", "pool.size=2")
    for steps in (1, 3, 8):
        assert train(*fields, f"steps={steps}").status == 0
    # Up, then down since the best is below the parent, and then every candidate fails.
    assert parents(tmp_path / "run") == [0, 0, 10, 10, 5, 5, 5, 5]


def test_the_pool_is_in_the_checkpoint(train, script, tmp_path):
    script.moves = {0: [10]}
    train("pool.advance=online", "steps=1", "revision.history=1")
    about = json.loads((tmp_path / "run" / "checkpoints" / "1" / "about" / "metadata").read_text())
    (state,) = about["pool"]["states"]
    assert level(state["parent"]) == 10 and "0.00 -> 1.00" in state["history"][0]["result"]


def test_offline_parents_stay_until_the_refresh_which_keeps_those_with_headroom(
    train, script, tmp_path
):
    stored = [
        {"task": str(tmp_path / "numbers.jsonl"), "harness": HARNESS.format(n)}
        for n in (0, 5, 10, -1)
    ]
    script.moves = {0: [5, None], 5: [0, None]}
    fields = (
        *("pool.advance=offline", f"pool.parents={write_jsonl(tmp_path / 'stored.jsonl', stored)}"),
        *("pool.revised_share=1", "pool.size=2", "pool.refresh_step=3", "pool.refresh_size=4"),
    )
    for steps in (2, 4, 7):
        assert train(*fields, f"steps={steps}").status == 0
    # Level 0 gave way to its child, and 5's was worse. Of those that joined, 10 is the best.
    assert parents(tmp_path / "run") == [0, 5, 0, 5, 5, -1, 5]


def test_revised_parents_are_the_states_of_revision_runs_by_eq_7(train, script, tmp_path):
    script.moves = {0: [5], 5: [10], 10: [0]}
    fields = ("pool.size=6", "pool.revised_share=0.5", "pool.rounds=3", "candidates=1")
    for steps in (2, 6):
        assert train(*fields, "revision.history=3", f"steps={steps}").status == 0
    assert parents(tmp_path / "run") == [0, 5, 0, 10, 0, 10]
    assert len(journal(tmp_path / "run", "pool_round")) == 3  # None was played twice.
    assert re.findall(r"Kept|Discarded", script.prompts[-1]) == ["Kept", "Kept", "Discarded"]


def test_a_parent_that_outgrows_the_prompt_limit_does_not_end_the_run(train, script):
    assert train("steps=1", "proposer_sampling.max_prompt_tokens=20").status == 0
    assert len(script.prompts) == 2


@pytest.mark.parametrize(
    "task, source, share, cause",
    [
        ("gym:maze", HARNESS.format(1), 1, "It has: gym:maze"),
        (None, HARNESS.format(1), 0, "Set pool.revised_share"),
        (None, "def solve(", 1, "fails to load: SyntaxError"),
    ],
)
def test_stored_parents_that_cannot_serve_are_refused(train, tmp_path, task, source, share, cause):
    row = {"task": task or str(tmp_path / "numbers.jsonl"), "harness": source}
    stored = write_jsonl(tmp_path / "stored.jsonl", [row])
    refused = train(f"pool.parents={stored}", f"pool.revised_share={share}")
    assert refused.status == 2 and cause in refused.stderr


def test_the_full_prompt_is_trained_on_with_its_examples_and_further_rows(train, monkeypatch):
    contexts = []

    async def propose(reviser, context, *rest, **options):
        contexts.append(context)
        raise InputError("Seen.")

    monkeypatch.setattr(Reviser, "propose", propose)
    assert "Seen." in train("revision.prompt=full", "report.failures=2", "steps=1").stderr
    assert contexts[0].examples.rows and contexts[0].unrun
