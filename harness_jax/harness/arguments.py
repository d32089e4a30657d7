"""Checks a harness's arguments. The proposer reads these errors, so they name the mend."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from harness_jax.chat import Message, Sampling
from harness_jax.errors import BadRequestError

_ROLES = ("system", "user", "assistant")
_MAX_TEMPERATURE = 100
_MAX_STOPS = 16
_MAX_OPTIONS = 1000
_AROUND_OPTION = 32  # Tokens, for the JSON that an endpoint writes.


def read_messages(request: Mapping[str, Any]) -> list[Message]:
    prompt, system = request.get("prompt"), request.get("system")
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list) or not prompt:
        raise BadRequestError(
            f"the prompt must be a string or a list of messages, not {_show(prompt)}"
        )
    if system is not None:
        prompt = [{"role": "system", "content": read_text(request, "system")}, *prompt]
    return [_read_message(message) for message in prompt]


def read_sampling(request: Mapping[str, Any], defaults: Sampling) -> Sampling:
    changes: dict[str, Any] = {}
    if request.get("prefill") not in (None, ""):
        changes["prefill"] = read_text(request, "prefill")
    if (temperature := request.get("temperature")) is not None:
        if type(temperature) not in (int, float) or not 0 <= temperature <= _MAX_TEMPERATURE:
            raise BadRequestError(
                f"temperature must be a number from 0 to {_MAX_TEMPERATURE}, "
                f"not {_show(temperature)}"
            )
        changes["temperature"] = temperature
    if request.get("max_tokens") is not None:
        changes["max_tokens"] = read_count(request, "max_tokens")
    if (stop := request.get("stop")) is not None:
        stops = stop if isinstance(stop, list) else [stop]
        if len(stops) > _MAX_STOPS or not all(isinstance(text, str) and text for text in stops):
            raise BadRequestError(
                f"stop must be a non-empty string or a list of up to {_MAX_STOPS}, "
                f"not {_show(stop)}"
            )
        changes["stop"] = tuple(stops)
    if request.get("response_format") is not None:
        changes["response_format"] = _read_format(request)
    if "options" in request:
        options = changes["options"] = _read_options(request["options"])
        longest = max(len(json.dumps(option)) for option in options)
        changes |= {"temperature": 0, "thinking": False, "max_tokens": longest + _AROUND_OPTION}
    # 1 and 1.0 are one temperature, and so must give one key.
    changes["temperature"] = float(changes.get("temperature", defaults.temperature))
    return dataclasses.replace(defaults, **changes)


def read_text(request: Mapping[str, Any], name: str) -> str:
    text = request.get(name)
    if not isinstance(text, str):
        raise BadRequestError(f"{name} must be a string, not {_show(text)}")
    return text


def read_count(request: Mapping[str, Any], name: str) -> int:
    count = request.get(name)
    if type(count) is not int or count < 1:
        raise BadRequestError(f"{name} must be a positive integer, not {_show(count)}")
    return count


def read_tool_call(request: Mapping[str, Any]) -> tuple[str, list[Any], dict[str, Any]]:
    match request:
        case {"name": str(name), "args": list(args), "kwargs": dict(kwargs)}:
            return name, args, kwargs
    raise BadRequestError("call a tool as model.tools.NAME(...)")


def _read_options(options: Any) -> tuple[str, ...]:
    listed = isinstance(options, list) and 0 < len(options) <= _MAX_OPTIONS
    if not listed or not all(isinstance(option, str) and option for option in options):
        raise BadRequestError(
            f"options must be a list of 1 to {_MAX_OPTIONS} non-empty strings, not {_show(options)}"
        )
    return tuple(dict.fromkeys(options))


def _read_format(request: Mapping[str, Any]) -> str:
    form = request["response_format"]
    if request.get("prefill"):
        raise BadRequestError("a reply cannot have both a prefill and a response_format")
    with contextlib.suppress(ValueError):
        if isinstance(form, dict) and isinstance(form.get("type"), str):
            return json.dumps(form, allow_nan=False)
    raise BadRequestError(
        f'response_format must be a dict such as {{"type": "json_object"}}, not {_show(form)}'
    )


def _read_message(message: Any) -> Message:
    match message:
        case {"role": role, "content": str(content)} if role in _ROLES:
            return {"role": role, "content": content}
    raise BadRequestError(
        'a message must be {"role": "system", "user" or "assistant", "content": a string}, '
        f"not {_show(message)}"
    )


def _show(value: Any) -> str:
    return repr(value)[:80]
