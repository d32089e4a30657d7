"""An estimate of one update's time: FLOPs and bytes counted from shapes, at a chip's peak rates.

The compiler's own count is of no use here, since it counts a loop's body once.
"""

import math
from dataclasses import dataclass

from harness_jax.models.config import ModelConfig
from harness_jax.models.weights import weight_slots
from harness_jax.plan import Chip, PlacedModel, Topology, Workload
from harness_jax.plan.placement import chip_bytes

_TILED_MOVES = 4  # Tiled attention gathers the keys, writes them, reads them and scores them.
_TILED_SHARERS = 8  # The rows for which it reads a prompt once.
# A harness decides these, and no config does.
_CALLS, _CALL_PROMPT, _CALL_REPLY = 2, 1024, 512

ASSUMPTIONS = (
    "Each pass takes the longer of its FLOPs and its memory traffic at the chip's peak rates, plus "
    "two all-reduces in each layer. Real programs reach only a part of those rates.",
    "Every prompt and response is as long as its limit, and every layer is recomputed once.",
    f"A trial calls the solver {_CALLS} times, with {_CALL_PROMPT} tokens in and up to "
    f"{_CALL_REPLY} out, and shares no reply.",
    "Hosts share responses and trials evenly, and a group stays on one replica. Sandboxes, "
    "endpoints, the host's own work and the sum of gradients across hosts take no time.",
)


@dataclass(frozen=True)
class PhaseCost:
    """The FLOPs and seconds of some of one host's work."""

    flops: float = 0
    seconds: float = 0

    def __add__(self, other: "PhaseCost") -> "PhaseCost":
        return PhaseCost(self.flops + other.flops, self.seconds + other.seconds)

    def __rmul__(self, times: float) -> "PhaseCost":
        return PhaseCost(times * self.flops, times * self.seconds)


def update_costs(work: Workload, topology: Topology) -> dict[str, PhaseCost]:
    """The busiest host's part of one update, by phase."""
    settings, chip, (prompt, response) = work.settings, topology.chip, work.lengths
    responses = math.ceil(settings.contexts * work.group_size / topology.hosts)
    prompts, costs = math.ceil(responses / work.group_size), {}
    replicas = work.mesh.shape["data"]
    if settings.method != "sft":
        groups = math.ceil(prompts / replicas)  # On the busiest replica.
        replies = min(groups * work.group_size, responses)
        cost = _sample(work, "proposer", chip, groups, replies, prompt, response)
        costs["proposing"] = PhaseCost(cost.flops * responses / replies, cost.seconds)
    if settings.method != "sft" and "solver" in work.models:
        asked = settings.questions
        trials = prompts * asked.feedback * settings.report.passes + responses * asked.scoring
        calls = math.ceil(_CALLS * trials / replicas)
        reply = min(_CALL_REPLY, settings.solver_sampling.max_tokens)
        cost = _sample(work, "solver", chip, calls, calls, _CALL_PROMPT, reply)
        costs["trials"] = PhaseCost(cost.flops * replicas, cost.seconds)
    costs["learning"] = _learn(work, chip, prompts, math.ceil(responses / prompts))
    return costs


def _learn(work: Workload, chip: Chip, prompts: int, responses: int) -> PhaseCost:
    """The cost of the gradient, with its padding, for so many responses to each prompt."""
    (prompt, response), settings = work.lengths, work.settings.learner
    budget = settings.micro_batch_tokens
    rows, width = work.widths.micro_batch(responses, response, work.mesh, budget)
    padded, prefix = work.widths.prompt(prompt, work.mesh)
    forwards = _pass(work.policy, chip, padded, padded / 2, logits=False)
    micro_batch = _pass(work.policy, chip, rows * width, prefix + width / 2)
    forwards += math.ceil(responses / rows) * micro_batch
    # Forwards, again for the backward pass, and backwards. Frozen weights need no gradient.
    times = prompts * (3 * settings.passes + bool(settings.kl_weight))
    return PhaseCost(times * forwards.flops, times * forwards.seconds / work.mesh.shape["data"])


def token_flops(config: ModelConfig, context: float, *, logits: bool = True) -> float:
    """The forward FLOPs of a token that attends to `context` others, without the adapter's."""
    slots, delta = weight_slots(config).items(), config.delta
    products = sum(math.prod(slot.shape) for path, slot in slots if "_proj" in path)
    products += logits * config.vocab_size * config.hidden_size
    attention = 2 * config.count("full_attention") * config.num_heads * config.head_dim * context
    recurrence = 3 * config.count("linear_attention") * delta.value_size * delta.key_dim
    return 2 * (products + attention + recurrence)


def _sample(
    work: Workload, role: str, chip: Chip, prompts: int, replies: int, prompt: int, reply: int
) -> PhaseCost:
    """One replica's cost of prefill, and of decoding in the largest batches that fit half way."""
    placed = work.samplers[work.models[role].base]
    shapes, settings = work.shapes(placed), work.sampler_settings
    pool, sharers = shapes.pool(placed.mesh, placed.dtype), replies / prompts
    cached = prompt / sharers + reply / 2  # For each row, with the prompt shared.
    batch = max(min(settings.max_batch, replies, settings.cache_tokens // cached), 1)
    read = {
        "plain": cached,
        "tiled": _TILED_MOVES * (prompt / min(sharers, _TILED_SHARERS) + reply / 2),
        "ragged": prompt + reply / 2,
    }[shapes.attention]
    row = read * chip_bytes(pool.kv) / ((1 + shapes.pages) * shapes.page_size)
    if pool.states is not None:  # Read and written.
        row += 2 * chip_bytes((pool.windows, pool.states)) / pool.states.shape[1]
    piece = shapes.prefill_tokens
    prefill = prompts * prompt / piece * _pass(placed, chip, piece, prompt / 2, logits=False)
    step = _pass(placed, chip, batch, prompt + reply / 2, traffic=batch * row)
    return prefill + replies / batch * reply * step


def _pass(
    placed: PlacedModel,
    chip: Chip,
    tokens: float,
    context: float,
    *,
    logits: bool = True,
    traffic: float = 0,
) -> PhaseCost:
    """The cost of one forward pass. `traffic` is each chip's bytes read, besides the weights."""
    config, chips = placed.model.config, placed.mesh.shape["model"]
    flops = tokens * token_flops(config, context, logits=logits)
    reading = (chip_bytes((placed.params, placed.adapter)) + traffic) / chip.bandwidth
    reduced = 2 * config.num_layers * tokens * config.hidden_size * placed.dtype.itemsize
    exchanging = 2 * (chips - 1) / chips * reduced / chip.link  # Around a ring, both ways.
    return PhaseCost(flops, max(flops / chips / chip.flops, reading) + exchanging)
