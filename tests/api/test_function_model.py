import asyncio
from functools import partial

import pytest

from harness_jax.api.function_model import name_of
from harness_jax.api.service import Background


def ask(client, messages, model):
    return model


def ask_again(client, messages, model):
    return model * 2


def test_a_partial_is_known_by_its_function_and_its_plain_arguments():
    small = name_of(partial(ask, object(), model="small"))
    assert small == name_of(partial(ask, object(), model="small"))
    assert small != name_of(partial(ask, object(), model="large"))
    assert small != name_of(partial(ask_again, object(), model="small"))
    assert small.startswith("ask#") and "small" not in small


@pytest.mark.parametrize("error", [SystemExit, StopIteration, asyncio.CancelledError])
def test_whatever_a_function_raises_reaches_its_caller(error):
    def fail():
        raise error

    with pytest.raises(RuntimeError, match=error.__name__):
        Background(asyncio.wait_for(asyncio.to_thread(fail), 10)).result()
