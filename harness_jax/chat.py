"""All that a program knows about a model."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypedDict

from harness_jax.episode import Turn

Feature = Literal["prefill", "top_k"]
"""What a hosted API may lack."""


class Message(TypedDict):
    role: str
    content: str


@dataclass(frozen=True)
class Sampling:
    """How to draw one completion."""

    temperature: float = 1.0  # 0 is greedy.
    max_tokens: int = 256
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token.
    thinking: bool = False
    max_prompt_tokens: int = 0  # 0 is the model's own limit.
    stop: tuple[str, ...] = ()
    prefill: str = ""  # The reply's opening, which the model continues.
    key: int = 0  # From `address`.
    response_format: str = ""  # The JSON of OpenAI's field of that name.


@dataclass(frozen=True)
class Completion:
    text: str  # The final answer, without prefill, reasoning or stop string.
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    completion_tokens: int
    reasoning: str = ""
    turn: Turn | None = None  # Only a local model knows its ids.


Toll = Callable[[int, int, Callable[[], Awaitable[Completion]]], Awaitable[Completion]]
"""Takes a request's size in bytes, its `max_tokens` and the means to send it, and may refuse."""


class LanguageModel(Protocol):
    @property
    def name(self) -> str: ...

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        """Raises `BadRequestError` for the caller's fault and `UnavailableError` for ours."""
        ...

    async def lacks(self) -> frozenset[Feature]:
        """What `complete` cannot honour. It is found out once."""
        ...


class Scorer(Protocol):
    """A local model, asked how likely it finds a reply."""

    async def score(
        self, messages: Sequence[Message], continuation: str | Sequence[int], prefill: str = ""
    ) -> list[float]:
        """The log-probability of each token of `continuation`, which may be given as ids."""
        ...


def address(*parts: object) -> int:
    """A 63-bit random key that depends on its JSON-like parts alone.

    Randomness is addressed, not consumed, so neither the order in which concurrent work runs
    nor a restart changes a draw.
    """
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def format_in_words(messages: Sequence[Message], sampling: Sampling) -> Sequence[Message]:
    """For a model that cannot be held to a `response_format`, and so can only be asked."""
    match json.loads(sampling.response_format or "{}"):
        case {"json_schema": {"schema": schema}}:
            wish = f"Reply with JSON alone, which follows this schema: {json.dumps(schema)}"
        case {"type": "json_object" | "json_schema"}:
            wish = "Reply with one JSON object alone."
        case _:
            return messages
    return with_wish(messages, wish)


def with_wish(messages: Sequence[Message], wish: str) -> list[Message]:
    """Adds to the user's last turn, since some chat templates refuse two in a row."""
    if messages[-1]["role"] == "user":
        messages, wish = messages[:-1], f"{messages[-1]['content']}\n\n{wish}"
    return [*messages, {"role": "user", "content": wish}]


def valid_text(text: str) -> str:
    """Replaces lone surrogates, which JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def find_stop(reply: str, stops: Sequence[str]) -> int | None:
    """Where the first stop string begins, if there is one."""
    return min((reply.index(stop) for stop in stops if stop and stop in reply), default=None)


def split_reasoning(reply: str, *, opened: bool = False) -> tuple[str, str]:
    """Splits a reply into (reasoning, answer). Unfinished thinking is not an answer.

    `opened` says that the prompt itself ended in `<think>`.
    """
    if not opened and not reply.lstrip().startswith("<think>"):
        return "", reply
    reasoning, _, answer = reply.lstrip().removeprefix("<think>").partition("</think>")
    return reasoning.strip(), answer.lstrip("\n")
