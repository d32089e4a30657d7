import asyncio
import dataclasses
import subprocess
import sys
import textwrap

import pytest

from harness_jax.chat import Completion, Sampling
from harness_jax.errors import BadRequestError, InputError, UnavailableError
from harness_jax.harness.runner import TrialRunner
from harness_jax.harness.trial import Call
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import TrialLimits
from harness_jax.tasks.task import Grade, Question

DEFAULTS = Sampling(temperature=0.7, max_tokens=50, top_p=0.9)
QUESTION = Question("6 * 7", "GOLD-42")


class Solver:
    """Replies with the call's key, after `before(prompt)`, and costs 10 tokens a call."""

    name = "solver"

    def __init__(self, before=None):
        self.before, self.calls = before, []

    async def complete(self, messages, sampling):
        self.calls.append((messages, sampling))
        if self.before:
            await self.before(messages[-1]["content"])
        return Completion(str(sampling.key), "length", 7, 3)


class Task:
    name, corpus = "task", None

    def __init__(self):
        self.graded = 0

    async def grade(self, sandbox, question, answer):
        self.graded += 1
        return Grade(float(answer == question.expected), "feedback")


def harness(body):
    return "def solve(model, question):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    ")


@pytest.fixture
def trial(run, sandbox):
    def trial(body, solver=None, *, question=QUESTION, solver_seed=0, seed=0, **limits):
        runner = TrialRunner(sandbox, solver, DEFAULTS, TrialLimits(**limits), seed=seed)
        return run(runner.trials(harness(body), Task(), [question], solver_seed))[0]

    return trial


def test_trials_come_back_graded_and_in_order_whichever_ends_first(run, sandbox):
    questions, seen = [Question("a", "A"), Question("b", "x"), Question("c", "C")], []

    async def before(prompt):
        while prompt == "a" and len(seen) < 2:
            await asyncio.sleep(0.01)

    source = harness("model(question); print('noise' * 10**5); return question.upper()")
    runner = TrialRunner(sandbox, Solver(before), DEFAULTS)
    trials = run(runner.trials(source, Task(), questions, 0, seen.append))
    assert [(t.answer, t.score, t.outcome, t.detail) for t in trials] == [
        ("A", 1, "ok", "feedback"),
        ("B", 0, "ok", "feedback"),
        ("C", 1, "ok", "feedback"),
    ]
    assert seen[-1] == trials[0]


def test_the_gold_answer_is_nowhere_in_the_harness_process(trial):
    search = """
        import gc, sys
        frames, frame = [], sys._getframe()
        while frame := frame.f_back:
            frames.append(frame.f_locals)
        found = any(f"{'GOLD'}-{6 * 7}" in repr(x) for x in gc.get_objects() + frames)
        return f"{found} {any('tasks' in name for name in sys.modules if 'harness' in name)}"
    """
    assert trial(search).answer == "False False"
    assert trial(search, question=Question("It is GOLD-42", "")).answer == "True False"
    assert "No module named 'reasoning_gym'" in trial("import reasoning_gym").detail


@pytest.mark.parametrize(
    ("body", "outcome", "detail"),
    [
        (
            "x = 0\nreturn 1 / x",
            "error",
            "ZeroDivisionError: division by zero (line 3: return 1 / x)",
        ),
        ("return 42", "error", "TypeError: solve must return a string, not int"),
        ("exit()", "error", "SystemExit: None (line 2: exit())"),
        (
            "assert 0, object()",
            "error",
            "AssertionError: <object object> (line 2: assert 0, object())",
        ),
        (
            "import os; os.stat(os.path.abspath('x'))",
            "error",
            "FileNotFoundError: [Errno 2] No such file or directory: './x' "
            "(line 2: import os; os.stat(os.path.abspath('x')))",
        ),
        (
            "from json import x",
            "error",
            "ImportError: cannot import name 'x' from 'json' (json/__init__.py) "
            "(line 2: from json import x)",
        ),
        (
            "import sys; sys._getframe(1).f_locals['ask'].__self__.send(['ok', 42])",
            "error",
            "solve must return a string",
        ),
        ("return 'x' * 10**6", "error", "sent more than 256 KB at once"),
        ("for _ in range(10**10): pass", "timeout", "ran for more than 0.5 s"),
        ("x = [[n] for n in range(10**7)]", "memory", "needed more than 16 MB of memory"),
    ],
)
def test_a_fault_of_the_harness_scores_zero_with_its_cause(trial, body, outcome, detail):
    result = trial(body, seconds=0.5, memory_mb=16)
    assert (result.outcome, result.detail, result.score, result.answer) == (
        outcome,
        detail,
        0,
        None,
    )


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("def solve(model, question): 1 / 0\nif __name__ == '__main__': 1 / 0", None),
        ("import dataclasses\n@dataclasses.dataclass\nclass A: x: 'int'\nsolve = divmod", None),
        ("x = 1\ndef solve(:", "SyntaxError: invalid syntax (line 2: def solve(:)"),
        ("\nimport jax", "ModuleNotFoundError: No module named 'jax' (line 2: import jax)"),
        ("solve = 1", "NameError: the harness must define solve(model, question)"),
        ("def solve(q): pass", "TypeError: solve must take two arguments: solve(model, question)"),
        ("async def solve(m, q): pass", "TypeError: solve must be a plain function, not async"),
        ("import time; time.sleep(30)", "ran for more than 0.5 s"),
    ],
)
def test_a_source_that_does_not_load_is_told_why(run, sandbox, source, error):
    assert (
        run(TrialRunner(sandbox, None, DEFAULTS, TrialLimits(0.5)).load_error(source, Task()))
        == error
    )


def test_a_call_overrides_the_defaults_and_is_recorded(trial):
    solver = Solver()
    result = trial(
        """
        model(question)
        messages = [{"role": "user", "content": "q"}]
        return model(messages, system="s", prefill="p", temperature=0, max_tokens=99, stop="end")
        """,
        solver,
    )
    assert [(messages, dataclasses.replace(s, key=0)) for messages, s in solver.calls] == [
        ([{"role": "user", "content": "6 * 7"}], DEFAULTS),
        (
            [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}],
            Sampling(temperature=0, max_tokens=99, top_p=0.9, stop=("end",), prefill="p"),
        ),
    ]
    assert result.calls[1] == Call(
        "model", "q\np", result.answer, cut_off=True, tokens=10, earlier="system: s"
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("model(None)", "the prompt must be a string or a list of messages, not None"),
        ("model(['hi'])", "a message must be"),
        ("model([{'role': 'robot', 'content': ''}])", "a message must be"),
        ("model('q', system=1)", "system must be a string, not 1"),
        ("model('q', prefill=[1])", "prefill must be a string"),
        ("model('q', temperature=float('nan'))", "temperature must be a number"),
        ("model('q', max_tokens=True)", "max_tokens must be a positive integer"),
        ("model('q', stop=['a', ''])", "stop must be a non-empty string"),
        ("model('q', n=3)", "unexpected keyword argument 'n'"),
        ("model.python(3)", "code must be a string"),
    ],
)
def test_a_wrong_argument_is_explained_and_never_reaches_the_solver(trial, call, words):
    solver = Solver()
    detail = trial(call, solver).detail
    assert words in detail
    assert detail.endswith(f"(line 2: {call})")
    assert solver.calls == []


def test_a_request_that_the_solver_refuses_can_be_caught(trial):
    async def refuse(prompt):
        raise BadRequestError("too long")

    body = "try: model('q')\nexcept Exception as error: return str(error)"
    assert trial(body, Solver(refuse)).answer == "too long"


def test_calling_the_model_without_a_solver_is_wrong_input(trial):
    with pytest.raises(InputError, match="--solver"):
        trial("try: model('q')\nexcept BaseException: return ''")


@pytest.mark.parametrize(
    ("call", "enough", "too_few"),
    [
        ("model('q', temperature=0)", {"model_calls": 3}, {"model_calls": 2}),
        ("model('q', temperature=0)", {"model_tokens": 30}, {"model_tokens": 29}),
        ("model('q', max_tokens=100)", {"model_tokens": 100}, {"model_tokens": 99}),
        ("model.python('')", {"python_calls": 3}, {"python_calls": 2}),
    ],
)
def test_the_budget_holds_even_if_the_harness_catches_everything(trial, call, enough, too_few):
    body = f"for _ in range(3):\n try: {call}\n except BaseException: pass\nreturn 'GOLD-42'"
    assert trial(body, Solver(), **enough).score == 1
    over = trial(body, Solver(), **too_few)
    assert (over.outcome, over.score) == ("budget", 0)


def test_the_clock_stops_for_the_model_and_for_python(trial):
    body = "model('q'); return model.python('import time; time.sleep(0.7); print(1)')"
    assert trial(body, Solver(lambda _: asyncio.sleep(0.7)), seconds=0.35).answer == "1\n"


def test_spinning_while_another_thread_waits_is_on_the_clock(trial):
    body = """
        import threading
        threading.Thread(target=model, args=["q"]).start()
        for _ in range(10**10): pass
    """
    solver = Solver(lambda _: asyncio.sleep(100))
    assert trial(body, solver, seconds=0.3).outcome == "timeout"
    assert len(solver.calls) == 1


def test_calls_from_threads_are_concurrent_and_each_gets_its_own_reply(trial):
    together = asyncio.Barrier(8)

    async def before(prompt):
        await together.wait()
        await asyncio.sleep((8 - int(prompt)) / 100)  # The first to ask is the last to be answered.

    body = """
        from concurrent.futures import ThreadPoolExecutor
        return " ".join(ThreadPoolExecutor(8).map(model, "01234567"))
    """
    solver = Solver(before)
    result = trial(body, solver)
    keys = {messages[0]["content"]: str(sampling.key) for messages, sampling in solver.calls}
    assert result.answer.split() == [keys[prompt] for prompt in "01234567"]


def test_the_record_of_calls_does_not_depend_on_which_thread_came_first(trial):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        model("z"); model("y")
        list(ThreadPoolExecutor(1).map(model, "{}"))
        return model("a")
    """
    for order in ("bcd", "dbc"):
        calls = trial(body.format(order), Solver()).calls
        assert "".join(call.request for call in calls) == "zybcda"


@pytest.mark.parametrize(
    ("code", "reply"),
    [
        ("if __name__ == '__main__': print(6 * 7); exit()", "42\n"),
        ("print(1, end='')\n1 / 0", "1\nZeroDivisionError: division by zero (line 2: 1 / 0)"),
        ("print(", "SyntaxError: '(' was never closed (line 1: print()"),
        ("import os; print(os.listdir())", "['script.py']\n"),
        ("for _ in range(10**10): pass", "TimeoutError: ran for more than 0.5 s"),
        ("bytes(2**40)", "MemoryError: needed more than 512 MB of memory"),
        (
            "print('x' * 999)",
            "x" * 128 + "\nOverflowError: printed more than 128 characters "
            "(line 1: print('x' * 999))",
        ),
    ],
)
def test_python_returns_what_was_printed_or_the_error(trial, code, reply):
    result = trial(
        f"open('mine', 'w'); return model.python({code!r})", python_seconds=0.5, output_kb=1
    )
    assert (result.answer, result.calls) == (reply, (Call("python", code, reply),))


def test_python_and_graders_run_while_every_slot_holds_a_trial(run):
    class ConfinedTask(Task):
        async def grade(self, sandbox, question, answer):
            return Grade((await sandbox.call("builtins:float", answer)).value)

    async def work():
        async with Sandbox(max_live=2) as sandbox:
            source = harness("return model.python(f'print({question} / 4)')")
            questions = [Question(str(n), None) for n in range(5)]
            return await TrialRunner(sandbox, None, DEFAULTS).trials(
                source, ConfinedTask(), questions, 0
            )

    assert [trial.score for trial in run(work())] == [0, 0.25, 0.5, 0.75, 1]


def test_numpy_and_sympy_work_in_threads_under_the_memory_limit(trial):
    body = """
        import numpy as np, sympy
        from concurrent.futures import ThreadPoolExecutor
        def work(n):
            x = sympy.Symbol("x")
            matrix = np.eye(200) * n
            return int(np.trace(matrix @ matrix) + np.fft.fft([1, 1])[0].real), sympy.solve(x - n)
        return str(list(ThreadPoolExecutor(2).map(work, [1, 2])))
    """
    assert trial(body, memory_mb=256).answer == "[(202, [1]), (802, [2])]"
    assert trial("return str(__import__('num' + 'py').arange(4).sum())").answer == "6"


def test_chance_is_addressed_so_a_new_run_repeats_a_trial(run, trial):
    body = """
        import random, numpy
        inner = model.python("import random; print(random.random())")
        return f"{random.random()} {numpy.random.rand()} {inner} {model('q')} {hash('text')}"
    """

    async def in_a_new_sandbox():
        async with Sandbox() as sandbox:
            runner = TrialRunner(sandbox, Solver(), DEFAULTS)
            return await runner.trials(harness(body), Task(), [QUESTION], 0)

    first = trial(body, Solver())
    assert run(in_a_new_sandbox()) == [first]
    for change in ({"solver_seed": 1}, {"seed": 1}, {"question": Question("other", "")}):
        other = trial(body, Solver(), **change).answer.split()
        same = [a == b for a, b in zip(first.answer.split(), other, strict=True)]
        assert same == [False, False, False, False, True]


def test_votes_differ_but_a_greedy_call_is_made_once(trial):
    solver = Solver()
    votes = trial("return ' '.join(model('q', temperature=t) for t in (1, 1.0, 0, 0))", solver)
    a, b, c, d = votes.answer.split()
    assert (a == b, c == d, len(solver.calls)) == (False, True, 3)


@pytest.mark.parametrize("share", [True, False])
def test_siblings_share_a_reply_unless_that_is_switched_off(run, sandbox, share):
    solver = Solver()
    runner = TrialRunner(sandbox, solver, DEFAULTS, share_replies=share)
    sources = [harness(f"return model('q')  # {n}") for n in range(2)]
    first, second = (run(runner.trials(source, Task(), [QUESTION], 0))[0] for source in sources)
    assert (first.answer == second.answer, len(solver.calls)) == (share, 1 if share else 2)
    assert second.calls[0].tokens == 10


def test_identical_programs_share_one_execution_and_a_true_zero_is_kept(run, sandbox):
    runner, task, source = TrialRunner(sandbox, None, DEFAULTS), Task(), harness("return 'wrong'")
    run(runner.trials(source, task, [QUESTION, QUESTION], 0))
    assert run(runner.trials(source, task, [QUESTION], 0))[0].score == 0
    assert task.graded == 1
    run(runner.trials(source, task, [QUESTION], 1))
    assert task.graded == 2


def test_an_outage_is_retried_then_missing_and_never_kept(run, sandbox):
    async def before(prompt):
        if len(solver.calls) < 5:
            raise UnavailableError("the server is down")

    solver = Solver(before)
    runner = TrialRunner(sandbox, solver, DEFAULTS)
    source = harness("try: model('q')\nexcept BaseException: pass\nreturn 'GOLD-42'")
    [missing] = run(runner.trials(source, Task(), [QUESTION], 0))
    assert (missing.outcome, missing.score, len(solver.calls)) == ("unavailable", None, 3)
    assert missing.detail == "the server is down"
    [recovered] = run(runner.trials(source, Task(), [QUESTION], 0))
    assert (recovered.score, len(solver.calls)) == (1, 5)


def test_a_grader_that_is_unavailable_gives_no_score(run, sandbox):
    class Down(Task):
        async def grade(self, sandbox, question, answer):
            raise UnavailableError("no grader")

    trials = TrialRunner(sandbox, None, DEFAULTS).trials(
        harness("return ''"), Down(), [QUESTION], 0
    )
    assert [(trial.outcome, trial.score) for trial in run(trials)] == [("unavailable", None)]


def test_importing_the_runner_needs_nothing_that_only_linux_has():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['landlockpy', 'pyseccomp', 'numpy']))\n"
        "import harness_jax.harness.runner, harness_jax.sandbox.inside.server"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
