"""Sends requests, and learns the API's dialect from its refusals."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from harness_jax.chat import Message, RequestHook, Sampling
from harness_jax.endpoint.connection import Connection, RejectedError, Reply
from harness_jax.endpoint.dialect import SWITCH, THINKING_OFF, Dialect, refused_field
from harness_jax.endpoint.retries import Retries
from harness_jax.errors import InputError
from harness_jax.settings import EndpointSettings

HARMLESS: list[Message] = [{"role": "user", "content": "Reply with the word OK, and nothing else."}]
"""The prompt of a control request, which no server has cause to refuse."""

_RESERVED = ("model", "messages", "stream")
_FEWEST_TOKENS = 128  # `max_tokens` is not lowered beyond this.
_LOWEST_CAP = 4096  # Of the providers' limits on `max_tokens`.


class Client:
    def __init__(self, model: str, connection: Connection, settings: EndpointSettings) -> None:
        self.dialect = Dialect()
        self.hook: RequestHook = lambda size, max_tokens, send: send()
        self.own_fields = _read_body(settings.body)  # The user's, which win over ours.
        self._model, self._connection = model, connection
        self._retries = Retries(
            settings.max_concurrent, lambda: self._negotiate(HARMLESS, Sampling(max_tokens=16))
        )

    async def send(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        *,
        switch: str = "",
        patient: bool = True,
    ) -> tuple[Reply, Dialect]:
        """The raw reply, and the dialect that it was asked in.

        `switch` is a key of `THINKING_OFF` to try.
        """
        return await self._retries.send(
            lambda: self._negotiate(messages, sampling, switch), patient=patient
        )

    async def _negotiate(
        self, messages: Sequence[Message], sampling: Sampling, switch: str = ""
    ) -> tuple[Reply, Dialect]:
        """Leaves out each field that the server names in a refusal.

        Others learn of it only once that has helped, since a refusal may quote the prompt.
        """
        dialect, dropped = self.dialect, list[str]()
        while True:
            body = dialect.request(messages, sampling)
            tried = {switch: THINKING_OFF[switch]} if switch else {}
            try:
                reply = await self._post(self._finish(body | tried), sampling)
            except RejectedError as refusal:
                if field := refused_field(refusal.reason, body):
                    dialect = dialect.without(field)
                    dropped.append(field)
                elif self._has_no_room(refusal.reason, sampling.max_tokens):
                    sampling = replace(sampling, max_tokens=sampling.max_tokens // 2)
                else:
                    raise
            else:
                self.dialect = self.dialect.without(*dropped)
                return reply, dialect

    def _has_no_room(self, reason: str, max_tokens: int) -> bool:
        """vLLM quotes a `max_tokens` that does not fit. DeepSeek only names one above its cap."""
        quoted = re.search(rf"\b{max_tokens}\b", reason) and "token" in reason
        named = max_tokens > _LOWEST_CAP and re.search(r"max_?\w*tokens", reason, re.IGNORECASE)
        lowers = max_tokens >= 2 * _FEWEST_TOKENS and not self.fixes_max_tokens
        return bool(quoted or named) and lowers

    @property
    def fixes_max_tokens(self) -> bool:
        """Whether the user's own fields decide how long a reply may be."""
        return any(self.own_fields.get(field) for field in ("max_tokens", "max_completion_tokens"))

    async def _post(self, body: dict[str, Any], sampling: Sampling) -> Reply:
        limits = [body.get("max_tokens"), body.get("max_completion_tokens")]
        most = max((n for n in limits if isinstance(n, int)), default=sampling.max_tokens)
        size = len(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
        return cast(Reply, await self.hook(size, most, lambda: self._connection.post(body)))

    def _finish(self, body: dict[str, Any]) -> dict[str, Any]:
        """The user's fields win over ours, and their null removes one."""
        merged = {"model": self._model, **body, **self.own_fields}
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
