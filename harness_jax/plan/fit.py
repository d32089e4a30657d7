"""Refuses a run that cannot fit this host's accelerators, without compiling or loading anything."""

from harness_jax.errors import InputError
from harness_jax.learner.batches import bucket
from harness_jax.plan import memory
from harness_jax.plan.tpus import GIB
from harness_jax.plan.workload import Workload

_LEVERS = {
    "kv_cache": "sampler.cache_tokens",
    "recurrent_state": "sampler.max_batch",
    "adapters": "lora_rank",
    "prompt": "proposer_sampling.max_prompt_tokens",
    "responses": "proposer_sampling.max_tokens",
}


def check_fits(work: Workload, capacity: int) -> None:
    """Temporaries are left out, so what is refused cannot fit, and what passes still may not."""
    needs = least_bytes(work)
    if (total := sum(needs.values())) <= capacity:
        return
    levers = sorted((name for name in _LEVERS if needs[name]), key=lambda name: -needs[name])
    mend = "Lower " + " or ".join(f"{_LEVERS[n]} ({needs[n] / GIB:.1f} GiB)" for n in levers[:3])
    if needs["weights"] >= capacity:
        mend = f"Weights alone take {needs['weights'] / GIB:.1f} GiB. Use a smaller model"
    raise InputError(
        f"This run needs at least {total / GIB:.1f} GiB on each device, which has "
        f"{capacity / GIB:.1f}.\n{mend}, or split it over more devices with devices.model."
    )


def least_bytes(work: Workload) -> dict[str, int]:
    """What stays resident, and what the backward pass keeps at the limits that the config states.

    SFT's lengths are those of its examples, which may be far below any limit, and are left out.
    """
    needs, settings = memory.resident(work), work.settings
    # Even one prompt with one micro-batch has two gradients: the responses' and the prompt's.
    needs["adapters"] += needs.pop("reference") + needs.pop("optimiser")
    needs["adapters"] += 2 * memory.chip_bytes(work.policy.adapter)
    if settings.method == "sft":
        return needs | {"prompt": 0, "responses": 0}
    (prompt, response), c = work.lengths, work.policy.model.config
    inputs = c.num_layers * c.hidden_size
    prefix = 2 * c.count("full_attention") * c.num_kv_heads * c.head_dim
    size = work.policy.dtype.itemsize / work.mesh.shape["model"]
    prompt = bucket(prompt - 1) if settings.proposer_sampling.max_prompt_tokens else 0
    return needs | {
        "prompt": int(prompt * (inputs + 2 * prefix) * size / work.mesh.shape["data"]),
        "responses": int(bucket(response) * inputs * size),
    }
