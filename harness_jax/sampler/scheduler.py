"""Decides which sequences run in the next step. Host bookkeeping only."""

from collections import deque

from harness_jax.sampler.pages import Pages
from harness_jax.sampler.sequence import Sequence


class Scheduler:
    """First come, first served. When pages run out, the newest sequence gives way.

    It keeps its tokens, and its cache is rebuilt when its turn comes again.
    """

    def __init__(self, pages: Pages, max_batch: int) -> None:
        self._pages, self._max_batch = pages, max_batch
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []

    def schedule(self) -> list[tuple[Sequence, int]]:
        """Updates `running`, and returns the (sequence, position) of each page to prefill."""
        while not all(self._pages.extend(sequence) for sequence in self.running):
            newest = self.running[-1]
            self.remove(newest)
            self.waiting.appendleft(newest)
        unfilled = []
        while self.waiting and len(self.running) < self._max_batch:
            sequence, size = self.waiting[0], self._pages.size
            if (filled := self._pages.admit(sequence)) is None:
                break
            self.running.append(self.waiting.popleft())
            # The last token is left to the decode step, so prefill never needs logits.
            unfilled += [
                (sequence, at) for at in range(filled * size, len(sequence.tokens) - 1, size)
            ]
        return unfilled

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self.running.remove(sequence)
            self._pages.release(sequence)
        else:
            self.waiting.remove(sequence)
