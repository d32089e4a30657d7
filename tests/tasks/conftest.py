import asyncio

import pytest

from harness_jax.sandbox.pool import Sandbox


@pytest.fixture(scope="module")
def grade():
    """`grade(task, question, answer)`, in a sandbox that stays warm for a file's tests."""
    with asyncio.Runner() as runner:
        sandbox = runner.run(Sandbox().__aenter__())
        yield lambda task, question, answer: runner.run(task.grade(sandbox, question, answer))
        runner.run(sandbox.__aexit__())
