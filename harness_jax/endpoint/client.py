"""Sends requests, so many at a time, and learns the API's dialect from its refusals."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from harness_jax.chat import Completion, Message, Sampling, Toll
from harness_jax.endpoint.connection import Connection, RefusalError, with_retries
from harness_jax.endpoint.dialect import SWITCH, Dialect, refused_field
from harness_jax.errors import InputError
from harness_jax.settings import EndpointSettings

_RESERVED = ("model", "messages", "stream")


class Client:
    def __init__(self, model: str, connection: Connection, settings: EndpointSettings) -> None:
        self.dialect = Dialect()
        self.toll: Toll = lambda size, max_tokens, send: send()
        self._model, self._connection, self._further = model, connection, _read_body(settings.body)
        self._slots = asyncio.Semaphore(settings.max_concurrent)

    async def send(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        *,
        switch: bool = False,
        patient: bool = True,
    ) -> tuple[Completion, Dialect]:
        """The raw reply, and the dialect that it was asked in. `switch` sends that field anyway."""

        async def attempt() -> tuple[Completion, Dialect]:
            async with self._slots:  # A request that had to queue gains from what others learnt.
                while True:
                    dialect = self.dialect
                    body = dialect.request(messages, sampling, switch)
                    try:
                        return await self._post(self._finish(body), sampling), dialect
                    except RefusalError as refusal:
                        if not (field := refused_field(refusal.reason, body)):
                            raise
                        self.dialect = self.dialect.without(field)

        return await with_retries(attempt, patient=patient)

    async def _post(self, body: dict[str, Any], sampling: Sampling) -> Completion:
        limits = [body.get("max_tokens"), body.get("max_completion_tokens")]
        most = max((n for n in limits if isinstance(n, int)), default=sampling.max_tokens)
        size = len(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
        return await self.toll(size, most, lambda: self._connection.post(body))

    def _finish(self, body: dict[str, Any]) -> dict[str, Any]:
        """The user's fields win over ours, and their null removes one."""
        merged = {"model": self._model, **body, **self._further}
        if SWITCH in body and isinstance(merged[SWITCH], dict):
            merged[SWITCH] = body[SWITCH] | merged[SWITCH]
        return {field: value for field, value in merged.items() if value is not None}


def _read_body(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text.strip() or "{}")
        json.dumps(fields, allow_nan=False)
    except (ValueError, RecursionError) as error:
        fields, problem = None, f"is not JSON ({error})"
    else:
        problem = "is not a JSON object"
    if not isinstance(fields, dict):
        raise InputError(f'An endpoint\'s body {problem}. Write it like {{"min_p": 0.05}}.')
    if reserved := [field for field in _RESERVED if field in fields]:
        raise InputError(f"An endpoint's body may not set {' or '.join(reserved)}. Remove that.")
    return fields
