import functools
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from harness_jax.chat import Sampling
from harness_jax.errors import BadRequestError
from harness_jax.sampler import runner
from harness_jax.sampler.engine import Drafter
from harness_jax.sampler.scheduler import GenerationRequest, Sequence
from tests.models import naive
from tests.models.compilations import compilations
from tests.models.loaded import ADAPTERS, SAMPLER, WEIGHTS, llama, random_ids

pytestmark = pytest.mark.slow

GREEDY = Sampling(temperature=0, max_tokens=10)
PROMPT = random_ids(21)
MIXED = [
    GenerationRequest(random_ids(1), Sampling(0.6, 30, key=1), "wide"),
    GenerationRequest(PROMPT, Sampling(0, 9), "narrow"),
    GenerationRequest(PROMPT, Sampling(1.0, 12, key=2**62 + 5), "wide"),
    GenerationRequest(PROMPT, Sampling(1.5, 20, key=3)),
    GenerationRequest(PROMPT[:16], Sampling(0.6, 1, key=4)),
    GenerationRequest(random_ids(90, seed=1), Sampling(1.0, 25, key=5), "narrow"),
    GenerationRequest(PROMPT[:17], Sampling(1.0, 15, key=6, top_k=1), "wide"),
]


@pytest.fixture(autouse=True)
def _short_turns(monkeypatch):
    """An accelerator's least turn of tiles is twenty times this whole cache, and mostly padding."""
    monkeypatch.setattr(runner, "_DECODE_TURN", 8192)
    monkeypatch.setattr(runner, "_PREFILL_TURN", 4096)


def naive_loop(request, adapters=ADAPTERS):
    """Reads the whole sequence again for each token. Of truncations it knows only top_k=1."""
    tokens, logprobs, sampling = list(request.prompt_ids), [], request.sampling
    lora = adapters.get(request.adapter, {})
    key = jax.random.wrap_key_data(np.array(divmod(sampling.key, 2**32), np.uint32))
    for position in range(len(tokens) - 1, len(tokens) - 1 + sampling.max_tokens):
        ids, temperature = naive.padded(tokens, 128), sampling.temperature or 1.0
        row = np.asarray(naive.distributions(WEIGHTS, lora, ids, temperature))[position]
        if sampling.temperature == 0 or sampling.top_k == 1:
            tokens.append(int(row.argmax()))
        else:
            first, second = jax.random.split(jax.random.fold_in(key, position))
            blocks = row.reshape(33, 8)  # The sampler draws a block, and then a token in it.
            block = int(jax.random.categorical(first, np.logaddexp.reduce(blocks, axis=1)))
            tokens.append(8 * block + int(jax.random.categorical(second, blocks[block])))
        logprobs.append(row[tokens[-1]])
    return tokens, logprobs


usual_naive_loop = functools.cache(naive_loop)  # Many tests make the same requests.


def assert_naive(sequences, adapters=None):
    for sequence in sequences:
        request = sequence.request
        tokens, logprobs = naive_loop(request, adapters) if adapters else usual_naive_loop(request)
        assert sequence.tokens == tokens
        np.testing.assert_allclose(sequence.logprobs, logprobs, atol=1e-4)


@pytest.mark.parametrize(
    ("mesh", "attention"), [((1, 1), "plain"), ((2, 2), "plain"), ((1, 1), "tiled")]
)
def test_a_batch_of_mixed_adapters_and_settings_equals_the_naive_loop(mesh, attention):
    assert_naive(llama(mesh).engine(attention=attention).generate(MIXED))


@pytest.mark.parametrize("attention", ["plain", "tiled"])
def test_a_reply_that_was_seen_before_takes_few_steps_to_the_same_tokens(attention):
    engine = llama().engine(attention=attention)
    request = GenerationRequest(PROMPT, Sampling(1.0, 60, key=1), "wide")
    engine.generate([request])
    assert engine.decoded.total() == 60
    assert_naive(engine.generate([request]))
    assert engine.decoded.total() < 60 + 20


@pytest.mark.parametrize("attention", ["plain", "tiled"])
def test_drafts_that_are_often_wrong_change_no_token(attention):
    """Cold siblings agree for a while and then part, and each finds the others' text."""
    requests = [GenerationRequest(PROMPT, Sampling(0.1, 40, key=key)) for key in range(6)]
    engines = [
        llama().engine(replace(SAMPLER, speculate=speculate), attention=attention)
        for speculate in (True, False)
    ]
    drafted, plain = ([each.generate([r])[0] for r in requests] for each in engines)
    assert len({tuple(each.tokens) for each in drafted}) > 3
    assert 6 * 40 / 4 < engines[0].decoded.total() < engines[1].decoded.total() == 6 * 40
    for found, expected in zip(drafted + engines[0].generate(requests), 2 * plain, strict=True):
        assert found.tokens == expected.tokens
        np.testing.assert_allclose(found.logprobs, expected.logprobs, atol=1e-4)


def test_a_stop_in_the_middle_of_a_draft_ends_the_reply():
    engine = llama().engine(to_text=lambda ids: "".join(f"<{token}>" for token in ids))
    sampling = Sampling(1.0, 30, key=1)
    (whole,) = engine.generate([GenerationRequest(PROMPT, sampling)])
    for end in range(20, 24):
        stop = "<{}><{}>".format(*whole.drawn[end - 2 : end])
        (cut,) = engine.generate([GenerationRequest(PROMPT, replace(sampling, stop=(stop,)))])
        assert (cut.drawn, cut.finish_reason) == (whole.drawn[:end], "stop")


def test_drafting_stops_when_its_guesses_miss():
    """The prompt has every pair of eight tokens, so there is always a guess, and it is chance."""
    drafter, rng = Drafter(), np.random.default_rng(0)
    prompt = tuple(rng.integers(8, size=1000).tolist())
    sequence, drafted = Sequence(GenerationRequest(prompt, GREEDY), list(prompt), 2000, b""), []
    for token in rng.integers(8, size=600).tolist():
        drafted.append(len(list(drafter.guess(sequence))))
        drafter.observe(sequence, token)
    assert sum(drafted[:20]) > 10 and sum(drafted[200:]) < 20


def test_a_draft_goes_on_with_the_place_in_the_prompt_that_matches_longest():
    prompt = (1, 2, 3, 4, 50, 51, 9, 3, 4, 60, 61, 1, 2, 3, 4)
    sequence = Sequence(GenerationRequest(prompt, GREEDY), list(prompt), 99, b"")
    assert [token for token, _ in Drafter().guess(sequence)][:2] == [50, 51]


def test_equal_replies_share_a_row_until_they_part():
    engine = llama().engine(replace(SAMPLER, speculate=False))
    assert_naive(engine.generate([GenerationRequest(PROMPT, GREEDY)] * 4))
    assert engine.decoded == {1: 10}
    cold = [GenerationRequest(PROMPT, Sampling(0.05, 30, key=key)) for key in range(4)]
    assert_naive(engine.generate(cold))
    assert engine.decoded[1] > 10 and engine.decoded[2] + engine.decoded[4] > 0


def test_an_accelerator_gets_its_next_step_before_the_last_is_read(monkeypatch):
    engine, known = llama().engine(replace(SAMPLER, speculate=False), attention="tiled"), []
    sequence, decode = engine.add(MIXED[2]), engine._runner.decode
    monkeypatch.setattr(
        engine._runner, "decode", lambda *given: known.append(len(sequence.drawn)) or decode(*given)
    )
    engine.step()
    with compilations() as compiled:
        while not engine.step():
            pass
    assert (known, compiled) == ([0, *range(11)], [])
    assert_naive([sequence])


def test_an_accelerator_looks_for_drafts_once_for_each_token(monkeypatch):
    engine, known = llama().engine(attention="tiled"), []
    monkeypatch.setattr(Drafter, "guess", lambda _, each: known.append(len(each.drawn)) or iter(()))
    assert_naive(engine.generate([MIXED[2]]))
    assert known == [*range(11)]  # The last step was sent ahead, and no other follows it.


def test_a_request_draws_the_same_in_a_batch_as_alone():
    truncated = [
        GenerationRequest(PROMPT, Sampling(1.0, 20, top_p=p, top_k=k))
        for p, k in [(0.5, 0), (1, 9)]
    ]
    for sequence in llama().engine().generate(truncated + MIXED):
        (alone,) = llama().engine().generate([sequence.request])
        assert sequence.tokens == alone.tokens


@pytest.mark.parametrize("attention", ["plain", "tiled"])
def test_requests_join_and_leave_between_steps(attention):
    engine, sequences = llama().engine(attention=attention), []
    for request in MIXED:
        sequences.append(engine.add(request))
        engine.step()
    ends = []
    while not all(sequence.finish_reason for sequence in sequences):
        ends += engine.step()
    assert ends.index(sequences[4]) < ends.index(sequences[0])
    assert_naive(sequences)


@pytest.mark.parametrize(("length", "size"), [(21, 8), (20, 4)])  # The second ends within a page.
def test_a_group_prefills_its_prompt_once(length, size):
    engine, samplings = llama().engine(), [Sampling(max_tokens=7, key=key) for key in range(size)]
    group = engine.generate(GenerationRequest(PROMPT[:length], sampling) for sampling in samplings)
    assert engine.prefilled_pages == 5
    assert len({tuple(sequence.drawn) for sequence in group}) == size
    assert_naive(group)


def test_a_conversation_reuses_the_pages_of_its_last_turn():
    engine = llama().engine()
    (first,) = engine.generate([GenerationRequest(PROMPT, replace(GREEDY, max_tokens=11))])
    before = engine.prefilled_pages
    (second,) = engine.generate([GenerationRequest((*first.tokens, 1, 2, 3, 4, 5), GREEDY)])
    assert engine.prefilled_pages - before == 2  # Of 9: the 32nd token was drawn but never read.
    assert_naive([second])


def test_a_replaced_adapter_never_reads_stale_pages():
    engine, requests = (
        llama().engine(),
        [GenerationRequest(PROMPT, GREEDY, name) for name in ADAPTERS],
    )
    engine.generate(requests)
    halved = {name: value / 2 for name, value in ADAPTERS["wide"].items()}
    engine.set_adapter("wide", llama().adapter(halved))
    assert_naive(engine.generate(requests), ADAPTERS | {"wide": halved})
    assert engine.prefilled_pages == 3 * 5  # The other adapter kept its own.


@pytest.mark.parametrize("attention", ["plain", "tiled"])
def test_preemption_changes_no_token(attention):
    engine = llama().engine(attention=attention)
    prompts = [random_ids(85, seed) for seed in range(4)]
    # The prompts fit the cache together, and their continuations do not.
    assert_naive(
        engine.generate(GenerationRequest(ids, Sampling(max_tokens=40), "wide") for ids in prompts)
    )
    assert engine.prefilled_pages > 4 * 21


def test_a_sequence_that_fills_the_cache_ends_by_length():
    request = GenerationRequest(random_ids(370), Sampling(max_tokens=10**30))
    with pytest.warns(UserWarning, match="cut off by sampler.cache_tokens"):
        (sequence,) = llama().engine().generate([request])
    assert (len(sequence.tokens), sequence.finish_reason) == (SAMPLER.cache_tokens, "length")


@pytest.mark.parametrize("attention", ["plain", "tiled"])
def test_every_stop_id_ends_a_sequence_and_is_kept(attention):
    requests = [GenerationRequest(PROMPT, Sampling(max_tokens=8, key=key)) for key in range(4, 8)]
    free = [sequence.drawn for sequence in llama().engine().generate(requests)]
    engine = llama().engine(stop_ids={free[0][0], free[1][4], free[2][7]}, attention=attention)
    assert [(each.drawn, each.finish_reason) for each in engine.generate(requests)] == [
        (free[0][:1], "stop"),
        (free[1][:5], "stop"),
        (free[2], "stop"),
        (free[3], "length"),
    ]


def test_a_cancelled_sequence_gives_way_and_hurts_no_other():
    engine = llama().engine()
    sequences = [
        engine.add(GenerationRequest(PROMPT, Sampling(max_tokens=6, key=key))) for key in range(6)
    ]
    engine.step()
    running, waiting = sequences.pop(0), sequences.pop()
    engine.cancel(running)
    engine.cancel(waiting)
    for _ in range(6):
        engine.step()
    assert (len(running.drawn), len(waiting.drawn)) == (1, 0)
    assert_naive(sequences)


@pytest.mark.parametrize("options", [{"temperature": 1e-12}, {"top_p": 1e-50}])
def test_extreme_settings_are_greedy(options):
    requests = [
        GenerationRequest(PROMPT, GREEDY),
        GenerationRequest(PROMPT, Sampling(max_tokens=10, **options)),
    ]
    greedy, extreme = llama().engine().generate(requests)
    assert extreme.tokens == greedy.tokens
    assert np.isfinite(extreme.logprobs).all()


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ((), {}, "has 0 tokens"),
        ((1,) * 384, {}, "has 384 tokens, and must have 1 to 383"),
        ((264,), {}, "from 0 to 263"),
        ((-1,), {}, "from 0 to 263"),
        ((1,), {"max_tokens": 0}, "max_tokens"),
        ((1,), {"temperature": np.nan}, "temperature"),
        ((1,), {"top_p": 0}, "top_p"),
        ((1,), {"top_k": -(2**40)}, "top_k"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(prompt, options, cause):
    with pytest.raises(BadRequestError, match=cause):
        llama().engine().add(GenerationRequest(prompt, Sampling(**options)))


@pytest.mark.parametrize("mesh", [(1, 1), (2, 2)])
def test_nothing_compiles_after_warm_up(mesh):
    engine = llama(mesh).engine()
    longest = GenerationRequest(
        random_ids(60), Sampling(0.7, max_tokens=317, top_p=0.9, top_k=10**12)
    )
    with compilations() as compiled:
        *_, sequence = engine.generate([*MIXED, longest])
        jax.jit(lambda: 0)()
    assert len(sequence.drawn) == 317
    assert compiled == ["jit(<lambda>)"]


START = """
import collections, json, jax.monitoring
from harness_jax.models.weights import keep_compilations
from tests.models.loaded import ONE_AT_A_TIME, llama

events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
keep_compilations()
llama().engine(ONE_AT_A_TIME, adapters={})
print(json.dumps([events["cache_hits"], events["cache_misses"]]))
"""


def test_a_second_process_finds_its_programs_on_disk(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": ""}
    command, root = [sys.executable, "-c", START], Path(__file__).parents[2]
    (_, compiled), second = (
        json.loads(subprocess.check_output(command, env=environment, cwd=root)) for _ in range(2)
    )
    assert compiled >= 2
    assert second == [compiled, 0]
    assert any((tmp_path / "harness-jax").iterdir())
