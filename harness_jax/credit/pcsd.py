"""PCSD (arXiv 2608.01837): imitate the tokens that a teacher with skills keeps preferring."""

from dataclasses import replace

import numpy as np

from harness_jax.advantages import Array, Numbers, sigmoid
from harness_jax.credit.base import CreditGroup, Credits, by_grpo
from harness_jax.credit.signals import logprob_gaps, score_turns
from harness_jax.settings.credit import PcsdSettings

_EPSILON = 1e-8


def pcsd(gaps: Numbers, settings: PcsdSettings) -> Array:
    """lambda w_j, the weight of each token of one turn in a likelihood loss beside GRPO's.

        D_j(N) = the mean of the N gaps from j on, weighted by alpha^distance
        rho_j = clip((variance_j - tau_low) / (tau_high - tau_low), 0, 1)
        w_j = sigmoid(beta ((1 - rho_j) D_j(N_min) + rho_j D_j(N_max))) eta_j

    Args:
        gaps: log teacher - log student. Windows stop at the turn's end.
    """
    gaps = np.asarray(gaps, float)
    short, long = _windows(gaps, settings.short_window), _windows(gaps, settings.long_window)
    span = settings.high_variance - settings.low_variance
    noise = np.clip((np.nanvar(long, axis=1) - settings.low_variance) / span, 0, 1)
    support = (1 - noise) * _mean(short, settings.decay) + noise * _mean(long, settings.decay)
    return settings.weight * sigmoid(settings.sharpness * support) * persistence(gaps, settings)


def persistence(gaps: Array, settings: PcsdSettings) -> Array:
    """eta_j = clip(1 - gamma max(0, -slope_j / mean |gap|), 0, 1), over the N_max window."""
    windows = _windows(gaps, settings.long_window)
    offsets = np.where(np.isnan(windows), np.nan, np.arange(windows.shape[1]))
    offsets -= np.nanmean(offsets, axis=1, keepdims=True)
    slopes = np.nansum(offsets * windows, axis=1) / (np.nansum(offsets**2, axis=1) + _EPSILON)
    decline = np.maximum(0, -slopes / (np.abs(gaps).mean() + _EPSILON))
    return np.clip(1 - settings.trend * decline, 0, 1)


def _windows(gaps: Array, size: int) -> Array:
    """Row j has the gaps from j on, and NaN beyond the end."""
    size = min(size, len(gaps))
    return np.lib.stride_tricks.sliding_window_view(np.append(gaps, [np.nan] * (size - 1)), size)


def _mean(windows: Array, decay: float) -> Array:
    weights = decay ** np.arange(windows.shape[1]) * ~np.isnan(windows)
    return np.nansum(weights * windows, axis=1) / weights.sum(axis=1)


async def by_pcsd(group: CreditGroup) -> Credits:
    """GRPO's advantages, with likelihood weights from the reference model that is shown skills."""
    teacher = await score_turns(group.context.reference, group, skills=True)
    student = await score_turns(group.context.policy, group)
    weights = (
        0.0 if gaps is None else pcsd(gaps, group.settings.pcsd)
        for gaps in logprob_gaps(teacher, student)
    )
    credits = await by_grpo(group)
    return [[replace(credit, likelihood=next(weights)) for credit in row] for row in credits]
