"""Messages between processes: one line of JSON each. Never pickle, which would run code."""

import json
from typing import Any

_to_json = json.JSONEncoder(ensure_ascii=False).encode


def encode(message: Any) -> bytes:
    return _to_json(message).encode(errors="replace") + b"\n"


def decode(line: bytes) -> Any:
    """The message in a line. Raises `ValueError`, whatever is wrong with the line."""
    try:
        # The second pass replaces lone surrogates, which would crash a tokenizer or a log.
        return json.loads(encode(json.loads(line)))
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
