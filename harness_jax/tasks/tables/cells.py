"""A cell has the same text whichever format stored it."""

import datetime
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Self

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MISSING = ("NAType", "NaTType")  # Those of pandas, which need not be installed.


class Faulty(str):
    """A cell that is refused only if it is used, so that other columns may hold anything."""

    cause: str

    @classmethod
    def because(cls, cause: str, shown: object = "") -> Self:
        cell = cls(shown)
        cell.cause = cause
        return cell


def plain(value: Any) -> Any:
    """As JSON could hold it. Dates are in ISO form, and 42.0 is 42."""
    match value:
        case None | bool() | str() | int():
            return value
        case float():
            number = float(value)  # NumPy's has another repr.
            whole = number.is_integer() and abs(number) < 2**53
            return None if number != number else int(number) if whole else number
        case Mapping():
            return {str(key): plain(each) for key, each in value.items()}
        case list() | tuple():
            return [plain(each) for each in value]
        case _ if type(value).__name__ in _MISSING:
            return None
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case datetime.date() | datetime.time() | datetime.timedelta():
            return str(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return _decoded(value)
        case _ if hasattr(value, "tolist"):
            return plain(value.tolist())
    return str(value)


def cell_text(value: Any) -> str:
    """Of a `plain` value. Raises a `ValueError` that continues the column's name."""
    match value:
        case Faulty():
            raise ValueError(value.cause)
        case None:
            return ""
        case str():
            text = value
        case float():
            text = f"{Decimal(repr(value)):f}"
        case _:
            text = json.dumps(value, ensure_ascii=False)
    if _SURROGATE.search(text):
        raise ValueError("holds half of a surrogate pair")
    return text


def question_text(inputs: Mapping[str, Any]) -> str:
    """One input is the question itself. Several are a JSON object, which a harness can parse."""
    texts = {name: cell_text(plain(value)) for name, value in inputs.items()}
    if len(texts) == 1:
        return next(iter(texts.values()))
    return json.dumps({name: text.strip() for name, text in texts.items()}, ensure_ascii=False)


def _decoded(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return Faulty.because("holds bytes that are not text")
