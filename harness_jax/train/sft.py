"""Supervised fine-tuning on a teacher's revisions."""

import functools
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence

from harness_jax.chat import address
from harness_jax.learner.batches import Target
from harness_jax.runs.progress import progress
from harness_jax.sampler.local import on_devices
from harness_jax.settings import Settings
from harness_jax.train.examples import Example
from harness_jax.train.metrics import summary
from harness_jax.train.trainer import Trainer

Groups = Sequence[Sequence[Target]]


async def train_sft(
    trainer: Trainer, groups: Groups, settings: Settings, until: int, label: str = "SFT"
) -> None:
    """Trains up to update `until`. The step alone decides the batch, so there is no cursor."""

    @functools.lru_cache(maxsize=1)
    def shuffled(epoch: int) -> Groups:
        return random.Random(address(settings.seed, "epoch", epoch)).sample(groups, len(groups))

    with progress(label, total=settings.steps, completed=trainer.step) as bar:
        for step in range(trainer.step, until):
            indices = range(step * settings.contexts, (step + 1) * settings.contexts)
            batch = [shuffled(index // len(groups))[index % len(groups)] for index in indices]
            epoch = {"epoch": indices.stop / len(groups)}
            with trainer.profiled():
                await on_devices(trainer.learn, batch)
                metrics = await on_devices(trainer.update, epoch)
            bar.note(summary(trainer.step, metrics))
            bar.advance()


def make_groups(examples: Iterable[Example], settings: Settings) -> Groups:
    """Replies to one prompt may form a group, so that the prompt is read once for all of them."""
    groups = defaultdict(list)
    for number, example in enumerate(examples):
        key = example.turn.prompt_ids if settings.sft.share_prompts else number
        groups[key].append(Target(example.turn, likelihood=1.0))
    return list(groups.values())


def most_epochs(groups: Groups, settings: Settings) -> float:
    """`sft.epochs` or `steps`, whichever ends first."""
    return min(settings.sft.epochs or math.inf, settings.steps * settings.contexts / len(groups))


def steps_for(epochs: float, groups: Groups, settings: Settings) -> int:
    return max(round(epochs * len(groups) / settings.contexts), 1)
