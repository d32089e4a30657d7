"""The commands as Python functions, and how their keywords become settings."""

import functools
import gc
import logging
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypedDict, TypeVar, Unpack

from harness_jax.adapt.scored import scored_settings
from harness_jax.api.function_model import FunctionModel, ModelFunction, name_of
from harness_jax.api.service import Background
from harness_jax.commands import CommandResult
from harness_jax.commands.models import ResolvedModels, find_models
from harness_jax.commands.run import RunResult, run
from harness_jax.commands.starts import load_start
from harness_jax.errors import InputError, UnavailableError, refusing_unknown_homes
from harness_jax.harness.tools import UserTools, load_tools
from harness_jax.runs.progress import log_to_stderr
from harness_jax.settings import Settings
from harness_jax.settings.flags import COMMANDS, read_flags, require, unknown_flag
from harness_jax.settings.load import Config, dotted
from harness_jax.tasks.task import Split, StartingPoint

if TYPE_CHECKING:  # Each is imported at its use, or loading a harness would take twice as long.
    from harness_jax.commands import adapt, collect, evaluate, train

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Model = PathLike | ModelFunction
Rows = Iterable[Any]  # Dicts, or a DataFrame.
Functions = Mapping[str, Callable[..., Any]]
Overrides = Mapping[str, Any]
_P = ParamSpec("_P")
_T = TypeVar("_T")
_R = TypeVar("_R", bound=CommandResult)

_STRUCTURED = ("config", "config.tasks", "config.validation.tasks")  # These may hold dicts.


class Flags(TypedDict, total=False):
    """The keywords that `run_harness` and `adapt_harness` share."""

    harness: PathLike
    template: PathLike
    grader: str | Callable[[str, Any], Any]
    judge: PathLike
    corpus: PathLike
    tools: PathLike | Functions
    question_columns: Sequence[str]
    answer_columns: Sequence[str]
    answer_separator: str
    split_column: str
    sheet: str
    encoding: str
    solver_key_variable: str
    judge_key_variable: str
    trial_timeout: float
    unconfined: bool
    seed: int
    config: "Config"
    overrides: Mapping[str, Any]


def public(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Has a function log, and refuse a path such as ~nobody/x, as a command does."""

    @functools.wraps(function)
    def as_command(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        log_to_stderr()
        given = *kwargs.values(), *args  # Rows name no path, and their text may hold a tilde.
        with refusing_unknown_homes([each for each in given if not _is_rows(each)]):
            return function(*args, **kwargs)

    return as_command


def _is_rows(value: object) -> bool:
    is_list_of_rows = isinstance(value, list | tuple) and any(isinstance(x, Mapping) for x in value)
    return is_list_of_rows or hasattr(value, "columns")


class Keywords:
    """The keywords of one call: the config that they give, and those that are objects."""

    def __init__(self, command: str, given: Mapping[str, Any]) -> None:
        values = {name: value for name, value in given.items() if value is not None}
        overrides = values.pop("overrides", {})
        known = [name for name in COMMANDS[command].flags if name != "estimate"]
        if unknown := [name for name in values if name not in known]:
            raise unknown_flag(command, unknown[0], known)
        values |= {f"config.{name}": value for name, value in _fields(overrides).items()}
        self._objects = {name: x for name, x in values.items() if _is_object(name, x)}
        for name, value in self._objects.items():  # What a run folder knows them by.
            is_model = name in ("solver", "proposer")
            values[name] = name_of(value) if is_model else {"task": "rows"}.get(name, "")
        self.values: dict[str, Any] = {
            name: x if name in _STRUCTURED else _as_text(name, x) for name, x in values.items()
        }
        self.config = read_flags(self.values)

    def start(self, settings: Settings, *, unanswered: bool = False) -> StartingPoint:
        rows, grader = self._objects.get("task"), self._objects.get("grader")
        return load_start(settings, rows=rows, grader=grader, unanswered=unanswered)

    def models(self, settings: Settings, *roles: str) -> ResolvedModels:
        found = dict(find_models(settings, *(role for role in roles if role not in self._objects)))
        for role in self._objects.keys() & roles:
            most = getattr(settings, f"{role}_endpoint").max_concurrent
            found[role] = FunctionModel(self._objects[role], most)
        return {role: found[role] for role in roles if role in found}

    def tools(self, settings: Settings) -> UserTools | None:
        if "tools" not in self._objects:
            return load_tools(settings.tools) if settings.tools else None
        functions = self._objects["tools"]
        if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
            raise InputError('Give tools as a .py file, or as {"name": function}.')
        return UserTools(functions)


def _fields(overrides: Overrides | None) -> dict[str, Any]:
    """The overrides by dotted name, however they were nested."""
    if overrides is not None and not hasattr(overrides, "items"):
        raise InputError(f'overrides is {overrides!r:.80}. Give a dict, such as {{"seed": 1}}.')
    return dotted(overrides or {})


def _is_object(name: str, value: object) -> bool:
    if name in ("task", "tools"):
        return not isinstance(value, str | os.PathLike)
    return name in ("solver", "proposer", "grader") and callable(value)


def _as_text(name: str, value: object) -> str | tuple[str, ...]:
    """Settings read text by each field's type, so a column or a sheet may be given as a number."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return tuple(map(str, value))
    if value is None:
        raise InputError(f'{name} is None. Leave it out, or give "" to empty it.')
    if callable(value) or isinstance(value, Mapping | bytes):
        raise InputError(f"{name} is a {type(value).__name__}. Give it as its flag would be.")
    return str(value)


class AdaptFlags(Flags, total=False):
    """The further keywords of `adapt_harness`."""

    description: str
    rounds: int
    candidates: int
    environment: Literal["", "workbench"]
    budget_calls: int
    budget_tokens: int
    budget_seconds: float
    proposer_key_variable: str


@public
def run_harness(
    task: PathLike | Rows,
    *,
    solver: Model | None = None,
    examples: PathLike | None = None,
    split: Split | None = None,
    limit: int | None = None,
    out: PathLike | None = None,
    **flags: Unpack[Flags],
) -> RunResult:
    """Scores a harness, as `harness-jax run` does. The keywords are that command's flags."""
    given = {"task": task, "solver": solver, "examples": examples, "out": out, **flags}
    keywords = Keywords("run", given)
    require("run", task=keywords.config.settings.task)
    settings, path = scored_settings(keywords.config), keywords.values.get("out")
    start, tools = keywords.start(settings, unanswered=bool(out)), keywords.tools(settings)
    found = keywords.models(settings, "solver")
    return _complete(run(settings, start, found, split, limit, path, tools))


@public
def adapt_harness(
    task: PathLike | Rows,
    *,
    workdir: PathLike,
    solver: Model | None = None,
    proposer: Model | None = None,
    **flags: Unpack[AdaptFlags],
) -> "adapt.AdaptResult":
    """Revises a harness, as `harness-jax adapt` does. The same call resumes."""
    from harness_jax.commands import adapt

    given = {"task": task, "workdir": workdir, "solver": solver, "proposer": proposer, **flags}
    keywords = Keywords("adapt", given)
    folder = keywords.values.get("workdir", "")
    config = adapt.sized_config(keywords.config, folder)
    settings = config.settings
    start, found = keywords.start(settings), keywords.models(settings, "solver", "proposer")
    tools = keywords.tools(settings)
    return _complete(adapt.adapt(config, folder, start=start, found=found, tools=tools))


@public
def collect_revisions(
    config: "Config",
    *,
    workdir: PathLike,
    teacher: Model | None = None,
    overrides: Overrides | None = None,
) -> "collect.CollectResult":
    """Builds a corpus for SFT, as `harness-jax collect` does. The teacher may be a function."""
    from harness_jax.commands import collect

    named = {"teacher": name_of(teacher) if callable(teacher) else teacher} if teacher else {}
    settings = training_settings("collect", config, {**_fields(overrides), **named})
    most = settings.teacher_endpoint.max_concurrent
    ready = FunctionModel(teacher, most) if callable(teacher) else None
    return _complete(collect.collect(settings, os.fspath(workdir), teacher=ready))


@public
def train_proposer(
    config: "Config",
    *,
    workdir: PathLike,
    overrides: Overrides | None = None,
    on_metrics: Callable[[int, dict[str, float]], object] | None = None,
) -> "train.TrainResult":
    """Trains, as `harness-jax train` does. `on_metrics` gets each step and its metrics."""
    from harness_jax.commands import train

    settings = training_settings("train", config, overrides)
    require("train", workdir=workdir)
    result = Background(train.train(settings, os.fspath(workdir), on_metrics=on_metrics)).result()
    if result.failure:
        logger.warning(result.failure)
    return result


@public
def evaluate_proposers(
    config: "Config",
    *,
    workdir: PathLike,
    proposers: Mapping[str, Model | Sequence[Model]] | Sequence[Model] | PathLike | None = None,
    overrides: Overrides | None = None,
) -> "evaluate.EvaluateResult":
    """Compares arms, as `harness-jax evaluate` does.

    A model may be a function. In a dict, a list holds the seeds of one proposer.
    """
    from harness_jax.commands import evaluate

    listed: object = proposers
    pairs: list[tuple[str, Any]] = []
    if isinstance(proposers, Mapping):
        for label, given in proposers.items():
            seeds = given if isinstance(given, list | tuple) else [given]
            pairs += [(label, each) for each in seeds or [""]]
        listed = [f"{label}={name_of(x) if callable(x) else x}" for label, x in pairs]
    elif isinstance(proposers, list | tuple):
        pairs = [(getattr(each, "__name__", "function"), each) for each in proposers]
        listed = [f"{label}={name_of(x)}" if callable(x) else x for label, x in pairs]
    named = {"proposers": listed} if proposers else {}
    settings = training_settings("evaluate", config, _fields(overrides) | named)
    most = settings.proposer_endpoint.max_concurrent
    ready = {place: FunctionModel(x, most) for place, (_, x) in enumerate(pairs) if callable(x)}
    return _complete(evaluate.evaluate(settings, os.fspath(workdir), ready=ready))


def training_settings(command: str, config: "Config", overrides: Overrides | None) -> Settings:
    """The settings of a call that may load a model onto the devices."""
    fields = _fields(overrides)
    if task := fields.pop("task", None):  # As --task does, it replaces the config's `tasks`.
        fields |= {"tasks": [task], "task": ""}
    settings = Keywords(command, {"config": config, "overrides": fields}).config.settings
    if settings.hosts.count > 1 or settings.hosts.detect != "off":
        raise InputError(f"Several hosts need the command line. Run `harness-jax {command}`.")
    gc.collect()  # An earlier call's weights may still be on the devices, in a reference cycle.
    return settings


def _complete(work: Coroutine[Any, Any, _R]) -> _R:
    """Waits for a command's result, and raises if it is incomplete."""
    result = Background(work).result()
    if result.failure:
        raise UnavailableError(result.failure)
    return result
