"""Checks the environment that the settings name, and builds it once the models are open."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness_jax.agents import workbench
from harness_jax.agents.custom import CustomEnvironment
from harness_jax.agents.environment import Environment, Offers
from harness_jax.agents.workbench import WorkbenchEnvironment
from harness_jax.commands.models import Models
from harness_jax.commands.starts import load_starts
from harness_jax.errors import InputError, UnavailableError
from harness_jax.formats.text import MAX_PYTHON_BYTES, read_bytes, split_plugin
from harness_jax.harness.runner import TrialRunner
from harness_jax.revise.reviser import Reviser
from harness_jax.revise.rewards import load_reward
from harness_jax.runs import upgrade
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.load import is_terminal
from harness_jax.tasks.task import StartingPoint

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnvSpec:
    """What is known of an environment before any weights load."""

    offers: Offers
    build: Callable[[Sandbox, TrialRunner, Models], Environment]
    roles: tuple[str, ...] = ()  # The models that it needs besides the policy, `proposer`.
    starts: dict[str, StartingPoint] = field(default_factory=dict)  # By task.
    contents: Mapping[str, object] = field(default_factory=dict)  # A resume must find these too.


def environment_name(settings: Settings) -> str:
    """The environment to train in, or empty for single revisions. Terminal tasks imply theirs."""
    in_terminal = bool(settings.tasks) and all(map(is_terminal, settings.task_names))
    return settings.environment or ("terminal" if in_terminal else "")


async def check_environment(settings: Settings) -> EnvSpec:
    """Checks the environment that `environment_name` gives, and says how to build it."""
    name = environment_name(settings)
    if name not in _BUILT_IN:
        return await _own(name, settings)
    if not settings.tasks:
        raise InputError(f"The {name} environment needs `tasks`. Add --task=TASK.")
    for spec in settings.task_names:
        if is_terminal(spec) != (name == "terminal"):
            raise InputError(
                f"The {name} environment cannot pose {spec}. The terminal takes "
                "terminal:FOLDER tasks and no others, so train on one kind at a time."
            )
    return await _BUILT_IN[name](settings)


async def _workbench(settings: Settings) -> EnvSpec:
    if not settings.solver:
        raise InputError("Revising needs --solver=MODEL, the frozen model that a harness calls.")
    if (rounds := settings.workbench.rounds) > settings.agent.turns:
        raise InputError(
            f"workbench.rounds={rounds} cannot fit in agent.turns={settings.agent.turns}. "
            f"Set agent.turns={rounds * settings.workbench.turns}."
        )
    starts, reward = load_starts(settings.tasks, settings), load_reward(settings.reward)

    def build(sandbox: Sandbox, runner: TrialRunner, models: Models) -> Environment:
        reviser = Reviser(runner, models["solver"], models["proposer"], settings)
        return WorkbenchEnvironment(reviser, [starts[spec] for spec in settings.task_names], reward)

    return EnvSpec(workbench.OFFERS, build, ("solver",), starts)


async def _search(settings: Settings) -> EnvSpec:
    from harness_jax.agents.search import SearchEnvironment, offers_of  # It imports SciPy.

    starts = load_starts(settings.tasks, settings)
    for spec, start in starts.items():
        if start.task.corpus is None:
            raise InputError(f"{spec} has no corpus to search. Name documents with --corpus=PATH.")
    tasks = [starts[spec].task for spec in settings.task_names]
    offers = offers_of(tasks, settings.seed)
    return EnvSpec(offers, lambda box, *_: SearchEnvironment(tasks, box, settings), starts=starts)


async def _terminal(settings: Settings) -> EnvSpec:
    from harness_jax.agents.terminal import TerminalEnvironment

    if not all(isinstance(each, str) for each in settings.tasks):
        raise InputError("A terminal task has its settings in task.toml. Give it as plain text.")
    seeds = settings.seed, settings.split_seed
    terminal = await TerminalEnvironment.load(settings.task_names, settings.terminal, *seeds)
    return await _ready(terminal, terminal.contents | upgrade.dealt_apart(*seeds))


def custom_environment(spec: str) -> tuple[Path, str]:
    """The file and the name in FILE.py:NAME, for an environment that is not built in."""
    if not (parts := split_plugin(spec)):
        raise InputError(
            f"There is no environment {spec!r}. Use workbench, search, terminal or FILE.py:NAME."
        )
    return parts


async def _own(spec: str, settings: Settings) -> EnvSpec:
    path, name = custom_environment(spec)
    if settings.tasks:
        logger.warning("An environment of your own poses its problems. `tasks` is unused.")
    environment = CustomEnvironment(path, name)
    return await _ready(environment, {"environment": read_bytes(path, MAX_PYTHON_BYTES).hex()})


async def _ready(environment: Environment, contents: Mapping[str, object]) -> EnvSpec:
    """The spec of an environment that needs no model, after a try. Training retries an outage."""
    with contextlib.suppress(UnavailableError):
        async with environment.open(await environment.problem(0)):
            pass
    return EnvSpec(environment.offers, lambda *_: environment, contents=contents)


_BUILT_IN: dict[str, Callable[[Settings], Awaitable[EnvSpec]]] = {
    "workbench": _workbench,
    "search": _search,
    "terminal": _terminal,
}
