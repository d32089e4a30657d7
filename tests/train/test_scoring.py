import asyncio
from dataclasses import replace

import numpy as np
import pytest

from harness_jax.chat import Sampling
from harness_jax.errors import BadRequestError
from harness_jax.learner.update import Learner
from harness_jax.settings import LearnerSettings
from harness_jax.train.scoring import LocalScorer
from tests import tiny
from tests.models import naive
from tests.models.compilations import compilations
from tests.models.loaded import ADAPTERS, WEIGHTS, llama
from tests.sampler.test_local import HELLO, OPENING, local_model

pytestmark = pytest.mark.slow

TEMPERATURE, NO_THOUGHT = 0.6, "<think>\n\n</think>\n\n"


@pytest.fixture
def model():
    return replace(local_model(), adapter="wide")


def scorer_of(model, frozen=None, thinking=False):
    learner = Learner(llama().params, llama().mesh, LearnerSettings(), TEMPERATURE)
    return LocalScorer(model, learner, thinking, frozen and llama().adapter(frozen))


def expected(prompt, ids, tensors=ADAPTERS["wide"]):
    whole = naive.padded([*prompt, *ids], 128)
    logprobs = np.asarray(naive.distributions(WEIGHTS, tensors, whole, TEMPERATURE))
    return pytest.approx([logprobs[len(prompt) - 1 + n, x] for n, x in enumerate(ids)], abs=1e-4)


def together(*calls):
    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


def test_text_after_a_prefill_is_scored_as_the_naive_model_scores_it(model):
    scores = asyncio.run(scorer_of(model).score(HELLO, "42", prefill="A: "))
    assert scores == expected((*OPENING, *b"A: "), b"42")


def test_a_sampled_reply_gets_the_samplers_own_values(model):
    turn = asyncio.run(model.complete(HELLO, Sampling(TEMPERATURE, max_tokens=6))).turn
    scores = asyncio.run(scorer_of(model).score(HELLO, turn.token_ids))
    assert scores == pytest.approx(turn.logprobs, abs=1e-4)


@pytest.mark.parametrize(
    ("thinking", "reply", "thought"),
    [(True, [97], ""), (False, [97], NO_THOUGHT), (True, "a", NO_THOUGHT)],
)
def test_ids_follow_the_policys_thinking_mode_and_an_answer_follows_no_thought(
    model, tmp_path, thinking, reply, thought
):
    tiny.write_tokenizer(tmp_path, tiny.QWEN3)
    model = replace(model, tokenizer=type(model.tokenizer)(tmp_path))
    scores = asyncio.run(scorer_of(model, thinking=thinking).score(HELLO, reply))
    assert scores == expected(OPENING + model.tokenizer.encode(thought), b"a")


def test_the_policy_follows_the_published_adapter_and_a_frozen_one_stays(model):
    later = {name: 0.5 * value for name, value in ADAPTERS["wide"].items()}
    policy, reference = scorer_of(model), scorer_of(model, ADAPTERS["wide"])
    model.sampler.set_adapter("wide", llama().adapter(later))
    found = together(policy.score(HELLO, "abc"), reference.score(HELLO, "abc"))
    assert found == [expected(OPENING, b"abc", later), expected(OPENING, b"abc")]


def test_the_turns_of_a_group_are_scored_in_one_pass(model, monkeypatch):
    asked, passes, logprobs = [], [], Learner.logprobs
    monkeypatch.setattr(Learner, "logprobs", lambda *args: passes.append(args) or logprobs(*args))
    for replies in ("a", "b"), ("a", "c"), ("d",), ("d",):
        messages = HELLO
        for reply in replies:
            asked.append((messages, (ord(reply), tiny.IM_END)))
            messages = [*messages, {"role": "assistant", "content": reply}, *HELLO]
    asked.append(([{"role": "user", "content": "ho"}], (1, 2, 3)))
    scorer, tokenizer = scorer_of(model), model.tokenizer
    found = together(*(scorer.score(*each) for each in asked))
    prompts = [tokenizer.encode(tokenizer.render(each, thinking=False)) for each, _ in asked]
    assert found == [expected(x, ids) for x, (_, ids) in zip(prompts, asked, strict=True)]
    assert [len(continuations) for *_, continuations in passes] == [3, 1]


def test_other_lengths_of_one_bucket_compile_nothing(model):
    scorer = scorer_of(model)
    asyncio.run(scorer.score(HELLO, "a"))
    with compilations() as names:
        asyncio.run(scorer.score(HELLO, "some more text", prefill="b"))
    assert names == []


def test_bad_input_fails_its_own_caller_alone(model):
    score = scorer_of(model).score
    long, unknown, empty, good = together(
        score(HELLO, "x" * 4090), score(HELLO, [264]), score(HELLO, ""), score(HELLO, "a")
    )
    assert isinstance(long, BadRequestError) and "at most 4096" in str(long)
    assert isinstance(unknown, BadRequestError) and "0 to 263" in str(unknown)
    assert (empty, good) == ([], expected(OPENING, b"a"))


def test_a_cancelled_caller_leaves_the_others_their_scores(model):
    async def race():
        score = scorer_of(model).score
        first, second = (asyncio.create_task(score(HELLO, text)) for text in "ab")
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert asyncio.run(race()) == expected(OPENING, b"b")
