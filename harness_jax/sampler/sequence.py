"""A request, and its state on the way through the sampler."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from harness_jax.chat import Sampling
from harness_jax.errors import BadRequestError


@dataclass(frozen=True)
class Request:
    prompt_ids: tuple[int, ...]
    sampling: Sampling
    adapter: str | None = None  # None is the base model.
    opens_thought: bool = False  # The prompt ends inside `<think>`.
    forced: tuple[int, ...] = ()  # Taken in place of draws, to learn their log-probabilities.

    def check(self, vocab_size: int, max_length: int) -> None:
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
    request: Request
    tokens: list[int]  # The prompt, then what was drawn. The cache holds all but the last.
    limit: int  # The most tokens that it may reach.
    namespace: bytes  # Sequences share pages only within one version of one adapter.
    logprobs: list[float] = field(default_factory=list)
    pages: list[int] = field(default_factory=list)
    slot: int = 0  # Of its recurrent state, while it runs in a model that has one.
    in_thought: bool = False  # It was seen to be thinking, so no stop string counts yet.
    finish_reason: Literal["stop", "length"] | None = None

    @property
    def drawn(self) -> list[int]:
        return self.tokens[len(self.request.prompt_ids) :]


class Piece(NamedTuple):
    """A page of a sequence to prefill, and the slots that its recurrent state goes between."""

    sequence: Sequence
    position: int
    source: int = 0
    target: int = 0
