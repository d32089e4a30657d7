import asyncio
import threading

import pytest

from harness_jax.chat import Sampling
from harness_jax.errors import BadRequestError
from harness_jax.models.tokenizer import Tokenizer
from harness_jax.sampler.local import LocalModel, Sampler
from harness_jax.sampler.runner import Runner
from harness_jax.sampler.sequence import Request
from tests import tiny
from tests.models.loaded import FOLDER, llama, random_ids

HELLO = [{"role": "user", "content": "hi"}]
OPENING = (tiny.IM_START, *b"user\nhi", tiny.IM_END, *b"\n", tiny.IM_START, *b"assistant\n")
REQUESTS = [Request(random_ids(9, n), Sampling(max_tokens=6, key=n)) for n in range(12)]


def local_model(folder=FOLDER):
    tokenizer = Tokenizer(folder)
    engine = llama().engine(stop_ids={tiny.IM_END}, to_text=tokenizer.decode)
    return LocalModel("tiny", Sampler(engine), tokenizer)


@pytest.fixture
def complete(monkeypatch):
    """Completes HELLO with a model that draws `reply`, a byte a token, and then ends its turn."""

    def complete(reply, folder=FOLDER, **options):
        model = local_model(folder)
        script = iter([*model.tokenizer.encode(reply), tiny.IM_END])
        monkeypatch.setattr(Runner, "decode", lambda *_: [(next(script), -1.0)])
        return asyncio.run(model.complete(HELLO, Sampling(**options)))

    return complete


@pytest.mark.parametrize(
    ("reply", "options", "text", "tokens", "reason"),
    [
        ("abc", {}, "abc", 4, "stop"),
        ("abc", {"max_tokens": 2}, "ab", 2, "length"),
        ("one EN two END three", {"stop": ("END",)}, "one EN two ", 14, "stop"),
        ("some text é🙂🙂 more", {"stop": ("🙂🙂",)}, "some text é", 20, "stop"),
        ("xabc", {"stop": ("bc", "abc")}, "x", 4, "stop"),
        ("abc", {"stop": ("c",), "max_tokens": 3}, "ab", 3, "stop"),
        ("a)", {"stop": ("\n", "(a"), "prefill": "print("}, "a)", 3, "stop"),
    ],
)
def test_a_completion_ends_where_it_should(complete, reply, options, text, tokens, reason):
    found = complete(reply, **options)
    assert (found.text, found.completion_tokens, found.finish_reason) == (text, tokens, reason)


@pytest.mark.parametrize(
    ("opening", "prefill", "reply", "reasoning", "text"),
    [
        ("", "", "<think>hm</think>\nok", "hm", "ok"),
        ("", "", "<think>unfinished", "unfinished", ""),
        ("<think>\n", "", "hm</think>ok", "hm", "ok"),
        ("", "<think>", "hm</think>ok", "hm", "ok"),
        ("<think>\n", "</think>", "ok", "", "ok"),
    ],
)
def test_reasoning_is_no_part_of_the_answer(
    complete, tmp_path, opening, prefill, reply, reasoning, text
):
    tiny.write_tokenizer(tmp_path, tiny.CHATML + opening)
    found = complete(reply, tmp_path, prefill=prefill)
    assert (found.reasoning, found.text) == (reasoning, text)


def test_a_turn_holds_the_very_ids_that_were_drawn():
    model, sampling = local_model(), Sampling(max_tokens=30, prefill="x")
    completion = asyncio.run(model.complete(HELLO, sampling))
    (sequence,) = llama().engine().generate([Request((*OPENING, *b"x"), sampling)])
    assert completion.turn.prompt_ids == (*OPENING, *b"x")
    assert completion.turn.token_ids == tuple(sequence.drawn)
    assert completion.turn.logprobs == pytest.approx(sequence.logprobs)
    assert completion.turn.token_ids != model.tokenizer.encode(completion.text)


def test_callers_share_batches_and_a_bad_request_hurts_none_of_them(monkeypatch):
    sampler, steps = Sampler(llama().engine()), []
    step = sampler.engine.step
    monkeypatch.setattr(sampler.engine, "step", lambda: steps.append(1) or step())

    async def ask():
        requests = [Request((999,), Sampling()), *REQUESTS]
        return await asyncio.gather(*map(sampler.generate, requests), return_exceptions=True)

    refusal, *sequences = asyncio.run(ask())
    assert isinstance(refusal, BadRequestError)
    expected = llama().engine().generate(REQUESTS)
    assert [each.tokens for each in sequences] == [each.tokens for each in expected]
    assert len(steps) == 3 * 6


def test_a_cancelled_caller_leaves_the_engine():
    sampler = Sampler(llama().engine())

    async def ask():
        endless = Request((1,), Sampling(max_tokens=300), "wide")
        abandoned = asyncio.create_task(sampler.generate(endless))
        await sampler.generate(REQUESTS[0])
        abandoned.cancel()
        return await sampler.generate(REQUESTS[1])

    assert len(asyncio.run(ask()).drawn) == 6
    sampler.engine.set_adapter("wide", sampler.engine.adapters["wide"])  # Refuses one in use.


def test_a_sampler_outlives_an_event_loop_that_closed_in_mid_step(monkeypatch):
    sampler, began, closed = Sampler(llama().engine()), threading.Event(), threading.Event()
    step = sampler.engine.step

    def slow_step():
        began.set()
        closed.wait(60)
        return step()

    async def leave_early():
        task = asyncio.create_task(sampler.generate(Request((1,), Sampling(max_tokens=1))))
        await asyncio.to_thread(began.wait, 60)
        assert not task.done()

    monkeypatch.setattr(sampler.engine, "step", slow_step)
    asyncio.run(leave_early())
    closed.set()
    assert len(asyncio.run(sampler.generate(REQUESTS[0])).drawn) == 6


def test_a_failed_step_reaches_every_caller_and_later_ones(monkeypatch):
    sampler = Sampler(llama().engine())
    monkeypatch.setattr(sampler.engine, "step", lambda: 1 / 0)

    async def ask():
        return await asyncio.gather(*map(sampler.generate, REQUESTS), return_exceptions=True)

    assert {type(error) for error in asyncio.run(ask())} == {ZeroDivisionError}
    monkeypatch.undo()
    with pytest.raises(ZeroDivisionError):
        asyncio.run(sampler.generate(REQUESTS[0]))
