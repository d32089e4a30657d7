"""Reasoning Gym's families as tasks.

The package takes a second to import, so `GymTask` loads on first use: `families` needs none of it,
and `scorer`, which the sandbox imports, needs none of the rest.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness_jax.tasks.gym.task import GymTask as GymTask
else:

    def __getattr__(name: str) -> type:
        if name != "GymTask":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from harness_jax.tasks.gym.task import GymTask

        return GymTask
