"""A JSON object, field by field."""

import json
import re
from collections.abc import Iterator
from typing import Any

from harness_jax.tasks.graders.grader import Comparison
from harness_jax.tasks.graders.numeric import as_number
from harness_jax.tasks.graders.text import same_text
from harness_jax.tasks.tables.columns import column_key
from harness_jax.tasks.tables.questions import as_list
from harness_jax.tasks.task import Grade, Mark

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_OPENING = re.compile(r'\{\s*"')
_TRIES = 50  # Places where an object may start. Each could cost a reading of the whole answer.
_SHOWN = 200  # Characters of a value.


def gold_fields(gold: str) -> dict[str, Any]:
    try:
        value = _DECODER.decode(gold)
        if isinstance(value, dict) and value:
            return dict(_flattened(value))
    except (ValueError, RecursionError):
        pass
    raise ValueError(
        f"{gold!r:.60} is not a JSON object with fields. Mend the row, or name several "
        "--answer_columns."
    )


def _compare(answer: str, gold: str) -> Grade:
    found = _last_object(answer)
    given = {column_key(name): value for name, value in (found or {}).items()}
    marks = []
    for name, wanted in gold_fields(gold).items():
        value = given.get(column_key(name))
        right = found is not None and _same(value, wanted)
        marks.append(Mark(name, _text(wanted)[:_SHOWN], _text(value)[:_SHOWN], right))
    wrong = [f"{m.name} is {m.given!r}, not {m.expected!r}" for m in marks if not m.right]
    feedback = "The answer holds no JSON object." if found is None else "; ".join(wrong)
    return Grade((len(marks) - len(wrong)) / len(marks), feedback, fields=tuple(marks))


def _last_object(answer: str) -> dict[str, Any] | None:
    """Flattened. Prose or a code fence may surround it."""
    found, at = None, 0
    for _ in range(_TRIES):
        if not (opening := _OPENING.search(answer, at)):
            break
        try:
            value, at = _DECODER.raw_decode(answer, opening.start())
            found = dict(_flattened(value))
        except (ValueError, RecursionError):
            at = opening.end()
    return found


def _flattened(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _same(given: Any, wanted: Any) -> bool:
    if isinstance(given, list) and isinstance(wanted, str):  # A CSV's list is text.
        wanted = as_list(wanted or "[]")
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_same, given, wanted))
    texts = _text(given), _text(wanted)
    if same_text(*texts):
        return True
    numbers = [None if re.match(r"0\d", text) else as_number(text) for text in texts]  # Not 007.
    return numbers[0] is not None and numbers[0] == numbers[1]


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    try:
        return json.dumps(value, ensure_ascii=False, sort_keys=True)
    except RecursionError:
        return "[...]"


JSON = Comparison(
    "The answer is a JSON object, and the score is the share of its fields that are right.",
    _compare,
    gold_fields,
)
