"""SFT's epoch count: the median, over family-disjoint folds, of the best on unseen families.

Examples of one family resemble each other, so a loss on a random part of them would keep falling
long after the proposer has begun to lose on new families.
"""

import random
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness_jax.chat import address
from harness_jax.errors import InputError
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.scalars import write_scalars
from harness_jax.sampler.local import on_devices
from harness_jax.settings import Settings
from harness_jax.train.examples import Example
from harness_jax.train.sft import make_groups, most_epochs, steps_for, train_sft
from harness_jax.train.trainer import Trainer

_EPOCHS_BETWEEN_CHECKS = 0.25

MakeTrainer = Callable[[RunFolder, Settings], Trainer]


def deal_families(examples: Sequence[Example], settings: Settings) -> list[list[str]]:
    """The families that each fold leaves out."""
    families, count = sorted({example.family for example in examples}), settings.sft.folds
    if count and not (2 <= count <= len(families) and all(families)):
        raise InputError(
            f"sft.folds is {count}, and the examples name {len(set(families) - {''})} families. "
            "Use 0 folds, or from 2 up to that many, with a `task` on every line."
        )
    random.Random(address(settings.seed, "folds")).shuffle(families)
    return [families[fold::count] for fold in range(count)]


async def choose_epochs(
    examples: Sequence[Example], make_trainer: MakeTrainer, folder: RunFolder, settings: Settings
) -> float:
    """Each fold is a run of its own under folds/. The choice is made once, and journalled."""
    for record in folder.journal.read("epochs"):
        return record["chosen"]
    most, best = most_epochs(make_groups(examples, settings), settings), []
    folds = deal_families(examples, settings)
    if not len(folder.journal):  # From its first record on, the run refuses another config.
        folder.journal.append_once("folds", left_out=folds)
    for number, left_out in enumerate(folds):
        path = folder.path / "folds" / str(number)
        own = RunFolder.open(path, "fold", {"left_out": left_out}, hosts=folder.hosts)
        best.append(await _best_epoch(examples, left_out, most, make_trainer, own, settings))
    chosen = statistics.median(best)
    folder.journal.append_once("epochs", best=best, chosen=chosen)
    each = ", ".join(f"{epochs:.2f}" for epochs in best)
    print(f"The folds were best after {each} epochs. The median is {chosen:.2f}.", file=sys.stderr)
    return chosen


async def _best_epoch(
    examples: Sequence[Example],
    left_out: Sequence[str],
    epochs: float,
    make_trainer: MakeTrainer,
    folder: RunFolder,
    settings: Settings,
) -> float:
    seen = make_groups((each for each in examples if each.family not in left_out), settings)
    unseen = make_groups((each for each in examples if each.family in left_out), settings)
    settings = replace(
        settings, steps=steps_for(epochs, seen, settings), keep_every=0, keep_steps=(), profile=0
    )
    trainer, stride = (
        make_trainer(folder, settings),
        steps_for(_EPOCHS_BETWEEN_CHECKS, seen, settings),
    )
    losses = {record["step"]: record["loss"] for record in folder.journal.read("validation")}
    for step in (*range(stride, settings.steps, stride), settings.steps):
        if step >= trainer.step and step not in losses:
            await train_sft(trainer, seen, settings, until=step, label=f"Fold {folder.path.name}")
            losses[step] = await on_devices(trainer.learner.loss, trainer.state.adapter, unseen)
            folder.journal.append_once("validation", step=step, loss=losses[step])
            write_scalars(folder, step, {"validation_loss": losses[step]})
    return min(losses, key=losses.__getitem__) * settings.contexts / len(seen)
