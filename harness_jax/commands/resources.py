"""The sandbox, runner and run folder of a command. Input is checked before weights load."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from harness_jax.chat import LanguageModel, Sampling
from harness_jax.commands.models import (
    Models,
    ResolvedModels,
    find_models,
    keep_date,
    open_models,
    own_solvers,
    solver_cache,
    solver_role,
)
from harness_jax.commands.starts import contents, judge_graders, rows_tasks
from harness_jax.errors import InputError
from harness_jax.harness.examples import ExampleStore, needs_examples, task_examples
from harness_jax.harness.runner import InProcess, TrialRunner, rehearse
from harness_jax.harness.source import (
    Need,
    client_need,
    entry_point,
    need_behind,
    tools_need,
    written_need,
)
from harness_jax.harness.tools import NO_TOOLS, UserTools, load_tools
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.revise.reviser import Reviser
from harness_jax.runs import upgrade
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.journal import Record
from harness_jax.runs.resume import open_workdir
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.graders import Comparison
from harness_jax.tasks.graders.text import exact_match
from harness_jax.tasks.rows import ListTask
from harness_jax.tasks.script import ScriptTask
from harness_jax.tasks.task import Question, StartingPoint, Task


@dataclass(frozen=True)
class Resources:
    """The open sandbox, runner and models that trials need."""

    sandbox: Sandbox
    runner: TrialRunner
    models: Models


@dataclass(frozen=True)
class Run(Resources):
    """The resources of a command that has a workdir, with its folder and settings."""

    folder: RunFolder
    settings: Settings

    def reviser(self) -> Reviser:
        return Reviser(self.runner, self.models["solver"], self.models["proposer"], self.settings)


def with_task_models(
    found: ResolvedModels, starts: Collection[StartingPoint], settings: Settings
) -> ResolvedModels:
    """The models, with the tasks' own solvers, and the judge if a grader needs one."""
    missing = (each.entry for each in starts if solver_role(each.entry, settings) not in found)
    judge = find_models(settings, "judge") if judge_graders(starts) and "judge" not in found else {}
    return {**found, **own_solvers(missing, settings), **judge}


@contextlib.asynccontextmanager
async def open_resources(
    starts: Collection[StartingPoint], found: ResolvedModels, settings: Settings
) -> AsyncIterator[Resources]:
    """Checks the starting points, and then opens the models."""
    found = with_task_models(found, starts, settings)
    async with make_sandbox(settings) as sandbox:
        await check_loads(starts, sandbox, settings)
        await _try_graders(starts, sandbox)
        with_cache = solver_cache(found, settings)
        async with open_models(found, settings) as opened:
            models = with_cache(opened)
            yield Resources(sandbox, bind_runner(starts, sandbox, models, settings), models)


@contextlib.asynccontextmanager
async def open_run(
    command: str,
    workdir: str,
    starts: dict[str, StartingPoint],
    found: ResolvedModels,
    settings: Settings,
    hosts: Hosts = ONE_HOST,
    *,
    sandbox: Sandbox | None = None,
    cached: bool = True,
    files: Mapping[str, object] | None = None,
) -> AsyncIterator[Run]:
    """Checks the starting points, starts or resumes the run, and then opens the models.

    A `sandbox` is one in which the starts were already checked. Unless `cached`, no reply is kept.
    `files` are the contents of further inputs, which a resume must find unchanged.
    """
    found = with_task_models(found, starts.values(), settings)
    inputs = await contents(command, workdir, starts, settings) if starts else {}
    inputs |= files or {}
    with_cache = solver_cache(found, settings)
    async with contextlib.AsyncExitStack() as stack:
        if sandbox is None:
            for start in starts.values():
                check_tools(start, start.entry.applied_to(settings), None)
            sandbox = await stack.enter_async_context(make_sandbox(settings))
            await check_starts(starts.values(), sandbox, settings)
        await _try_graders(starts.values(), sandbox)
        folder = open_workdir(workdir, command, settings, inputs, hosts, judged="judge" in found)
        stack.enter_context(folder.in_use())
        keep_date(found, folder.path, hosts)
        tasks = [start.task for start in starts.values()]
        await upgrade.withdraw_wrong_scores(folder, functools.partial(_regrade, tasks, sandbox))
        hosts.barrier()
        for number, task in enumerate(rows_tasks(starts.values()), 1):
            name = "splits.jsonl" if number == 1 else f"splits-{number}.jsonl"
            folder.write(name, task.saved_splits(settings.seed))
        models: Models = await stack.enter_async_context(open_models(found, settings))
        models = with_cache(models) if cached else models
        runner = bind_runner(starts.values(), sandbox, models, settings)
        yield Run(sandbox, runner, models, folder, settings)


def bind_runner(
    starts: Collection[StartingPoint],
    sandbox: Sandbox,
    models: Models,
    settings: Settings,
    tools: UserTools | None = None,
    examples: ExampleStore | None = None,
) -> TrialRunner:
    """Gives the tasks' graders their judge, and returns a runner with their solvers."""
    for judge in judge_graders(starts):
        judge.model = models["judge"]
    roles = ((start.task, solver_role(start.entry, settings)) for start in starts)
    own = [(task, models[role]) for task, role in roles if role != "solver"]
    return make_runner(sandbox, models.get("solver"), settings, tools, examples, own_solvers=own)


async def _try_graders(starts: Iterable[StartingPoint], sandbox: Sandbox) -> None:
    for task in rows_tasks(starts):
        await task.try_grader(sandbox)


def make_sandbox(settings: Settings) -> Sandbox:
    return Sandbox(max_live=settings.sandbox.max_live, unconfined=settings.sandbox.unconfined)


def make_runner(
    sandbox: Sandbox,
    solver: LanguageModel | None,
    settings: Settings,
    tools: UserTools | None = None,
    examples: ExampleStore | None = None,
    in_process: InProcess | None = None,
    own_solvers: Sequence[tuple[Task, LanguageModel]] = (),
) -> TrialRunner:
    """A runner of trials. Without `examples`, a harness gets its own task's labelled rows."""
    own = functools.partial(task_examples, settings=settings) if settings.use_examples else None
    return TrialRunner(
        sandbox,
        solver,
        Sampling(**asdict(settings.solver_sampling)),
        settings.trial,
        seed=settings.seed,
        share_replies=settings.share_replies,
        tools=tools or (load_tools(settings.tools) if settings.tools else NO_TOOLS),
        examples=examples or own,
        in_process=in_process,
        own_solvers=own_solvers,
    )


async def check_loads(
    starts: Iterable[StartingPoint], sandbox: Sandbox, settings: Settings
) -> None:
    """Refuses a starting harness that does not load, or that needs labelled rows that are off."""
    runner = make_runner(sandbox, None, settings)
    for start in starts:
        own = start.entry.applied_to(settings)
        _refuse(client_need(start.harness, entry_point(start.task)), own)
        if error := await runner.load_error(start.harness, start.task):
            need = need_behind(error)
            advice = need.advice if need else "Fix it; see docs/harnesses.md."
            raise InputError(f"{_name(own)} does not load: {error}\n{advice}")
        if needs_examples(start.harness) and not settings.use_examples:
            raise InputError(f"{_name(own)} uses model.examples. Set --config.use_examples=true.")


async def check_starts(
    starts: Iterable[StartingPoint], sandbox: Sandbox, settings: Settings
) -> None:
    """Also refuses a harness that needs what the sandbox blocks, before revising is paid for."""
    for start in starts:
        await check_loads([start], sandbox, settings)
        own = start.entry.applied_to(settings)
        if own.harness:
            _refuse(written_need(start.harness, sandbox.confined), own)
        if own.harness and sandbox.confined:
            _refuse(need_behind((await rehearse(start, sandbox, own)).error), own)


def check_tools(start: StartingPoint, settings: Settings, tools: UserTools | None) -> None:
    """Refuses a harness that calls tools if none were given."""
    if not (tools or settings.tools):
        _refuse(tools_need(start.harness), settings)


def _refuse(need: Need | None, settings: Settings) -> None:
    if need:
        raise InputError(need.refusal(_name(settings)))


def _name(settings: Settings) -> str:
    return settings.harness or "The seed harness"


async def _regrade(
    tasks: Sequence[Task], sandbox: Sandbox, trials: Sequence[Record]
) -> list[list[float]]:
    """The scores of each stored trial's answer under those of the graders that are built in."""
    rows = defaultdict(list)
    for task in tasks:
        if isinstance(task, ListTask) or isinstance(getattr(task, "grader", None), Comparison):
            for question in task.questions(None, 0):
                rows[question.text, question.expected].append((task, question))
    all_matched = all(isinstance(task, ScriptTask) and not task.has_grader for task in tasks)
    scores = []
    for trial in trials:
        key, answer = (trial["question"], trial["expected"]), trial["answer"]
        grades = [await task.grade(sandbox, question, answer) for task, question in rows[key]]
        grades += [exact_match(Question(*key), answer)] if all_matched else []
        scores.append([grade.score for grade in grades])
    return scores
