"""Who holds which slot of recurrent state, and which slots hold a snapshot of which prefix.

Keys and values can be shared up to any page, but a state only where a copy of it was kept. So each
running sequence has a slot of its own, and a few more hold snapshots, taken at the ends of pages.
"""

from collections import OrderedDict

from harness_jax.sampler.pages import SCRATCH
from harness_jax.sampler.sequence import Piece, Sequence


def slot_count(max_batch: int) -> int:
    """One for each running sequence, and half as many again for snapshots."""
    return max_batch + max(max_batch // 2, 2)


class Slots:
    """Nobody holds a snapshot. Pieces run in the order in which they were planned, and a sequence's
    last piece ends in its own slot, so whoever overwrites a snapshot comes after all its readers.
    """

    def __init__(self, max_batch: int, page_size: int) -> None:
        slots = range(SCRATCH + 1, SCRATCH + 1 + slot_count(max_batch))
        self._page_size = page_size
        self._free, self._blank = list(slots[:max_batch]), list(slots[max_batch:])
        self._snapshots: OrderedDict[bytes, int] = OrderedDict()  # Least recently used first.

    def admit(self, sequence: Sequence, prefixes: list[bytes], filled: int) -> list[Piece]:
        """Gives a sequence a slot, and plans its prefill from the last snapshot that it can use.

        `prefixes` name its whole pages, of which the first `filled` have their keys and values.
        Snapshots are taken where those end, since prompts part ways there, and after the last
        whole page, for the rest of the group.
        """
        sequence.slot = source = self._free.pop()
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

    def release(self, sequence: Sequence) -> None:
        self._free.append(sequence.slot)
        sequence.slot = SCRATCH

    def _snapshot(self, prefix: bytes) -> int:
        """The slot for this prefix. A new prefix takes that of the least recently used."""
        if prefix not in self._snapshots:
            slot = self._blank.pop() if self._blank else self._snapshots.popitem(last=False)[1]
            self._snapshots[prefix] = slot
        self._snapshots.move_to_end(prefix)
        return self._snapshots[prefix]
