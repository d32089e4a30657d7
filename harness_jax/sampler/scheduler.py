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

    def schedule(self) -> list[Piece]:
        """Updates `running`, and returns the pages to prefill, in order."""
        while not all(self._pages.extend(sequence) for sequence in self.running):
            newest = self.running[-1]
            self.remove(newest)
            self.waiting.appendleft(newest)
        unfilled = []
        while self.waiting and len(self.running) < self._max_batch:
            if (filled := self._pages.admit(self.waiting[0])) is None:
                break
            self.running.append(self.waiting.popleft())
            unfilled += self._pieces(self.running[-1], filled)
        return unfilled

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self.running.remove(sequence)
            self._pages.release(sequence)
            if self._slots:
                self._slots.release(sequence)
        else:
            self.waiting.remove(sequence)

    def _pieces(self, sequence: Sequence, filled: int) -> list[Piece]:
        """The last token is left to the decode step, so prefill never needs logits."""
        if self._slots:
            return self._slots.admit(sequence, self._pages.prefixes(sequence), filled)
        size = self._pages.size
        return [Piece(sequence, at) for at in range(filled * size, len(sequence.tokens) - 1, size)]
