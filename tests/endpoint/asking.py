"""Asks an endpoint from a test that is not asynchronous."""

import asyncio

from harness_jax.chat import Sampling
from harness_jax.endpoint import Endpoint
from harness_jax.settings import EndpointSettings

QUESTION = [{"role": "user", "content": "6 * 7?"}]
KEY = "sk-not-a-real-key"


def in_turn(*replies):
    remaining = iter(replies)
    return lambda _: next(remaining)


def using(url, use, key_variable="OPENAI_API_KEY", settings=None):
    """What `await use(model)` gives."""

    async def main():
        spec = f"org/model@{url}"
        async with Endpoint(spec, key_variable, settings or EndpointSettings()) as model:
            return await use(model)

    return asyncio.run(main())


def ask(url, messages=QUESTION, times=1, key_variable="OPENAI_API_KEY", settings=None, **sampling):
    async def use(model):
        return [await model.complete(messages, Sampling(**sampling)) for _ in range(times)]

    return using(url, use, key_variable, settings)[-1]


def lacks(url):
    return using(url, lambda model: model.lacks())
