"""From `FAMILY?key=value&key=value` to a Reasoning Gym generator's settings and ours, checked."""

import ast
import dataclasses
import datetime
import difflib
from collections.abc import Collection
from typing import Any

from reasoning_gym.factory import DATASETS

from harness_jax.errors import InputError
from harness_jax.tasks.options import pairs

FAMILIES = sorted(DATASETS.keys() - {"composite"})  # That one only mixes the others.
_OPTIONS = {"wording": ("canonical", "varied"), "grader": ("checked", "package")}


@dataclasses.dataclass(frozen=True)
class Spec:
    family: str
    settings: dict[str, Any]  # The generator's own.
    wording: str = "canonical"
    grader: str = "checked"


def parse(spec: str) -> Spec:
    family, _, query = spec.partition("?")
    if family not in FAMILIES:
        raise InputError(f"Reasoning Gym has no family {family!r}. {_suggest(family, FAMILIES)}")
    defaults = _defaults(family)
    settings, options = {}, {}
    for key, text in pairs(query):
        if key in _OPTIONS:
            options[key] = _option(family, key, text)
        elif key in defaults:
            settings[key] = _setting(family, key, text, defaults[key])
        else:
            known = [*defaults, "wording", *(["grader"] if family == "puzzle24" else [])]
            raise InputError(f"gym:{family} has no setting {key!r}. {_suggest(key, known)}")
    return Spec(family, settings, **options)


def _option(family: str, key: str, text: str) -> str:
    if key == "grader" and family != "puzzle24":
        raise InputError(f"Only gym:puzzle24 has a choice of graders. Remove grader={text}.")
    if text not in _OPTIONS[key]:
        raise InputError(f"gym:{family} has no {key} {text!r}. {_suggest(text, _OPTIONS[key])}")
    return text


def _setting(family: str, key: str, text: str, default: Any) -> Any:
    try:
        return _like(default, text)
    except (ValueError, TypeError, KeyError, SyntaxError):
        raise InputError(
            f"gym:{family} cannot read {f'{key}={text}'!r}. Give a value like {default!r:.100}."
        ) from None


def _defaults(family: str) -> dict[str, Any]:
    config = DATASETS[family][1]()
    defaults = {}
    for field in dataclasses.fields(config):
        if field.name not in ("seed", "size"):  # The splits choose these.
            default = getattr(config, field.name)
            defaults[field.name] = float(default) if field.type is float else default
    return defaults


def _like(default: Any, text: str) -> Any:
    """Reads text as a value of the default's kind, since the generators check no types."""
    match default:
        case bool():
            return {"true": True, "false": False}[text.lower()]
        case datetime.date() | datetime.time():
            return default.fromisoformat(text)
        case list() | tuple() if text.startswith(("[", "(")):
            return type(default)(ast.literal_eval(text))
        case [first, *_]:
            return type(default)(_like(first, part) for part in text.split(","))
        case None:
            try:
                return ast.literal_eval(text)
            except ValueError:
                return text
    return type(default)(text)


def _suggest(name: str, known: Collection[str]) -> str:
    if nearest := difflib.get_close_matches(name.lower(), known):
        return f"Did you mean {' or '.join(nearest)}?"
    return f"Choose from: {', '.join(known) or 'none'}."
