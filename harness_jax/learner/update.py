"""One update of the adapter. SFT and GRPO differ only in their targets."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import SupportsFloat

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.sharding import Mesh

from harness_jax.episode import Turn
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.learner.batches import (
    FINE_WIDTHS,
    MicroBatch,
    PromptBatch,
    Target,
    Widths,
    has_gradient,
    loss_denominator,
    make_prompt_batches,
)
from harness_jax.learner.gradient import (
    Sums,
    add,
    linearise_prompt,
    prompt_batch_gradient,
    remat_policy,
    score_responses,
)
from harness_jax.models.decoder import Adapter, Params
from harness_jax.models.kv_cache import DenseCache
from harness_jax.settings import LearnerSettings

Ids = tuple[int, ...]
_ABOUT_SAMPLES = ("clip_share", "logprob_gap")  # Metrics that say nothing of a teacher's text.


class TrainState(struct.PyTreeNode):
    """All that training changes: the adapter, and Adam's count and moments, sharded alike."""

    adapter: Adapter
    count: jax.Array | np.int32
    mu: Adapter
    nu: Adapter

    @classmethod
    def start(cls, adapter: Adapter) -> "TrainState":
        zeros = jax.tree.map(jnp.zeros_like, adapter)
        return cls(adapter, np.int32(0), zeros, zeros)


@dataclass(frozen=True)
class GradientAccumulator:
    """This host's summed gradients and metrics for an update's groups so far, not yet averaged."""

    groups: tuple[Sequence[Target], ...] = ()
    batches: tuple[PromptBatch, ...] = ()  # Kept for a second pass.
    totals: tuple[Adapter, Sums] | None = None


@dataclass(frozen=True)
class Learner:
    """Computes gradients and optimiser steps for an adapter on a frozen model."""

    params: Params
    mesh: Mesh
    settings: LearnerSettings
    temperature: float = 1.0  # The one that the responses were sampled at.
    reference: Adapter | None = None  # For the KL term.
    hosts: Hosts = ONE_HOST  # Each host is given the whole batch, and computes its share.
    widths: Widths = FINE_WIDTHS

    def update(
        self, state: TrainState, groups: Sequence[Sequence[Target]], learning_rate: float
    ) -> tuple[TrainState, dict[str, float]]:
        """`accumulate` and `step` in one call, for groups that are all at hand."""
        return self.step(state, self.accumulate(state.adapter, groups), learning_rate)

    def accumulate(
        self,
        adapter: Adapter,
        groups: Sequence[Sequence[Target]],
        before: GradientAccumulator | None = None,
    ) -> GradientAccumulator:
        """Adds the gradients of some groups to an update, whose other groups may not be ready.

        A group without a gradient is not computed, but counts in the loss's denominator.
        """
        before = before or GradientAccumulator()
        batches = self._batches([group for group in groups if has_gradient(group, self.settings)])
        return self._add(adapter, batches, replace(before, groups=(*before.groups, *groups)))

    def step(
        self, state: TrainState, accumulator: GradientAccumulator, learning_rate: float
    ) -> tuple[TrainState, dict[str, float]]:
        """The state after `settings.passes` optimiser steps, and their mean metrics.

        Groups without any token leave the state as it is.
        """
        groups = [group for group in accumulator.groups if loss_denominator([group], self.settings)]
        if not groups:
            return state, {}
        if not any(has_gradient(group, self.settings) for group in groups):
            # The gradient is zero, but the metrics need one group to be computed.
            accumulator = self._add(state.adapter, self._batches(groups[:1]), accumulator)
        passes = []
        for number in range(self.settings.passes):
            accumulator = self.recompute(state.adapter, accumulator) if number else accumulator
            gradient, metrics = self.gradient(state.adapter, accumulator)
            state, norm = _optimiser_step(state, gradient, learning_rate, self.settings)
            if not math.isfinite(norm):
                raise FloatingPointError("The gradient is not finite, so the update was not made.")
            # Back on the host, as it is in a fresh state, or the second step would compile again.
            state = state.replace(count=np.int32(state.count))
            passes.append(metrics | {"grad_norm": float(norm)})
        sampled = any(target.turn.logprobs for group in groups for target in group)
        names = [name for name in passes[0] if sampled or name not in _ABOUT_SAMPLES]
        return state, {name: float(np.mean([each[name] for each in passes])) for name in names}

    def recompute(self, adapter: Adapter, accumulator: GradientAccumulator) -> GradientAccumulator:
        """The same groups' gradients under a later adapter, with the same old log-probabilities."""
        return self._add(adapter, accumulator.batches, GradientAccumulator(accumulator.groups))

    def gradient(
        self, adapter: Adapter, accumulator: GradientAccumulator
    ) -> tuple[Adapter, dict[str, float]]:
        """The update's gradient and metrics, averaged over every host's accumulator."""
        # A batch may have fewer responses than there are hosts.
        gradient, sums = accumulator.totals or (jax.tree.map(jnp.zeros_like, adapter), {})
        whole = self._over_hosts(sums)
        scale = 1 / loss_denominator(accumulator.groups, self.settings)
        loss, tokens = whole.pop("loss") * scale, whole.pop("tokens")
        means = {name: total / tokens for name, total in whole.items()}
        gradient = _scaled(scale, self.hosts.sum(gradient, like=adapter))
        return gradient, {"loss": loss, "tokens": tokens, **means}

    def mean_nll(self, adapter: Adapter, groups: Sequence[Sequence[Target]]) -> float:
        """The mean negative log-likelihood of a token of SFT targets. NaN if there is none."""
        total, tokens = 0.0, 0.0
        for batch in make_prompt_batches(groups, self.mesh, self.settings, self.hosts, self.widths):
            for micro, logprobs in self._score(adapter, batch):
                total -= float(micro.total(logprobs))
                tokens += float(micro.total(micro.mask))
        sums = self._over_hosts({"total": total, "tokens": tokens})
        return sums["total"] / sums["tokens"] if sums["tokens"] else math.nan

    def logprobs(
        self, adapter: Adapter | None, prompt_ids: Ids, continuations: Iterable[Ids]
    ) -> dict[Ids, list[float]]:
        """The log-probabilities of each continuation's tokens, computed on this host alone."""
        targets = [Target(Turn(prompt_ids, ids)) for ids in continuations]
        found = {}
        for batch in make_prompt_batches([targets], self.mesh, self.settings, widths=self.widths):
            for micro, logprobs in self._score(adapter, batch):
                rows = map(np.asarray, (micro.targets, micro.mask, logprobs))
                for ids, real, values in zip(*rows, strict=True):
                    found[tuple(ids[real].tolist())] = values[real].tolist()
        return found

    def _batches(self, groups: Sequence[Sequence[Target]]) -> list[PromptBatch]:
        batches = make_prompt_batches(groups, self.mesh, self.settings, self.hosts, self.widths)
        return [*map(self._with_reference, batches)] if self.settings.kl_weight else batches

    def _add(
        self, adapter: Adapter, batches: Sequence[PromptBatch], accumulator: GradientAccumulator
    ) -> GradientAccumulator:
        for batch in batches:
            gradient, sums, batch = prompt_batch_gradient(
                self.params, adapter, batch, self.temperature, self.settings
            )
            totals = jax.block_until_ready(add(accumulator.totals, (gradient, sums)))
            accumulator = replace(accumulator, batches=(*accumulator.batches, batch), totals=totals)
        return accumulator

    def _over_hosts(self, sums: Mapping[str, SupportsFloat]) -> dict[str, float]:
        totals: defaultdict[str, float] = defaultdict(float)
        for each in self.hosts.all_gather({name: float(value) for name, value in sums.items()}):
            for name, value in each.items():
                totals[name] += value
        return totals

    def _with_reference(self, batch: PromptBatch) -> PromptBatch:
        scored = self._score(self.reference, batch)
        batches = [micro.replace(reference_logprobs=logprobs) for micro, logprobs in scored]
        return replace(batch, micro_batches=batches)

    def _score(
        self, adapter: Adapter | None, batch: PromptBatch
    ) -> Iterator[tuple[MicroBatch, jax.Array]]:
        """Each micro-batch with its log-probabilities, forwards only."""
        remat = remat_policy(self.params, batch, self.settings)
        # The gradient's program reads the prompt, which saves compiling another.
        prefix = linearise_prompt(self.params, adapter, batch.prompt, remat)[0]
        cache = DenseCache(prefix, batch.prompt.length)
        for micro in batch.micro_batches:
            logprobs, _ = score_responses(
                self.params, adapter, cache, micro, self.temperature, self.settings.logit_chunk
            )
            yield micro, logprobs.block_until_ready()


def learning_rate(settings: LearnerSettings, step: int, steps: int) -> float:
    """The rate for update `step` of `steps`, counted from 0."""
    warmup = round(settings.warmup * steps)
    share = optax.constant_schedule(1.0)  # A share, so that float32 does not round the peak.
    if settings.schedule == "cosine" and warmup < steps:
        share = optax.cosine_decay_schedule(1.0, steps - warmup)
    if warmup:  # It starts one step above zero, so that the first update is not wasted.
        rise = optax.linear_schedule(0.0, 1.0, warmup)
        share = optax.join_schedules([lambda count: rise(count + 1), share], [warmup])
    return settings.learning_rate * float(share(step))


_scaled = jax.jit(optax.tree.scale)


@functools.partial(jax.jit, static_argnames="settings")
def _optimiser_step(
    state: TrainState, gradient: Adapter, learning_rate: float, settings: LearnerSettings
) -> tuple[TrainState, jax.Array]:
    """The state after one step of AdamW, and the gradient's norm before it was clipped.

    Weight decay pulls the adapter towards zero, and so the model towards its base.
    """
    optimiser = optax.chain(
        optax.clip_by_global_norm(settings.max_grad_norm),
        optax.adamw(
            learning_rate, settings.beta1, settings.beta2, weight_decay=settings.weight_decay
        ),
    )
    # Checkpoints store Adam's count and moments by name, and not the nesting of optax's state.
    stored = {name: getattr(state, name) for name in ("count", "mu", "nu")}
    opt_state = optax.tree.set(optimiser.init(state.adapter), **stored)
    updates, opt_state = optimiser.update(gradient, opt_state, state.adapter)
    stored = {name: optax.tree.get(opt_state, name) for name in stored}
    adapter = optax.apply_updates(state.adapter, updates)
    return TrainState(adapter, **stored), optax.tree.norm(gradient)
