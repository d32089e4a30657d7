"""What the proposer is asked, seen from its endpoint."""

import re

import pytest

from harness_jax.harness.seeds import SEED, TWO_HOP_SEED
from harness_jax.harness.trial import Trial
from harness_jax.revise.prompt import Context
from harness_jax.settings import RevisionSettings, Settings
from harness_jax.tasks.load import load_task
from tests.adapt.adapting import PAPER
from tests.adapt.unforked import no_forks
from tests.commands import journal, result_of, write_sums
from tests.mock_endpoint import Response, completion, serve
from tests.qa_data import write_hotpotqa

pytestmark = pytest.mark.slow

FAILED = [Trial(f"q{number}", "a", "b", 0.0, "ok") for number in range(3)]


def program(expression):
    return f"```python\ndef solve(model, question):\n    return {expression}\n```"


@pytest.fixture
def adapt(tmp_path, monkeypatch):
    """Runs `adapt`, and returns the conversations that the proposer was sent."""
    no_forks(monkeypatch)
    task = write_sums(tmp_path / "sums.jsonl")

    def adapt(propose, *fields, solve=lambda request: "no idea"):
        with serve(propose) as proposer, serve(solve) as solver:
            models = [f"--proposer=p@{proposer.url}", f"--solver=s@{solver.url}"]
            flags = [f"--config.{field}" for field in ("rounds=1", "candidates=1", *fields)]
            result_of(
                "adapt", f"--task={task}", f"--workdir={tmp_path / 'run'}", *models, *PAPER, *flags
            )
        return [request["messages"] for request in proposer.requests]

    return adapt


def test_later_rounds_show_what_earlier_revisions_changed_promised_and_scored(adapt, tmp_path):
    replies = iter(
        [
            "I cannot say.",
            program("str(eval(question) // 16 * 16)") + "\nFIXES: the even ones\n**RISKS:** none",
            program("'0'"),
            "NO CHANGE",
        ]
    )
    fields = ("revision.history=2", "revision.manifest=true")
    adapt(lambda request: next(replies), "rounds=3", *fields)
    ((system, user),) = adapt(lambda request: next(replies), "rounds=4", *fields)  # A resume.
    scores = journal(tmp_path / "run", "round")[1]["kept_scores"]
    right, score = int(sum(scores)), f"{sum(scores) / len(scores):.2f}"
    earlier = user["content"].partition("Earlier revisions:\n\n")[2]
    assert earlier.startswith(
        f"Revision 2. Score 0.00 -> {score}: {right} better, 0 worse. Kept.\n"
        "FIXES: the even ones\nRISKS: none\n@@"
    )
    assert f"Revision 3. Score {score} -> 0.00: 0 better, {right} worse. Discarded.\n" in earlier
    assert earlier.endswith("-    return str(eval(question) // 16 * 16)\n+    return '0'")
    assert "FIXES:" in system["content"] and 0 < right < len(scores)


def test_a_failed_response_is_asked_for_again_with_its_error(adapt, tmp_path):
    cut_off = completion("```python\ndef solve(", "length")
    replies = iter([cut_off, program("1 +"), program("str(eval(question))"), "never asked for"])
    first, second, third = adapt(lambda request: next(replies), "revision.attempts=4")
    assert second[:2] == third[:2] == first and third[2]["content"] == program("1 +")
    assert "token limit" in second[-1]["content"] and "SyntaxError" in third[-1]["content"]
    assert journal(tmp_path / "run", "result")[0]["final_heldout"] == 1


def test_a_response_that_was_cut_off_is_not_scored(adapt, tmp_path):
    adapt(lambda request: completion(program("str(eval(question))") + "\nOr rather", "length"))
    (candidate,) = journal(tmp_path / "run", "round")[0]["candidates"]
    assert (candidate["status"], candidate["trials"]) == ("malformed", [])
    assert "token limit" in candidate["error"]


@pytest.mark.parametrize(("written", "shortened"), [(40, True), (2000, False)])
def test_a_prompt_that_leaves_no_room_for_the_response_is_shortened(adapt, written, shortened):
    cut_off = completion("```python\ndef solve(", "length")
    cut_off["usage"] = {"prompt_tokens": 3000, "completion_tokens": written}
    replies = iter([cut_off, program("str(eval(question))")])
    fields = "revision.prompt=full", "revision.attempts=2"
    first, second = adapt(lambda request: next(replies), *fields)
    assert (len(second[1]["content"]) < len(first[1]["content"])) == shortened


def test_an_instruction_that_was_cut_off_still_loads(adapt, tmp_path):
    cut_off = completion("Try this: <instruction>Add up, and then", "length")
    adapt(lambda request: cut_off, "revision.form=instruction")
    (candidate,) = journal(tmp_path / "run", "round")[0]["candidates"]
    assert candidate["response"] == "<instruction>Add up, and then</instruction>"
    assert candidate["trials"] and not candidate["error"]


def test_attempts_run_out(adapt, tmp_path):
    assert len(adapt(lambda request: "I cannot say.", "revision.attempts=3")) == 3
    assert journal(tmp_path / "run", "round")[0]["candidates"][0]["status"] == "no_edit"


def test_each_branch_has_an_aim_of_its_own_after_a_shared_prompt(adapt):
    fields = ("candidates=8", "report.failures=3", "revision.branches=true")
    requests = [messages[-1]["content"] for messages in adapt(lambda _: "NO CHANGE", *fields)]
    shared, aims = zip(*(request.rsplit("\n\n", 1) for request in requests), strict=True)
    assert len(set(shared)) == 1 and len(set(aims)) == 8
    assert [sum(f"failure {number} " in aim for aim in aims) for number in (1, 2, 3)] == [3, 3, 2]


def test_a_program_over_the_line_limit_does_not_load(adapt, tmp_path):
    long = program("str(eval(question))\n\npass")
    ((system, _),) = adapt(lambda request: long, "revision.max_lines=3")
    (candidate,) = journal(tmp_path / "run", "round")[0]["candidates"]
    assert "3 lines at most" in system["content"]
    assert re.search(r"4 lines.* 3\b", candidate["error"])


def test_each_pass_over_the_feedback_questions_has_its_own_luck(adapt, tmp_path):
    fields = ("report.passes=3", "questions.feedback=2")
    adapt(lambda request: "NO CHANGE", *fields, solve=lambda request: str(request["seed"]))
    feedback = journal(tmp_path / "run", "round")[0]["feedback"]
    assert (len({t["question"] for t in feedback}), len({t["answer"] for t in feedback})) == (2, 6)


def test_the_proposer_is_told_that_the_solver_takes_no_prefill(adapt):
    def solve(request):
        refused = {"error": {"message": "Unrecognized request argument: continue_final_message"}}
        return Response(400, refused) if "continue_final_message" in request else "no idea"

    ((system, _),) = adapt(lambda request: "NO CHANGE", solve=solve)
    assert "cannot continue a prefill" in system["content"]


def test_a_task_with_a_corpus_gets_its_entry_point_and_budgets(tmp_path):
    task = load_task(f"hotpotqa:{write_hotpotqa(tmp_path / 'hotpot.json', 20)}")
    settings = Settings(revision=RevisionSettings(form="program"))
    system = Context(task, TWO_HOP_SEED, FAILED).messages(settings)[0]["content"]
    assert "run(model, retrieve, question)" in system and "12 retrievals" in system
    assert "solve(" not in system and "SEARCH" not in system


def test_each_directive_asks_for_something_else():
    context = Context(load_task("gym:gcd"), SEED, FAILED)
    plain, *others = (
        context.messages(Settings(revision=RevisionSettings(directive=name)))[1]["content"]
        for name in ("none", "plain", "specific", "guarded")
    )
    assert len(set(others)) == 3 and "helper" not in plain
    assert all("helper" in other.removeprefix(plain) for other in others)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (("revision.examples=true", "use_examples=true"), True),
        (("revision.examples=true", "use_examples=false"), False),
        (("use_examples=true",), False),
    ],
)
def test_the_brief_prompt_names_the_examples_if_asked_to_and_if_there_are_any(adapt, fields, named):
    ((system, _),) = adapt(lambda request: "NO CHANGE", *fields)
    assert ("model.examples.nearest" in system["content"]) == named
    assert "predict" not in system["content"]  # Sums are not labels.
