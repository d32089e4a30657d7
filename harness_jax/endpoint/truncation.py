"""Notices a server that drops part of a long prompt and answers anyway, as Ollama does.

The only sign is a low count of the prompt's tokens. When it looks low, the prompt is sent again
with padding at its start, which is where a server cuts. If the count does not grow, it was cut.
"""

import asyncio
import math
from collections.abc import Sequence

from harness_jax.chat import Message, Sampling
from harness_jax.endpoint.client import HARMLESS, Client
from harness_jax.errors import BadRequestError

_SMALLEST_CONTEXT = 1000
_PADDING_WORDS = 64
_BRIEF = Sampling(max_tokens=16)


class TruncationCheck:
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
        reply, _ = await self._client.send(messages, _BRIEF)
        return reply.prompt_tokens


def _looks_cut(messages: Sequence[Message], size: int, counted: int) -> bool:
    """True of a count that is low for the text, or that is a usual size of context."""
    words = [len(message["content"].split()) for message in messages]
    if counted >= _SMALLEST_CONTEXT and abs(counted - 2 ** round(math.log2(counted))) <= 8:
        return True
    if len(messages) > 2:  # Whole turns may be gone, which leaves any count at all.
        return size / 4 > _SMALLEST_CONTEXT and max(words[-1], 1) <= counted < size / 4.5
    return _SMALLEST_CONTEXT <= counted < max(0.9 * sum(words), size / 7)
