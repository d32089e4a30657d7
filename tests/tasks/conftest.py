import asyncio

import pytest

from harness_jax.sandbox.pool import Sandbox


@pytest.fixture(scope="module")
def in_sandbox():
    """`in_sandbox(work)` awaits `work(sandbox)`. The sandbox stays warm for a file's tests."""
    with asyncio.Runner() as runner:
        sandbox = runner.run(Sandbox().__aenter__())
        yield lambda work: runner.run(work(sandbox))
        runner.run(sandbox.__aexit__())


@pytest.fixture(scope="module")
def grade(in_sandbox):
    """`grade(task, question, answer)`."""
    return lambda task, *case: in_sandbox(lambda sandbox: task.grade(sandbox, *case))
