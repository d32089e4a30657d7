"""The scoring passes of credit methods, which the learner makes in batches."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from harness_jax.chat import Message, Sampling
from harness_jax.episode import Turn
from harness_jax.errors import BadRequestError
from harness_jax.learner.update import Ids, Learner
from harness_jax.models.decoder import Adapter
from harness_jax.sampler.local import LocalModel, on_devices


class LocalScorer:
    """Scores replies under `frozen`, or else under the adapter that `model` now samples with.

    Values are at the learner's temperature, as those that the sampler stored are. Callers that
    wait together share a pass wherever they share a prompt or continue one another.
    """

    def __init__(
        self, model: LocalModel, learner: Learner, thinking: bool, frozen: Adapter | None = None
    ) -> None:
        self._model, self._learner, self._thinking, self._frozen = model, learner, thinking, frozen
        self._waiting: list[Turn] = []
        self._batch: asyncio.Task[dict[Turn, list[float]]] | None = None

    async def score(
        self, messages: Sequence[Message], continuation: str | Sequence[int], prefill: str = ""
    ) -> list[float]:
        """Each token's log-probability. Text is scored without a thought or an end of turn."""
        thinking = self._thinking and not isinstance(continuation, str)
        prompt, _ = self._model.prompt(messages, Sampling(thinking=thinking, prefill=prefill))
        encode = self._model.tokenizer.encode
        ids = encode(continuation) if isinstance(continuation, str) else tuple(continuation)
        turn = Turn(encode(prompt), ids)
        self._check(turn)
        if not ids:
            return []
        self._waiting.append(turn)
        self._batch = self._batch or asyncio.create_task(self._score_waiting())
        return [*(await asyncio.shield(self._batch))[turn]]

    def _check(self, turn: Turn) -> None:
        config, ids = self._learner.params.config, _ids(turn)
        if len(ids) > config.max_positions:
            raise BadRequestError(
                f"A prompt of {len(turn.prompt_ids)} tokens and a reply of {len(turn.token_ids)} "
                f"cannot be scored, since the model reads at most {config.max_positions}."
            )
        if not 0 <= min(ids) <= max(ids) < config.vocab_size:
            raise BadRequestError(f"This model's token ids are from 0 to {config.vocab_size - 1}.")

    async def _score_waiting(self) -> dict[Turn, list[float]]:
        try:
            await on_devices(lambda: None)  # Callers keep joining until the devices are free.
        finally:
            turns, self._waiting, self._batch = self._waiting, [], None
        adapter = self._frozen or self._model.sampler.adapter(self._model.adapter)
        by_prompt: dict[Ids, dict[Ids, list[Turn]]] = defaultdict(dict)
        for chain in _chains(turns):
            ids, start = _ids(chain[-1]), min(len(turn.prompt_ids) for turn in chain)
            by_prompt[ids[:start]][ids[start:]] = chain
        scores = {}
        for prompt_ids, chains in by_prompt.items():  # The sampler may step between prompts.
            found = await on_devices(self._learner.logprobs, adapter, prompt_ids, chains)
            for ids, chain in chains.items():
                for turn in chain:
                    start = len(turn.prompt_ids) - len(prompt_ids)
                    scores[turn] = found[ids][start : start + len(turn.token_ids)]
        return scores


def _chains(turns: Iterable[Turn]) -> Iterator[list[Turn]]:
    """Lists of turns that one pass can score: the last one's ids begin with each other one's."""
    chain: list[Turn] = []
    # In this order, whatever continues a turn comes directly after it.
    for turn, following in itertools.pairwise([*sorted(set(turns), key=_ids), Turn((), ())]):
        chain = [*(earlier for earlier in chain if _begins(turn, earlier)), turn]
        if not _begins(following, turn):
            yield chain


def _begins(turn: Turn, opening: Turn) -> bool:
    ids = _ids(opening)
    return _ids(turn)[: len(ids)] == ids


def _ids(turn: Turn) -> Ids:
    return turn.prompt_ids + turn.token_ids
