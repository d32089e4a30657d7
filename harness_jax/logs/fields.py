"""What a transcript may say beside its messages. Each reader raises `ValueError` for nonsense."""

import json
import math
import statistics
from typing import Any

from harness_jax.chat import valid_text
from harness_jax.episode import Verdict
from harness_jax.tasks.records import Record

_TRUTHS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "pass", "passed", "success", "resolved"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "fail", "failed", "failure", "unresolved"), False),
}


def given(record: Record, *names: str) -> tuple[str, Any]:
    """The first that has a value, in the record or else in its `metadata`."""
    for source in (record, record.get("metadata")):
        for name in names:
            if isinstance(source, dict) and source.get(name) not in (None, ""):
                return name, source[name]
    return names[0], None


def parsed(value: Any) -> Any:
    """What a JSON text holds. Anything else stays as it is, since models write broken JSON."""
    try:
        return json.loads(value)
    except (TypeError, ValueError, RecursionError):
        return value


def truth(name: str, value: Any) -> bool | None:
    if value is not None and str(value).strip().lower() not in _TRUTHS:
        raise ValueError(f"`{name}` is {value!r:.60} in place of true, false or null")
    return _TRUTHS.get(str(value).strip().lower())


def number(name: str, value: Any) -> float | None:
    try:
        if value is None or math.isfinite(value := float(value)):
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"`{name}` is {value!r:.60} in place of a number or null")


def verdict(record: Any) -> Verdict | None:
    """From `score` and `checks`. Without a score, it is the share of the checks that hold."""
    if not isinstance(record, dict):
        raise ValueError(f"{record!r:.60} is not an object with a `score` or `checks`")
    score, listed = number(*given(record, "score")), given(record, "checks")[1] or {}
    if not isinstance(listed, dict):
        raise ValueError(f'`checks` is {listed!r:.60} in place of {{"name": true, ...}}')
    if score is not None and not 0 <= score <= 1:
        raise ValueError(f"a call's `score` is {score:g}, outside 0 to 1, where 1 is a pass")
    checks = {valid_text(n): bool(truth(n, held)) for n, held in listed.items() if held is not None}
    if score is None and checks:
        score = statistics.fmean(checks.values())
    return None if score is None else Verdict(score, checks)
