"""JSON values that follow each other, bare or in an array, on one line each or on several."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

MAX_VALUE_CHARS = 8_000_000  # In a stream, where a broken value must not swallow all that follows.

_CHUNK = 2**16
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")  # Joined files keep their byte order marks.


class NotJsonError(ValueError):
    def __init__(self, cause: str, line: int) -> None:
        super().__init__(cause)
        self.line = line


def json_values(
    text: str = "", read: Callable[[int], str] = lambda _: "", **hooks: Any
) -> Iterator[tuple[int, Any]]:
    """Each value with the line where it starts. `read` gives what comes after `text`."""
    decoder = json.JSONDecoder(parse_float=_decimal, parse_constant=lambda _: None, **hooks)
    at, line, in_array = 0, 1, False
    while True:
        start = gap.end() if (gap := _BETWEEN_VALUES.match(text, at)) else at
        line += text.count("\n", at, start)
        if start == len(text):
            text, at = read(_CHUNK), 0
            if not text:
                break
        elif text[start] == ("]" if in_array else "["):
            at, in_array = start + 1, not in_array
        else:
            try:
                value, at = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                text, at = _longer(text[start:], read, error, line), 0
            except RecursionError:
                raise NotJsonError("nested too deeply", line) from None
            else:
                yield line, value
                line += text.count("\n", start, at)
    if in_array:
        raise NotJsonError("the file is cut short before its closing ]", line)


def _decimal(spelling: str) -> float | str:
    """It stays text where a float would be spelt otherwise: 1.50 must not become 1.5."""
    number = float(spelling)
    same = repr(number) == spelling and "e" not in spelling and not number.is_integer()
    return number if same else spelling


def _longer(start: str, read: Callable[[int], str], error: json.JSONDecodeError, line: int) -> str:
    """More of a value that did not parse, in case its end was still to come."""
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    if not (more := read(max(_CHUNK, len(start)))):
        raise NotJsonError(f"cut short, or not JSON ({cause})", line)
    if len(start) > MAX_VALUE_CHARS:
        raise NotJsonError(f"not JSON ({cause}), or over {MAX_VALUE_CHARS:,} characters", line)
    return start + more
