"""The `json` grader, which scores an object field by field, and accuracy by field over trials."""

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness_jax.formats.table import as_list, column_key
from harness_jax.judge import json_objects
from harness_jax.tasks.graders import Comparison
from harness_jax.tasks.graders.numeric import as_number
from harness_jax.tasks.graders.text import as_it_looks, same_text
from harness_jax.tasks.task import Grade, Mark

JSON_RULE = "The answer is a JSON object, and the score is the share of its fields that are right."
_VALUE_CHARS = 200  # Of a value, in feedback.
_FIELDS_SHOWN, _CONFUSIONS_SHOWN = 20, 3

_Texts = dict[str, set[str]]
"""For each field, the values that some gold answer writes as text, such as the version "1.10"."""


def fields(golds: Collection[str]) -> Comparison:
    """The grader for these gold objects."""
    texts: _Texts = defaultdict(set)
    for gold in golds:
        for name, value in _leaves(_decoded(gold)):
            texts[name].add(as_it_looks(value))
    return Comparison(JSON_RULE, lambda answer, gold: _compare(answer, gold, texts), gold_fields)


def gold_fields(gold: str) -> dict[str, Any]:
    """A gold object's values by field, nested ones too. Raises `ValueError` for other text."""
    if isinstance(value := _decoded(gold), dict) and value:
        return dict(_flattened(value))
    raise ValueError(
        f"{gold!r:.60} is not a JSON object with fields. Fix the row, or name several "
        "--answer_columns."
    )


def commonest_fields(golds: Iterable[str]) -> str:
    """An object with the commonest value of each field, which may beat every whole gold answer."""
    values: dict[str, list[Any]] = defaultdict(list)
    for gold in golds:
        for name, value in gold_fields(gold).items():
            values[name].append(value)
    best = {}
    for name, some in values.items():
        texts = [as_it_looks(_text(value)) for value in some]
        best[name] = some[texts.index(statistics.mode(texts))]
    return json.dumps(best, ensure_ascii=False)


@dataclass(frozen=True)
class FieldTally:
    """How one field did over many trials."""

    name: str
    right: int
    total: int
    confusions: list[tuple[str, str, int]]  # Expected, given and how often, the commonest first.

    @property
    def accuracy(self) -> float:
        return self.right / self.total


def tally(marks: Iterable[Sequence[Sequence[Any]]]) -> list[FieldTally]:
    """The tally of each field, from the marks of each scored trial.

    A trial that gave no answer is wrong in every field.
    """
    trials = list(marks)
    by_field = defaultdict(list)
    for mark in (Mark(*each) for trial in trials for each in trial):
        by_field[mark.name].append(mark)
    unanswered = sum(not trial for trial in trials)
    return [_of_field(name, some, unanswered) for name, some in by_field.items()]


def _of_field(name: str, marks: list[Mark], unanswered: int) -> FieldTally:
    wrong = Counter((m.expected.lower(), m.given.lower()) for m in marks if not m.right)
    confusions = [(expected, given, count) for (expected, given), count in wrong.most_common()]
    return FieldTally(name, len(marks) - wrong.total(), len(marks) + unanswered, confusions)


def describe_tallies(tallies: Sequence[FieldTally]) -> str:
    """The tallies as lines of the report that the proposer reads."""
    return "\n".join(
        f"Field {field.name}: {field.right} of {field.total} right."
        + "".join(
            f" Expected {expected!r:.60}, got {given!r:.60}: {count}."
            for expected, given, count in field.confusions[:_CONFUSIONS_SHOWN]
        )
        for field in tallies[:_FIELDS_SHOWN]
    )


class _Number(str):
    """A JSON number, as it was written."""


_DECODER = json.JSONDecoder(
    parse_int=_Number, parse_float=_Number, parse_constant=str, strict=False
)


def _compare(answer: str, gold: str, texts: _Texts) -> Grade:
    wanted = gold_fields(gold)
    found = _last_object(answer, wanted)
    marks = []
    for name, value in wanted.items():
        given, fits = _field(found or {}, name)
        right = found is not None and fits and _same(given, value, name, texts)
        marks.append(Mark(name, _text(value)[:_VALUE_CHARS], _text(given)[:_VALUE_CHARS], right))
    wrong = [f"{m.name} is {m.given!r}, not {m.expected!r}" for m in marks if not m.right]
    missing = "The answer holds no valid JSON object with these fields."
    feedback = missing if found is None else "; ".join(wrong)
    return Grade((len(marks) - len(wrong)) / len(marks), feedback, fields=tuple(marks))


def _last_object(answer: str, names: Collection[str]) -> dict[str, Any] | None:
    """The last outermost object with any of the fields, unless that one is not valid JSON."""
    wanted = {column_key(part) for name in names for part in (name, name.partition(".")[0])}
    for text in reversed([*json_objects(answer)]):
        if (found := _decoded(text)) is None:
            if "..." not in text and any(f'"{name}"' in column_key(text) for name in wanted):
                return None
        elif not wanted.isdisjoint(map(column_key, found)):
            return dict(found)
    return {} if answer.strip() == "{}" else None


def _decoded(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def _flattened(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a value, by its field's name. The items of a list share theirs."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each, name)
    elif type(value) is str:
        yield name, value


def _field(found: dict[str, Any], name: str) -> tuple[Any, bool]:
    """The value at a dotted name, and False if a plain value stands where its object should."""
    by_key = {column_key(key): value for key, value in found.items()} | found
    for key in (name, column_key(name)):
        if key in by_key:
            return by_key[key], True
    for dot in re.finditer(r"\.", name):
        outer = by_key.get(column_key(name[: dot.start()]))
        if isinstance(outer, dict):
            return _field(outer, name[dot.end() :])
        if outer:
            return outer, False
    return None, True


def _same(given: Any, wanted: Any, name: str, texts: _Texts) -> bool:
    if isinstance(given, list | dict) and isinstance(wanted, str):  # A CSV's list is text.
        if not wanted.strip():
            return not given
        wanted = _decoded(wanted) or as_list(wanted) or wanted
    if isinstance(given, list) and isinstance(wanted, list):
        pairs = zip(given, wanted, strict=False)
        return len(given) == len(wanted) and all(_same(*pair, name, texts) for pair in pairs)
    if isinstance(given, dict) and isinstance(wanted, dict) and wanted:
        inner = ((key, value, *_field(given, key)) for key, value in _flattened(wanted))
        return all(fits and _same(g, w, f"{name}.{key}", texts) for key, w, g, fits in inner)
    both = _text(given), _text(wanted)
    if same_text(*both):
        return True
    if type(given) is type(wanted) is str and as_it_looks(given) in texts.get(name, ()):
        return False  # It is another row's value.
    if all("/" in text for text in both):
        return False  # The dates 1/2 and 2/4 differ.
    numbers = [None if re.match(r"0\d", text) else as_number(text) for text in both]  # Not 007.
    return numbers[0] is not None and numbers[0] == numbers[1]


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    try:
        return json.dumps(value, ensure_ascii=False, sort_keys=True)
    except RecursionError:
        return "[...]"
