"""An adapter in training, and the sampler that speaks with it."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from harness_jax.models.decoder import Adapter
from harness_jax.sampler.local import on_devices
from harness_jax.train.trainer import Trainer


@dataclass(frozen=True)
class Policy:
    trainer: Trainer
    set_adapter: Callable[[Adapter], None]  # The sampler's, for this role.

    async def publish(self) -> None:
        """From now on, replies come from the adapter as the last update left it."""
        await on_devices(self.set_adapter, self.trainer.state.adapter)

    @contextlib.asynccontextmanager
    async def as_it_began(self) -> AsyncIterator[None]:
        await on_devices(self.set_adapter, self.trainer.start)
        yield
        await self.publish()
