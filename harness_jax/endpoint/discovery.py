"""Probes that find out what a server does with a prefill, with top-k and with a long prompt."""

import asyncio
import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from harness_jax.chat import Completion, Message, Sampling
from harness_jax.endpoint.client import HARMLESS, Client
from harness_jax.endpoint.dialect import SWITCH
from harness_jax.errors import BadRequestError, BudgetExceeded, InputError, UnavailableError

_QUESTION = "Count from 1 to 100, with commas between."
_OPENING = ", ".join(map(str, range(1, 21)))
_PLAIN = Sampling(max_tokens=16)
_EACH_ALONE = {
    "top_k": replace(_PLAIN, top_k=1),
    SWITCH: replace(_PLAIN, thinking=True),
    "prefill": replace(_PLAIN, prefill=_OPENING),
}
_TURN_TOKENS = 3  # A chat template spends at least this many on ending a turn and starting one.
_SMALLEST_CONTEXT = 1000  # Tokens.
_PADDING_WORDS = 64


class Discovery:
    """Finds out which extensions an API has, in one attempt that callers share.

    The model is asked to count to a hundred, with the first twenty numbers as the prefill. Those
    are more than it may write, so a reply that holds them all is the server's echo.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._attempt: asyncio.Task[bool] | None = None

    @property
    def finished(self) -> bool:
        return bool(self._attempt and self._attempt.done() and self._attempt.result())

    async def run(self) -> bool:
        """Waits for the attempt, or starts another if it failed. Returns whether it worked."""
        if self._attempt is None or (self._attempt.done() and not self._attempt.result()):
            self._attempt = asyncio.create_task(self._try())
        return await asyncio.shield(self._attempt)

    async def cancel(self) -> None:
        if self._attempt and self._attempt.cancel():
            await asyncio.wait([self._attempt])
            self._attempt = None

    async def _try(self) -> bool:
        with contextlib.suppress(UnavailableError, InputError, BudgetExceeded):
            await self._discover()
            return True
        return False  # A real request will meet that error too.

    async def _discover(self) -> None:
        """Adds to the client's dialect. What stays in doubt is taken to be offered."""
        client = self._client
        reply = await self._probe(replace(_PLAIN, top_k=1, prefill=_OPENING))
        if not reply and (reply := await self._probe(_PLAIN)):  # The refusal named no field.
            for field, sampling in _EACH_ALONE.items():  # The last reply is to the prefill.
                if not (reply := await self._probe(sampling)):
                    client.dialect = client.dialect.without(field)
        if reply is None or "prefill" in client.dialect.lacking or reply.text.startswith(_OPENING):
            return
        if reply.text.startswith(", 21"):  # No fresh turn begins so.
            client.dialect = replace(client.dialect, may_echo=False)
        elif await self._ignored_prefill(reply):
            client.dialect = client.dialect.without("prefill")

    async def _ignored_prefill(self, reply: Completion) -> bool:
        """Whether the server failed to continue the prefill, judged by its count of prompt tokens.

        A continued prefill takes as many as the same words in the question. One that became a
        finished turn takes more, and one that was dropped takes fewer.
        """
        if reply.finish_reason != "length" or not reply.prompt_tokens:
            return False  # No model counted here, so the numbers prove nothing.
        switch = "" if SWITCH in self._client.dialect.lacking else SWITCH  # As beside the prefill.
        control = await self._probe(_PLAIN, _QUESTION + _OPENING, switch)
        if control is None or not control.prompt_tokens:
            return False
        return abs(reply.prompt_tokens - control.prompt_tokens) >= _TURN_TOKENS

    async def _probe(
        self, sampling: Sampling, question: str = _QUESTION, switch: str = ""
    ) -> Completion | None:
        """The reply to one request, or None if it is refused."""
        messages: list[Message] = [{"role": "user", "content": question}]
        with contextlib.suppress(BadRequestError):
            return (await self._client.send(messages, sampling, switch=switch, patient=False))[0]
        return None


def extensions(sampling: Sampling) -> frozenset[str]:
    """What a call needs beyond OpenAI's own API."""
    needs = {"top_k": sampling.top_k, "prefill": sampling.prefill, SWITCH: sampling.thinking}
    return frozenset(field for field, needed in needs.items() if needed)


def counts_tokens(messages: Sequence[Message], reply: Completion) -> bool:
    """Whether `usage` could be a real count of a prompt with a prefill, and so worth a probe."""
    words = sum(len(message["content"].split()) for message in messages)
    return reply.prompt_tokens >= words + _TURN_TOKENS * (len(messages) + 1)


class TruncationCheck:
    """Detects a server that silently cuts a long prompt.

    The only sign is a low count of the prompt's tokens. When it looks low, the prompt is sent again
    with padding at its start, which is where a server cuts. If the count does not grow, it was cut.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._probing = client, asyncio.Lock()
        self._longest_whole, self._shortest_cut = 0.0, math.inf  # Prompts' sizes, in bytes.

    async def was_cut(self, messages: Sequence[Message], counted: int) -> bool:
        """Whether the server read only a part of this prompt, for which it `counted` tokens."""
        size = sum(len(message["content"].encode(errors="replace")) for message in messages)
        if not _looks_cut(messages, size, counted):
            return False
        async with self._probing:
            if self._longest_whole < size < self._shortest_cut:
                await self._probe(messages, size, counted)
            return size >= self._shortest_cut

    async def _probe(self, messages: Sequence[Message], size: int, counted: int) -> None:
        padded = [message.copy() for message in messages]
        first = next((each for each in padded if each["role"] != "system"), padded[0])
        first["content"] = f"{'pad ' * _PADDING_WORDS}{first['content']}"
        try:
            if await self._count(padded) >= counted + _PADDING_WORDS // 2:
                self._longest_whole = size
            elif await self._count(HARMLESS) == counted:  # Its counts mean nothing.
                self._longest_whole = math.inf
            else:
                self._shortest_cut = size
        except BadRequestError:  # A server that refuses a long prompt does not cut it.
            self._longest_whole = size

    async def _count(self, messages: Sequence[Message]) -> int:
        reply, _ = await self._client.send(messages, _PLAIN)
        return reply.prompt_tokens


def _looks_cut(messages: Sequence[Message], size: int, counted: int) -> bool:
    """Whether a count of tokens is low for the text, or is a usual size of context."""
    words = [len(message["content"].split()) for message in messages]
    if counted >= _SMALLEST_CONTEXT and abs(counted - 2 ** round(math.log2(counted))) <= 8:
        return True
    if len(messages) > 2:  # Whole turns may be gone, which leaves any count at all.
        return size / 4 > _SMALLEST_CONTEXT and max(words[-1], 1) <= counted < size / 4.5
    return _SMALLEST_CONTEXT <= counted < max(0.9 * sum(words), size / 7)
