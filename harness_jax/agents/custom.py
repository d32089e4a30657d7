"""Wraps a user's own environment, and reports each breach of the protocol with its place."""

import contextlib
import inspect
import math
import re
import traceback
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from harness_jax.agents.environment import Attempt, Observation, Offers, Problem, Rule
from harness_jax.episode import Step, Verdict
from harness_jax.errors import InputError, UnavailableError
from harness_jax.formats.text import load_function

T = TypeVar("T")


class _BreachError(Exception):
    """The user's code breaks the protocol."""


def _require(holds: object, mistake: str) -> None:
    if not holds:
        raise _BreachError(mistake)


@contextlib.contextmanager
def _running(path: Path, name: str) -> Iterator[None]:
    """Turns a breach or a crash in the user's function `name` into an `InputError`."""
    try:
        yield
    except (InputError, UnavailableError):
        raise
    except _BreachError as mistake:
        raise InputError(f"{path}: {mistake}. See docs/agents.md.") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(
            f"{path}{''.join(lines[-1:])}: `{name}` ended in {error!r}. Fix it, or "
            "raise UnavailableError for a fault that is not the policy's."
        ) from None


class CustomEnvironment:
    """The environment that `name()` returns, for a class or function in a trusted file."""

    def __init__(self, path: Path, name: str) -> None:
        make = load_function(path, f"{name}()")
        with _running(path, f"{name}()"):
            self._path, self._own = path, make()
            _require_methods(self._own, "problem", "heldout")
            _require(hasattr(self._own, "open"), f"{name} needs a method `open`")
            self.offers = _checked_offers(getattr(self._own, "offers", Offers()), path)
        self._origins: dict[str, str] = {}  # The method that gave each problem so far, by name.

    async def problem(self, index: int) -> Problem:
        with _running(self._path, "problem"):
            return self._checked(await self._own.problem(index), "problem")

    async def heldout(self, count: int) -> Sequence[Problem]:
        with _running(self._path, "heldout"):
            problems = [self._checked(each, "heldout") for each in await self._own.heldout(count)]
            names = {problem.name for problem in problems}
            _require(len(names) == len(problems), "held-out problems need different names")
        return problems[:count]

    @contextlib.asynccontextmanager
    async def open(self, problem: Problem) -> AsyncIterator[Attempt]:
        """Opens the user's attempt. It is never sent our errors, which would then seem its own."""
        with _running(self._path, "open"):
            manager = self._own.open(problem)
            if inspect.iscoroutine(manager):
                manager.close()
            fix = "Put @contextlib.asynccontextmanager above it, and yield the attempt"
            _require(hasattr(manager, "__aenter__"), f"`open` gives no context manager. {fix}")
            attempt = await manager.__aenter__()
        try:
            with _running(self._path, "open"):
                _require_methods(attempt, "act", "verify")
            yield _CustomAttempt(attempt, self.offers, self._path)
        finally:
            with _running(self._path, "open"):
                await manager.__aexit__(None, None, None)

    def _checked(self, value: object, origin: str) -> Problem:
        problem = _typed(value, Problem, origin)
        name, needs = problem.name, problem.prerequisites
        _require(name and problem.instruction, "a problem needs a name and instruction")
        for signal in "gold", "skills":
            kept = getattr(problem, signal) or not getattr(self.offers, signal)
            _require(kept, f"it offers `{signal}`, which the problem {name!r} lacks")
        apart = self._origins.setdefault(name, origin) == origin
        _require(apart, f"both `problem` and `heldout` give {name!r}. Keep them apart")
        listed = isinstance(needs, Mapping) and not any(isinstance(x, str) for x in needs.values())
        _require(listed, "`prerequisites` must give a list of names for each check")
        return replace(problem, prerequisites={check: tuple(x) for check, x in needs.items()})


@dataclass(frozen=True)
class _CustomAttempt:
    own: Any
    offers: Offers
    path: Path

    async def act(self, reply: str) -> Observation:
        """The user's observation. By default its action is the whole reply."""
        with _running(self.path, "act"):
            seen = _typed(await self.own.act(reply), Observation, "act")
            _require(seen.action in reply, "an `action` must be a part of the reply")
            action = seen.action or ("" if seen.error else reply)
            return replace(seen, action=action, done=bool(seen.done), error=bool(seen.error))

    async def verify(self) -> Verdict:
        """The user's verdict, with Python's numbers in place of NumPy's, for the journal."""
        with _running(self.path, "verify"):
            verdict = _typed(await self.own.verify(), Verdict, "verify")
            score = float(verdict.score)
            checks = {str(name): bool(holds) for name, holds in verdict.checks.items()}
            reward = None if verdict.reward is None else float(verdict.reward)
            _require(0 <= score <= 1, f"a score of {score} is not in [0, 1]. Give it as `reward`")
            _require(math.isfinite(reward or 0), f"a reward must be finite, and one is {reward}")
            _require(checks or not self.offers.checks, "it offers `checks`, which a verdict lacks")
            return replace(verdict, score=score, checks=checks, reward=reward)


def _require_methods(owner: object, *names: str) -> None:
    for name in names:
        is_async = inspect.iscoroutinefunction(getattr(owner, name, None))
        _require(is_async, f"{type(owner).__name__} needs a method `async def {name}`")


def _typed(value: Any, kind: type[T], origin: str) -> T:
    """Returns `value` if it is a `kind` whose text fields all hold strings."""
    name = kind.__name__
    _require(isinstance(value, kind), f"`{origin}` must give {name}, not {type(value).__name__}")
    for field in fields(value):
        text: Any = field.type if field.type in (str, str | None) else object
        fits = isinstance(getattr(value, field.name), text)
        _require(fits, f"{name}.{field.name} must be a string")
    return value


def _checked_offers(value: object, path: Path) -> Offers:
    offers = _typed(value, Offers, "offers")
    for patterns in offers.positive, offers.negative:
        _require(not isinstance(patterns, str), f"write the pattern as ({patterns!r},)")
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise _BreachError(f"{pattern!r} is no regular expression: {error}") from None
    return replace(offers, rules=tuple(_checked_rule(rule, path) for rule in offers.rules))


def _checked_rule(value: object, path: Path) -> Rule:
    rule = _typed(value, Rule, "offers.rules")
    known = rule.category in ("evidence", "execution", "invalidity")
    _require(known, f"the category of {rule.name!r} must be evidence, execution or invalidity")

    def fires(instruction: str, steps: Sequence[Step]) -> bool:
        with _running(path, rule.name):
            return bool(rule.fires(instruction, steps))

    return replace(rule, fires=fires)
