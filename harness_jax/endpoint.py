"""A model behind an OpenAI-compatible chat API, named as `NAME@URL`."""

import asyncio
import contextlib
import email.utils
import json
import logging
import os
import random
import re
import time
from collections.abc import Sequence
from typing import Any, Self

import httpx

from harness_jax.chat import (
    Completion,
    Feature,
    Message,
    Sampling,
    find_stop,
    split_reasoning,
    valid_text,
)
from harness_jax.errors import BadRequestError, InputError, UnavailableError
from harness_jax.settings import EndpointSettings

_BACK_OFF = (0.5, 1, 2, 4, 8)  # Seconds before each retry, unless the server names a wait.
_LONGEST_WAIT = 120
_DEFAULTS = EndpointSettings()
_TIMEOUT = httpx.Timeout(600, connect=10)  # A long reply arrives in one piece, at its end.
_SPEC = re.compile(r"(.*?)@(https?://.*)", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(r"\bmodel\b.{0,100}not (found|exist)|(invalid|unknown) model", re.I)


def is_endpoint(spec: str) -> bool:
    """Also true of a URL without its name, so that `Endpoint` gets to say what is missing."""
    return bool(re.search(r"(^|@)https?://", spec, re.IGNORECASE))


def split_spec(spec: str) -> tuple[str, str]:
    """The model's name, and the URL as typed but for its query, which may hold a secret."""
    model, _ = _parse(spec)
    return model, spec.strip().removeprefix(f"{model}@").partition("?")[0]


class Endpoint:
    """A `LanguageModel`. Use as `async with Endpoint(spec) as model`."""

    def __init__(
        self,
        spec: str,
        key_variable: str = "OPENAI_API_KEY",
        settings: EndpointSettings = _DEFAULTS,
    ) -> None:
        self._model, self._url = _parse(spec)
        self.name = spec.partition("?")[0]  # A query may hold a secret.
        self._key_variable, self._key = key_variable, os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"${key_variable} holds characters that no key has. Set it again.")
        self._slots = asyncio.Semaphore(settings.max_concurrent)
        self._thinks_unasked = self._warned = False

    async def __aenter__(self) -> Self:
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=_TIMEOUT,
            trust_env=self._url.host not in ("localhost", "127.0.0.1", "::1"),  # For proxies.
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def complete(self, messages: Sequence[Message], sampling: Sampling) -> Completion:
        # Hosted APIs refuse the thinking switch, so it is left out until there is a need for it.
        switch = sampling.thinking or bool(sampling.prefill) or self._thinks_unasked
        completion = await self._ask(messages, sampling, switch)
        if completion.reasoning and not switch:
            with contextlib.suppress(BadRequestError):
                completion = await self._ask(messages, sampling, switch=True)
                self._thinks_unasked = True
        if completion.reasoning and not (completion.text or sampling.thinking or self._warned):
            self._warned = True
            logging.getLogger(__name__).warning(
                "%s sent reasoning and no answer, with thinking off. The server ignores the "
                "thinking switch, or its reasoning parser takes the answer for reasoning.",
                self.name,
            )
        return completion

    async def lacks(self) -> frozenset[Feature]:
        return frozenset()

    async def _ask(
        self, messages: Sequence[Message], sampling: Sampling, switch: bool
    ) -> Completion:
        body = json.dumps(_request(self._model, messages, sampling, switch))
        for back_off in (*_BACK_OFF, None):
            wait = None
            try:
                async with self._slots:
                    response = await self._client.post(
                        self._url, content=body, headers={"Content-Type": "application/json"}
                    )
            except httpx.RequestError as error:
                cause = f"{self._quote(repr(error))}. Check the URL, and that the server is up"
            else:
                self._raise_if_hopeless(response)
                with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                    return _completion(response.json(), sampling)
                cause = f"HTTP {response.status_code} with {self._quote(response.text)}"
                wait = _retry_after(response)
            if back_off is None or (wait or 0) > _LONGEST_WAIT:
                break
            # The jitter keeps the trials that failed together from returning together.
            await asyncio.sleep(back_off * random.uniform(1, 1.5) if wait is None else wait)
        raise UnavailableError(f"{self.name} is unavailable: {cause}.")

    def _raise_if_hopeless(self, response: httpx.Response) -> None:
        status = response.status_code
        web_page = "text/html" in response.headers.get("Content-Type", "")
        if status in (408, 409, 429) or status >= 500 or (response.is_success and not web_page):
            return
        said = f"{self.name} answered HTTP {status} with {self._quote(response.text)}."
        if status in (401, 402, 403):
            mend = "Check the key in" if self._key else "Put a key in"
            raise InputError(f"{said} {mend} ${self._key_variable}.")
        if status < 400 or status in (404, 405) or _UNKNOWN_MODEL.search(response.text):
            raise InputError(f"{said} Check the model's name and the URL, which often ends in /v1.")
        raise BadRequestError(said)

    def _quote(self, text: str) -> str:
        """A server's words, made fit for a message. Some servers repeat the key."""
        return repr(" ".join((text.replace(self._key, "***") if self._key else text).split())[:300])


def _parse(spec: str) -> tuple[str, httpx.URL]:
    parts = _SPEC.fullmatch(spec.strip())
    try:
        url = httpx.URL(parts[2] if parts else "")
    except httpx.InvalidURL:
        url = httpx.URL()
    if not (parts and parts[1] and url.host and (url.port or 0) < 2**16):
        raise InputError("Write an endpoint as NAME@URL, such as qwen3@http://localhost:8000/v1.")
    if url.userinfo:
        raise InputError(
            "An endpoint's URL is saved with the run. Move its key to the environment."
        )
    base = url.path.rstrip("/").removesuffix("/chat/completions") if url.path != "/" else "/v1"
    return parts[1], url.copy_with(path=f"{base}/chat/completions")


def _request(
    model: str, messages: Sequence[Message], sampling: Sampling, switch: bool
) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model,
        "messages": list(messages),
        "temperature": sampling.temperature,
        "max_tokens": sampling.max_tokens,
        "seed": sampling.key % 2**31,  # llama.cpp takes 32 bits.
    }
    if sampling.top_p < 1:
        body["top_p"] = sampling.top_p
    if sampling.top_k:
        body["top_k"] = sampling.top_k
    if sampling.stop and not sampling.thinking:  # A server would stop inside the thinking.
        body["stop"] = sampling.stop[:4]  # OpenAI's limit. The reply is cut at all of them.
    if sampling.prefill:
        body["messages"].append({"role": "assistant", "content": sampling.prefill})
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if switch:
        body["chat_template_kwargs"] = {"enable_thinking": sampling.thinking}
    return body


def _completion(reply: Any, sampling: Sampling) -> Completion:
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    message, cut_off = choice["message"], choice.get("finish_reason") == "length"
    if choice.get("finish_reason") in ("abort", "error"):
        raise ValueError("The server broke off, which says nothing about the model.")
    text = valid_text(message.get("content") or "")
    text = text.removeprefix(sampling.prefill)  # llama.cpp echoes it.
    reasoning = valid_text(message.get("reasoning") or message.get("reasoning_content") or "")
    if not reasoning.strip():  # Without a reasoning parser, the thinking stays in the content.
        opened = sampling.thinking and not sampling.prefill and (cut_off or "</think>" in text)
        reasoning, text = split_reasoning(text, opened=opened)
    if (end := find_stop(text, sampling.stop)) is not None:
        text, cut_off = text[:end], False
    return Completion(
        text,
        "length" if cut_off else "stop",
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        completion_tokens=int(usage.get("completion_tokens") or 0),
        reasoning=reasoning,
    )


def _retry_after(response: httpx.Response) -> float | None:
    """The wait in seconds, which the header gives as a number or as a date."""
    header = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    date = email.utils.parsedate_tz(header)
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else None
