"""From a MODEL as typed to a model that answers. JAX is imported only for local ones."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING

from harness_jax.chat import LanguageModel
from harness_jax.endpoint import Endpoint, is_endpoint
from harness_jax.settings import Settings

if TYPE_CHECKING:
    from harness_jax.cli.local_models import Source

Found = Mapping[str, "Endpoint | Source"]


def find_models(settings: Settings, *roles: str) -> Found:
    """Checks the model of each role that has one. No base weights are read yet."""
    found: dict[str, Endpoint | Source] = {}
    for role in roles:
        if is_endpoint(name := getattr(settings, role)):
            found[role] = Endpoint(name, getattr(settings, f"{role}_key_variable"))
        elif name:
            from harness_jax.cli.local_models import find_source

            found[role] = find_source(name, settings)
    return found


@contextlib.asynccontextmanager
async def open_models(found: Found, settings: Settings) -> AsyncIterator[dict[str, LanguageModel]]:
    async with contextlib.AsyncExitStack() as stack:
        models: dict[str, LanguageModel] = {
            role: await stack.enter_async_context(each)
            for role, each in found.items()
            if isinstance(each, Endpoint)
        }
        if local := {role: each for role, each in found.items() if not isinstance(each, Endpoint)}:
            from harness_jax.cli.local_models import serve

            models |= serve(local, settings)
        yield models
