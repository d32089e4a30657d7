"""The RL loop, which GRPO, the other credit methods and ROFT share. Read `update` first."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from harness_jax.advantages import Array, Numbers, group_advantages
from harness_jax.learner.batches import Target, merge_turns
from harness_jax.runs.progress import live_progress
from harness_jax.sampler.local import on_devices
from harness_jax.train.heldout import PeriodicEvaluator
from harness_jax.train.rollouts import RolloutSource
from harness_jax.train.targets import Algorithm
from harness_jax.train.trainer import Metrics, Trainer, summary


@dataclass(frozen=True)
class Policy:
    """A model that RL trains. Joint training has two: the proposer and the solver."""

    trainer: Trainer
    rollouts: RolloutSource[Any]
    algorithm: Algorithm[Any] | None = None  # None is plain GRPO, which `update` spells out.
    label: str = ""  # The prefix of its progress lines.
    advantages: Callable[[Numbers], Array] | None = None  # The user's, or `group_advantages`.


async def update(policy: Policy) -> Metrics:
    """Takes one RL update on `contexts` groups of rollouts, and returns its metrics."""
    trainer, rollouts, algorithm = policy.trainer, policy.rollouts, policy.algorithm

    async def make_targets(index: int) -> list[Target]:
        # 1. Sample and reward G episodes on one problem. A resume may read them from the journal.
        group = await rollouts.collect(index)
        if algorithm:  # ROFT and the other credit methods have their own steps 2 and 3.
            return await algorithm.targets(group)

        # 2. Compare the rewards: A_i = (R_i - mean R) / std R. A missing reward is left out.
        episodes = [each for each in group.episodes if each.reward is not None and each.turns]
        rewards = [each.reward or 0.0 for each in episodes]
        advantages = (policy.advantages or group_advantages)(rewards)

        # 3. Give every sampled token of an episode that episode's advantage.
        targets = []
        for episode, advantage in zip(episodes, advantages, strict=True):
            targets += merge_turns(Target(turn, advantage) for turn in episode.turns)
        return targets

    await rollouts.begin_update(trainer.step)
    with trainer.profiled():
        # 4. Run steps 1 to 3 for all groups at once, and add up their gradients as they finish.
        batch = [asyncio.create_task(make_targets(n)) for n in rollouts.indices(trainer.step)]
        prefetch = rollouts.prefetch(trainer.step + 1)
        await asyncio.gather(*batch, _accumulate(trainer, batch), prefetch)

        # 5. Take the optimiser's step, log it, and save a checkpoint.
        metrics = rollouts.end_update() | (algorithm.end_update() if algorithm else {})
        metrics = await on_devices(trainer.take_step, metrics, rollouts.checkpoint_state())

    # 6. Sample the next update's rollouts from the new weights.
    await trainer.sync_weights()
    return metrics


async def _accumulate(trainer: Trainer, batch: Sequence[Awaitable[list[Target]]]) -> None:
    """Adds the groups' gradients in the batch's order, so that rounding is reproducible.

    It takes as many groups at a time as there are hosts.
    """
    count = trainer.folder.hosts.count
    for start in range(0, len(batch), count):
        groups = [await targets for targets in batch[start : start + count]]
        await on_devices(trainer.accumulate, groups)


async def train(policies: Sequence[Policy], evaluators: Sequence[PeriodicEvaluator]) -> str:
    """Updates the policies in turn, up to `steps`. Returns why it stopped early, if it did."""
    settings, journal = policies[0].trainer.settings, policies[0].trainer.folder.journal
    step = min(policy.trainer.step for policy in policies)
    for policy in policies:
        await policy.trainer.sync_weights()
    async with live_progress(settings.method.upper(), total=settings.steps, completed=step) as bar:
        while True:
            reasons = (p.algorithm.stop_reason(p.trainer.history) for p in policies if p.algorithm)
            stop_reason = " ".join(reasons).strip()
            last = step >= settings.steps or bool(stop_reason)
            for evaluator in evaluators:
                await evaluator.after(step, last, bar)
            if last:
                break
            for policy in policies:
                if policy.trainer.step == step:  # A run may have died between two policies' turns.
                    bar.note(policy.label + summary(step + 1, await update(policy)))
            step += 1
            bar.advance()
    if step >= settings.steps:
        return ""
    journal.append_once("stop", step=step, reason=stop_reason)
    return stop_reason
