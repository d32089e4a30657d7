import jax
import numpy as np
import pytest

from harness_jax.sampler.draw import SamplingBatch, sample_tokens, truncate

PROBS = np.array([0.05, 0.4, 0.1, 0.3, 0.15], np.float32)
ROWS = 20_000


def settings(rows, temperature=1.0, top_p=1.0, top_k=0, key=None):
    return SamplingBatch(
        np.full(rows, temperature, np.float32),
        np.full(rows, top_p, np.float32),
        np.full(rows, top_k, np.int32),
        np.zeros((rows, 1, 2), np.uint32) if key is None else key.astype(np.uint32)[:, None],
        np.full((rows, 1), -1, np.int32),
    )


def frequencies(draws, positions):
    tokens = jax.jit(sample_tokens)(
        np.tile(np.log(PROBS), (ROWS, 1)), draws, positions.astype(np.int32)
    )
    return np.bincount(tokens[:, 0], minlength=len(PROBS)) / ROWS


def kept_by_sorting(logprobs, top_k, top_p):
    order = np.argsort(-logprobs)[: top_k or None]
    probs = np.exp(logprobs[order].astype(float))
    probs /= probs.sum()
    return sorted(order if top_p == 1 else order[probs.cumsum() - probs < top_p])


def test_truncation_keeps_what_sorting_keeps():
    rng = np.random.RandomState(0)
    cases = [(k, p) for k in (0, 1, 2, 7, 99, 100) for p in (1e-50, 0.1, 0.5, 0.9, 0.999, 1)] * 4
    logits = rng.standard_normal((len(cases), 100)) * rng.uniform(0.1, 20, (len(cases), 1))
    logprobs = np.asarray(jax.nn.log_softmax(logits))
    top_k, top_p = zip(*cases, strict=True)
    truncated = np.asarray(jax.jit(truncate)(logprobs, settings(len(cases), 1, top_p, top_k)))
    for before, after, case in zip(logprobs, truncated, cases, strict=True):
        assert np.flatnonzero(after == before).tolist() == kept_by_sorting(before, *case)
        assert np.isneginf(after[after != before]).all()


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [5, 40, 10, 30, 15]),
        ({"top_k": 2}, [0, 40, 0, 30, 0]),
        ({"top_p": 0.8}, [0, 40, 0, 30, 15]),
        ({"top_k": 3, "top_p": 0.8}, [0, 40, 0, 30, 0]),  # 70 / 85 is already over 0.8.
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
    ],
)
def test_frequencies_over_positions_match_the_distribution(options, weights):
    found = frequencies(settings(ROWS, **options), np.arange(ROWS))
    np.testing.assert_allclose(found, np.divide(weights, sum(weights)), atol=0.012)
    np.testing.assert_array_equal(found > 0, np.greater(weights, 0))


@pytest.mark.parametrize("half", [(1, 0), (0, 1)])
def test_frequencies_over_either_half_of_the_key_match_the_distribution(half):
    found = frequencies(settings(ROWS, key=np.outer(np.arange(ROWS), half)), np.zeros(ROWS))
    np.testing.assert_allclose(found, PROBS, atol=0.012)


def test_a_vocabulary_of_several_blocks_is_drawn_from_with_its_own_probabilities():
    probs = np.random.default_rng(0).dirichlet(np.full(128, 0.3))
    probs[32:64] = 0  # A whole block, as top-k leaves it.
    probs /= probs.sum()
    with np.errstate(divide="ignore"):
        logprobs = np.tile(np.log(probs, dtype=np.float32), (ROWS, 1))
    tokens = jax.jit(sample_tokens)(logprobs, settings(ROWS), np.arange(ROWS, dtype=np.int32))
    found = np.bincount(tokens[:, 0], minlength=128) / ROWS
    assert np.all(np.abs(found - probs) <= 4 * np.sqrt(probs / ROWS) + (probs > 0) / ROWS)
