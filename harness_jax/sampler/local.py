"""Engines as a `LanguageModel`: hundreds of callers wait, and are served in batches."""

import asyncio
import threading
from collections import abc, defaultdict, deque
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from harness_jax.chat import (
    Completion,
    Feature,
    Message,
    Sampling,
    find_stop,
    format_in_words,
    split_reasoning,
)
from harness_jax.episode import Turn
from harness_jax.errors import BadRequestError
from harness_jax.models.decoder import Adapter
from harness_jax.models.tokenizer import Tokenizer
from harness_jax.sampler.engine import Engine
from harness_jax.sampler.scheduler import GenerationRequest, Sequence

P = ParamSpec("P")
T = TypeVar("T")


class _DeviceThreads:
    """The threads that own the devices: one for each replica, and one for work on all of them.

    Replicas run side by side. Other work waits for the steps that came before it, and later steps
    wait for it, so that every device gets its programs in the same order.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: dict[int | None, futures.Future[object]] = {}
        self._threads: defaultdict[int | None, futures.ThreadPoolExecutor] = defaultdict(
            lambda: futures.ThreadPoolExecutor(max_workers=1, thread_name_prefix="devices")
        )

    async def run(self, replica: int | None, function: Callable[[], T]) -> T:
        """Runs `function` on one replica's thread, or with None, alone on all devices."""

        def in_turn() -> T:
            futures.wait(earlier)
            return function()

        with self._lock:
            thread = self._threads[replica]
            earlier = [job for each, job in self._last.items() if None in (each, replica)]
            job = thread.submit(in_turn)
            self._last[replica] = thread.submit(lambda: None)  # A caller may cancel `job`.
        return await asyncio.wrap_future(job)


_DEVICE_THREADS = _DeviceThreads()


async def on_devices(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs `function` while nothing else uses the devices, and leaves the event loop free."""
    return await _DEVICE_THREADS.run(None, lambda: function(*args, **kwargs))


def replica_meshes(mesh: Mesh) -> list[Mesh]:
    """A mesh for each place on the `data` axis, whose devices hold one whole copy of a model."""
    return [Mesh(row[None], mesh.axis_names, mesh.axis_types) for row in mesh.devices]


def regroup(mesh: Mesh, *copies: T) -> T:
    """The arrays of a pytree on `mesh`, made of the shards that its `copies` already have there.

    Nothing is copied, so the learner's weights and the replicas' are the same memory.
    """

    def one(*arrays: jax.Array) -> jax.Array:
        shards = {each.device: each.data for array in arrays for each in array.addressable_shards}
        where = arrays[0].sharding
        assert isinstance(where, NamedSharding)
        return jax.make_array_from_single_device_arrays(
            arrays[0].shape, where.update(mesh=mesh), [shards[each] for each in mesh.devices.flat]
        )

    return jax.tree.map(one, *copies)


class Sampler:
    """The replicas of one base model, as one. Tokens do not depend on which replica draws them.

    `mesh` and `params` span all the engines' devices, as the learner needs them.
    """

    def __init__(self, *engines: Engine) -> None:
        self.engines, first = engines, engines[0].mesh
        devices = np.concatenate([engine.mesh.devices for engine in engines])
        self.mesh = Mesh(devices, first.axis_names, first.axis_types)
        self.params = regroup(self.mesh, *(engine.params for engine in engines))
        self._replicas = [_Replica(number, engine) for number, engine in enumerate(engines)]

    def adapter(self, name: str | None) -> Adapter | None:
        """The adapter of that name, if there is one, on all the devices."""
        if name not in self.engines[0].adapters:
            return None
        return regroup(self.mesh, *(engine.adapters[name] for engine in self.engines))

    def set_adapter(self, name: str, adapter: Adapter) -> None:
        """Replaces an adapter that no request is using."""
        for engine in self.engines:
            engine.set_adapter(name, regroup(engine.mesh, adapter))

    async def generate(self, request: GenerationRequest) -> Sequence:
        """Serves a request on the least busy replica, or on one that has its prompt cached."""
        replica = self._replicas[0]
        if len(self._replicas) > 1:  # `affinity` compares prompts, which one replica is spared.
            replica = min(self._replicas, key=lambda each: each.load - each.affinity(request))
        return await replica.generate(request)


class _Replica:
    """An engine for asynchronous callers. Requests join and leave between its steps."""

    def __init__(self, number: int, engine: Engine) -> None:
        self._number, self.engine = number, engine
        self._recent: deque[GenerationRequest] = deque(maxlen=256)
        self._arrivals: list[tuple[GenerationRequest, asyncio.Future[Sequence]]] = []
        self._waiters: dict[Sequence, asyncio.Future[Sequence]] = {}
        self._driver: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

    @property
    def load(self) -> int:
        return len(self._arrivals) + len(self._waiters)

    def affinity(self, request: GenerationRequest) -> int:
        """How many more requests than another replica this one may have, and still be the choice.

        A group stays together, and a conversation mostly returns to where its last turn was.
        """
        ids = request.prompt_ids

        def begin_it(requests: abc.Iterable[GenerationRequest]) -> bool:
            prompts = (each.prompt_ids for each in requests if each.adapter == request.adapter)
            # The last tokens are compared first, since that copies little.
            likely = (each for each in prompts if ids[len(each) - 1 : len(each)] == each[-1:])
            return any(ids[: len(each)] == each for each in likely)

        live = [each for each, _ in self._arrivals] + [each.request for each in self._waiters]
        if begin_it(live):
            return 64
        return 4 if begin_it(self._recent) else 0

    async def generate(self, request: GenerationRequest) -> Sequence:
        if self._failure:
            raise self._failure
        future: asyncio.Future[Sequence] = asyncio.get_running_loop().create_future()
        self._arrivals.append((request, future))
        self._recent.append(request)
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        return await future

    async def _drive(self) -> None:
        try:
            # A cancelled driver may have left its step running.
            await _DEVICE_THREADS.run(self._number, lambda: None)
            while self._exchange():
                for sequence in await _DEVICE_THREADS.run(self._number, self.engine.step):
                    if not (future := self._waiters.pop(sequence)).done():
                        future.set_result(sequence)
        except Exception as error:
            self._failure = error  # A failed step has consumed the donated pool.
            for future in (*self._waiters.values(), *(future for _, future in self._arrivals)):
                if not future.done():
                    future.set_exception(error)

    def _exchange(self) -> bool:
        """Adds new requests and drops cancelled ones. Returns whether any are left."""
        for request, future in self._arrivals:
            try:
                self._waiters[self.engine.add(request)] = future
            except BadRequestError as error:
                if not future.done():
                    future.set_exception(error)
        self._arrivals.clear()
        for sequence in [each for each, future in self._waiters.items() if future.cancelled()]:
            self.engine.cancel(sequence)
            del self._waiters[sequence]
        return bool(self._waiters)


@dataclass(frozen=True)
class LocalModel:
    """One adapter, or the base model, on a sampler that other roles may share."""

    name: str
    sampler: Sampler
    tokenizer: Tokenizer
    adapter: str | None = None

    async def complete(self, messages: abc.Sequence[Message], sampling: Sampling) -> Completion:
        prompt, opened = self.prompt(messages, sampling)
        prompt_ids = self.tokenizer.encode(prompt)
        if 0 < sampling.max_prompt_tokens < len(prompt_ids):
            raise BadRequestError(
                f"The prompt has {len(prompt_ids)} tokens, and max_prompt_tokens is "
                f"{sampling.max_prompt_tokens}."
            )
        if sampling.options:
            return await self._likeliest(prompt_ids, sampling.options)
        request = GenerationRequest(prompt_ids, sampling, self.adapter, opened)
        sequence = await self.sampler.generate(request)
        assert sequence.finish_reason is not None
        text = self.tokenizer.decode(sequence.drawn, after=prompt_ids)
        reasoning, answer = split_reasoning(text, opened=opened)
        answer = answer[: find_stop(answer, sampling.stop)]
        turn = Turn(prompt_ids, tuple(sequence.drawn), tuple(sequence.logprobs))
        return Completion(
            answer, sequence.finish_reason, len(prompt_ids), len(turn.token_ids), reasoning, turn
        )

    async def _likeliest(
        self, prompt_ids: tuple[int, ...], options: abc.Sequence[str]
    ) -> Completion:
        """The option whose tokens, with the end of the turn, have the highest probability."""

        async def logprob(option: str) -> float:
            end = self.tokenizer.end_of_turn
            ids = (*self.tokenizer.encode(option), *([] if end is None else [end]))
            sampling = Sampling(max_tokens=len(ids))
            request = GenerationRequest(prompt_ids, sampling, self.adapter, forced=ids)
            sequence = await self.sampler.generate(request)
            if len(sequence.logprobs) < len(ids) - 1:
                raise BadRequestError("An option does not fit in the context beside the prompt.")
            return sum(sequence.logprobs)

        scores = await asyncio.gather(*map(logprob, options))
        best = options[scores.index(max(scores))]
        return Completion(best, "stop", len(prompt_ids), len(self.tokenizer.encode(best)))

    async def lacks(self) -> frozenset[Feature]:
        return frozenset()

    def prompt(self, messages: abc.Sequence[Message], sampling: Sampling) -> tuple[str, bool]:
        """The text that the model continues, and whether that ends inside a thought.

        A prefill opens the answer and so leaves no room to think, unless it has think tags.
        """
        prefill = sampling.prefill
        thinking = sampling.thinking and (not prefill or "think>" in prefill)
        prompt = self.tokenizer.render(format_in_words(messages, sampling), thinking=thinking)
        opened = prompt.rstrip().endswith("<think>")
        if opened and prefill.startswith("<think>"):
            prefill = prefill.removeprefix("<think>").removeprefix("\n")
        return prompt + prefill, (opened or "<think>" in prefill) and "</think>" not in prefill
