"""The sampling engine: continuous batching, with exact speculation from text that it has seen.

A token's noise depends only on its request's key and its position. So a step may guess how a
sequence goes on, draw after each guessed token as usual, and keep the draws up to the first that
differs from its guess. They are the very tokens that one step for each would have drawn.
"""

import functools
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from jax.sharding import Mesh

from harness_jax.chat import THINKING_TAGS, find_stop, split_reasoning
from harness_jax.models.decoder import Adapter, Params
from harness_jax.models.paged_attention import Method, choose_method
from harness_jax.sampler.runner import Draws, ModelRunner, SamplerShapes
from harness_jax.sampler.scheduler import (
    SCRATCH,
    Continuation,
    GenerationRequest,
    Pages,
    Scheduler,
    Sequence,
    Snapshots,
)
from harness_jax.settings import SamplerSettings

_NGRAMS = 12, 4, 2  # The lengths by which earlier text is looked up, longest first.
_REMEMBERED = 2**17  # N-grams of responses, in each of two generations.
_LEAST_CHANCE = 0.25  # A token that is less likely to be kept is never drafted.
_CPU_STEP_COST, _ACCELERATOR_STEP_COST = 6, 256  # Reading the weights, in rows.


class Match(NamedTuple):
    """A place in earlier text, before which stand a sequence's last `length` tokens."""

    text: list[int] | tuple[int, ...]
    at: int
    length: int


@dataclass
class _Cursor:
    """What the drafter knows of one sequence."""

    text: list[int]  # The end of the prompt, and then what was drawn.
    prompt: Mapping[tuple[int, ...], int]  # Where each of its n-grams last ends.
    match: Match | None = None


@functools.lru_cache(maxsize=8)  # A group's members ask in turn.
def _index(prompt: tuple[int, ...]) -> dict[tuple[int, ...], int]:
    index: dict[tuple[int, ...], int] = {}
    for n in _NGRAMS:
        ngrams = zip(*(prompt[at:-1] for at in range(n)), strict=False)
        index.update(zip(ngrams, itertools.count(n)))
    return index


class Drafter:
    """Guesses that a sequence goes on as its prompt or a recent response did from like text.

    It checks its guess at every token, drafted or not, and so knows for free how far to trust it.
    """

    def __init__(self) -> None:
        self._cursors: dict[Sequence, _Cursor] = {}
        self._recent: dict[tuple[int, ...], Match] = {}
        self._older: dict[tuple[int, ...], Match] = {}
        self._hit_rates: dict[tuple[str | None, int], float] = {}

    def guess(self, sequence: Sequence) -> Iterator[tuple[int, float]]:
        """The tokens that may come next, each with the chance that all up to it are right."""
        if forced := sequence.request.forced:
            yield from ((token, 1.0) for token in forced[len(sequence.logprobs) : -1])
        elif match := self._cursor(sequence).match:
            chance = 1.0
            for length, at in enumerate(range(match.at, len(match.text)), match.length):
                chance *= self._hit_rate(sequence, length)[1]
                if chance < _LEAST_CHANCE:
                    return
                yield match.text[at], chance

    def observe(self, sequence: Sequence, token: int) -> None:
        """Learns from a token that the sequence is about to take."""
        if sequence.request.forced:
            return
        cursor = self._cursor(sequence)
        text, match, cursor.match = cursor.text, cursor.match, None
        if len(self._recent) > _REMEMBERED:
            self._recent, self._older = {}, self._recent
        for n in _NGRAMS:
            ngram = tuple(text[-n:])
            self._recent[ngram] = Match(text, len(text), len(ngram))
        text.append(token)
        if match:
            kind, rate = self._hit_rate(sequence, match.length)
            hit = match.text[match.at] == token
            self._hit_rates[kind] = rate + (hit - rate) / 32
            if hit and match.at + 1 < len(match.text):
                cursor.match = Match(match.text, match.at + 1, match.length + 1)
        cursor.match = self._longer_match(sequence, cursor) or cursor.match

    def forget(self, sequence: Sequence) -> None:
        self._cursors.pop(sequence, None)

    def _cursor(self, sequence: Sequence) -> _Cursor:
        if sequence not in self._cursors:
            cursor = _Cursor(sequence.tokens[-_NGRAMS[0] :], _index(sequence.request.prompt_ids))
            cursor.match = self._longer_match(sequence, cursor)
            self._cursors[sequence] = cursor
        return self._cursors[sequence]

    def _longer_match(self, sequence: Sequence, cursor: _Cursor) -> Match | None:
        for n in _NGRAMS:
            if cursor.match and cursor.match.length >= n:
                break
            ngram = tuple(cursor.text[-n:])
            if match := self._recent.get(ngram) or self._older.get(ngram):
                return match
            if ngram in cursor.prompt:
                return Match(sequence.request.prompt_ids, cursor.prompt[ngram], len(ngram))
        return None

    def _hit_rate(self, sequence: Sequence, length: int) -> tuple[tuple[str | None, int], float]:
        """A match's kind, and how often guesses of that kind have lately been right."""
        kind = sequence.request.adapter, min(length.bit_length(), 6)
        return kind, self._hit_rates.get(kind, length / (length + 4))


class _Step(NamedTuple):
    """A decoding step that has been dispatched."""

    continuations: list[Continuation]
    draws: Draws


class Engine:
    """Continuous batching over a scheduler and a model runner, for one thread at a time.

    `adapters` fixes the names that requests may ask for, and their ranks. `to_text` turns ids
    into text, and is needed only for stop strings. `attention` is by default the device's own.
    """

    def __init__(
        self,
        params: Params,
        mesh: Mesh,
        settings: SamplerSettings,
        *,
        adapters: Mapping[str, Adapter] | None = None,
        stop_ids: Collection[int] = (),
        to_text: Callable[[list[int]], str] | None = None,
        attention: Method | None = None,
    ) -> None:
        self.params, self.mesh, self.adapters = params, mesh, dict(adapters or {})
        self._versions: Counter[str | None] = Counter()
        self._stop_ids, self._to_text = stop_ids, to_text
        config, platform = params.config, mesh.devices.flat[0].platform
        attention = attention or choose_method(platform, config.head_dim, params.dtype)
        self._shapes = shapes = SamplerShapes(config, settings, attention)
        self._runner = ModelRunner(params, self.adapters, mesh, shapes)
        self._pages = Pages(shapes.pages, shapes.page_size)
        snapshots = Snapshots(settings.max_batch, shapes.page_size) if config.recurrent else None
        self._scheduler = Scheduler(self._pages, settings.max_batch, snapshots)
        self._drafter = Drafter()
        self._ahead: _Step | None = None
        self._batch_may_change = False
        self.prefilled_pages = 0
        self.decoded: Counter[int] = Counter()  # Steps, by their batch size.

    @property
    def attention(self) -> Method:
        """The method in use, which changes if its kernel does not compile."""
        return self._runner.shapes.attention

    def set_adapter(self, name: str, adapter: Adapter) -> None:
        """Replaces an adapter that no request is using, and so forgets its cached prefixes."""
        live = (*self._scheduler.running, *self._scheduler.waiting)
        assert name in self.adapters and all(each.request.adapter != name for each in live)
        self.adapters[name] = adapter
        self._versions[name] += 1
        self._runner.set_adapters(self.adapters)

    def add(self, request: GenerationRequest) -> Sequence:
        """Queues a request, or raises `BadRequestError`. The sequence grows with each `step`."""
        request.check(self.params.config.vocab_size, self._shapes.max_length)
        assert request.adapter is None or request.adapter in self.adapters
        limit = min(len(request.prompt_ids) + request.sampling.max_tokens, self._shapes.max_length)
        namespace = repr((request.adapter, self._versions[request.adapter])).encode()
        sequence = Sequence(request, list(request.prompt_ids), limit, namespace)
        self._scheduler.waiting.append(sequence)
        self._batch_may_change = True
        return sequence

    def cancel(self, sequence: Sequence) -> None:
        if not sequence.finish_reason:
            self._remove(sequence)

    def step(self) -> list[Sequence]:
        """Prefills what has arrived, decodes at least one token for all, and returns what ended."""
        if not (self._scheduler.running or self._scheduler.waiting):
            return []
        step = self._ahead or self._dispatch()
        self._ahead = self._dispatch_after(step)
        self.decoded[len(step.draws.tokens)] += 1
        tokens, logprobs = step.draws.tokens.tolist(), step.draws.logprobs.tolist()
        row, ended = 0, []
        for sequences, draft in step.continuations:
            for member, sequence in enumerate(sequences):
                if sequence.slot == SCRATCH:  # It ended, or was cancelled, after the dispatch.
                    continue
                for at, drafted in enumerate((*draft, None), row):
                    self._take(sequence, tokens[at][member], logprobs[at][member])
                    if sequence.finish_reason or tokens[at][member] != drafted:
                        break
                if sequence.finish_reason:
                    self._remove(sequence)
                    ended.append(sequence)
            row += 1 + len(draft)
        return ended

    def generate(self, requests: Iterable[GenerationRequest]) -> list[Sequence]:
        """Adds the requests, and steps until all have ended."""
        sequences = [self.add(request) for request in requests]
        while not all(sequence.finish_reason for sequence in sequences):
            self.step()
        return sequences

    def _dispatch(self) -> _Step:
        admitted, self._batch_may_change = self._scheduler.schedule(), False
        self._runner.admit(admitted)
        self.prefilled_pages += len(admitted.unfilled)
        continuations = self._with_drafts(self._equal_sequences())
        return _Step(continuations, self._runner.decode(continuations))

    def _dispatch_after(self, step: _Step) -> _Step | None:
        """The next step, if it can start before this one is read, so that the device never waits.

        That needs the same rows, and no draft, since a draft follows from the token before it.
        """
        running = self._scheduler.running
        if self._shapes.for_cpu or self._batch_may_change:
            return None
        if any(len(sequence.tokens) + 1 == sequence.limit for sequence in running):
            return None
        # A step that was itself sent ahead has not seen the last token, so it is drafted for now.
        latest = self._with_drafts(self._equal_sequences()) if self._ahead else step.continuations
        if any(each.draft for each in latest) or not self._scheduler.reserve(running, 1):
            return None
        return _Step(step.continuations, self._runner.decode(step.continuations, step.draws))

    def _equal_sequences(self) -> list[list[Sequence]]:
        """The running sequences, grouped so that one row's distribution serves each group."""
        if (most := self._shapes.sharers) == 1:
            return [[sequence] for sequence in self._scheduler.running]
        alike: dict[object, list[Sequence]] = {}
        for each in self._scheduler.running:
            s = each.request.sampling
            key = self._pages.identity(each), s.temperature, s.top_p, s.top_k
            alike.setdefault(key, []).append(each)
        return [one[at : at + most] for one in alike.values() for at in range(0, len(one), most)]

    def _with_drafts(self, groups: list[list[Sequence]]) -> list[Continuation]:
        """Gives spare rows to the likeliest guesses, in the batch that gains most for its cost."""
        shapes, guesses = self._shapes, []
        sizes = [size for size in shapes.decode if size >= len(groups)]
        for index, group in enumerate(groups if shapes.speculates else []):
            room = min(each.limit - len(each.tokens) - 1 for each in group)
            guessed = self._drafter.guess(group[0])
            for token, chance in itertools.islice(guessed, min(room, sizes[-1] - len(groups))):
                guesses.append((chance, index, token))
        guesses.sort(key=lambda guess: -guess[0])  # Each group's stay in their order.

        def tokens(size: int) -> float:
            return len(groups) + sum(chance for chance, _, _ in guesses[: size - len(groups)])

        step_cost = _CPU_STEP_COST if shapes.for_cpu else _ACCELERATOR_STEP_COST
        best = max(sizes, key=lambda size: tokens(size) / (step_cost + size))
        drafts: list[list[int]] = [[] for _ in groups]
        if tokens(best) > 1.1 * len(groups):  # Less would not repay their attention, or the wait.
            for _, index, token in guesses[: best - len(groups)]:
                drafts[index].append(token)
        return [
            Continuation(group, tuple(draft) if self._scheduler.reserve(group, len(draft)) else ())
            for group, draft in zip(groups, drafts, strict=True)
        ]

    def _take(self, sequence: Sequence, token: int, logprob: float) -> None:
        if self._shapes.speculates:
            self._drafter.observe(sequence, token)
        sequence.tokens.append(token)
        sequence.logprobs.append(logprob)
        if token in self._stop_ids or self._wrote_stop_string(sequence):
            sequence.finish_reason = "stop"
        elif len(sequence.tokens) == sequence.limit:
            sequence.finish_reason = "length"
            self._warn_if_the_cache_cut(sequence)

    def _remove(self, sequence: Sequence) -> None:
        self._scheduler.remove(sequence)
        self._drafter.forget(sequence)
        self._batch_may_change = True

    def _warn_if_the_cache_cut(self, sequence: Sequence) -> None:
        early = len(sequence.logprobs) < sequence.request.sampling.max_tokens
        if early and sequence.limit < self.params.config.max_positions:
            message = f"A reply was cut off by sampler.cache_tokens={sequence.limit}. Raise that."
            warnings.warn(message, stacklevel=1)  # Python shows each warning once.

    def _wrote_stop_string(self, sequence: Sequence) -> bool:
        """Whether the answer has a stop string. It reads the whole reply only if the tail has."""
        if not (stops := sequence.request.sampling.stop):
            return False
        assert self._to_text is not None
        closing_tags = tuple(THINKING_TAGS.values())
        wanted = closing_tags if sequence.in_thought else stops
        # A character is at most four bytes and a token at least one, so a new match is in here.
        window = min(4 * max(map(len, wanted)) + 1, len(sequence.logprobs))
        if find_stop(self._to_text(sequence.tokens[-window:]), wanted) is None:
            return False
        reply = self._to_text(sequence.drawn)
        _, answer = split_reasoning(reply, opened=sequence.request.opens_thought)
        sequence.in_thought = answer != reply and find_stop(reply, closing_tags) is None
        return find_stop(answer, stops) is not None
