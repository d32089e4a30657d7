"""The bookkeeping alone, against a make-believe cache whose slots remember who wrote them."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_jax.chat import Sampling
from harness_jax.sampler.scheduler import (
    SCRATCH,
    GenerationRequest,
    Pages,
    Scheduler,
    Sequence,
    Snapshots,
    slot_count,
)

COUNT, SIZE, MAX_BATCH = 8, 2, 3
BITS = st.lists(st.integers(0, 1), min_size=1, max_size=8)  # Two tokens, so prefixes often meet.
ADD = st.tuples(st.just("add"), BITS, BITS, st.sampled_from([b"base", b"tuned"]))
ACTIONS = ADD | st.tuples(st.just("step")) | st.tuples(st.just("cancel"), st.integers(0, 9))


def new_sequence(prompt, limit=COUNT * SIZE, namespace=b""):
    return Sequence(GenerationRequest(tuple(prompt), Sampling()), list(prompt), limit, namespace)


def test_only_equal_sequences_of_one_namespace_have_one_identity():
    texts = [ids for length in range(1, 7) for ids in itertools.product((0, 1), repeat=length)]
    pairs = [(ids, namespace) for ids in texts for namespace in (b"base", b"tuned")]
    pages = Pages(COUNT, SIZE)
    first, second = (
        [pages.identity(new_sequence(ids, namespace=namespace)) for ids, namespace in pairs]
        for _ in range(2)
    )
    assert first == second and len(set(first)) == len(pairs)


class Simulation:
    def __init__(self, recurrent):
        self.pages = Pages(COUNT, SIZE)
        self.snapshots = Snapshots(MAX_BATCH, SIZE) if recurrent else None
        self.scheduler = Scheduler(self.pages, MAX_BATCH, self.snapshots)
        self.cache, self.states, self.replies = {}, {}, {}

    def add(self, prompt, reply, namespace):
        sequence = new_sequence(prompt, len(prompt) + len(reply), namespace)
        self.replies[sequence] = list(reply)
        self.scheduler.waiting.append(sequence)

    def cancel(self, index):
        if self.replies:
            self._end(list(self.replies)[index % len(self.replies)])

    def step(self):
        _, unfilled, copies = self.scheduler.schedule()
        for sequence, start, source, target in unfilled:
            self._recur(
                sequence, start, min(start + SIZE, len(sequence.tokens) - 1), source, target
            )
            for position in range(start, start + SIZE):
                self._write(sequence, position)
            self._read(sequence, start)
        for source, target in copies:
            self.cache |= {(target, at): self.cache.get((source, at)) for at in range(SIZE)}
        running = list(self.scheduler.running)
        assert bool(self.replies) <= len(running) <= MAX_BATCH
        for sequence in running:
            last = len(sequence.tokens) - 1
            self._write(sequence, last)
            self._recur(sequence, last, last + 1, sequence.slot, sequence.slot)
        for sequence in running:
            self._read(sequence, len(sequence.tokens))
            self.scheduler.reserve([sequence], len(self.replies[sequence]) // 2)  # For a draft.
            sequence.tokens.append(self.replies[sequence].pop())
            if not self.replies[sequence]:
                self._end(sequence)

    def _end(self, sequence):
        self.scheduler.remove(sequence)
        del self.replies[sequence]

    def _recur(self, sequence, start, end, source, target):
        if self.snapshots:
            assert SCRATCH < target <= slot_count(MAX_BATCH)
            assert not start or self.states[source] == (sequence.namespace, sequence.tokens[:start])
            self.states[target] = sequence.namespace, sequence.tokens[:end]

    def _write(self, sequence, position):
        page = sequence.pages[position // SIZE]
        assert SCRATCH < page <= COUNT
        self.cache[page, position % SIZE] = sequence.namespace, sequence.tokens[: position + 1]

    def _read(self, sequence, end):
        for position in range(end):
            slot = self.cache[sequence.pages[position // SIZE], position % SIZE]
            assert slot == (sequence.namespace, sequence.tokens[: position + 1])


@pytest.mark.slow
@pytest.mark.parametrize("recurrent", [False, True])
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(ACTIONS, min_size=20, max_size=50))
def test_every_sequence_reads_its_own_past_and_no_page_leaks(recurrent, actions):
    simulation = Simulation(recurrent)
    for name, *arguments in actions:
        getattr(simulation, name)(*arguments)
    while simulation.replies:
        simulation.step()
    assert simulation.pages.admit(new_sequence([2] * COUNT * SIZE)) == 0


def test_the_ending_of_the_oldest_prefix_is_overwritten_first():
    pages = Pages(6, 2)
    for token, length in (1, 5), (2, 5), (3, 3):
        sequence = new_sequence([token] * length)
        pages.admit(sequence)
        pages.release(sequence)
    assert pages.admit(new_sequence([2] * 5)) == 2
    assert pages.admit(new_sequence([1] * 5)) == 0
