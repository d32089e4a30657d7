import asyncio

import pytest

from tests.endpoint.asking import KEY


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.fixture
def waits(monkeypatch):
    """Records each wait between attempts in place of sleeping."""
    waits, sleep = [], asyncio.sleep

    async def record(seconds):
        if seconds:
            waits.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record)
    return waits


@pytest.fixture
def no_head_start(monkeypatch):
    """For a server that answers nobody until several have asked."""
    monkeypatch.setattr("harness_jax.endpoint.model._HEAD_START", 0)
