"""How one API wants to be asked, and how to read what it answers."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from harness_jax.chat import Completion, Message, Sampling, find_stop, split_reasoning, with_wish

SWITCH = "chat_template_kwargs"
"""The field that turns thinking on and off."""

_NAMED_AS = {  # How a refusal names each field. The likeliest to be refused come first.
    "top_k": r"top_?k\b",
    "prefill": r"continue_final_message|add_generation_prompt|prefill|last role",
    SWITCH: rf"{SWITCH}|enable_thinking",
    "seed": r"\bseed\b",
    "max_tokens": r"max_completion_tokens",
    "stop": r"\bstop(_?sequences)?\b",
    "top_p": r"top_?p\b",
    "temperature": r"\btemperature\b",
}
_NOT_OFFERED = re.compile(  # As against a bad value, which is the fault of one call.
    r"unsupported|(not|n't) support|unrecogni[sz]ed|unknown|unexpected|extra_forbidden"
    r"|not (permitted|allowed)|expected last",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Dialect:
    """All that has been learnt about an API. At first it is taken to offer everything."""

    lacking: frozenset[str] = frozenset()  # Keys of `_NAMED_AS`.
    may_echo: bool = True  # Its reply to a prefill may begin with the prefill.
    always_switch: bool = False  # The model thinks unless it is told not to.

    def without(self, *fields: str) -> Self:
        return replace(self, lacking=self.lacking.union(fields))

    def request(
        self, messages: Sequence[Message], sampling: Sampling, switch: bool = False
    ) -> dict[str, Any]:
        """A hosted API may not know the optional fields, so they are sent only when needed."""
        if sampling.prefill and "prefill" in self.lacking:
            messages, sampling = _prefill_in_words(messages, sampling)
        body: dict[str, Any] = {
            "messages": list(messages),
            "temperature": sampling.temperature,
            "max_tokens": sampling.max_tokens,
            "seed": sampling.key % 2**31,  # llama.cpp takes 32 bits.
        }
        if "max_tokens" in self.lacking:
            body["max_completion_tokens"] = sampling.max_tokens
        if sampling.top_p < 1:
            body["top_p"] = sampling.top_p
        if sampling.top_k:
            body["top_k"] = sampling.top_k
        if sampling.stop and not sampling.thinking:  # A server would stop inside the thinking.
            body["stop"] = sampling.stop[:4]  # OpenAI's limit. The reply is cut at all of them.
        if sampling.response_format:
            body["response_format"] = json.loads(sampling.response_format)
        if sampling.prefill:
            body["messages"].append({"role": "assistant", "content": sampling.prefill})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        if switch or self.always_switch or sampling.thinking or sampling.prefill:
            body[SWITCH] = {"enable_thinking": sampling.thinking}
        return {field: value for field, value in body.items() if field not in self.lacking}

    def read(self, reply: Completion, sampling: Sampling) -> Completion:
        """Leaves the answer alone in `text`: no prefill, no reasoning and no stop string."""
        text, reasoning, finish_reason = reply.text, reply.reasoning, reply.finish_reason
        continued = bool(sampling.prefill) and "prefill" not in self.lacking
        if continued and self.may_echo:
            text = text.removeprefix(sampling.prefill)
        if not reasoning.strip():  # Without a reasoning parser, the thinking stays in the content.
            thought = sampling.thinking and not continued
            # A template may open the thinking itself, unless the API has no switch to ask it.
            unfinished = finish_reason == "length" and SWITCH not in self.lacking
            opened = thought and (unfinished or "</think>" in text)
            reasoning, text = split_reasoning(text, opened=opened)
        if sampling.prefill and not continued:
            text = _after_opening(text, sampling.prefill)
        if (end := find_stop(text, sampling.stop)) is not None:
            text, finish_reason = text[:end], "stop"
        return replace(reply, text=text, reasoning=reasoning, finish_reason=finish_reason)


def refused_field(reason: str, body: dict[str, Any]) -> str | None:
    """The field of `body` that a refusal says is not offered, if it says so of any."""
    if not _NOT_OFFERED.search(reason):
        return None
    if "response_format" in body and re.search("response_format|schema", reason):
        return None  # It may quote the schema, whose properties have any names.
    sent = {"prefill" if field == "continue_final_message" else field for field in body}
    named = (field for field, name in _NAMED_AS.items() if re.search(name, reason, re.IGNORECASE))
    return next((field for field in named if field in sent), None)


def _prefill_in_words(
    messages: Sequence[Message], sampling: Sampling
) -> tuple[list[Message], Sampling]:
    """The model has to write the opening itself, so it needs room, and must not stop in it."""
    opening = sampling.prefill
    wish = f"Begin your reply with exactly this text, and carry on from it:\n{opening}"
    return with_wish(messages, wish), replace(
        sampling,
        prefill="",
        max_tokens=sampling.max_tokens + len(opening) // 2,
        stop=tuple(stop for stop in sampling.stop if stop not in opening),
    )


def _after_opening(text: str, opening: str) -> str:
    """A model that leaves the opening out is taken to have carried on from it."""
    for written in (opening.lstrip(), opening.strip()):
        if text.lstrip().startswith(written):
            return text.lstrip().removeprefix(written)
    return text
