"""The interface to a language model, and the handling of its prompts, seeds and reasoning."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypedDict

from harness_jax.episode import Turn

BYTES_PER_TOKEN = 4  # For estimates, where nothing counts the tokens.

Feature = Literal["prefill", "top_k"]
"""A feature that a hosted API may lack."""


class Message(TypedDict):
    """One turn of a chat."""

    role: str
    content: str


@dataclass(frozen=True)
class Sampling:
    """The options for sampling one completion."""

    temperature: float = 1.0  # 0 is greedy.
    max_tokens: int = 256
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token.
    thinking: bool = False
    max_prompt_tokens: int = 0  # 0 is the model's own limit.
    stop: tuple[str, ...] = ()
    prefill: str = ""  # The reply's opening, which the model continues.
    key: int = 0  # The random seed, from `stable_hash`.
    response_format: str = ""  # The JSON of OpenAI's field of that name.
    options: tuple[str, ...] = ()  # The reply should be one of these.

    def identity(self) -> dict[str, object]:
        """The fields, for a seed or a cache key. Options count only if there are any."""
        return {name: x for name, x in vars(self).items() if x or name != "options"}


@dataclass(frozen=True)
class Completion:
    """A model's reply."""

    text: str  # The final answer, without prefill, reasoning or stop string.
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    completion_tokens: int
    reasoning: str = ""
    turn: Turn | None = None  # Only a local model knows its ids.


RequestHook = Callable[[int, int, Callable[[], Awaitable[Completion]]], Awaitable[Completion]]
"""Gets a request's size in bytes, its `max_tokens` and a function that sends it. It may raise."""


class LanguageModel(Protocol):
    """A chat model, local or behind an endpoint."""

    @property
    def name(self) -> str: ...

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        """One reply. Raises `BadRequestError` for the caller's fault, else `UnavailableError`."""
        ...

    async def lacks(self) -> frozenset[Feature]:
        """The features that `complete` cannot honour. They are found out once."""
        ...


class Scorer(Protocol):
    """A local model that gives the log-probabilities of a reply."""

    async def score(
        self, messages: Sequence[Message], continuation: str | Sequence[int], prefill: str = ""
    ) -> list[float]:
        """The log-probability of each token of `continuation`, which may be given as ids."""
        ...


def stable_hash(*parts: object) -> int:
    """A 63-bit random seed that depends only on its JSON-like parts.

    Each seed is a hash of an item's identity, and there is no shared generator. So neither the
    order in which concurrent work runs nor a restart changes a sample.
    """
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def format_in_words(messages: Sequence[Message], sampling: Sampling) -> Sequence[Message]:
    """Asks for the `response_format` in the prompt, for a model that cannot be held to it."""
    match json.loads(sampling.response_format or "{}"):
        case {"json_schema": {"schema": schema}}:
            request = f"Reply with JSON alone, which follows this schema: {json.dumps(schema)}"
        case {"type": "json_object" | "json_schema"}:
            request = "Reply with one JSON object alone."
        case _:
            return messages
    return with_request(messages, request)


def options_in_words(messages: Sequence[Message], options: Sequence[str]) -> Sequence[Message]:
    """Lists a call's options in the prompt, for a model that cannot be held to them."""
    request = "\n".join(["Reply with exactly one of these:", *options])
    return with_request(messages, request) if options else messages


def with_request(messages: Sequence[Message], request: str) -> list[Message]:
    """Appends to the user's last turn, since some chat templates refuse two in a row."""
    if messages[-1]["role"] == "user":
        messages, request = messages[:-1], f"{messages[-1]['content']}\n\n{request}"
    return [*messages, {"role": "user", "content": request}]


def valid_text(text: str) -> str:
    """Replaces lone surrogates, which JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def find_stop(reply: str, stops: Sequence[str]) -> int | None:
    """Where the first stop string begins, if there is one."""
    return min((reply.index(stop) for stop in stops if stop and stop in reply), default=None)


THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}
_OPENING = "|".join(map(re.escape, THINKING_TAGS))
_CLOSING = "|".join(map(re.escape, THINKING_TAGS.values()))
_QUOTED = re.compile(
    r"""
      (?:^[ \t]*```[^`\n]* | ```\w+[ \t\r]*) \n (?:(?!^[ \t]*```\w).)*? ```[ \t\r]*$  # A fence.
    | <{5}[ ]?SEARCH (?:(?!<{5}).)*? >{5}[ ]?REPLACE  # An edit.
    | (?<!`)(`{1,2}) [^`\n]+ \1
    | (?<!\w)[rfb]{0,2} (?:"[^"\n]*" | '[^'\n]*' | “[^”\n]*”) (?!\w)
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# These two tell a tag that is used from one that is a word of a sentence.
_STARTS_THOUGHT = re.compile(rf"\s*({_OPENING})(?! (?:tags?|blocks?|and|is)\b|(?:\.\.\.|…)[<\[])")
_ENDS_THOUGHT = re.compile(
    rf"""
    (?: (?<=[^\s(/])  # It touches the thought's last word,
      | (?:^|(?<=[.!?。\d]))[ ]{{0,3}} (?!\S+[ ][a-z]+(?:[ ]\S|:$))  # or leads no clause.
    ) ({_CLOSING}) (?![.,;:)*]+(?:\s|$) | [ ]tags?\b)
    """,
    re.VERBOSE | re.MULTILINE,
)
_LATE_THOUGHT = re.compile(rf"^(?:{_OPENING})(?! )(.*?)(?:{_CLOSING})[ \t\r]*$\n*", re.M | re.S)


def split_reasoning(reply: str, *, opened: bool = False) -> tuple[str, str]:
    """Splits a reply into (reasoning, answer). Unfinished thinking is not an answer.

    A closing tag alone ends thinking too, since a chat template may write the opening one.
    `opened` says that it did. Tags in code, in quotation marks or within a sentence are text.
    Splitting the answer again leaves it as it is.
    """
    thoughts: list[str] = []
    while parts := _first_thought(reply, opened):
        thought, rest = parts
        if thoughts and not rest.strip() and not _STARTS_THOUGHT.match(reply):
            thought, rest = "", thought.rstrip()  # A stray closing tag follows the answer.
        thoughts.append(thought.strip())
        reply, opened = rest, False
    return "\n\n".join(filter(None, thoughts)), reply


def _first_thought(reply: str, opened: bool) -> tuple[str, str] | None:
    """The first thought and the reply without it, if there is one."""
    if start := _STARTS_THOUGHT.match(reply):
        reply = reply[start.end() :]
    prose = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), reply)
    ends = (end.span(1) for end in _ENDS_THOUGHT.finditer(prose))
    if start or opened:
        tag = THINKING_TAGS[start[1] if start else "<think>"]
        at = next((at for at, _ in ends if prose.startswith(tag, at)), prose.find(tag))
        if at < 0:  # A fence that the thought left open may hide its end.
            at = f"{reply}\n{tag}".index(f"\n{tag}") + 1
        return reply[:at], _after_tag(reply[at + len(tag) :])
    for at, end in ends:
        if len(re.findall(_OPENING, prose[:at])) <= len(re.findall(_CLOSING, prose[:at])):
            return reply[:at], _after_tag(reply[end:])
    if late := _LATE_THOUGHT.search(prose):
        return reply[late.start(1) : late.end(1)], reply[: late.start()] + reply[late.end() :]
    return None


def _after_tag(text: str) -> str:
    return text.lstrip(" \t").lstrip("\r\n")
