"""What the learner optimises, and within what memory."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class LearnerConfig:
    learning_rate: float = 1e-4
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: float = 0.0  # The share of updates over which the rate rises to its peak.
    max_grad_norm: float = 1.0
    passes: int = 1  # Optimiser steps on each batch. With one, no ratio is ever clipped.
    clip: float = 0.2
    kl_weight: float = 0.0  # Towards the adapter that training started from.
    average: Literal["group", "token"] = "group"  # Eq. 2, or one mean over the batch's tokens.
    importance_cap: float = 0.0  # Weighs a token by min(cap, learner / sampler). 0 is off.
    micro_batch_tokens: int = 512  # Response tokens at a time on each `data` shard.
    logit_chunk: int = 256  # Tokens whose logits exist at once.
    activation_gib: float = 2.0  # Beyond this, layers keep nothing for the backward pass.
