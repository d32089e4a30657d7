"""The tasks, sandbox, runner and run folder of a command. Input is checked before weights load."""

import contextlib
import functools
import hashlib
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from harness_jax.cache import CachedModel, open_cache
from harness_jax.chat import LanguageModel, Sampling
from harness_jax.commands.models import (
    Models,
    ResolvedModels,
    adapter_digests,
    find_models,
    keep_date,
    open_models,
    own_solvers,
    solver_role,
)
from harness_jax.errors import InputError
from harness_jax.formats.records import files_of
from harness_jax.harness.examples import (
    EXAMPLES_FILE,
    ExampleStore,
    read_examples,
    task_examples,
    uses_examples,
)
from harness_jax.harness.runner import InProcess, TrialRunner, rehearse
from harness_jax.harness.seeds import ONE_LINE_SEEDS, Template, seed_harness
from harness_jax.harness.source import (
    Need,
    client_need,
    entry_point,
    need_behind,
    read_harness,
    tools_need,
    written_need,
)
from harness_jax.harness.tools import NO_TOOLS, UserTools, load_tools
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.revise.reviser import Reviser
from harness_jax.runs import upgrade
from harness_jax.runs.folder import RunFolder, started_config
from harness_jax.runs.journal import Record
from harness_jax.runs.resume import open_workdir, own_code
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings, TaskEntry, named_entries
from harness_jax.settings.flags import require
from harness_jax.tasks.graders import Comparison
from harness_jax.tasks.graders.judge import JudgeGrader
from harness_jax.tasks.graders.text import exact_match
from harness_jax.tasks.load import is_table, load_task, task_file
from harness_jax.tasks.rows import Reading, RowsTask, TableTask, splits_of
from harness_jax.tasks.script import ScriptTask
from harness_jax.tasks.task import Question, StartingPoint, Task

logger = logging.getLogger(__name__)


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
    judge = find_models(settings, "judge") if _judges(starts) and "judge" not in found else {}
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
        with_cache = _solver_cache(found, settings)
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
    with_cache = _solver_cache(found, settings)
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
        upgrade.withdraw_provider_failures(folder)
        tasks = [start.task for start in starts.values()]
        await upgrade.withdraw_changed_grades(folder, functools.partial(_regrade, tasks, sandbox))
        hosts.barrier()
        save_splits(starts.values(), folder, settings.seed)
        models: Models = await stack.enter_async_context(open_models(found, settings))
        models = with_cache(models) if cached else models
        runner = bind_runner(starts.values(), sandbox, models, settings)
        yield Run(sandbox, runner, models, folder, settings)


def _solver_cache(found: ResolvedModels, settings: Settings) -> Callable[[Models], Models]:
    """Puts the solvers behind `reply_cache`. No other role repeats a request."""
    if not (settings.reply_cache and "solver" in found):
        return lambda models: models
    cache = open_cache(settings.reply_cache)
    digests, body = adapter_digests(found), settings.solver_endpoint.body

    def cached(role: str, model: LanguageModel) -> LanguageModel:
        if role.partition(" ")[0] != "solver":
            return model
        return CachedModel(model, cache, model.name, (digests.get(role), body))

    return lambda models: {role: cached(role, model) for role, model in models.items()}


def bind_runner(
    starts: Collection[StartingPoint],
    sandbox: Sandbox,
    models: Models,
    settings: Settings,
    tools: UserTools | None = None,
    examples: ExampleStore | None = None,
) -> TrialRunner:
    """Gives the tasks' graders their judge, and returns a runner with their solvers."""
    for judge in _judges(starts):
        judge.model = models["judge"]
    roles = ((start.task, solver_role(start.entry, settings)) for start in starts)
    own = [(task, models[role]) for task, role in roles if role != "solver"]
    return make_runner(sandbox, models.get("solver"), settings, tools, examples, own_solvers=own)


def _judges(starts: Iterable[StartingPoint]) -> list[JudgeGrader]:
    return [task.grader for task in rows_tasks(starts) if isinstance(task.grader, JudgeGrader)]


async def _try_graders(starts: Iterable[StartingPoint], sandbox: Sandbox) -> None:
    for task in rows_tasks(starts):
        await task.try_grader(sandbox)


def with_tasks(command: str, settings: Settings) -> Settings:
    """The settings of a command that takes `tasks`, or else the one `task`."""
    require(command, task=settings.tasks or settings.task)
    return with_solver(replace(settings, tasks=settings.tasks or (settings.task,), task=""))


def with_solver(settings: Settings) -> Settings:
    """The settings with a `solver`, if they name none because every task has its own."""
    own = [entry.solver for _, entry in named_entries(settings.tasks + settings.validation.tasks)]
    if own and all(own) and not settings.solver:
        return replace(settings, solver=own[0])
    return settings


def load_starts(
    tasks: Iterable[str | TaskEntry], settings: Settings, blanks: bool = False
) -> dict[str, StartingPoint]:
    """Loads each distinct task with its harness, by name. The run's grader and columns apply to
    the tasks of rows.
    """
    entries, starts = dict(named_entries(tasks)), {}
    for name, entry in entries.items():
        if not is_table(entry.task):
            _refuse_unused(entry.task, Reading(entry.applied_to(Settings())))
        start = _load_one(entry.task, Reading(entry.applied_to(settings), blanks=blanks))
        if splits := splits_of(start.task):
            splits.fixed_seed = settings.split_seed
        starts[name] = replace(start, entry=entry)
    if not any(is_table(entry.task) for entry in entries.values()):
        _refuse_unused(next(iter(entries)), Reading(settings))
    return starts


def load_start(
    settings: Settings,
    *,
    rows: Any = None,
    grader: Callable[..., Any] | None = None,
    unanswered: bool = False,
) -> StartingPoint:
    """Loads `settings.task` with its harness. `Reading` explains the other arguments."""
    reading = Reading(settings, rows=rows, grader=grader, unanswered=unanswered)
    start = _load_one(settings.task, reading)
    if not isinstance(start.task, RowsTask):
        _refuse_unused(settings.task, reading)
    elif settings.judge and not _judges([start]):  # No error, since a config may name one.
        logger.warning("The judge grades nothing here. To use it, add --grader=judge.")
    return start


def _load_one(spec: str, reading: Reading) -> StartingPoint:
    settings, template = reading.settings, None
    if settings.template:
        template = Template.read(Path(settings.template).expanduser())
        reading = replace(reading, template_columns=template.columns(bool(settings.corpus)))
        if settings.harness:
            raise InputError(
                "Both --harness and --template give the starting harness. Beside --harness, write "
                f"--question_columns='{','.join(reading.template_columns)}' for the template."
            )
    task = load_task(
        spec,
        settings.description or None,
        corpus=settings.corpus,
        index_folder=settings.index_folder,
        reading=reading,
    )
    if template:
        inputs = list(task.layout.inputs) if isinstance(task, RowsTask) else []
        return StartingPoint(task, template.harness(inputs, task.corpus is not None))
    own = settings.harness and read_harness(settings.harness, task)
    return StartingPoint(task, own or seed_harness(task))


def _refuse_unused(spec: str, reading: Reading) -> None:
    given = {"grader": reading.grader or reading.settings.grader} | asdict(reading.settings.table)
    if unused := [name for name, value in given.items() if value]:
        raise InputError(f"--{unused[0]} is for a file of rows, which {spec} is not. Remove it.")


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


def saved_examples(
    start: StartingPoint, settings: Settings, asked: Sequence[Question] = ()
) -> ExampleStore | None:
    """The labelled rows of a saved harness: those that were named, or those beside it."""
    if settings.examples_file:
        return read_examples(Path(settings.examples_file).expanduser(), settings, asked)
    if not uses_examples(start.harness):
        return None
    file = Path(settings.harness).expanduser().parent / EXAMPLES_FILE
    if not file.is_file():
        raise InputError(
            f"{settings.harness} uses model.examples, and there is no {file}. Put the file "
            "that `adapt` wrote there, or name labelled rows with --examples=FILE."
        )
    return read_examples(file, settings, asked)


async def check_loads(
    starts: Iterable[StartingPoint], sandbox: Sandbox, settings: Settings
) -> None:
    """Refuses a starting harness that does not load in the sandbox."""
    runner = make_runner(sandbox, None, settings)
    for start in starts:
        own = start.entry.applied_to(settings)
        _refuse(client_need(start.harness, entry_point(start.task)), own)
        if error := await runner.load_error(start.harness, start.task):
            need = need_behind(error)
            advice = need.advice if need else "Fix it; see docs/harnesses.md."
            raise InputError(f"{_name(own)} does not load: {error}\n{advice}")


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


async def contents(
    command: str, workdir: str, starts: dict[str, StartingPoint], settings: Settings
) -> dict[str, object]:
    """The inputs that a resume must find unchanged, for `open_workdir`.

    If the run is a stored one, `starts` is changed to have its splits and seed harness.
    """
    stored = started_config(workdir)
    starts |= {spec: as_stored(start, stored) for spec, start in starts.items()}
    inputs: dict[str, object] = {"harness": next(iter(starts.values())).harness}
    if any(start.harness in ONE_LINE_SEEDS for start in starts.values()):
        inputs["seeds"] = "tagged"
    all_splits = [splits for start in starts.values() if (splits := splits_of(start.task))]
    if stored and upgrade.has_ungrouped_splits(stored):
        inputs |= {"splits": "stratified"} if rows_tasks(starts.values()) else {}
    elif all_splits:
        inputs["splits"] = "grouped"
    for splits in all_splits:
        inputs |= upgrade.dealt_apart(settings.seed, splits.fixed_seed)
    prints = {
        name: await _fingerprint(start.entry.task or name, start.task, settings) + _own_files(start)
        for name, start in starts.items()
    }
    if command == "adapt":
        return inputs | {"task": prints[settings.task]}
    names = *settings.task_names, *(name for name, _ in named_entries(settings.validation.tasks))
    return inputs | {"tasks": [prints[name] for name in names if name in prints]}


def _own_files(start: StartingPoint) -> list[object]:
    """The contents of a task's own starting harness and grader."""
    own = start.entry.applied_to(Settings())
    code = list(own_code(own).values())
    return [start.harness, *code] if own.harness or own.template else code


def as_stored(start: StartingPoint, stored: Mapping[str, Any]) -> StartingPoint:
    """`start` with the splits and the seed harness of the run with this config, if there is one."""
    if not stored:
        return start
    if splits := splits_of(start.task):
        if upgrade.has_ungrouped_splits(stored):
            splits.use("stratified")
        if upgrade.is_dealt_by_seed(stored):
            splits.fixed_seed = None
    if upgrade.has_untagged_seed(stored) and start.harness in ONE_LINE_SEEDS:
        return replace(start, harness=ONE_LINE_SEEDS[start.harness])
    return start


async def _regrade(
    tasks: Sequence[Task], sandbox: Sandbox, trials: Sequence[Record]
) -> list[list[float]]:
    """The scores of each stored trial's answer under those of the graders that are built in."""
    rows = defaultdict(list)
    for task in tasks:
        if isinstance(task, TableTask) or isinstance(getattr(task, "grader", None), Comparison):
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


def save_splits(starts: Iterable[StartingPoint], folder: RunFolder, seed: int) -> None:
    """Writes which split each row is in, for the tasks of rows."""
    for number, task in enumerate(rows_tasks(starts), 1):
        name = "splits.jsonl" if number == 1 else f"splits-{number}.jsonl"
        folder.write(name, task.saved_splits(seed))


def rows_tasks(starts: Iterable[StartingPoint]) -> list[RowsTask]:
    return [start.task for start in starts if isinstance(start.task, RowsTask)]


async def _fingerprint(spec: str, task: Task, settings: Settings) -> list[object]:
    """What identifies a task: its rows or its files, a sample, and what its corpus finds.

    Drawing refuses a task that is too small to split. Rows may be sorted, or saved again.
    """
    questions = task.sample("scoring", settings.questions.scoring, settings.seed)
    if isinstance(task, RowsTask):
        source = sorted(task.saved_splits(settings.seed).splitlines()), task.grader_source
        whole = hashlib.sha256(repr(source).encode()).hexdigest()
    else:
        whole = _digests(spec)
    parts: list[object] = [whole, [(question.text, question.expected) for question in questions]]
    if task.corpus is not None:
        parts.append([list(map(str, await task.corpus.search(q.text, 5))) for q in questions])
    return parts


def _digests(spec: str) -> str:
    digests = []
    for path in files_of(source) if (source := task_file(spec)) else ():
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "".join(digests)
