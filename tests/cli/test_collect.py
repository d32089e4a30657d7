"""`collect` through the real sandbox, with a scripted teacher, solver and judge."""

import itertools
import json
import re

import pytest

from harness_jax.tasks.load import load_task
from tests.commands import harness_jax, journal, result_of, write_jsonl, write_sums
from tests.mock_endpoint import Response, completion, no_back_off, serve

pytestmark = pytest.mark.slow


def program(body, top=""):
    return f"A diagnosis.\n```python\n{top}def solve(model, question):\n    {body}\n```"


GOOD = program("return str(eval(question))")


def models(teach, judge=None, solve=lambda request: "no idea"):
    roles = {"teacher": teach, "judge": judge, "solver": solve}
    return serve(lambda request: roles[request["model"]](request))


def in_turn(*replies):
    turns = itertools.cycle(replies)
    return lambda request: next(turns)


@pytest.fixture
def command(tmp_path):
    task = write_sums(tmp_path / "sums.jsonl", 100)

    def command(server, *fields):
        fields = (f"tasks={task}", "collect.contexts=1", "questions.scoring=10", *fields)
        return [
            *("collect", f"--workdir={tmp_path / 'run'}", *(f"--config.{f}" for f in fields)),
            *(f"--{role}={role}@{server.url}" for role in ("teacher", "solver")),
        ]

    return command


def examples(tmp_path):
    return [*map(json.loads, (tmp_path / "run" / "examples.jsonl").read_text().splitlines())]


def test_a_revision_that_was_cut_off_is_no_example(command, tmp_path):
    with models(in_turn(completion(f"{GOOD}\nOr rather", "length"), GOOD)) as server:
        result = result_of(*command(server, "collect.revisions=2"))
    assert result["reasons"] == {"does not load": 1}
    assert [each["messages"][-1]["content"] for each in examples(tmp_path)] == [GOOD]


def test_no_change_is_kept_for_a_perfect_parent_alone(command, tmp_path):
    perfect = "def solve(model, question):\n    return str(eval(question))\n"
    task = str(tmp_path / "sums.jsonl")
    parents = write_jsonl(tmp_path / "parents.jsonl", [{"task": task, "harness": perfect}])
    with models(in_turn("All are right.\nNO CHANGE")) as server:
        result = result_of(*command(server, "collect.revisions=2", f"collect.parents={parents}"))
    assert result["reasons"] == {"score too low": 2, "duplicate": 1}  # The seed's two come first.
    (example,) = examples(tmp_path)
    assert (example["harness"], example["parent_score"]) == (perfect, 1)


def test_each_acceptance_rule_rejects_its_own_kind(command, tmp_path):
    turns = itertools.count()

    def teach(request):
        report = request["messages"][-1]["content"]
        table = dict(re.findall(r"Question: (\S+)\n.*?Expected: '(\d+)'", report, re.DOTALL))
        return [
            GOOD,
            GOOD.replace("(question))", "(question))  # The same, with a comment."),
            program("return TABLE.get(question) or str(eval(question))", f"TABLE = {table}\n"),
            program("return str(eval(question)) if eval(question) % 32 else 0"),
            program("return '1000'"),
            program(
                "if not question: pass\n" + "    elif not question: pass\n" * 340 + "    return ''"
            ),
            "NO CHANGE",
            "I cannot say.",
        ][next(turns)]

    with models(teach) as server:
        result = result_of(*command(server, "collect.revisions=8"))
    assert (result["accepted"], result["rejected"]) == (1, 7)
    assert result["reasons"] == {
        "score too low": 2,
        "duplicate": 1,
        "too tangled to check": 1,
        "lookup table": 1,
        "violates the interface": 1,
        "does not load": 1,
    }
    (example,) = examples(tmp_path)
    assert (example["score"], example["parent_score"]) == (1, 0)
    assert example["harness"] in example["messages"][-1]["content"]


@pytest.mark.parametrize(
    "seed_right, revision_right, accepted", [(0, 9, 0), (0, 10, 1), (12, 13, 0), (12, 14, 1)]
)
def test_the_bar_is_the_seed_plus_the_gain_and_at_least_the_floor(
    command, tmp_path, seed_right, revision_right, accepted
):
    """Of 25 questions, 0.08 is two and 0.40 is ten."""
    scoring = [q.text for q in load_task(str(tmp_path / "sums.jsonl")).sample("scoring", 25, 0)]

    def solve(request):
        question, *rest = request["messages"][-1]["content"].split("\n")
        known = scoring[: revision_right if rest == ["Think."] else seed_right]
        return str(eval(question)) if question in known else "0"

    with models(in_turn(program("return model(question + '\\nThink.')")), solve=solve) as server:
        result = result_of(*command(server, "collect.revisions=1", "questions.scoring=25"))
    assert result["accepted"] == accepted


def test_only_the_best_few_are_kept_without_the_hint_and_with_the_reasoning(command, tmp_path):
    half = program("return str(eval(question) // 16 * 16)")
    replies = in_turn(*(completion(text, reasoning="Hm.") for text in (half, GOOD)))
    fields = ("collect.revisions=2", "collect.keep=1", "collect.min_score=0", "collect.hint=Psst.")
    with models(replies) as server:
        result = result_of(*command(server, *fields, "teacher_sampling.thinking=true"))
    (example,), asked = examples(tmp_path), [r for r in server.requests if r["model"] == "teacher"]
    assert result["reasons"] == {"enough kept": 1}
    assert (example["messages"][-1]["content"], example["reasoning"]) == (GOOD, "Hm.")
    assert asked[0]["messages"][-1]["content"] == example["messages"][1]["content"] + "\n\nPsst."


def test_only_a_share_of_the_contexts_have_the_hint(command):
    fields = ("contexts=5", "revisions=1", "hint=Psst.", "hint_share=0.4")
    sizes = ("questions.feedback=1", "questions.scoring=1")
    with models(in_turn("NO CHANGE")) as server:
        result_of(*command(server, *sizes, *(f"collect.{field}" for field in fields)))
    asked = [r["messages"][-1]["content"] for r in server.requests if r["model"] == "teacher"]
    assert (sum(text.endswith("Psst.") for text in asked), len(asked)) == (2, 5)


def test_the_judge_sees_fresh_questions_and_nobody_a_held_out_one(command, tmp_path):
    def judge(request):
        source = request["messages"][-1]["content"]
        if "mumble" in source:
            return completion("It could be VERDICT: ACCEPT, but", "length")
        return (
            f"Not VERDICT: ACCEPT yet. **VERDICT:** {'REJECT' if 'shady' in source else 'ACCEPT'}"
        )

    others = [program(f"return str(eval(question) or '{word}')") for word in ("shady", "mumble")]
    with models(in_turn(GOOD, *others), judge) as server:
        flags = command(server, "collect.revisions=3", f"judge=judge@{server.url}")
        result = result_of(*flags)
    assert result["reasons"] == {"rejected by the judge": 1, "no verdict from the judge": 1}
    assert [example["messages"][-1]["content"] for example in examples(tmp_path)] == [GOOD]

    def asked(role):
        sent = json.dumps([each for each in server.requests if each["model"] == role])
        return set(re.findall(r"\d{4}\+\d+", sent))

    heldout = {q.text for q in load_task(str(tmp_path / "sums.jsonl")).sample("heldout", 100, 0)}
    assert len(asked("judge")) == 8 and not asked("judge") & asked("solver")
    assert not heldout & (asked("judge") | asked("teacher") | asked("solver"))


def test_an_outage_rejects_nothing_and_a_resume_repeats_nothing(command, tmp_path, monkeypatch):
    no_back_off(monkeypatch)
    fields = ("collect.contexts=3", "collect.revisions=1", "at_once=1")
    with models(in_turn(GOOD, GOOD, Response(503))) as server:
        assert harness_jax(*command(server, *fields)).status == 1
    assert len(journal(tmp_path / "run", "context")) == 2
    with models(in_turn(GOOD)) as server:
        result = result_of(*command(server, *fields, "learner.learning_rate=1"))  # It is unread.
    assert (result["accepted"], result["rejected"]) == (3, 0)
    assert sum(request["model"] == "teacher" for request in server.requests) == 1
    assert len({json.dumps(example["messages"]) for example in examples(tmp_path)}) == 3


def test_further_parents_are_revised_once_and_must_beat_their_own_score(command, tmp_path):
    half = "def solve(model, question):\n    return str(eval(question) | 1)\n"
    whole = "def solve(model, question):\n    return f'{eval(question)}'\n"

    def collect(server, *sources):
        rows = [{"task": str(tmp_path / "sums.jsonl"), "harness": source} for source in sources]
        parents = write_jsonl(tmp_path / "parents.jsonl", rows)
        return harness_jax(*command(server, "collect.revisions=1", f"collect.parents={parents}"))

    asked = []
    with models(lambda request: asked.append(request["messages"][-1]["content"]) or GOOD) as server:
        assert collect(server, half).status == 0
        assert collect(server, whole, half).status == 0
        assert "collect.parents fails to load" in collect(server, "def solve(:").stderr
    assert [sum(source in prompt for prompt in asked) for source in (half, whole)] == [1, 1]
    prompts = [row["messages"][1]["content"] for row in examples(tmp_path)]
    assert sorted(half in prompt for prompt in prompts) == [False, True]


def test_runs_that_share_a_reply_cache_ask_the_solver_once(command, tmp_path):
    asked = []
    with models(in_turn(GOOD), solve=lambda request: asked.append(request) or "no idea") as server:
        cached = command(server, f"reply_cache={tmp_path / 'replies'}")
        first, paid = result_of(*cached), len(asked)
        second = result_of(*cached, f"--workdir={tmp_path / 'second'}")
        assert len(asked) == paid > 0 and second["accepted"] == first["accepted"] == 1
        result_of(*cached, f"--workdir={tmp_path / 'third'}", "--config.solver_sampling.top_p=0.5")
        assert len(asked) > paid
