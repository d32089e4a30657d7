"""A request, and its state on the way through the sampler."""

from dataclasses import dataclass, field
from typing import Literal

from harness_jax.chat import Sampling


@dataclass(frozen=True)
class Request:
    prompt_ids: tuple[int, ...]
    sampling: Sampling
    adapter: str | None = None  # None is the base model.


@dataclass(eq=False)
class Sequence:
    request: Request
    tokens: list[int]  # The prompt, then what was drawn. The cache holds all but the last.
    limit: int  # The most tokens that it may reach.
    namespace: bytes  # Sequences share pages only within one version of one adapter.
    logprobs: list[float] = field(default_factory=list)
    pages: list[int] = field(default_factory=list)
    finish_reason: Literal["stop", "length"] | None = None

    @property
    def drawn(self) -> list[int]:
        return self.tokens[len(self.request.prompt_ids) :]
