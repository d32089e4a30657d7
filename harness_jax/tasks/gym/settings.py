"""From `FAMILY?key=value&key=value` to a Reasoning Gym generator's own settings, checked."""

import ast
import dataclasses
import datetime
import difflib
from collections.abc import Collection
from typing import Any

from reasoning_gym.factory import DATASETS

from harness_jax.errors import InputError

FAMILIES = sorted(DATASETS.keys() - {"composite"})  # That one only mixes the others.


def parse(spec: str) -> tuple[str, dict[str, Any]]:
    family, _, query = spec.partition("?")
    if family not in FAMILIES:
        raise InputError(f"Reasoning Gym has no family {family!r}. {_suggest(family, FAMILIES)}")
    defaults = _defaults(family)
    settings = {}
    for pair in filter(None, query.split("&")):  # Not a URL's query: "+" is an operator here.
        key, _, text = pair.partition("=")
        if key not in defaults:
            raise InputError(f"gym:{family} has no setting {key!r}. {_suggest(key, defaults)}")
        try:
            settings[key] = _like(defaults[key], text)
        except (ValueError, TypeError, KeyError, SyntaxError):
            raise InputError(
                f"gym:{family} cannot read {pair!r}. Give a value like {defaults[key]!r:.100}."
            ) from None
    return family, settings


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
