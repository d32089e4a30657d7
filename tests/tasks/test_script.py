import pytest

from harness_jax.errors import InputError
from harness_jax.sandbox.limits import Limits
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Grade

QUESTIONS = """\
def questions(seed, n):
    return [{"question": f"{i} + 1", "answer": i + 1} for i in range(n)]
"""


@pytest.fixture
def load(tmp_path):
    def load(source):
        (tmp_path / "mine.py").write_text(source)
        return load_task(str(tmp_path / "mine.py"))

    return load


def first(task):
    return task.questions(1, seed=0)[0]


def test_questions_alone_make_a_task(load, grade, capsys):
    task = load(f"DESCRIPTION = 'Add one.'\nprint('hello')\n{QUESTIONS}")
    assert (task.name, task.description, capsys.readouterr().out) == ("mine.py", "Add one.", "")
    assert [question.text for question in task.questions(2, seed=0)] == ["0 + 1", "1 + 1"]
    assert [grade(task, first(task), answer).score for answer in (" 1", "2")] == [1, 0]


def test_a_file_that_ignores_its_seed_still_gives_full_and_varied_draws(load):
    task = load(QUESTIONS)
    assert len(set(task.sample("scoring", 200, seed=0))) == 200
    assert task.sample("scoring", 5, seed=0, index=0) != task.sample("scoring", 5, seed=0, index=1)


def test_a_grader_gets_its_own_item_and_installed_packages(load, grade):
    task = load("""\
import dataclasses
from fractions import Fraction
from markupsafe import escape

@dataclasses.dataclass
class Box:
    part: Fraction

def questions(seed, n):
    yield {"question": "q", "box": Box(Fraction(1, 4))}

def grade(answer, item):
    return item["box"].part, escape(answer)
""")
    assert grade(task, first(task), "<") == Grade(0.25, "&lt;")


@pytest.mark.parametrize(
    ("answer", "score", "fault"),
    [
        ("True", 1, False),
        ("7", 1, False),
        ("-1", 0, False),
        ("float('nan')", 0, True),
        ("None", 0, True),
        ("{}['key']", 0, True),
        ("__import__('sys').exit()", 0, True),
        ("__import__('time').sleep(60)", 0, True),
    ],
)
def test_scores_are_clamped_and_a_failed_grader_is_a_fault(
    load, grade, monkeypatch, answer, score, fault
):
    if "sleep" in answer:
        monkeypatch.setattr("harness_jax.tasks.script.LIMITS", Limits(seconds=0.1))
    task = load(f"{QUESTIONS}def grade(answer, item): return eval(answer)")
    result = grade(task, first(task), answer)
    assert (result.score, result.fault) == (score, fault)


def test_an_answer_that_a_grader_executes_cannot_touch_the_users_files(load, grade, tmp_path):
    task = load(f"{QUESTIONS}def grade(answer, item): return eval(answer)")
    result = grade(task, first(task), f"open({str(tmp_path / 'written')!r}, 'w').write('1')")
    assert result.fault
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize(
    "grader",
    [
        "import neighbour_of_mine\ndef grade(answer, item): return 1",
        "def grade(answer, item): return len(open(__file__).read())",
    ],
)
def test_a_grader_that_cannot_run_confined_is_wrong_input(load, grade, tmp_path, grader):
    (tmp_path / "neighbour_of_mine.py").touch()
    task = load(QUESTIONS + grader)
    with pytest.raises(InputError, match=r"mine\.py cannot grade in the sandbox"):
        grade(task, first(task), "1")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", r"def questions\(seed, n\)"),
        (f"{QUESTIONS}import absent_module", "line 3: loading it raised ModuleNotFoundError"),
        ("def questions(seed, n):\n    return 1 / 0", r"line 2: questions\(0, 1\) raised Zero"),
        ("def questions(): ...", "takes 0 positional arguments"),
        ("def questions(seed, n): return []", "gave nothing"),
        ("def questions(seed, n): return ['q']", "gave 'q'"),
        ("def questions(seed, n): return [{'question': 'q'}]", "no `answer`"),
        ("grade = 1\nquestions = lambda *_: [{'question': 'q', 'f': lambda: 0}]", "pickling"),
    ],
)
def test_a_mistake_in_the_file_shows_when_it_is_loaded(load, source, message):
    with pytest.raises(InputError, match=message):
        load(source)
