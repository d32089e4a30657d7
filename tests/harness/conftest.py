import asyncio

import pytest

from harness_jax.sandbox.pool import Sandbox
from tests.harness.scripted import one_trial


@pytest.fixture(scope="session")
def run():
    """Awaits things on one loop, so that the tests can share one sandbox."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as loop:
        yield lambda work: loop.run(asyncio.wait_for(work, 60))


@pytest.fixture(scope="session")
def sandbox(run):
    sandbox = run(Sandbox().__aenter__())
    yield sandbox
    run(sandbox.__aexit__())


@pytest.fixture
def attempt(run, sandbox):
    return lambda *arguments, **limits: run(one_trial(sandbox, *arguments, **limits))
