"""The user's own objective and advantages, and the learner that trains on any objective."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from statistics import fmean
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from harness_jax.advantages import Numbers
from harness_jax.errors import InputError
from harness_jax.formats.text import load_plugin
from harness_jax.learner.batches import Target, bucket, loss_denominator
from harness_jax.learner.update import GradientAccumulator, Ids, Learner, TrainState
from harness_jax.models.decoder import Adapter

Array = NDArray[Any]
Advantages = Callable[[Numbers], Array]
"""From one group's rewards to its advantages."""
Objective = Callable[[Array, Array, Array, Array, float], tuple[float, Array]]
"""From the arguments of `clipped_objective` to a value, and its gradient for `logprobs`."""

_Groups = Sequence[Sequence[Target]]


def load_advantages(spec: str) -> Advantages | None:
    """The function FILE.py:NAME, tried once and checked on every call. None if `spec` is empty."""
    if not spec:
        return None
    function = load_plugin("advantages", spec, "rewards")

    def advantages(rewards: Numbers) -> Array:
        if not len(rewards):
            return np.zeros(0)
        given = np.array([rewards], float)
        try:
            values = np.asarray(function(given), float)
        except Exception as error:
            raise InputError(f"advantages={spec} raised {error!r} on {given.tolist()}.") from error
        if values.shape not in (given.shape, given.shape[1:]) or not np.isfinite(values).all():
            raise InputError(
                f"advantages={spec} gave {values.tolist()} for {given.tolist()}. "
                "Return one finite number for each reward, also when they are equal."
            )
        return values.ravel()

    advantages([0.0, 1.0])
    return advantages


def load_objective(spec: str) -> Objective | None:
    """The function FILE.py:NAME, tried once and checked on every call. None if `spec` is empty."""
    if not spec:
        return None
    function = load_plugin("objective", spec, "logprobs, old_logprobs, advantages, mask, clip")

    def objective(
        logprobs: Array, old_logprobs: Array, advantages: Array, mask: Array, clip: float
    ) -> tuple[float, Array]:
        arrays = jax.device_put((logprobs, old_logprobs, advantages, mask))
        try:
            value, slopes = jax.value_and_grad(function)(*arrays, clip)
        except Exception as error:
            raise InputError(
                f"objective={spec} raised {error!r:.400}. It must return a scalar that JAX can "
                "differentiate."
            ) from error
        slopes = np.where(mask, slopes, 0)
        if not (np.isfinite(value) and np.isfinite(slopes).all()):
            raise InputError(
                f"objective={spec} or its gradient is not finite. Check that it allows for "
                "padding, which is a response whose mask is all false."
            )
        return float(value), slopes

    mask = np.array([[[1, 1, 1], [1, 0, 0], [0, 0, 0]]], bool)
    logprobs = -mask.astype(np.float32)
    objective(logprobs, logprobs, -logprobs, mask, 0.2)
    return objective


def with_objective(learner: Learner, objective: Objective | None) -> Learner:
    """The learner, with `objective` in place of Eq. 2 if there is one."""
    return ObjectiveLearner(**_arguments(learner), objective=objective) if objective else learner


@dataclass(frozen=True, kw_only=True)
class ObjectiveLearner(Learner):
    """Maximises any function J of an update's log-probabilities, at one more forward pass.

    J may average in any way, so it cannot be cut into micro-batches. It is evaluated once, on the
    whole update. By the chain rule, its gradient is then that of the SFT loss in which each token
    has the weight dJ / dlogprob, and the plain learner computes that.
    """

    objective: Objective

    def accumulate(
        self, adapter: Adapter, groups: _Groups, before: GradientAccumulator | None = None
    ) -> GradientAccumulator:
        return GradientAccumulator((*(before.groups if before else ()), *groups))

    def step(
        self, state: TrainState, accumulator: GradientAccumulator, learning_rate: float
    ) -> tuple[TrainState, dict[str, float]]:
        settings = self.settings
        if not (groups := [g for g in accumulator.groups if loss_denominator([g], settings)]):
            return state, {}
        plain = replace(Learner(**_arguments(self)), settings=replace(settings, passes=1))
        old = self._logprobs(state.adapter, groups)
        mask = _padded(groups, lambda target: target.counted) > 0
        advantages = _padded(groups, lambda target: target.weights[0])
        if settings.importance_cap:
            gap = np.nan_to_num(old - _padded(groups, lambda t: t.turn.logprobs or np.nan))
            advantages *= np.minimum(np.exp(gap), settings.importance_cap)
        passes = []
        for number in range(settings.passes):
            logprobs = self._logprobs(state.adapter, groups) if number else old
            value, slopes = self.objective(logprobs, old, advantages, mask, settings.clip)
            state, metrics = plain.update(state, self._weighted(groups, slopes), learning_rate)
            metrics["loss"] += float((slopes * logprobs).sum()) - value  # -J, with the KL term.
            metrics.pop("clip_share", None)  # Only the objective knows what it clips.
            passes.append(metrics)
        means = {name: fmean(each[name] for each in passes) for name in passes[0]}
        if "logprob_gap" in means:  # Only the first pass has the weights that sampled.
            means["logprob_gap"] = passes[0]["logprob_gap"]
        return state, means

    def _logprobs(self, adapter: Adapter, groups: _Groups) -> Array:
        """[B, G, T], with 0 in the padding. The hosts share the prompts."""
        replies = defaultdict(list)
        for target in (target for group in groups for target in group):
            replies[target.turn.prompt_ids].append(target.turn.token_ids)
        own = [
            [*self.logprobs(adapter, prompt, replies[prompt]).items()]
            for prompt in self.hosts.share(list(replies))
        ]
        shares = (each for share in self.hosts.all_gather(own) for each in share)
        found: dict[tuple[Ids, Ids], list[float]] = {
            (prompt, tuple(ids)): values
            for prompt, pairs in zip(replies, shares, strict=True)
            for ids, values in pairs
        }
        return _padded(groups, lambda t: found[t.turn.prompt_ids, t.turn.token_ids])

    def _weighted(self, groups: _Groups, slopes: Array) -> _Groups:
        """The targets with `slopes` as likelihood weights, times what the loss will divide by."""
        weighted, denominator = [], loss_denominator(groups, self.settings)
        for group, rows in zip(groups, slopes, strict=True):
            tokens = sum(target.counted.sum() for target in group)
            scale = denominator * (tokens if self.settings.average == "group" else 1)
            weighted.append(
                [
                    Target(t.turn, 0.0, t.weights[1] + scale * row[: len(t.counted)], t.mask)
                    for t, row in zip(group, rows, strict=False)
                ]
            )
        return weighted


def _arguments(learner: Learner) -> dict[str, Any]:
    return {field.name: getattr(learner, field.name) for field in fields(Learner)}


def _padded(groups: _Groups, values: Callable[[Target], Any]) -> Array:
    """[B, G, T], with each target's `values` for its tokens, and 0 elsewhere."""
    longest = max(len(target.turn.token_ids) for group in groups for target in group)
    array: Array = np.zeros((len(groups), max(map(len, groups)), bucket(longest)), np.float32)
    for group, rows in zip(groups, array, strict=True):
        for target, row in zip(group, rows, strict=False):
            row[: len(target.turn.token_ids)] = values(target)
    return array
