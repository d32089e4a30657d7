import pytest

from harness_jax.harness.report import execution_report
from harness_jax.harness.seeds import (
    SEED,
    TAGGED_RETRIEVING_SEED,
    TAGGED_SEED,
    TOOL_LOOP,
    TWO_HOP_SEED,
    seed_harness,
)
from harness_jax.settings import ReportSettings
from harness_jax.tasks.task import Question
from tests.harness.scripted import AUTHOR, TWO_HOPS, Script, Task, WordCorpus
from tests.tasks.rows import start

GRID = Question("Fill the grid.", "1 2\n2 1")


def code(text):
    return f"Let me see.\n```python\n{text}\n```"


def test_the_seed_depends_on_whether_there_is_a_corpus():
    assert (seed_harness(Task()), seed_harness(Task(WordCorpus()))) == (SEED, TWO_HOP_SEED)


def test_the_second_hop_follows_the_first_summary_and_the_answer_sees_only_summaries(attempt):
    solver = Script("Marsh wrote it.", "She lived in Tromso.", " Tromso\nI hope that helps.")
    trial = attempt(TWO_HOP_SEED, solver, TWO_HOPS, WordCorpus())
    assert (trial.score, trial.found, trial.missed) == (1, ("Salt Road", "Ida Marsh"), ())
    prompts = [messages[-1]["content"] for messages, _ in solver.calls]
    assert [AUTHOR.text in prompt for prompt in prompts] == [False, True, False]
    assert "Marsh wrote it.\nShe lived in Tromso." in prompts[2]
    assert {sampling.max_tokens for _, sampling in solver.calls} == {77}


def test_a_report_shows_all_five_steps_of_the_two_hop_seed(attempt):
    trial = attempt(TWO_HOP_SEED, Script(""), TWO_HOPS, WordCorpus())
    lines = execution_report([trial], ReportSettings()).split("\n")
    assert lines[0].endswith("(1 ok). Recall of supporting documents 0.50.")
    steps = [line.partition("(")[0] for line in lines[3:8]]
    assert steps == ["retrieve", "model", "retrieve", "model", "model"]
    assert lines[3] == "retrieve('{question}') -> ['Salt Road', 'Pepper']"
    assert lines[8:] == [
        "Returned: ''",
        "Expected: 'Tromso'",
        "Supporting documents found: ['Salt Road']; missed: ['Ida Marsh']",
    ]


def test_the_tool_loop_feeds_back_errors_and_output_and_ignores_a_guess_beside_code(attempt):
    guess = code("print(6 * 7)") + "\n<answer>41</answer>"
    solver = Script(code("1 / 0"), guess, code("print(6 * 7)") + "<answer>\n1 2\n2 1\n</answer>")
    assert attempt(TOOL_LOOP, solver, GRID).score == 1
    feedback = [message["content"] for message in solver.calls[2][0][3::2]]
    assert feedback == [
        "Output:\nZeroDivisionError: division by zero (line 1: 1 / 0)",
        "Output:\n42",
    ]


def test_the_tool_loop_runs_python_five_times_at_most_and_then_asks_for_the_answer(attempt):
    solver = Script(*(code(f"print('{n}' * 9999)") for n in range(9)))
    trial = attempt(TOOL_LOOP, solver, GRID)
    assert [call.kind for call in trial.calls] == ["model", "python"] * 5 + ["model"]
    assert trial.calls[-1].request.endswith("final answer between <answer> and </answer>.")
    assert len(trial.calls[-1].request) < 4200


@pytest.mark.parametrize(
    "replies",
    [
        ["I use <answer> tags. <answer>0</answer> No: <answer>1 2\n2 1</answer>"],
        ["<answer>\n```python\n1 2\n2 1\n```\n</answer>"],
        ["I ramble until I am cut", "<answer>1 2\n2 1"],
        ["", "1 2\n2 1"],
    ],
)
def test_the_tool_loop_reads_an_answer_of_several_lines(attempt, replies):
    trial = attempt(TOOL_LOOP, Script(*replies), GRID)
    assert (trial.answer, len(trial.calls)) == (GRID.expected, len(replies))


@pytest.mark.parametrize(
    "reply",
    ["1 2\n2 1", "Not <answer>0</answer>, but\n<answer>\n```\n1 2\n2 1\n```\n</answer> Done."],
)
def test_the_tagged_seeds_give_an_answer_of_several_lines(attempt, reply):
    assert attempt(TAGGED_SEED, Script(reply), GRID).answer == GRID.expected
    assert attempt(TAGGED_RETRIEVING_SEED, Script(reply), GRID, WordCorpus()).score == 1


@pytest.mark.parametrize(
    ("source", "seed"),
    [
        ([{"question": "a", "answer": "1"}, {"question": "b", "answer": "1\n2"}], TAGGED_SEED),
        ([{"question": "a", "answer": ["1\n2", "1 2"]}], SEED),
        ([{"question": "a", "answer": "Add them.\n#### 3"}], SEED),
        ("gym:mini_sudoku", TAGGED_SEED),
        ("gym:gcd", SEED),
    ],
    ids=range(5),
)
def test_a_task_whose_answers_need_several_lines_starts_from_the_tagged_seed(source, seed):
    assert start(source).harness == seed
