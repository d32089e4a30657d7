"""Builds the grader that `--grader` names."""

import difflib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from harness_jax.errors import InputError
from harness_jax.formats.text import split_plugin
from harness_jax.settings import Settings
from harness_jax.tasks.graders import Grader
from harness_jax.tasks.graders.choice import choice
from harness_jax.tasks.graders.confined import Pattern
from harness_jax.tasks.graders.fields import fields
from harness_jax.tasks.graders.function import FileFunction
from harness_jax.tasks.graders.judge import JudgeGrader
from harness_jax.tasks.graders.numeric import is_worked, numeric
from harness_jax.tasks.graders.text import EXACT, f1, normalised, stated
from harness_jax.tasks.task import TEXT, Forms, read_options


class _Kind(NamedTuple):
    """A built-in grader, as an entry of `_GRADERS`."""

    make: Callable[..., Grader]  # make(golds, settings, **options), with all the file's golds.
    options: Forms  # What it accepts as `--grader=NAME?key=value`.


_GRADERS = {
    "stated": _Kind(lambda golds, _: stated(golds), {}),
    "exact": _Kind(lambda *_: EXACT, {}),
    "normalised": _Kind(lambda golds, _: normalised(golds), {}),
    "numeric": _Kind(
        lambda *_, **options: numeric(**options),
        {"tolerance": "NUMBER", "relative": "SHARE", "decimal": ("point", "comma")},
    ),
    "choice": _Kind(lambda golds, _: choice(golds), {}),
    "f1": _Kind(lambda golds, _: f1(golds), {}),
    "regex": _Kind(lambda *_, pattern="": Pattern(pattern), {"pattern": TEXT}),
    "json": _Kind(lambda golds, _: fields(golds), {}),
    "judge": _Kind(lambda _, settings, rubric="": JudgeGrader(settings, rubric), {"rubric": TEXT}),
}
_SPELLINGS = {"normalized": "normalised", "multiple_choice": "choice"}


def needs_answers(spec: str) -> bool:
    """Whether a grader needs gold answers. A rubric, or the user's function, may do without."""
    return not _function(spec) and "rubric" not in _parse(spec or "stated")[1]


def default_grader(golds: Collection[str], are_objects: bool) -> str:
    """The name of the grader for a file whose user names none."""
    if are_objects:
        return "json"
    return "numeric" if 2 * sum(map(is_worked, golds)) > len(golds) else "stated"


def make_grader(spec: str, golds: Collection[str], settings: Settings) -> Grader:
    if function := _function(spec):
        return FileFunction(*function)
    name, options = _parse(spec)
    if name == "judge" and not settings.judge:
        raise InputError("--grader=judge needs a model. Name it with --judge=MODEL.")
    return _GRADERS[name].make(golds, settings, **options)


def _function(spec: str) -> tuple[Path, str] | None:
    """The file and the function in FILE.py:NAME, or in FILE.py for its `grade`. Else None."""
    if spec.partition("?")[0] in _GRADERS:  # A rubric or a pattern may end in .py too.
        return None
    return split_plugin(f"{spec}:grade" if spec.endswith(".py") else spec)


def _parse(spec: str) -> tuple[str, dict[str, str]]:
    typed, _, query = spec.partition("?")
    name = _SPELLINGS.get(typed, typed)
    if name not in _GRADERS:
        close = difflib.get_close_matches(name.lower(), _GRADERS, 1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise InputError(
            f"There is no grader {typed!r}. {hint}Choose from {', '.join(_GRADERS)} or "
            "FILE.py:NAME. Options follow as ?key=value."
        )
    return name, read_options(f"The grader {name}", query, _GRADERS[name].options)
