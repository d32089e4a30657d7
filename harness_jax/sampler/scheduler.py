"""Decides which sequences run in the next step. Host bookkeeping only."""

from collections import deque

from harness_jax.sampler.pages import Pages
from harness_jax.sampler.sequence import Piece, Sequence
from harness_jax.sampler.slots import Slots


class Scheduler:
    """First come, first served. When pages run out, the newest sequence gives way.

    It keeps its tokens, and its cache is rebuilt when its turn comes again.
    """

    def __init__(self, pages: Pages, max_batch: int, slots: Slots | None = None) -> None:
        self._pages, self._max_batch, self._slots = pages, max_batch, slots
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []

    def schedule(self) -> tuple[list[Piece], list[tuple[int, int]]]:
        """Updates `running`. Returns the pages to prefill, in order, and then those to copy."""
        while not all(self._pages.extend(sequence) for sequence in self.running):
            newest = self.running[-1]
            self.remove(newest)
            self.waiting.appendleft(newest)
        unfilled, copies = [], []
        while self.waiting and len(self.running) < self._max_batch:
            if (filled := self._pages.admit(self.waiting[0])) is None:
                break
            sequence = self.waiting.popleft()
            if twin := self._twin(sequence, filled):
                copies.append((twin.pages[filled], sequence.pages[filled]))
            else:
                unfilled += self._pieces(sequence, filled)
            self.running.append(sequence)
        return unfilled, copies

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self.running.remove(sequence)
            self._pages.release(sequence)
            if self._slots:
                self._slots.release(sequence)
        else:
            self.waiting.remove(sequence)

    def _twin(self, sequence: Sequence, filled: int) -> Sequence | None:
        """One that has read the same tokens, if only part of a page is left to fill.

        That page cannot be shared, since each goes on writing to it. A recurrent state would
        still have to pass over it.
        """
        cached = len(sequence.tokens) - 1
        if self._slots or not 0 < cached - filled * self._pages.size < self._pages.size:
            return None
        alike = (each for each in self.running if each.namespace == sequence.namespace)
        longer = (each for each in alike if len(each.tokens) > cached)
        return next((x for x in longer if x.tokens[:cached] == sequence.tokens[:cached]), None)

    def _pieces(self, sequence: Sequence, filled: int) -> list[Piece]:
        """The last token is left to the decode step, so prefill never needs logits."""
        if self._slots:
            return self._slots.admit(sequence, self._pages.prefixes(sequence), filled)
        size = self._pages.size
        return [Piece(sequence, at) for at in range(filled * size, len(sequence.tokens) - 1, size)]
