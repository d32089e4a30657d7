"""Who holds which page of the KV cache, and which pages hold which prefix."""

import hashlib
from collections import Counter, OrderedDict

from harness_jax.sampler.sequence import Sequence

SCRATCH = 0
"""The page, and the slot, that padding rows write to. No sequence ever holds it."""


class Pages:
    """A page that nobody holds keeps its content, and can be found, until it is needed."""

    def __init__(self, count: int, size: int) -> None:
        self.size = size
        self._free = OrderedDict.fromkeys(range(SCRATCH + 1, SCRATCH + 1 + count))  # Oldest first.
        self._holders: Counter[int] = Counter()
        self._by_prefix: dict[bytes, int] = {}
        self._prefix_of: dict[int, bytes] = {}

    def admit(self, sequence: Sequence) -> int | None:
        """Gives a sequence its pages and says how many are filled; None if too few are free.

        The others are offered to later sequences at once, so the caller must fill pages in the
        order of admission.
        """
        prefixes = self.prefixes(sequence)
        shared = []
        for prefix in prefixes:
            if prefix not in self._by_prefix:
                break
            shared.append(self._by_prefix[prefix])
        missing = -(-len(sequence.tokens) // self.size) - len(shared)
        if missing + sum(page in self._free for page in shared) > len(self._free):
            return None
        sequence.pages = [self._hold(page) for page in shared]
        sequence.pages += [self._hold_blank() for _ in range(missing)]
        self._offer(prefixes, sequence.pages)
        return len(shared)

    def extend(self, sequence: Sequence) -> bool:
        """Makes sure that the sequence's last token has a page, if one is free."""
        if len(sequence.tokens) > len(sequence.pages) * self.size:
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
        digest, prefixes = hashlib.sha256(sequence.namespace), []
        for end in range(self.size, len(sequence.tokens), self.size):
            digest.update(repr(sequence.tokens[end - self.size : end]).encode())
            prefixes.append(digest.digest())
        return prefixes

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
