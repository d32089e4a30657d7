"""Gets a whole answer or a choice from an endpoint, asking in another way if it has to."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness_jax.chat import BYTES_PER_TOKEN, Completion, Message, Sampling, options_in_words
from harness_jax.endpoint.client import HARMLESS, Client
from harness_jax.endpoint.connection import CutOffError, RejectedError
from harness_jax.endpoint.dialect import THINKING_OFF, Dialect, follows_format, wants_json
from harness_jax.endpoint.discovery import Discovery, TruncationCheck, counts_tokens, extensions
from harness_jax.errors import OutageError

_ROOMS = (4096, 25_000)  # Tokens for reasoning, on top of `max_tokens`, in the order of trying.
_KEY = "answer"  # OpenAI's schemas must be objects.


@dataclass(frozen=True)
class _Answer:
    completion: Completion
    dialect: Dialect  # That it was asked in.
    hidden_tokens: int


class Replies:
    """Gets whole answers, despite unasked thinking, missing features and cut-off reasoning."""

    def __init__(self, name: str, role: str, client: Client, discovery: Discovery) -> None:
        self._name, self._role, self._client, self._discovery = name, role, client, discovery
        self._truncation, self._switching = TruncationCheck(client), asyncio.Lock()
        self._room = {False: 0, True: 0}  # By whether the call asks for thinking.
        chosen = {"reasoning", "reasoning_effort", "thinking"} & client.own_fields.keys()
        self._untried_switches = [] if chosen else list(THINKING_OFF)
        self._takes_schema = True

    async def get(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        """One answer. Raises `RejectedError` if no way of asking gives a whole one."""
        room = self._room[sampling.thinking]
        answer = await self._ask(messages, sampling, room)
        if answer.completion.reasoning and not (sampling.thinking or answer.dialect.always_thinks):
            answer = await self._without_thinking(messages, sampling, room, answer)
        while _cut_by_reasoning(answer, sampling):
            room = self._more_than(room, sampling)
            answer = await self._ask(messages, sampling, room)
        self._room[sampling.thinking] = max(self._room[sampling.thinking], room)
        completion = answer.completion
        if completion.reasoning and not (completion.text.strip() or sampling.stop):
            raise RejectedError(
                f"{self._name} sent reasoning and no answer.",
                advice="Its reasoning parser may be taking the answer for reasoning.",
            )
        if _ignores_format(answer, sampling):
            self._client.dialect = replace(self._client.dialect, ignores_format=True)
            return await self.get(messages, sampling)
        return completion

    async def choose(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        """One of the options, by a JSON schema. A server without schemas is asked in words."""
        options, free = sampling.options, replace(sampling, options=())
        held = replace(free, response_format=_schema(options))
        if self._takes_schema:
            try:
                reply = await self.get(_shown_as_json(messages, options), held)
                return replace(reply, text=_value(reply.text))
            except RejectedError:
                if await self.control(held) is None:
                    raise  # The prompt was the fault, and not the schema.
        reply = await self.get(options_in_words(messages, options), free)
        self._takes_schema = False
        return reply

    async def control(self, sampling: Sampling) -> RejectedError | None:
        """The refusal of a harmless prompt with this sampling, or None if it is served."""
        try:
            await self.get(HARMLESS, sampling)
        except RejectedError as refusal:
            return refusal
        return None

    async def _ask(
        self, messages: Sequence[Message], sampling: Sampling, room: int, switch: str = ""
    ) -> _Answer:
        """One request, which is sent again if the API turns out to lack something that it needs."""
        client, roomy = self._client, replace(sampling, max_tokens=sampling.max_tokens + room)
        lacking = client.dialect.lacking
        relied_on = extensions(sampling) - lacking
        try:
            reply, dialect = await client.send(messages, roomy, switch=switch)
        except RejectedError as refusal:
            if not relied_on or refusal.too_long:
                raise
            if not await self._discovery.run():
                raise OutageError(f"{refusal} It then failed to say what it lacks.") from None
            if client.dialect.lacking == lacking:
                raise
            return await self._ask(messages, sampling, room, switch)
        if reply.filtered:
            raise RejectedError(f"{self._name} filtered its reply, with {reply.filtered}.")
        if await self._truncation.was_cut(messages, reply.prompt_tokens):
            raise RejectedError(
                f"{self._name} truncated the prompt to {reply.prompt_tokens:,} tokens. Give the "
                "server more context (for Ollama, OLLAMA_CONTEXT_LENGTH), or shorten the prompt."
            )
        if "prefill" in relied_on - dialect.lacking and counts_tokens(messages, reply):
            await self._discovery.run()
            if "prefill" in client.dialect.lacking:
                return await self._ask(messages, sampling, room, switch)
            dialect = replace(dialect, may_echo=client.dialect.may_echo)
        return _Answer(dialect.read(reply, sampling), dialect, reply.hidden_tokens)

    async def _without_thinking(
        self, messages: Sequence[Message], sampling: Sampling, room: int, thought: _Answer
    ) -> _Answer:
        """Asks again a model that thought unasked. One call tries each switch while others wait."""
        client = self._client
        async with self._switching:
            if client.dialect.off_switch == thought.dialect.off_switch:
                client.dialect = replace(client.dialect, off_switch="")
                while self._untried_switches:
                    switch, answer = self._untried_switches[0], None
                    if switch not in client.dialect.lacking:
                        with contextlib.suppress(RejectedError):  # The API has no such field.
                            answer = await self._ask(messages, sampling, room, switch)
                    self._untried_switches.remove(switch)
                    if answer and not answer.completion.reasoning:
                        client.dialect = replace(client.dialect, off_switch=switch)
                        return answer
                client.dialect = replace(client.dialect, always_thinks=True)
        stopped_in_thought = sampling.stop and not thought.completion.text
        if client.dialect.always_thinks and not stopped_in_thought:
            return thought
        return await self._ask(messages, sampling, room)

    def _more_than(self, room: int, sampling: Sampling) -> int:
        """The next larger allowance of tokens for reasoning. Raises if there is none."""
        if self._client.user_sets_max_tokens:
            where = f"{self._role}_endpoint.body"
        elif larger := [each for each in _ROOMS if each > room]:
            return max(larger[0], self._room[sampling.thinking])
        else:
            where = f"{self._role}_sampling.max_tokens"
        raise CutOffError(
            f"{self._name} was cut off while it reasoned, before it had answered.",
            advice=f"Raise max_tokens in {where}, or have the model reason less.",
        )


def _cut_by_reasoning(answer: _Answer, sampling: Sampling) -> bool:
    """Whether reasoning, shown or hidden, took tokens that the answer was meant to have."""
    completion = answer.completion
    if completion.finish_reason != "length":
        return False
    if completion.reasoning or answer.hidden_tokens:
        return len(completion.text) < BYTES_PER_TOKEN * sampling.max_tokens
    return not completion.text and sampling.max_tokens > 2  # Fewer may be part of one character.


def _ignores_format(answer: _Answer, sampling: Sampling) -> bool:
    """Whether this is the first sign that the server takes a `response_format` in vain."""
    whole = answer.completion.finish_reason == "stop" and not sampling.stop
    if not (whole and wants_json(sampling)) or answer.dialect.ignores_format:
        return False
    return not follows_format(answer.completion.text, sampling)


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
    """The messages with their worked examples in the form that the reply must have."""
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
