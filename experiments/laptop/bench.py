"""The solver, sandbox and reply cache that the experiment's commands use, for its own code."""

import contextlib
from collections.abc import AsyncIterator

from harness_jax.adapt.reviser import Reviser
from harness_jax.cli.configs import read_settings
from harness_jax.cli.models import find_models
from harness_jax.cli.trials import open_bench
from harness_jax.sandbox.pool import Sandbox

REPLIES = "runs/laptop/replies"


@contextlib.asynccontextmanager
async def open_reviser() -> AsyncIterator[tuple[Reviser, Sandbox]]:
    settings = read_settings("quickstart", {"reply_cache": REPLIES})
    async with open_bench([], find_models(settings, "solver"), settings) as bench:
        solver = bench.models["solver"]
        yield Reviser(bench.runner, solver, solver, settings), bench.sandbox
