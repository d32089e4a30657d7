"""What the commands that run harnesses set up alike."""

from dataclasses import asdict

from harness_jax.chat import LanguageModel, Sampling
from harness_jax.errors import InputError
from harness_jax.harness.runner import Runner
from harness_jax.harness.seeds import SEED
from harness_jax.harness.source import read_harness
from harness_jax.sandbox.pool import Sandbox
from harness_jax.settings import Settings


def make_sandbox(settings: Settings) -> Sandbox:
    return Sandbox(max_live=settings.sandbox.max_live, unconfined=settings.sandbox.unconfined)


def make_runner(sandbox: Sandbox, solver: LanguageModel | None, settings: Settings) -> Runner:
    sampling = Sampling(**asdict(settings.solver_sampling))
    sharing = settings.share_replies
    return Runner(
        sandbox, solver, sampling, settings.trial, seed=settings.seed, share_replies=sharing
    )


def starting_harness(settings: Settings) -> str:
    return read_harness(settings.harness) if settings.harness else SEED


async def check_loads(source: str, sandbox: Sandbox, settings: Settings) -> None:
    if error := await make_runner(sandbox, None, settings).load_error(source):
        name = settings.harness or "The seed harness"
        raise InputError(f"{name} does not load: {error}\nMend it; see docs/harnesses.md.")
