"""From the settings to a sandbox, and to the runner of trials in it."""

from collections.abc import Iterable
from dataclasses import asdict

from harness_jax.chat import LanguageModel, Sampling
from harness_jax.errors import InputError
from harness_jax.harness.runner import Runner
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings
from harness_jax.tasks.task import Start


def make_sandbox(settings: Settings) -> Sandbox:
    return Sandbox(max_live=settings.sandbox.max_live, unconfined=settings.sandbox.unconfined)


def make_runner(sandbox: Sandbox, solver: LanguageModel | None, settings: Settings) -> Runner:
    sampling = Sampling(**asdict(settings.solver_sampling))
    sharing = settings.share_replies
    return Runner(
        sandbox, solver, sampling, settings.trial, seed=settings.seed, share_replies=sharing
    )


async def check_loads(starts: Iterable[Start], sandbox: Sandbox, settings: Settings) -> None:
    runner = make_runner(sandbox, None, settings)
    for start in starts:
        if error := await runner.load_error(start.harness, start.task):
            name = settings.harness or "The seed harness"
            raise InputError(f"{name} does not load: {error}\nMend it; see docs/harnesses.md.")
