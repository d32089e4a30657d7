"""Supervised fine-tuning on a teacher's revisions: its examples, its loop and its epoch count."""

import functools
import logging
import math
import random
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness_jax.chat import Message, split_reasoning, stable_hash
from harness_jax.episode import Turn
from harness_jax.errors import BadRequestError, InputError
from harness_jax.learner.batches import Target
from harness_jax.models.tokenizer import Tokenizer
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.progress import live_progress
from harness_jax.runs.tensorboard import write_scalars
from harness_jax.sampler.local import on_devices
from harness_jax.settings import Settings, named_entries
from harness_jax.tasks.load import task_identity
from harness_jax.train.collect import read_rows
from harness_jax.train.heldout import Validator
from harness_jax.train.trainer import Trainer, summary

logger = logging.getLogger(__name__)

Groups = Sequence[Sequence[Target]]
MakeTrainer = Callable[[RunFolder, Settings], Trainer]

_EPOCHS_BETWEEN_CHECKS = 0.25
_FORM = '{"messages": [{"role": "user", "content": ...}, {"role": "assistant", "content": ...}]}'


@dataclass(frozen=True)
class SftExample:
    """A prompt with the reply to learn."""

    turn: Turn
    family: str  # Its `task` without options, or empty.


def read_examples(tokenizer: Tokenizer, limit: int, settings: Settings) -> list[SftExample]:
    """The `examples`, of a .jsonl or a workdir of `collect`. `limit` is the model's, in tokens."""
    name, examples, skipped = settings.examples, [], 0
    for where, row in read_rows(name, _FORM):
        try:
            messages, thinking = _messages(row), settings.proposer_sampling.thinking
            turn = teacher_turn(messages, tokenizer, thinking, str(row.get("reasoning") or ""))
        except (ValueError, BadRequestError) as error:
            raise InputError(f"{where}: {error}.\nEach line is {_FORM}.") from None
        length = len(turn.prompt_ids) + len(turn.token_ids)
        if 0 < settings.sft.max_tokens < length:
            skipped += 1
        elif length > limit:
            raise InputError(
                f"{where}: {length} tokens do not fit the model's {limit}. Shorten the example, "
                "or set sft.max_tokens to skip such ones."
            )
        else:
            examples.append(SftExample(turn, family_of(str(row.get("task") or ""))))
    examples = _without_validation_tasks(examples, settings)
    if skipped:
        logger.warning("Skipped %d examples longer than sft.max_tokens.", skipped)
    if not examples:
        fix = "Raise sft.max_tokens" if skipped else f"Each line is {_FORM}"
        raise InputError(f"{name} has no examples to learn. {fix}.")
    return examples


def _without_validation_tasks(examples: list[SftExample], settings: Settings) -> list[SftExample]:
    name, entries = settings.examples, named_entries(settings.validation.tasks)
    if not (validating := {task_identity(family_of(task)) for task, _ in entries}):
        return examples
    families = {example.family for example in examples if example.family}
    withheld = {family for family in families if task_identity(family) in validating}
    kept = [example for example in examples if example.family not in withheld]
    if withheld and not kept:
        raise InputError(f"Every example in {name} is of validation.tasks. Name other tasks.")
    if withheld:
        logger.warning("Left out %d examples of validation.tasks.", len(examples) - len(kept))
    return kept


def family_of(task: str) -> str:
    """A task's name without its options, or the number of its entry."""
    return re.sub(r"\?.*|#\d+$", "", task)


def teacher_turn(
    messages: list[Message], tokenizer: Tokenizer, thinking: bool, reasoning: str = ""
) -> Turn:
    """A conversation's last reply as ids, after the very prompt that sampling would use.

    Rendering the finished conversation would give another, since templates rewrite thinking.
    """
    if tokenizer.end_of_turn is None:
        raise InputError("The proposer's tokenizer names no eos_token, so a reply could not end.")
    prompt, reply = tokenizer.render(messages[:-1], thinking=thinking), messages[-1]["content"]
    opened = prompt.rstrip().endswith("<think>")
    thought, answer = split_reasoning(reply)
    as_written = answer != reply and reply.startswith("<think>")
    if thinking and (reasoning or opened or answer != reply) and not as_written:
        reply = f"<think>\n{thought or reasoning.strip()}\n</think>\n\n{answer}"
    if opened:
        reply = reply.removeprefix("<think>").removeprefix("\n")
    return Turn(tokenizer.encode(prompt), (*tokenizer.encode(reply), tokenizer.end_of_turn))


def _messages(row: Any) -> list[Message]:
    match row:
        case {"messages": [_, *_, {"role": "assistant"}] as messages}:
            for message in messages:
                match message:
                    case {"role": "system" | "user" | "assistant" | "tool", "content": str()}:
                        continue
                raise ValueError("a message lacks its text, or the role system, user or assistant")
            return list(messages)
    raise ValueError("it has no `messages` that end in the assistant's reply")


async def train(
    trainer: Trainer,
    groups: Groups,
    until: int,
    label: str = "SFT",
    validator: Validator | None = None,
) -> None:
    """Trains up to update `until`. The step alone decides the batch, so there is no cursor."""
    settings = trainer.settings

    @functools.lru_cache(maxsize=1)
    def shuffled(epoch: int) -> Groups:
        return random.Random(stable_hash(settings.seed, "epoch", epoch)).sample(groups, len(groups))

    async with live_progress(label, total=settings.steps, completed=trainer.step) as bar:
        for step in range(trainer.step, until):
            if validator:
                await validator.after(step, False, bar)
            indices = range(step * settings.contexts, (step + 1) * settings.contexts)
            batch = [shuffled(index // len(groups))[index % len(groups)] for index in indices]
            epoch = {"epoch": indices.stop / len(groups)}
            with trainer.profiled():
                await on_devices(trainer.accumulate, batch)
                metrics = await on_devices(trainer.take_step, epoch)
            bar.note(summary(trainer.step, metrics))
            bar.advance()
        if validator:
            await validator.after(trainer.step, True, bar)


def make_groups(examples: Iterable[SftExample], settings: Settings) -> Groups:
    """The examples as targets. With `sft.share_prompts`, replies to one prompt form one group."""
    groups = defaultdict(list)
    for number, example in enumerate(examples):
        key = example.turn.prompt_ids if settings.sft.share_prompts else number
        groups[key].append(Target(example.turn, likelihood=1.0))
    return list(groups.values())


def most_epochs(groups: Groups, settings: Settings) -> float:
    """The number of epochs until `sft.epochs` or `steps` is reached, whichever comes first."""
    return min(settings.sft.epochs or math.inf, settings.steps * settings.contexts / len(groups))


def steps_for(epochs: float, groups: Groups, settings: Settings) -> int:
    """The number of updates in that many epochs, and at least 1."""
    return max(round(epochs * len(groups) / settings.contexts), 1)


def split_families(examples: Sequence[SftExample], settings: Settings) -> list[list[str]]:
    """The families that each fold leaves out."""
    families, count = sorted({example.family for example in examples}), settings.sft.folds
    if count and not (2 <= count <= len(families) and all(families)):
        raise InputError(
            f"sft.folds is {count}, and the examples name {len(set(families) - {''})} families. "
            "Use 0 folds, or from 2 up to that many, with a `task` on every line."
        )
    random.Random(stable_hash(settings.seed, "folds")).shuffle(families)
    return [families[fold::count] for fold in range(count)]


async def choose_epochs(
    examples: Sequence[SftExample], make_trainer: MakeTrainer, folder: RunFolder, settings: Settings
) -> float:
    """The epoch count: the median, over folds, of the one with the least loss on unseen families.

    Examples of one family resemble each other, so the loss on a random split would keep falling
    long after the proposer has begun to get worse on new families. Each fold is a run of its own
    under folds/. The choice is made once, and journalled.
    """
    for record in folder.journal.read("epochs"):
        return record["chosen"]
    most, best = most_epochs(make_groups(examples, settings), settings), []
    folds = split_families(examples, settings)
    if not len(folder.journal):  # From its first record on, the run refuses another config.
        folder.journal.append_once("folds", left_out=folds)
    for number, left_out in enumerate(folds):
        path = folder.path / "folds" / str(number)
        own = RunFolder.open(path, "fold", {"left_out": left_out}, hosts=folder.hosts)
        with own.in_use():
            best.append(await _best_epoch(examples, left_out, most, make_trainer, own, settings))
    chosen = statistics.median(best)
    folder.journal.append_once("epochs", best=best, chosen=chosen)
    each = ", ".join(f"{epochs:.2f}" for epochs in best)
    logger.info("The folds were best after %s epochs. The median is %.2f.", each, chosen)
    return chosen


async def _best_epoch(
    examples: Sequence[SftExample],
    left_out: Sequence[str],
    epochs: float,
    make_trainer: MakeTrainer,
    folder: RunFolder,
    settings: Settings,
) -> float:
    """Trains one fold, and returns the epoch at which its loss on `left_out` was least."""
    seen = make_groups((each for each in examples if each.family not in left_out), settings)
    unseen = make_groups((each for each in examples if each.family in left_out), settings)
    settings = replace(
        settings, steps=steps_for(epochs, seen, settings), keep_every=0, keep_steps=(), profile=0
    )
    trainer = make_trainer(folder, settings)
    stride = steps_for(_EPOCHS_BETWEEN_CHECKS, seen, settings)
    losses = {record["step"]: record["loss"] for record in folder.journal.read("validation")}
    for step in (*range(stride, settings.steps, stride), settings.steps):
        if step >= trainer.step and step not in losses:
            await train(trainer, seen, until=step, label=f"Fold {folder.path.name}")
            losses[step] = await on_devices(trainer.learner.mean_nll, trainer.state.adapter, unseen)
            folder.journal.append_once("validation", step=step, loss=losses[step])
            write_scalars(folder, step, {"validation_loss": losses[step]})
    return min(losses, key=losses.__getitem__) * settings.contexts / len(seen)
