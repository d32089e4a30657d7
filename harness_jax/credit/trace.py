"""TRACE (arXiv 2607.13988): a turn is good if it makes the gold answer more predictable."""

import numpy as np

from harness_jax.credit.arrays import Array, Numbers
from harness_jax.settings.credit import TraceSettings


def trace(advantage: float, logprobs: Numbers, settings: TraceSettings) -> Array:
    """The advantages of one episode's T tool turns.

        h_k = min(k + K - 1, T - 1)
        c_k = the mean of delta_k .. delta_{h_k}, weighted by gamma^(u - k)
        r_k = c_k + [h_k = T - 1] lambda_term gamma^(T - k) A_i
        A_ik = alpha_out A_i + alpha_turn r_k

    Args:
        logprobs: [T + 1], the gold answer's mean log-probability l_k after k turns.
    """
    deltas = progress(logprobs, settings.offset)
    turns, rewards = len(deltas), np.zeros(len(deltas))
    for k in range(turns if settings.window else 0):
        ahead = deltas[k : k + settings.window]
        rewards[k] = np.average(ahead, weights=settings.discount ** np.arange(len(ahead)))
        if k + settings.window >= turns:
            rewards[k] += settings.terminal_weight * settings.discount ** (turns - k) * advantage
    return settings.outcome_weight * advantage + settings.weight * rewards


def progress(logprobs: Numbers, offset: float) -> Array:
    """delta_k = log(d_k / d_{k+1}), where d_k = eps - l_k is the distance left."""
    return -np.diff(np.log(offset - np.asarray(logprobs, float)))
