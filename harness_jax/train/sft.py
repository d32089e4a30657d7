"""Supervised fine-tuning on a teacher's revisions."""

import functools
import random
from collections import defaultdict
from collections.abc import Sequence

from harness_jax.chat import address
from harness_jax.episode import Turn
from harness_jax.learner.batches import Target
from harness_jax.runs.progress import progress
from harness_jax.sampler.local import on_devices
from harness_jax.settings import Settings
from harness_jax.train.metrics import summary
from harness_jax.train.trainer import Trainer


async def train_sft(trainer: Trainer, turns: Sequence[Turn], settings: Settings) -> None:
    """Replies to one prompt form a group, so that the prompt is read once for all of them.

    The step alone decides the batch, so a resume needs no cursor.
    """
    by_prompt = defaultdict(list)
    for turn in turns:
        by_prompt[turn.prompt_ids].append(Target(turn, likelihood=1.0))
    groups = list(by_prompt.values())

    @functools.lru_cache(maxsize=1)
    def shuffled(epoch: int) -> list[list[Target]]:
        return random.Random(address(settings.seed, "epoch", epoch)).sample(groups, len(groups))

    with progress("SFT", total=settings.steps, completed=trainer.step) as bar:
        for step in range(trainer.step, settings.steps):
            indices = range(step * settings.contexts, (step + 1) * settings.contexts)
            batch = [shuffled(index // len(groups))[index % len(groups)] for index in indices]
            metrics = await on_devices(trainer.update, batch, {"epoch": indices.stop / len(groups)})
            bar.note(summary(trainer.step, metrics))
            bar.advance()
