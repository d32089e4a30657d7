"""A Reasoning Gym family as a task."""

import ast
import dataclasses
import datetime
import difflib
import functools
from collections.abc import Collection, Iterator
from typing import Any

from reasoning_gym.factory import DATASETS

from harness_jax.errors import InputError
from harness_jax.sandbox.pool import Sandbox
from harness_jax.tasks.graders.confined import LIMITS, pack, to_grade
from harness_jax.tasks.gym import families, upstream, wording
from harness_jax.tasks.splits import GeneratorSplits
from harness_jax.tasks.task import DEFAULT_LIMIT, Grade, Question, Split, option_pairs

FAMILIES = sorted(DATASETS.keys() - {"composite"})  # That one only mixes the others.
_OPTIONS = {"wording": ("canonical", "varied"), "grader": ("checked", "package")}

# Answers for `best_constant` to try, in families that have no gold answers to suggest any.
_CONSTANTS = {"boxnet": ("[]",), "propositional_logic": ("(P \N{LOGICAL OR} Q)", "(P → Q)")}


class GymTask:
    """A family as a task. `spec` is `FAMILY` or `FAMILY?key=value&key=value`."""

    corpus = None

    def __init__(self, spec: str, description: str | None) -> None:
        self.name = f"gym:{spec}"
        self._spec = parse(spec)
        self.description = description or families.describe(self._spec.family)
        self.constants = _CONSTANTS.get(self._spec.family, ())
        self.multiline = self._spec.family in families.MULTILINE
        self._canonical = functools.lru_cache(64)(GeneratorSplits(self.name, self._generate).sample)
        next(self._generate(0, 128))  # Some settings pass their check and then yield nothing.

    def questions(self, limit: int | None, seed: int) -> list[Question]:
        return self.sample("heldout", DEFAULT_LIMIT if limit is None else limit, seed)

    def sample(self, split: Split, count: int, seed: int, index: int = 0) -> list[Question]:
        questions = self._canonical(split, count, seed, index)
        if self._spec.wording == "canonical":
            return list(questions)
        return [
            dataclasses.replace(q, text=wording.varied(self._spec.family, q.text, seed))
            for q in questions
        ]

    async def grade(self, sandbox: Sandbox, question: Question, answer: str) -> Grade:
        result = await sandbox.call(
            f"{upstream.__name__}:score",
            self._spec.family,
            self._spec.grader,
            answer,
            pack((self._spec.settings, question.item)),
            limits=LIMITS,
        )
        return to_grade(result)

    def _generate(self, seed: int, count: int) -> Iterator[Question]:
        forked = self._spec.family in upstream.FORKED_FAMILIES
        entries = upstream.forked_entries if forked else upstream.entries
        for entry in entries(self._spec.family, self._spec.settings, seed, count):
            answer = entry["answer"]
            yield Question(entry["question"], None if answer is None else str(answer), entry)


@dataclasses.dataclass(frozen=True)
class Spec:
    """What follows `gym:`, parsed."""

    family: str
    settings: dict[str, Any]  # The generator's own.
    wording: str = "canonical"
    grader: str = "checked"


def parse(spec: str) -> Spec:
    family, _, query = spec.partition("?")
    defaults = _defaults(_one_of(FAMILIES, family, "Reasoning Gym has no family"))
    settings, options = {}, {}
    for key, text in option_pairs(query):
        if key == "grader" and family != "puzzle24":
            raise InputError(f"Only gym:puzzle24 has a choice of graders. Remove grader={text}.")
        if key in _OPTIONS:
            options[key] = _one_of(_OPTIONS[key], text, f"gym:{family} has no {key}")
            continue
        known = [*defaults, "wording", *(["grader"] if family == "puzzle24" else [])]
        default = defaults[_one_of(known, key, f"gym:{family} has no setting")]
        try:
            settings[key] = _parse_like(default, text)
        except (ValueError, TypeError, KeyError, SyntaxError):
            raise InputError(
                f"gym:{family} cannot read {f'{key}={text}'!r}. Give a value like {default!r:.100}."
            ) from None
    return Spec(family, settings, **options)


def _defaults(family: str) -> dict[str, Any]:
    config = DATASETS[family][1]()
    defaults = {}
    for field in dataclasses.fields(config):
        if field.name not in ("seed", "size"):  # The splits choose these.
            default = getattr(config, field.name)
            defaults[field.name] = float(default) if field.type is float else default
    return defaults


def _parse_like(default: Any, text: str) -> Any:
    """Reads text as a value of the default's kind, since the generators check no types."""
    match default:
        case bool():
            return {"true": True, "false": False}[text.lower()]
        case datetime.date() | datetime.time():
            return default.fromisoformat(text)
        case list() | tuple() if text.startswith(("[", "(")):
            return type(default)(ast.literal_eval(text))
        case [first, *_]:
            return type(default)(_parse_like(first, part) for part in text.split(","))
        case None:
            try:
                return ast.literal_eval(text)
            except ValueError:
                return text
    return type(default)(text)


def _one_of(known: Collection[str], name: str, refusal: str) -> str:
    """`name`, if it is `known`. The error for another starts with `refusal`."""
    if name in known:
        return name
    if nearest := difflib.get_close_matches(name.lower(), known):
        raise InputError(f"{refusal} {name!r}. Did you mean {' or '.join(nearest)}?")
    raise InputError(f"{refusal} {name!r}. Choose from: {', '.join(known)}.")
