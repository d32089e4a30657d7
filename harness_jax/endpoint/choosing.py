"""Holds an endpoint to one of a call's options, by a JSON schema where it takes one."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import replace

from harness_jax.chat import Completion, Message, Sampling, options_in_words
from harness_jax.endpoint.client import HARMLESS
from harness_jax.endpoint.connection import RejectedError
from harness_jax.endpoint.replies import Replies

_KEY = "answer"  # OpenAI's schemas must be objects.


class Chooser:
    def __init__(self, replies: Replies) -> None:
        self._replies, self._takes_schema = replies, True

    async def choose(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        """Its text is an option, unless the server cannot constrain the model."""
        options, free = sampling.options, replace(sampling, options=())
        held = replace(free, response_format=_schema(options))
        if self._takes_schema:
            try:
                reply = await self._replies.get(_shown_as_json(messages, options), held)
                return replace(reply, text=_value(reply.text))
            except RejectedError:
                if await self._serves(held):  # The prompt was the fault, and not the schema.
                    raise
        reply = await self._replies.get(options_in_words(messages, options), free)
        self._takes_schema = False
        return reply

    async def _serves(self, sampling: Sampling) -> bool:
        try:
            await self._replies.get(HARMLESS, sampling)
        except RejectedError:
            return False
        return True


def _schema(options: Sequence[str]) -> str:
    schema = {
        "type": "object",
        "properties": {_KEY: {"type": "string", "enum": list(options)}},
        "required": [_KEY],
        "additionalProperties": False,
    }
    named = {"name": "choice", "strict": True, "schema": schema}
    return json.dumps({"type": "json_schema", "json_schema": named})


def _shown_as_json(messages: Sequence[Message], options: Sequence[str]) -> list[Message]:
    """Worked examples get the form that the reply must have."""
    last = len(messages) - 1
    return [
        {"role": "assistant", "content": json.dumps({_KEY: each["content"]}, ensure_ascii=False)}
        if each["role"] == "assistant" and each["content"] in options and place < last
        else each
        for place, each in enumerate(messages)
    ]


def _value(text: str) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(text)[_KEY])
    return text
