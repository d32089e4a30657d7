"""What stays on each chip for a whole run, counted from shapes and shardings."""

import math
from typing import Any

import jax

from harness_jax.plan.workload import Workload
from harness_jax.sampler.sizes import Sizes


def chip_bytes(tree: Any) -> int:
    """One chip's share of some arrays. One without a sharding is whole on every chip."""
    total = 0
    for array in jax.tree.leaves(tree):
        where = getattr(array, "sharding", None)
        shape = where.shard_shape(array.shape) if where else array.shape
        total += math.prod(shape) * array.dtype.itemsize
    return total


def resident(work: Workload) -> dict[str, int]:
    """Bytes by their use."""
    adapter, samplers = chip_bytes(work.policy.adapter), work.samplers
    pools = [
        Sizes(each.model.config, work.settings.sampler).pool(work.mesh, each.dtype)
        for each in samplers
    ]
    # A sampler reads a copy of its own, in which the roles' adapters lie side by side.
    sampled = [each.adapter for each in (*samplers, work.solver) if each]
    return {
        "weights": chip_bytes([each.params for each in samplers or [work.policy]]),
        "kv_cache": chip_bytes([(pool.keys, pool.values) for pool in pools]),
        "recurrent_state": chip_bytes([(pool.windows, pool.states) for pool in pools]),
        "adapters": adapter + chip_bytes(sampled),
        "reference": adapter,  # The adapter that training started from, with or without a KL term.
        "optimiser": 2 * adapter,
    }


def gradients(work: Workload) -> int:
    """The batch's sum so far, the last prompt's part, and the sum over this one's micro-batches.

    Adam's step later holds five, which is less than these with a micro-batch's own two.
    """
    return 3 * chip_bytes(work.policy.adapter)
