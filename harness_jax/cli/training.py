"""Sets up each training method: every input is checked first, and only then do weights load."""

import functools
import sys
from dataclasses import replace

from harness_jax.adapt.rewards import load_reward
from harness_jax.cli.fitting import check_fits
from harness_jax.cli.local_models import Source, find_source, load_base
from harness_jax.cli.models import find_models
from harness_jax.cli.trials import load_starts, open_run, with_judge
from harness_jax.cli.workdir import open_workdir
from harness_jax.errors import InputError
from harness_jax.hosts import Hosts
from harness_jax.learner.update import Learner
from harness_jax.models import lora
from harness_jax.runs.folder import RunFolder
from harness_jax.runs.progress import printable
from harness_jax.sampler.local import LocalModel
from harness_jax.settings import Settings
from harness_jax.train.corpus import Parents, check_parents, read_parents
from harness_jax.train.examples import read_examples
from harness_jax.train.folds import choose_epochs, deal_families
from harness_jax.train.grpo import train_grpo
from harness_jax.train.job import Job
from harness_jax.train.sft import make_groups, most_epochs, steps_for, train_sft
from harness_jax.train.trainer import Trainer


async def sft(settings: Settings, workdir: str, hosts: Hosts) -> Trainer:
    policy = _policy(settings)
    assert policy.tokenizer and policy.adapter
    config = policy.checkpoint.config
    examples = read_examples(settings.examples, policy.tokenizer, config.max_positions, settings)
    folds = deal_families(examples, settings)
    check_fits({"proposer": policy}, settings)
    inputs = {"examples": [(each.turn.prompt_ids, each.turn.token_ids) for each in examples]}
    folder = open_workdir(workdir, "train", settings, inputs, hosts)

    params, mesh = load_base(policy.checkpoint, settings)
    start = lora.to_mesh(policy.adapter, config, mesh)
    learner = Learner(params, mesh, settings.learner)

    def make_trainer(folder: RunFolder, settings: Settings) -> Trainer:
        return Trainer(learner, start, policy.checkpoint.name, folder, settings)

    groups = make_groups(examples, settings)
    epochs = most_epochs(groups, settings)
    if folds:
        epochs = min(epochs, await choose_epochs(examples, make_trainer, folder, settings))
    settings = replace(settings, steps=steps_for(epochs, groups, settings))
    trainer = make_trainer(folder, settings)
    await train_sft(trainer, groups, settings, until=settings.steps)
    return trainer


async def grpo(settings: Settings, workdir: str, hosts: Hosts) -> Trainer:
    starts, reward = load_starts(settings.tasks, settings), load_reward(settings.reward)
    parents = _stored_parents(settings)
    policy = _policy(settings)
    found = {"proposer": policy, **find_models(settings, "solver")}
    found = dict(with_judge(found, starts.values(), settings))
    check_fits(found, settings)

    async with open_run("train", workdir, starts, found, settings, hosts) as run:
        await check_parents(parents, starts, run.runner, "pool.parents")
        proposer = run.models["proposer"]
        assert isinstance(proposer, LocalModel)
        engine = proposer.sampler.engine  # The learner reads the sampler's own weights.
        temperature = settings.proposer_sampling.temperature
        learner = Learner(engine.params, engine.mesh, settings.learner, temperature)
        start = engine.adapters["proposer"]
        trainer = Trainer(learner, start, policy.checkpoint.name, run.folder, settings)
        job = Job(run.reviser(), starts, parents, reward, run.folder)
        await train_grpo(job, trainer, functools.partial(engine.set_adapter, "proposer"))
    return trainer


def _stored_parents(settings: Settings) -> Parents:
    """Those of `tasks`. It also says where the pool's settings would have no effect."""
    pool = settings.pool
    if pool.revised_share and (
        absent := [t for t in pool.revised_tasks if t not in settings.tasks]
    ):
        warning = f"Not among `tasks`, and so without revised parents: {', '.join(absent)}."
        print(printable(warning), file=sys.stderr)
    parents = read_parents(pool.parents, settings.tasks, "pool.parents")
    if parents and not pool.revised_share:
        raise InputError("No state would use pool.parents. Set pool.revised_share above 0.")
    return parents


def _policy(settings: Settings) -> Source:
    """The proposer with the adapter that training starts from: its own, or else a fresh one."""
    source = find_source(settings.proposer, settings)
    if source.adapter:
        return source
    fresh = lora.fresh_tensors(source.checkpoint.config, settings.lora_rank, settings.seed)
    return replace(source, adapter=fresh)
