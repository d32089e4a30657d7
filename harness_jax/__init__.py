"""Train a proposer model to revise the harness around a frozen solver (arXiv:2609.35738).

The public Python interface is `__all__` here, in `harness_jax.learner` and in `harness_jax.agents`,
and `harness_jax.cli.configs`. Every other name is private. See docs/python.md.
"""

import importlib
from typing import TYPE_CHECKING

from harness_jax.errors import Error, HarnessError, InputError, UnavailableError

__all__ = [
    "AdaptResult",
    "CollectResult",
    "Error",
    "EvaluateResult",
    "Harness",
    "HarnessError",
    "InputError",
    "RunResult",
    "TrainResult",
    "TrainableProposer",
    "Trial",
    "UnavailableError",
    "adapt_harness",
    "collect_revisions",
    "evaluate_proposers",
    "load_harness",
    "load_proposer",
    "run_harness",
    "train_proposer",
]

if TYPE_CHECKING:
    from harness_jax.api.functions import (
        adapt_harness,
        collect_revisions,
        evaluate_proposers,
        run_harness,
        train_proposer,
    )
    from harness_jax.api.loading import Harness, load_harness
    from harness_jax.api.proposer import TrainableProposer, load_proposer
    from harness_jax.commands.adapt import AdaptResult
    from harness_jax.commands.collect import CollectResult
    from harness_jax.commands.evaluate import EvaluateResult
    from harness_jax.commands.run import RunResult
    from harness_jax.commands.train import TrainResult
    from harness_jax.harness.trial import Trial
else:

    def __getattr__(name: str) -> object:
        """Every command and every sandbox imports this file, so the rest waits for its use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name.endswith("Result"):
            module = f"commands.{name.removesuffix('Result').lower()}"
        elif name in ("TrainableProposer", "load_proposer"):
            module = "api.proposer"
        elif name in ("Harness", "Trial", "load_harness"):
            module = "api.loading"
        else:
            module = "api.functions"
        return getattr(importlib.import_module(f"harness_jax.{module}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
