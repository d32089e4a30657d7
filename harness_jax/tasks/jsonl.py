"""Questions and answers from a JSON Lines file."""

import json
import re
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.tasks.files import read_text
from harness_jax.tasks.task import Question

MAX_BYTES = 200_000_000

_EXAMPLE = '{"question": "...", "answer": "..."}'
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")  # Joined files keep their byte order marks.
_DECODER = json.JSONDecoder(
    parse_int=str,  # Numbers keep their spelling: 1.50 must not become 1.5.
    parse_float=str,
    parse_constant=lambda _: None,  # pandas writes an empty cell as NaN.
    object_pairs_hook=tuple,  # A dict would hide a repeated key.
)


def read_jsonl(path: Path) -> list[Question]:
    """Every row, in order. One JSON array of rows, and rows over several lines, also work."""
    text = read_text(path, MAX_BYTES).rstrip()
    if array := re.fullmatch(r"(\s*)\[(\s*(?:\{.*)?)\]", text, re.DOTALL):
        text = array[1] + array[2]
    questions: list[Question] = []
    end = 0
    while (start := _skip(text, end)) < len(text):
        try:
            row, end = _DECODER.raw_decode(text, start)
            questions.append(_question(row))
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start) + 1
            cause = f"not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            raise InputError(f"{path}, line {line}: {cause}. Write rows as {_EXAMPLE}.") from None
    if not questions:
        raise InputError(f"{path} has no rows. Write one on each line, as {_EXAMPLE}.")
    return questions


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_ROWS.match(text, position)
    return gap.end() if gap else position


def _question(row: Any) -> Question:
    if not isinstance(row, tuple):
        raise ValueError("not a JSON object")
    return Question(_field(row, "question"), _field(row, "answer"))


def _field(row: tuple[tuple[str, Any], ...], name: str) -> str:
    match [value for key, value in row if key.strip().casefold() == name]:
        case []:
            raise ValueError(f"no `{name}` among the keys {[key for key, _ in row]!r:.200}")
        case [bool(value)]:
            return json.dumps(value)
        case [str(value)] if value.strip():
            if re.search(r"[\ud800-\udfff]", value):
                raise ValueError(f"`{name}` holds half of a surrogate pair")
            return value
        case [None | str()]:
            raise ValueError(f"`{name}` is empty")
        case [_]:
            raise ValueError(f"`{name}` is a list or an object, and must be text or a number")
    raise ValueError(f"`{name}` is given more than once")
