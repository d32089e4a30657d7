"""Sets up each training method: every input is checked first, and only then do weights load."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from dataclasses import asdict, dataclass, replace
from typing import Any

from harness_jax.agents.environment import Offers
from harness_jax.agents.runner import EpisodeRunner
from harness_jax.chat import Sampling, stable_hash
from harness_jax.commands.environments import check_environment, environment_name
from harness_jax.commands.local_models import (
    LocalModelSpec,
    find_local_model,
    load_base,
    place_models,
)
from harness_jax.commands.models import ResolvedModels, find_models, keep_date, restore_date
from harness_jax.commands.resources import Resources, Run, open_run, with_task_models
from harness_jax.commands.starts import as_stored, load_starts, rows_tasks
from harness_jax.credit.base import CreditContext
from harness_jax.credit.methods import check_signals, chosen_method, load_own_method, verifies_turns
from harness_jax.errors import InputError
from harness_jax.hosts import Hosts
from harness_jax.learner.batches import Widths
from harness_jax.learner.update import Learner
from harness_jax.models import lora
from harness_jax.models.decoder import Adapter
from harness_jax.report import tables
from harness_jax.report.page import LivePage, write_report
from harness_jax.report.training import progress_of
from harness_jax.revise.rewards import load_reward
from harness_jax.runs import storage, upgrade
from harness_jax.runs.folder import RunFolder, started_config
from harness_jax.runs.journal import Record
from harness_jax.runs.resume import open_workdir
from harness_jax.sampler.local import LocalModel
from harness_jax.settings import PoolSettings, Settings
from harness_jax.stats import best_validation
from harness_jax.tasks.task import StartingPoint
from harness_jax.train import roft, sft
from harness_jax.train.collect import Parents, check_parents, read_parents
from harness_jax.train.episodes import EnvRollouts, SolverRollouts
from harness_jax.train.heldout import PeriodicEvaluator, Validator
from harness_jax.train.loop import Policy, train
from harness_jax.train.plugins import load_advantages, load_objective, with_objective
from harness_jax.train.revisions import RevisionRollouts
from harness_jax.train.rollouts import RolloutSource
from harness_jax.train.scoring import LocalScorer
from harness_jax.train.targets import Algorithm, PolicyGradient
from harness_jax.train.trainer import Listener, Trainer

logger = logging.getLogger(__name__)


async def fine_tune(
    settings: Settings, workdir: str, hosts: Hosts, on_metrics: Listener | None
) -> Record:
    """Trains the proposer by SFT on `examples`, and returns the run's summary."""
    policy = trainable("proposer", settings, settings.seed)
    assert policy.tokenizer and policy.adapter
    config, base = policy.checkpoint.config, policy.checkpoint.name
    found = {"proposer": policy}
    restore_date(found, storage.locate(workdir))
    examples = sft.read_examples(policy.tokenizer, config.max_positions, settings)
    folds = sft.split_families(examples, settings)
    inputs = {"examples": [(each.turn.prompt_ids, each.turn.token_ids) for each in examples]}
    validation = await _validation(settings)

    async with AsyncExitStack() as stack:
        if validation:  # It needs a sampler and a sandbox, which SFT otherwise does without.
            opening = _open(workdir, [validation], found, settings, hosts, inputs)
            run = await stack.enter_async_context(opening)
            learner, start, set_adapter = learner_parts(run, "proposer", settings)
            folder = run.folder
        else:
            work = place_models(found, settings)
            folder = open_workdir(workdir, "train", settings, inputs, hosts)
            stack.enter_context(folder.in_use())
            keep_date(found, folder.path, hosts)
            params, mesh = load_base(policy.checkpoint, work), work.mesh
            learner = Learner(params, mesh, settings.learner, widths=work.widths)
            start, set_adapter = lora.to_mesh(policy.adapter, config, mesh), lambda _: None

        def make_trainer(folder: RunFolder, settings: Settings, *listeners: Listener) -> Trainer:
            refresh = LivePage(folder).refresh
            made = Trainer(learner, start, base, folder, settings, set_adapter, refresh, listeners)
            return stack.enter_context(closing(made))

        groups = sft.make_groups(examples, settings)
        epochs = sft.most_epochs(groups, settings)
        if folds:
            epochs = min(epochs, await sft.choose_epochs(examples, make_trainer, folder, settings))
        settings = replace(settings, steps=sft.steps_for(epochs, groups, settings))
        trainer = make_trainer(folder, settings, *_listeners(stack, folder, settings, on_metrics))
        validator = Validator(trainer, await validation.open(run, trainer)) if validation else None
        await sft.train(trainer, groups, settings.steps, validator=validator)
        return _finish(trainer, validator)


async def reinforce(
    settings: Settings, workdir: str, hosts: Hosts, on_metrics: Listener | None
) -> tuple[Record, str]:
    """Trains by GRPO, another credit method or ROFT. Returns the summary, and any stop reason."""
    spec = await _rollouts(settings, started_config(workdir))
    validation = await _validation(settings)
    check_signals(settings, spec.offers)
    if validation:
        _warn_of_shared_rows(spec.starts, validation.starts)
    advantages, objective = load_advantages(settings.advantages), load_objective(settings.objective)
    own_method = load_own_method(settings.credit)
    proposer = trainable("proposer", settings, settings.seed)
    judged = "judge" in chosen_method(settings.credit).needs(settings.credit)
    found = {"proposer": proposer, **(find_models(settings, "judge") if judged else {})}
    if settings.joint:
        found["solver"] = _joint_solver(proposer, settings)
    specs, base = [spec, *filter(None, [validation])], proposer.checkpoint.name

    async with AsyncExitStack() as stack:
        run = await stack.enter_async_context(_open(workdir, specs, found, settings, hosts))
        listeners = _listeners(stack, run.folder, settings, on_metrics)

        def make_trainer(role: str, folder: RunFolder, listeners: Sequence[Listener]) -> Trainer:
            learner, start, set_adapter = learner_parts(run, role, settings)
            learner, refresh = with_objective(learner, objective), LivePage(folder).refresh
            made = Trainer(learner, start, base, folder, settings, set_adapter, refresh, listeners)
            return stack.enter_context(closing(made))

        trainer, solver = make_trainer("proposer", run.folder, listeners), None
        rollouts = await spec.open(run, trainer)
        algorithm = _algorithm(run, trainer, rollouts, own_method)
        policies = [Policy(trainer, rollouts, algorithm, advantages=advantages)]
        if settings.joint:
            assert isinstance(rollouts, RevisionRollouts)
            folder = _solver_folder(run.folder)
            stack.enter_context(folder.in_use())
            solver = make_trainer("solver", folder, [*map(_as_solvers, listeners)])
            episodes = SolverRollouts(solver, rollouts)
            policies.append(Policy(solver, episodes, label="Solver: ", advantages=advantages))
        agent = settings.agent
        heldout = PeriodicEvaluator(trainer, rollouts, agent.heldout, agent.evaluate_every)
        validator = None
        if validation:
            validator = Validator(trainer, await validation.open(run, trainer), solver)
        stop_reason = await train(policies, [heldout, *filter(None, [validator])])
        return _finish(trainer, validator, heldout.evaluations, solver), stop_reason


def _finish(
    trainer: Trainer,
    validator: Validator | None,
    evaluations: Sequence[Record] = (),
    solver: Trainer | None = None,
) -> Record:
    """Writes the adapters and the reports, and returns what `--json` prints."""
    validations = validator.evaluations if validator else []
    result: Record = {"steps": trainer.step, "metrics": trainer.finish()}
    write_report(trainer.folder)
    if trainer.settings.method != "sft":
        result["ledger"] = tables.totals(trainer.history, [*evaluations, *validations])
    if evaluations:
        result["heldout"] = progress_of(evaluations)
    if validations:
        best = best_validation(validations)
        scores = [{"step": each["step"], "score": each["score"]} for each in validations]
        result["validation"] = {"best": best["step"], "score": best["score"], "scores": scores}
    if solver:
        result["solver"] = {"path": str(solver.folder.path), "metrics": solver.finish()}
        write_report(solver.folder)
        result["solver"]["ledger"] = tables.totals(solver.history)
    return result


def _open(
    workdir: str,
    specs: Sequence["RolloutSpec"],
    found: ResolvedModels,
    settings: Settings,
    hosts: Hosts,
    inputs: Mapping[str, object] = {},
) -> AbstractAsyncContextManager[Run]:
    """Opens the run with the models in `found`, and all that these sources of rollouts need."""
    starts = {name: start for spec in specs for name, start in spec.starts.items()}
    roles = {role for spec in specs for role in spec.roles} - found.keys()
    found = with_task_models({**found, **find_models(settings, *roles)}, starts.values(), settings)
    place_models(found, settings)
    files = {**inputs, **{name: x for spec in specs for name, x in spec.contents.items()}}
    return open_run("train", workdir, starts, found, settings, hosts, files=files)


def _listeners(
    stack: AsyncExitStack, folder: RunFolder, settings: Settings, own: Listener | None
) -> list[Listener]:
    listeners = [own] if own else []
    if settings.wandb and folder.hosts.is_primary:
        import wandb  # An extra, which `check` has found.

        path = str(folder.path.resolve())
        run = wandb.init(
            project=settings.wandb,
            name=folder.path.name,
            id=f"{stable_hash(path, folder.config['contents'], settings.seed):016x}",
            resume="allow",
            config={name: x for name, x in folder.config.items() if name not in ("urls", "places")},
            dir=None if "://" in path else path,
            settings=wandb.Settings(console="off"),
        )
        stack.enter_context(run)
        # W&B's own step never goes back, and a resume may repeat an update.
        run.define_metric("*", step_metric="update")
        listeners.append(lambda step, metrics: run.log({"update": step, **metrics}))
    return listeners


def _as_solvers(listener: Listener) -> Listener:
    return lambda step, metrics: listener(step, {f"solver/{n}": x for n, x in metrics.items()})


def _joint_solver(proposer: LocalModelSpec, settings: Settings) -> LocalModelSpec:
    solver = trainable("solver", settings, settings.seed + 1)
    if solver.checkpoint.folder != proposer.checkpoint.folder:
        raise InputError(
            "`joint` trains two adapters on one base, and the solver's is "
            f"{solver.checkpoint.name}. Give {proposer.checkpoint.name} as `solver`."
        )
    return solver


def trainable(role: str, settings: Settings, seed: int) -> LocalModelSpec:
    """A model with the adapter that training starts from: its own, or else a fresh one."""
    source = replace(find_local_model(getattr(settings, role), settings), trained=True)
    if source.adapter:
        return source
    fresh = lora.fresh_tensors(source.checkpoint.config, settings.lora_rank, seed)
    return replace(source, adapter=fresh)


@dataclass(frozen=True)
class RolloutSpec:
    """A source of rollouts whose inputs have been checked. It is opened once the models are."""

    offers: Offers | None  # None for single revisions.
    roles: tuple[str, ...]  # The models that it needs, besides the policy.
    starts: dict[str, StartingPoint]
    contents: Mapping[str, object]  # Further inputs that a resume must find unchanged.
    open: Callable[[Run, Trainer], Awaitable[RolloutSource[Any]]]


async def _rollouts(settings: Settings, stored: Mapping[str, Any]) -> RolloutSpec:
    """The source of `tasks`' problems, as they were in the run with the config `stored`, if any."""
    environment = environment_name(settings)
    if environment == "terminal" and stored and upgrade.is_dealt_by_seed(stored):
        settings = replace(settings, split_seed=settings.seed)  # It has no starts for `as_stored`.
    spec = await _environment(settings) if environment else _revisions(settings)
    for name, start in spec.starts.items():
        spec.starts[name] = as_stored(start, stored)  # In place, since `spec.open` reads this dict.
    return spec


async def _validation(settings: Settings) -> RolloutSpec | None:
    """The source of `validation.tasks`' problems, which is like that of training's."""
    if not settings.validation.tasks:
        return None
    validating = replace(settings, tasks=settings.validation.tasks, pool=PoolSettings())
    spec = await _rollouts(validating, stored={})
    return replace(spec, contents={f"validation {name}": x for name, x in spec.contents.items()})


def _warn_of_shared_rows(
    trained: Mapping[str, StartingPoint], validating: Mapping[str, StartingPoint]
) -> None:
    """It is no error, since unrelated files may have some questions in common."""

    def texts(starts: Iterable[StartingPoint]) -> set[str]:
        return {each.text for task in rows_tasks(starts) for each in task.questions(None, 0)}

    seen = texts(trained.values())
    for name, start in validating.items():
        if shared := len(seen & texts([start])):
            logger.warning("%d questions of the validation task %s are in `tasks`.", shared, name)


async def _environment(settings: Settings) -> RolloutSpec:
    plan, sampling = await check_environment(settings), asdict(settings.proposer_sampling)
    verifies = settings.agent.verify_turns or verifies_turns(settings.credit)

    async def open_rollouts(run: Run, trainer: Trainer) -> EnvRollouts:
        environment = plan.build(run.sandbox, run.runner, run.models)
        policy, turns = run.models["proposer"], settings.agent.turns
        runner = EpisodeRunner(environment, policy, Sampling(**sampling), turns, verifies)
        return EnvRollouts(trainer, runner)

    return RolloutSpec(plan.offers, plan.roles, plan.starts, plan.contents, open_rollouts)


def _revisions(settings: Settings) -> RolloutSpec:
    starts, reward = load_starts(settings.tasks, settings), load_reward(settings.reward)
    parents = _stored_parents(settings)

    async def open_rollouts(run: Run, trainer: Trainer) -> RevisionRollouts:
        await check_parents(parents, starts, run.runner, "pool.parents")
        return RevisionRollouts(trainer, run.reviser(), starts, parents, reward)

    return RolloutSpec(None, ("solver",), starts, {}, open_rollouts)


def _stored_parents(settings: Settings) -> Parents:
    """The harnesses in `pool.parents`. It also reports pool settings that would have no effect."""
    pool = settings.pool
    absent = ", ".join(task for task in pool.revised_tasks if task not in settings.task_names)
    if pool.revised_share and absent:
        logger.warning("Not among `tasks`, and so without revised parents: %s.", absent)
    parents = read_parents(pool.parents, settings.task_names, "pool.parents")
    if parents and not pool.revised_share:
        raise InputError("No state would use pool.parents. Set pool.revised_share above 0.")
    return parents


def learner_parts(
    run: Resources, role: str, settings: Settings
) -> tuple[Learner, Adapter, Callable[[Adapter], None]]:
    """A role's learner, on the sampler's own base weights, its adapter, and how to replace that."""
    sampler = _local(run, role).sampler
    sampling = settings.solver_sampling if role == "solver" else settings.proposer_sampling
    temperature = 1.0 if settings.method == "sft" else sampling.temperature
    learner = Learner(sampler.params, sampler.mesh, settings.learner, temperature)
    if role == "proposer" and settings.method == "roft":
        learner = roft.make_learner(sampler.params, sampler.mesh, settings.learner)
    learner = replace(learner, widths=Widths.of(sampling, sampler.mesh))

    def set_adapter(adapter: Adapter) -> None:
        sampler.set_adapter(role, adapter)
        if role == "solver":
            run.runner.forget()  # Its cached trials were the old weights'.

    start = sampler.adapter(role)
    assert start is not None
    return learner, start, set_adapter


def _solver_folder(outer: RunFolder) -> RunFolder:
    """The solver's own run, in solver/, which is then the trained solver's name."""
    config = outer.config  # The outer run has checked it.
    return RunFolder.open(outer.path / "solver", "solver", config, config.keys(), hosts=outer.hosts)


def _algorithm(
    run: Run, trainer: Trainer, rollouts: RolloutSource[Any], own_method: Callable[..., Any] | None
) -> Algorithm[Any] | None:
    """What makes the proposer's targets. None for plain GRPO, which the loop does itself."""
    settings, model = run.settings, _local(run, "proposer")
    if settings.method == "roft":
        return roft.Roft(trainer, rollouts, model)
    if settings.credit.method == "grpo" and not settings.credit.repetition.penalty:
        return None
    runner = rollouts.runner if isinstance(rollouts, EnvRollouts) else None
    thinking = settings.proposer_sampling.thinking
    context = CreditContext(
        offers=runner.environment.offers if runner else Offers(),
        player=runner,
        policy=LocalScorer(model, trainer.learner, thinking),
        reference=LocalScorer(model, trainer.learner, thinking, trainer.reference),
        judge=run.models.get("judge"),
        judge_sampling=Sampling(**asdict(settings.judge_sampling)),
        decode=model.tokenizer.decode,
        own_method=own_method,
    )
    return PolicyGradient(trainer, rollouts, context)


def _local(run: Resources, role: str) -> LocalModel:
    model = run.models[role]
    assert isinstance(model, LocalModel)
    return model
