"""Decides which sequences run in each step, and which pages and slots they hold.

A page holds the keys and values of some tokens. Each running sequence has a slot, which holds its
list of pages and, in a model with delta layers, its recurrent state. Pages can be shared up to any
point, but a state only where a copy of it was kept. So a few more slots hold snapshots of states
from the ends of pages.
"""

import hashlib
import math
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from harness_jax.chat import Sampling
from harness_jax.errors import BadRequestError


@dataclass(frozen=True)
class GenerationRequest:
    """A prompt, and how to continue it."""

    prompt_ids: tuple[int, ...]
    sampling: Sampling
    adapter: str | None = None  # None is the base model.
    opens_thought: bool = False  # The prompt ends inside `<think>`.
    forced: tuple[int, ...] = ()  # Taken in place of draws, to learn their log-probabilities.

    def check(self, vocab_size: int, max_length: int) -> None:
        """Raises `BadRequestError` if the model cannot serve it."""
        prompt, sampling = self.prompt_ids, self.sampling
        if not 0 < len(prompt) < max_length:
            raise BadRequestError(
                f"The prompt has {len(prompt)} tokens, and must have 1 to {max_length - 1}: the "
                "model's context or sampler.cache_tokens, whichever is less."
            )
        if not 0 <= min(prompt) <= max(prompt) < vocab_size:
            raise BadRequestError(f"This model's token ids are from 0 to {vocab_size - 1}.")
        if not (sampling.max_tokens >= 1 and sampling.temperature >= 0):
            raise BadRequestError("Use max_tokens >= 1 and temperature >= 0.")
        if not (sampling.top_k >= 0 and 0 < sampling.top_p <= 1):
            raise BadRequestError("Use top_k >= 0 and 0 < top_p <= 1.")


@dataclass(eq=False)
class Sequence:
    """A request in progress: its tokens so far, and the cache that it holds."""

    request: GenerationRequest
    tokens: list[int]  # The prompt, then what was drawn. The cache holds all but the last.
    limit: int  # The most tokens that it may reach.
    namespace: bytes  # Sequences share pages only within one version of one adapter.
    logprobs: list[float] = field(default_factory=list)
    pages: list[int] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)  # What `Pages.prefixes` has found so far.
    slot: int = 0  # While it runs.
    in_thought: bool = False  # It was seen to be thinking, so no stop string counts yet.
    finish_reason: Literal["stop", "length"] | None = None

    @property
    def drawn(self) -> list[int]:
        """The sampled ids, without the prompt."""
        return self.tokens[len(self.request.prompt_ids) :]


class Piece(NamedTuple):
    """A page of a sequence to prefill, and the slots that its recurrent state goes between."""

    sequence: Sequence
    position: int
    source: int = 0
    target: int = 0


class Continuation(NamedTuple):
    """Equal sequences, which share their rows of a decoding step, and a draft of what follows.

    The first row holds their last token, and each drafted token has a further one.
    """

    sequences: list[Sequence]
    draft: tuple[int, ...] = ()


class Admissions(NamedTuple):
    """The sequences that begin to run, the pages to prefill, in order, and then those to copy."""

    sequences: list[Sequence]
    unfilled: list[Piece]
    copies: list[tuple[int, int]]


SCRATCH = 0
"""The page, and the slot, that padding rows write to. No sequence ever holds it."""


class Pages:
    """The page allocator and prefix cache. A free page can be found again until it is reused."""

    def __init__(self, count: int, size: int) -> None:
        self.size = size
        self._free = OrderedDict.fromkeys(range(SCRATCH + 1, SCRATCH + 1 + count))  # Oldest first.
        self._holders: Counter[int] = Counter()
        self._by_prefix: dict[bytes, int] = {}
        self._prefix_of: dict[int, bytes] = {}

    def admit(self, sequence: Sequence) -> int | None:
        """Gives a sequence its pages. Returns how many are filled, or None if too few are free.

        The others are offered to later sequences at once, so the caller must fill pages in the
        order of admission.
        """
        prefixes = self.prefixes(sequence)
        shared = []
        for prefix in prefixes:
            if prefix not in self._by_prefix:
                break
            shared.append(self._by_prefix[prefix])
        missing = math.ceil(len(sequence.tokens) / self.size) - len(shared)
        if missing + sum(page in self._free for page in shared) > len(self._free):
            return None
        sequence.pages = [self._hold(page) for page in shared]
        sequence.pages += [self._hold_blank() for _ in range(missing)]
        self._offer(prefixes, sequence.pages)
        return len(shared)

    def extend(self, sequence: Sequence, further: int = 0) -> bool:
        """Finds pages for the last token and for `further` ones, if enough are free."""
        while len(sequence.tokens) + further > len(sequence.pages) * self.size:
            if not self._free:
                return False
            sequence.pages.append(self._hold_blank())
        return True

    def release(self, sequence: Sequence) -> None:
        self._offer(self.prefixes(sequence), sequence.pages)  # For a conversation's next turn.
        for page in reversed(sequence.pages):  # Endings are the first to be overwritten.
            self._holders[page] -= 1
            if not self._holders[page]:
                self._free[page] = None
        sequence.pages = []

    def prefixes(self, sequence: Sequence) -> list[bytes]:
        """For each page that the cached tokens fill, a digest of everything up to its end."""
        digests = sequence.digests
        for end in range((len(digests) + 1) * self.size, len(sequence.tokens), self.size):
            page = repr(sequence.tokens[end - self.size : end]).encode()
            before = digests[-1] if digests else sequence.namespace
            digests.append(hashlib.sha256(before + page).digest())
        return digests

    def identity(self, sequence: Sequence) -> tuple[bytes, tuple[int, ...]]:
        """A short key that only sequences with the same namespace and tokens have in common."""
        digests = self.prefixes(sequence)
        rest = sequence.tokens[len(digests) * self.size :]
        return digests[-1] if digests else sequence.namespace, tuple(rest)

    def _offer(self, prefixes: list[bytes], pages: list[int]) -> None:
        for prefix, page in zip(prefixes, pages, strict=False):
            if prefix not in self._by_prefix:
                self._by_prefix[prefix], self._prefix_of[page] = page, prefix

    def _hold(self, page: int) -> int:
        self._free.pop(page, None)
        self._holders[page] += 1
        return page

    def _hold_blank(self) -> int:
        page = next(iter(self._free))
        if page in self._prefix_of:
            del self._by_prefix[self._prefix_of.pop(page)]
        return self._hold(page)


def slot_count(max_batch: int) -> int:
    """How many slots there are: one for each running sequence, and half as many for snapshots."""
    return max_batch + max(max_batch // 2, 2)


class Snapshots:
    """The cache of snapshots of recurrent state, in the slots after those of running sequences.

    No sequence holds a snapshot. Pieces run in the order in which they were planned, and a
    sequence's last piece ends in its own slot, so a snapshot is overwritten only after its readers.
    """

    def __init__(self, max_batch: int, page_size: int) -> None:
        slots = range(SCRATCH + 1, SCRATCH + 1 + slot_count(max_batch))
        self._page_size = page_size
        self._blank = list(slots[max_batch:])
        self._snapshots: OrderedDict[bytes, int] = OrderedDict()  # Least recently used first.

    def plan(self, sequence: Sequence, prefixes: list[bytes], filled: int) -> list[Piece]:
        """Plans a sequence's prefill from the last snapshot that it can use.

        `prefixes` name its whole pages, of which the first `filled` have their keys and values.
        Snapshots are taken where those end, since prompts part ways there, and after the last
        whole page, for the rest of the group.
        """
        source = sequence.slot
        done = next((n for n in range(filled, 0, -1) if prefixes[n - 1] in self._snapshots), 0)
        if done:
            source = self._snapshot(prefixes[done - 1])
        pieces = []
        for page in range(done, len(prefixes) + 1):  # The last may have no token but still copies.
            kept = page + 1 in (filled, len(prefixes))
            target = self._snapshot(prefixes[page]) if kept else sequence.slot
            pieces.append(Piece(sequence, page * self._page_size, source, target))
            source = target
        return pieces

    def _snapshot(self, prefix: bytes) -> int:
        """The slot for this prefix. A new prefix takes that of the least recently used."""
        if prefix not in self._snapshots:
            slot = self._blank.pop() if self._blank else self._snapshots.popitem(last=False)[1]
            self._snapshots[prefix] = slot
        self._snapshots.move_to_end(prefix)
        return self._snapshots[prefix]


class Scheduler:
    """Runs sequences in their order of arrival. When pages run out, the newest is preempted.

    It keeps its tokens, and its cache is rebuilt when its turn comes again.
    """

    def __init__(self, pages: Pages, max_batch: int, snapshots: Snapshots | None = None) -> None:
        self._pages, self._snapshots = pages, snapshots
        self._free_slots = list(range(SCRATCH + 1, SCRATCH + 1 + max_batch))
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []

    def schedule(self) -> Admissions:
        """Updates `running`, and returns what the newcomers need before they can decode."""
        while not self.reserve(self.running, 0):
            newest = self.running[-1]
            self.remove(newest)
            self.waiting.appendleft(newest)
        admitted = Admissions([], [], [])
        while self.waiting and self._free_slots:
            if (filled := self._pages.admit(self.waiting[0])) is None:
                break
            sequence = self.waiting.popleft()
            sequence.slot = self._free_slots.pop()
            if twin := self._twin(sequence, filled):
                admitted.copies.append((twin.pages[filled], sequence.pages[filled]))
            else:
                admitted.unfilled.extend(self._pieces(sequence, filled))
            admitted.sequences.append(sequence)
            self.running.append(sequence)
        return admitted

    def reserve(self, sequences: list[Sequence], further: int) -> bool:
        """Whether each has, or was now given, pages for its last token and for `further` ones."""
        return all(self._pages.extend(sequence, further) for sequence in sequences)

    def remove(self, sequence: Sequence) -> None:
        if sequence.slot == SCRATCH:
            self.waiting.remove(sequence)
        else:
            self.running.remove(sequence)
            self._pages.release(sequence)
            self._free_slots.append(sequence.slot)
            sequence.slot = SCRATCH

    def _twin(self, sequence: Sequence, filled: int) -> Sequence | None:
        """A running sequence with the same tokens, whose partly filled page can be copied.

        That page cannot be shared, since each goes on writing to it. A recurrent state would
        still have to pass over it.
        """
        cached = len(sequence.tokens) - 1
        if self._snapshots or not 0 < cached - filled * self._pages.size < self._pages.size:
            return None
        alike = (each for each in self.running if each.namespace == sequence.namespace)
        longer = (each for each in alike if len(each.tokens) > cached)
        return next((x for x in longer if x.tokens[:cached] == sequence.tokens[:cached]), None)

    def _pieces(self, sequence: Sequence, filled: int) -> list[Piece]:
        """The pages to prefill. The last token is left to decoding, so prefill needs no logits."""
        if self._snapshots:
            return self._snapshots.plan(sequence, self._pages.prefixes(sequence), filled)
        size = self._pages.size
        return [Piece(sequence, at) for at in range(filled * size, len(sequence.tokens) - 1, size)]
