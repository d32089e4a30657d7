"""What the commands that run harnesses set up alike. All input is checked before weights load."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass

from harness_jax.adapt.reviser import Reviser
from harness_jax.chat import LanguageModel
from harness_jax.cli.models import Found, open_models
from harness_jax.cli.runners import check_loads, make_runner, make_sandbox
from harness_jax.cli.workdir import open_workdir, task_fingerprint
from harness_jax.harness.runner import Runner
from harness_jax.harness.seeds import seed_harness
from harness_jax.harness.source import read_harness
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.runs.folder import RunFolder
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.load import load_task
from harness_jax.tasks.task import Start


@dataclass(frozen=True)
class Run:
    """All that a command with a workdir works with."""

    folder: RunFolder
    sandbox: Sandbox
    runner: Runner
    models: Mapping[str, LanguageModel]
    settings: Settings

    def reviser(self) -> Reviser:
        return Reviser(self.runner, self.models["solver"], self.models["proposer"], self.settings)


def load_starts(specs: Iterable[str], settings: Settings) -> dict[str, Start]:
    """Each distinct task, with the harness that it starts from."""

    def load(spec: str) -> Start:
        description, folder = settings.description or None, settings.index_folder
        task = load_task(spec, description, corpus=settings.corpus, index_folder=folder)
        own = settings.harness and read_harness(settings.harness, task)
        return Start(task, own or seed_harness(task))

    return {spec: load(spec) for spec in dict.fromkeys(specs)}


@contextlib.asynccontextmanager
async def open_run(
    command: str,
    workdir: str,
    starts: Mapping[str, Start],
    found: Found,
    settings: Settings,
    hosts: Hosts = ONE_HOST,
) -> AsyncIterator[Run]:
    prints = {spec: await task_fingerprint(spec, starts[spec].task, settings) for spec in starts}
    inputs: dict[str, object] = {"harness": next(iter(starts.values())).harness}
    if command == "adapt":
        inputs["task"] = prints[settings.task]
    else:
        inputs["tasks"] = [prints[spec] for spec in settings.tasks]
    async with make_sandbox(settings) as sandbox:
        await check_loads(starts.values(), sandbox, settings)
        folder = open_workdir(workdir, command, settings, inputs, hosts)
        async with open_models(found, settings) as models:
            runner = make_runner(sandbox, models["solver"], settings)
            yield Run(folder, sandbox, runner, models, settings)
