"""Sets up each training method: every input is checked first, and only then do weights load."""

import functools
from dataclasses import replace
from pathlib import Path

from harness_jax.adapt.reviser import Reviser
from harness_jax.adapt.rewards import load_reward
from harness_jax.cli.local_models import Source, find_source, load_base
from harness_jax.cli.models import find_models, open_models
from harness_jax.cli.trials import check_loads, make_runner, make_sandbox, starting_harness
from harness_jax.cli.workdir import open_workdir, task_fingerprint
from harness_jax.learner.update import Learner
from harness_jax.models import lora
from harness_jax.sampler.local import LocalModel
from harness_jax.settings import Settings
from harness_jax.tasks.load import load_task
from harness_jax.train.examples import read_examples
from harness_jax.train.grpo import Job, train_grpo
from harness_jax.train.sft import train_sft
from harness_jax.train.trainer import Trainer


async def sft(settings: Settings, workdir: str) -> Trainer:
    policy = _policy(settings)
    assert policy.tokenizer and policy.adapter
    path, config = Path(settings.examples).expanduser(), policy.checkpoint.config
    thinking = settings.proposer_sampling.thinking
    turns = read_examples(path, policy.tokenizer, thinking, config.max_positions)
    inputs = {"examples": [(turn.prompt_ids, turn.token_ids) for turn in turns]}
    folder = open_workdir(workdir, "train", settings, inputs)

    params, mesh = load_base(policy.checkpoint, settings)
    start = lora.to_mesh(policy.adapter, config, mesh)
    learner = Learner(params, mesh, settings.learner)
    trainer = Trainer(learner, start, policy.checkpoint.name, folder, settings)
    await train_sft(trainer, turns, settings)
    return trainer


async def grpo(settings: Settings, workdir: str) -> Trainer:
    tasks = [load_task(spec, settings.description or None) for spec in settings.tasks]
    parent, reward = starting_harness(settings), load_reward(settings.reward)
    named = zip(settings.tasks, tasks, strict=True)
    inputs = {"tasks": [task_fingerprint(*each, settings) for each in named], "harness": parent}
    policy = _policy(settings)
    found = {"proposer": policy, **find_models(settings, "solver")}

    async with make_sandbox(settings) as sandbox:
        await check_loads(parent, sandbox, settings)
        folder = open_workdir(workdir, "train", settings, inputs)
        async with open_models(found, settings) as models:
            proposer = models["proposer"]
            assert isinstance(proposer, LocalModel)
            engine = proposer.sampler.engine  # The learner reads the sampler's own weights.
            temperature = settings.proposer_sampling.temperature
            learner = Learner(engine.params, engine.mesh, settings.learner, temperature)
            start = engine.adapters["proposer"]
            trainer = Trainer(learner, start, policy.checkpoint.name, folder, settings)
            reviser = Reviser(make_runner(sandbox, models["solver"], settings), proposer, settings)
            publish = functools.partial(engine.set_adapter, "proposer")
            await train_grpo(Job(reviser, tasks, parent, reward, folder), trainer, publish)
    return trainer


def _policy(settings: Settings) -> Source:
    """The proposer with the adapter that training starts from: its own, or else a fresh one."""
    source = find_source(settings.proposer, settings)
    if source.adapter:
        return source
    fresh = lora.fresh_tensors(source.checkpoint.config, settings.lora_rank, settings.seed)
    return replace(source, adapter=fresh)
