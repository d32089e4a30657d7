"""The shipped tasks and the generator. The audit's tests find the planted defects."""

import asyncio
import json
import sys
from collections import Counter

import pytest

from harness_jax.settings import TerminalSettings
from harness_jax.tasks.terminal import find_tasks, read_task
from harness_jax.tasks.terminal.__main__ import KINDS, generate, main, write_task
from harness_jax.tasks.terminal.preflight import solve
from harness_jax.tasks.terminal.verifier import verify
from tests.sandbox.shells import needs_shell


async def assert_sound(folder):
    task, settings = read_task(folder), TerminalSettings()
    solved = await solve(task, settings)
    before, after = [await verify(task, files, settings) for files in (task.files, solved.files)]
    assert (solved.result.status, solved.result.output) == (0, "")
    assert (before.score, after.score) == (0, 1)
    assert all(after.checks.values()) and not all(before.checks.values())
    named = {name for check, needs in task.prerequisites.items() for name in (check, *needs)}
    assert named <= set(after.checks) and task.has_checks and "#!" not in task.skills


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


@needs_shell
@pytest.mark.parametrize("folder", find_tasks("terminal:basics"), ids=lambda folder: folder.name)
def test_a_shipped_task_fails_until_it_is_solved(folder):
    asyncio.run(assert_sound(folder))


@needs_shell
@pytest.mark.parametrize("kind", KINDS)
def test_bash_finds_the_answer_that_python_worked_out(tmp_path, kind):
    write_task(tmp_path, kind, seed=3)
    asyncio.run(assert_sound(tmp_path))


def test_the_seed_alone_decides_the_tasks(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        generate(tmp_path / name, 5, seed)
    a, b, c = (contents(tmp_path / name) for name in "abc")
    assert a == b and set(a.values()) != set(c.values())


def test_defects_take_their_share_and_leave_the_other_tasks_alone(tmp_path):
    generate(tmp_path / "sound", 10)
    planted = generate(tmp_path / "mixed", 10, defects=["weak", "leak"], defect_share=0.4)
    assert Counter(planted.values()) == {None: 6, "weak": 2, "leak": 2}
    for name, defect in planted.items():
        same = contents(tmp_path / "sound" / name) == contents(tmp_path / "mixed" / name)
        assert same == (defect is None)


def test_the_command_writes_tasks_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    def command(*flags):
        monkeypatch.setattr(sys, "argv", ["generate", f"--out={tmp_path}", *flags])
        main()

    command("--count=2", "--kinds=sales,names")
    assert json.loads(capsys.readouterr().out) == {"sales-0-0000": None, "names-0-0001": None}
    before = contents(tmp_path)
    for flag, words in (
        ("--seed=1", "not empty"),
        ("--count=0", "from 1 to"),
        ("--kinds=poems", "no kind 'poems'"),
        ("--defects=rust", "no defect 'rust'"),
    ):
        with pytest.raises(SystemExit, match="2"):
            command(flag)
        assert words in capsys.readouterr().err
    assert contents(tmp_path) == before
