"""Batching: turns of any length are padded to the few shapes that the learner compiles."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from flax import struct
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from harness_jax.episode import Turn
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.settings import LearnerSettings, SamplingSettings


@dataclass(frozen=True)
class Target:
    """A turn to train on, with its loss weights. Each weight is a scalar, or one for each token."""

    turn: Turn
    advantage: ArrayLike = 0.0  # A in the clipped objective, Eq. 2.
    likelihood: ArrayLike = 0.0  # The weight of the SFT loss: 1 to imitate the turn.
    mask: ArrayLike = True  # False for a token that is only context, and is not trained on.

    @property
    def counted(self) -> np.ndarray:
        """The mask, with a value for each token: [T]."""
        return np.broadcast_to(np.asarray(self.mask, bool), len(self.turn.token_ids))

    @property
    def weights(self) -> np.ndarray:
        """Each token's advantage and likelihood weight, which are 0 where it is masked: [2, T]."""
        given = self.advantage, self.likelihood
        return np.array([np.where(self.counted, each, 0) for each in given], np.float32)


class Prompt(struct.PyTreeNode):
    """A padded prompt without its last token, which opens each row of the micro-batches."""

    tokens: jax.Array  # [1, P]
    length: jax.Array
    prefix_width: int = struct.field(pytree_node=False, default=0)  # Its keys are padded to this.


class MicroBatch(struct.PyTreeNode):
    """Padded responses to one prompt. Fields are [rows, T] unless a comment says otherwise."""

    inputs: jax.Array  # The prompt's last token, and then the response without its last.
    targets: jax.Array  # The response's token ids, which `inputs` predict.
    mask: jax.Array  # From `Target.mask`, never from ids: the pad id may be a real token.
    advantages: jax.Array
    likelihood: jax.Array
    sampler_logprobs: jax.Array  # NaN for text that was not sampled.
    share: jax.Array  # A scalar that turns a mean over its tokens into its part of the loss.
    copies: jax.Array | float = 1.0  # [rows, 1]: how many equal responses each row stands for.
    old_logprobs: jax.Array | None = None  # None while the adapter is still the one that sampled.
    reference_logprobs: jax.Array | None = None

    def total(self, values: jax.Array) -> jax.Array:
        """The sum of `values` over the tokens that count, in every copy of each response."""
        return (self.copies * values).sum(where=self.mask)


@dataclass(frozen=True)
class PromptBatch:
    """One prompt, and its responses in micro-batches."""

    prompt: Prompt
    micro_batches: list[MicroBatch]


@dataclass(frozen=True)
class Widths:
    """The lengths that prompts and responses are padded to, each of which costs a compilation.

    A CPU computes slowly, and gets many close widths. An accelerator compiles a large model for
    minutes, and gets a few `coarse` ones: the run's token limits, and their halves.
    """

    coarse: bool = False
    max_prompt: int = 0  # 0 is no limit.
    max_response: int = 0

    @classmethod
    def of(cls, sampling: SamplingSettings, mesh: Mesh) -> "Widths":
        """The widths for turns that are sampled so, and learnt on these devices."""
        limits = (_round_up(n, 1024) for n in (sampling.max_prompt_tokens, sampling.max_tokens))
        return cls(mesh.devices.flat[0].platform != "cpu", *limits)

    def prompt(self, length: int, mesh: Mesh) -> tuple[int, int]:
        """The width of a prompt, and that of its keys and values, which the responses read.

        Those of all but very short prompts are as wide as the limit, so that they share programs.
        """
        if not self.coarse:
            return (prompt_width(length, mesh),) * 2
        most, step = self.max_prompt, math.lcm(128, mesh.shape["data"])
        if not most // 8 < length <= most:
            return (_round_up(_power_of_two(length), step),) * 2
        return _round_up(most if length > most // 2 else most // 2, step), _round_up(most, step)

    def micro_batch(self, responses: int, longest: int, mesh: Mesh, budget: int) -> tuple[int, int]:
        """The rows and width of the next micro-batch, with at most `budget` tokens on each shard.

        Each `data` shard has a power of two of rows, and at least one.
        """
        width, shards = bucket(longest), mesh.shape["data"]
        if self.coarse:
            halves = (self.max_response // parts for parts in (8, 4, 2, 1))
            width = next((each for each in halves if each >= longest), _power_of_two(longest))
        rows_per_shard = 2 ** (max(budget // width, 1).bit_length() - 1)
        while not self.coarse and rows_per_shard > 1 and rows_per_shard * shards >= 2 * responses:
            rows_per_shard //= 2
        return rows_per_shard * shards, width


FINE_WIDTHS = Widths()


def make_prompt_batches(
    groups: Sequence[Sequence[Target]],
    mesh: Mesh,
    settings: LearnerSettings,
    hosts: Hosts = ONE_HOST,
    widths: Widths = FINE_WIDTHS,
) -> list[PromptBatch]:
    """This host's part of the groups, batched by prompt.

    A micro-batch's `share` is its count of tokens, divided by its group's if `average=group`.
    Summing the micro-batches' losses and dividing by `loss_denominator` then gives the update's
    loss, however the groups were cut.
    """
    members = [(n, target) for n, group in enumerate(groups) if _tokens(group) for target in group]
    by_prompt = defaultdict(list)
    for number, target in hosts.share(members):
        by_prompt[number, target.turn.prompt_ids].append(target)
    batches = []
    for (number, prompt_ids), targets in by_prompt.items():
        denominator = _tokens(groups[number]) if settings.average == "group" else 1
        micros = _micro_batches(targets, denominator, mesh, settings.micro_batch_tokens, widths)
        batches.append(PromptBatch(_prompt(prompt_ids, mesh, widths), list(micros)))
    return batches


def loss_denominator(groups: Sequence[Sequence[Target]], settings: LearnerSettings) -> int:
    """The summed loss's divisor: the count of non-empty groups, or of tokens if `average=token`."""
    counts = [*map(_tokens, groups)]
    return sum(map(bool, counts) if settings.average == "group" else counts)


def has_gradient(group: Sequence[Target], settings: LearnerSettings) -> bool:
    """Whether a group has a non-zero weight or a KL term. The learner skips the others."""
    signals = (target.weights.any() for target in group)
    return bool(_tokens(group) and (settings.kl_weight or any(signals)))


def bucket(length: int) -> int:
    """A padded length: the next of 16, 24, 32, 48, 64, 96, ..., so at most a third is padding."""
    step = 2 ** max((length - 1).bit_length() - 2, 3)
    return max(16, _round_up(length, step))


def prompt_width(length: int, mesh: Mesh) -> int:
    """A prompt's padded length. It divides into `data` shards, and if long, attention's blocks."""
    width = bucket(length - 1)
    return _round_up(width, math.lcm(math.gcd(width, 128), mesh.shape["data"]))


def _power_of_two(length: int) -> int:
    return max(2 ** (length - 1).bit_length(), 256)


def _prompt(ids: tuple[int, ...], mesh: Mesh, widths: Widths) -> Prompt:
    width, prefix_width = widths.prompt(len(ids), mesh)
    tokens = np.zeros((1, width), np.int32)
    tokens[0, : len(ids) - 1] = ids[:-1]
    along_tokens = NamedSharding(mesh, PartitionSpec(None, "data"))
    length = jax.device_put(np.int32(len(ids) - 1))
    return Prompt(jax.device_put(tokens, along_tokens), length, prefix_width)


def _micro_batches(
    targets: list[Target], denominator: int, mesh: Mesh, budget: int, widths: Widths
) -> Iterator[MicroBatch]:
    """The targets in micro-batches, longest first, so that each is padded to its own bucket."""
    left = sorted(_duplicates(targets), key=lambda duplicates: -len(duplicates[0].turn.token_ids))
    while left:
        rows, width = widths.micro_batch(len(left), len(left[0][0].turn.token_ids), mesh, budget)
        yield _pad(left[:rows], (rows, width), denominator, mesh)
        left = left[rows:]


def _duplicates(targets: list[Target]) -> Iterable[list[Target]]:
    """The targets, with equal ones together so that one row can stand for them."""
    alike = defaultdict(list)
    for target in targets:
        marks = target.weights.tobytes(), target.counted.tobytes()
        alike[target.turn.token_ids, *marks].append(target)
    return alike.values()


def _pad(
    duplicates: list[list[Target]], shape: tuple[int, int], denominator: int, mesh: Mesh
) -> MicroBatch:
    targets, by_row = [each[0] for each in duplicates], NamedSharding(mesh, PartitionSpec("data"))
    copies = np.zeros((shape[0], 1), np.float32)
    copies[: len(duplicates), 0] = [*map(len, duplicates)]

    def fill(rows: Sequence[ArrayLike], dtype: type) -> jax.Array:
        padded: np.ndarray = np.zeros(shape, dtype)
        for index, (target, row) in enumerate(zip(targets, rows, strict=True)):
            padded[index, : len(target.turn.token_ids)] = row
        return jax.device_put(padded, by_row)

    turns, weights = [target.turn for target in targets], [target.weights for target in targets]
    return MicroBatch(
        inputs=fill([(turn.prompt_ids[-1], *turn.token_ids)[:-1] for turn in turns], np.int32),
        targets=fill([turn.token_ids for turn in turns], np.int32),
        mask=fill([target.counted for target in targets], bool),
        advantages=fill([advantages for advantages, _ in weights], np.float32),
        likelihood=fill([likelihood for _, likelihood in weights], np.float32),
        sampler_logprobs=fill([turn.logprobs or np.nan for turn in turns], np.float32),
        share=jax.device_put(np.float32(_tokens(targets) / denominator)),
        copies=jax.device_put(copies, by_row),
    )


def _tokens(targets: Sequence[Target]) -> int:
    return sum(int(target.counted.sum()) for target in targets)


def _round_up(number: int, step: int) -> int:
    return math.ceil(number / step) * step


def merge_turns(targets: Iterable[Target]) -> list[Target]:
    """Joins the targets of an episode's turns into as few as give the same gradient.

    A turn whose prompt begins with all the ids of the turn before is that turn's continuation: what
    lies between their replies is read, and masked. A whole episode is then one response to its
    first prompt, which its group shares. Where a chat template rewrites earlier replies, or a
    reply's text does not encode to the ids that were sampled, a new target begins. A turn that is
    wholly masked is left out, and read only if a later one continues it.
    """
    merged: list[Target] = []
    for target in targets:
        if target.counted.any():
            if merged and _continues(target.turn, merged[-1].turn):
                target = _join(merged.pop(), target)
            merged.append(target)
    return merged


def _continues(later: Turn, earlier: Turn) -> bool:
    ids = earlier.prompt_ids + earlier.token_ids
    return later.prompt_ids[: len(ids)] == ids


def _join(earlier: Target, later: Target) -> Target:
    first, second = earlier.turn, later.turn
    between = second.prompt_ids[len(first.prompt_ids) + len(first.token_ids) :]
    logprobs = None
    if first.logprobs or second.logprobs:
        before, after = (x.logprobs or [math.nan] * len(x.token_ids) for x in (first, second))
        logprobs = (*before, *[math.nan] * len(between), *after)
    turn = Turn(first.prompt_ids, first.token_ids + between + second.token_ids, logprobs)
    advantage, likelihood = np.hstack([earlier.weights, np.zeros((2, len(between))), later.weights])
    mask = np.hstack([earlier.counted, np.zeros(len(between), bool), later.counted])
    return Target(turn, advantage, likelihood, mask)
