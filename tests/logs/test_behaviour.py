"""RIVER's behaviour features, and their AUC."""

import random
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from harness_jax.logs import ToolCall
from harness_jax.logs.behaviour import FEATURES, behaviour, features_of, rows_of
from harness_jax.stats import auc, fit_logistic, task_folds
from tests.logs.made_up_logs import log_of


def features(*steps):
    calls = [ToolCall(act, "", n, kind, bool(error)) for n, (act, kind, *error) in enumerate(steps)]
    return features_of(rows_of(log_of(*calls)))


def test_the_features_of_a_hand_worked_episode():
    assert features(
        ("ls", "read"),
        ("make a b c", "run", "fails"),
        ("make a b c d", "run", "fails"),  # Similarity 4/5, which counts here.
        ("edit", "write"),
        ("ls", "read"),
    ) == {
        "reads_first": 1,
        "before_first_write": 3 / 5,
        "recovers": 1 / 2,
        "checks_last_write": 1,
        "repetition": 2 / 5,
    }


def test_a_feature_without_an_occasion_is_missing_and_not_zero():
    assert list(features(("edit", "write"), ("done", "finish")).values()) == [0, 0, None, 0, 0]
    assert list(features(("think", "unknown")).values()) == [None, None, None, None, 0]
    assert features() == dict.fromkeys(FEATURES)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(*[st.lists(st.integers(0, 3), min_size=1, max_size=6)] * 2)
def test_auc_is_the_share_of_pairs_in_order_with_half_for_a_tie(passes, failures):
    naive = statistics.fmean((p > f) + (p == f) / 2 for p in passes for f in failures)
    passed = np.arange(len(passes + failures)) < len(passes)
    assert auc(np.array(passes + failures), passed) == pytest.approx(naive)


def test_the_fit_is_the_minimum_that_scipy_finds():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40, 3))
    passed = inputs[:, 0] + rng.normal(size=40) > 0

    def loss(w):
        return np.logaddexp(0, np.where(passed, -1, 1) * (inputs @ w)).sum() + w @ w / 2

    assert fit_logistic(inputs, passed) == pytest.approx(minimize(loss, np.zeros(3)).x, abs=1e-4)


def test_folds_are_even_and_never_split_a_task():
    folds = task_folds([f"task {n % 10}" for n in range(30)], seed=0)
    assert list(folds) == list(folds[:10]) * 3
    assert list(np.bincount(folds)) == [6] * 5


def studied(count, agreeing):
    """`reads_first` equals the outcome with that chance. Another feature is noise."""
    rng, episodes = random.Random(0), []
    for n in range(count):
        passed = rng.random() < 0.5
        own = {"reads_first": float(passed == (rng.random() < agreeing))}
        own = dict.fromkeys(FEATURES) | own | {"repetition": rng.random()}
        episodes.append((log_of(ToolCall("ls", ""), passed=passed, task=f"task {n // 4}"), own))
    return behaviour(episodes, seed=0)


@pytest.mark.parametrize("agreeing", [0.5, 0.8, 1])
def test_a_planted_feature_gives_the_auc_that_it_must(agreeing):
    found = studied(1000, agreeing)
    assert found.auc == pytest.approx(agreeing, abs=0.05)
    assert found.features["reads_first"].auc == pytest.approx(agreeing, abs=0.05)
    assert found.features["recovers"].auc is None


def test_a_handful_of_episodes_gives_no_auc():
    found = studied(12, 1)
    assert found.auc is None and "10 passes, 10 failures and 5 tasks" in found.why_not
    assert (found.features["reads_first"].in_passes, found.features["reads_first"].auc) == (1, None)
