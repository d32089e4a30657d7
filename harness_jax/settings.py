"""Every config field, with its default and its range. A config file names only what it changes."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf
    above: bool = False  # `low` itself is left out.


Count = Annotated[int, Range(1, 2**31 - 1)]
CountOrZero = Annotated[int, Range(0, 2**31 - 1)]
Positive = Annotated[float, Range(0, above=True)]
NonNegative = Annotated[float, Range(0)]
Seconds = Annotated[float, Range(0, 10**6, above=True)]


@dataclass(frozen=True)
class SamplingSettings:
    temperature: NonNegative = 1.0  # 0 is greedy.
    max_tokens: Count = 2048
    top_p: Annotated[float, Range(0, 1, above=True)] = 1.0
    top_k: CountOrZero = 0  # 0 keeps every token.
    thinking: bool = False


@dataclass(frozen=True)
class QuestionSettings:
    feedback: Count = 8  # Run for the report.
    scoring: Count = 25  # Reward and select revisions.
    heldout: Count = 75  # Only reported.


@dataclass(frozen=True)
class ReportSettings:
    failures: CountOrZero = 8  # Failed trials that the proposer sees.
    question_chars: Count = 1000
    excerpt_chars: Count = 400  # Of each call, answer and error.


@dataclass(frozen=True)
class TrialLimits:
    seconds: Seconds = 30.0  # Computing or sleeping. Waiting for the model is free.
    python_seconds: Seconds = 5.0  # Of each `model.python`.
    memory_mb: Count = 512  # This and the next two are for each process.
    disk_mb: Count = 64
    output_kb: Count = 256
    model_calls: CountOrZero = 32
    model_tokens: Count = 65_536  # Prompts and completions together.
    python_calls: CountOrZero = 32


@dataclass(frozen=True)
class SandboxSettings:
    max_live: Count = 128  # Trials at once.
    unconfined: bool = False


@dataclass(frozen=True)
class DeviceSettings:
    data: Count = 1  # Mesh axis that splits the learner's tokens.
    model: Count = 1  # Mesh axis that splits the weights and the KV cache.
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"  # Of frozen weights.


@dataclass(frozen=True)
class SamplerSettings:
    max_batch: Count = 32  # Sequences that decode together.
    cache_tokens: Count = 16_384  # The KV cache of all sequences, and so the most for one.
    page_size: Count = 16  # Tokens in a page, which is the unit of sharing.
    prefill_pages: Count = 16  # Pages that one prefill call fills.


@dataclass(frozen=True)
class LearnerSettings:
    learning_rate: Positive = 1e-5
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: Annotated[float, Range(0, 1)] = 0.0  # The share of updates over which the rate rises.
    max_grad_norm: Positive = 1.0
    passes: Count = 1  # Optimiser steps on each batch. With one, no ratio is ever clipped.
    clip: Positive = 0.2
    kl_weight: NonNegative = 0.0  # Towards the adapter that training started from.
    average: Literal["group", "token"] = "group"  # Eq. 2, or one mean over the batch's tokens.
    importance_cap: NonNegative = 0.0  # Weighs a token by min(cap, learner / sampler). 0 is off.
    micro_batch_tokens: Count = 512  # Response tokens at a time on each `data` shard.
    logit_chunk: Count = 256  # Tokens whose logits exist at once.
    activation_gib: NonNegative = 2.0  # Beyond this, layers keep nothing for the backward pass.


@dataclass(frozen=True)
class Settings:
    seed: Annotated[int, Range(0, 2**63 - 1)] = 0
    proposer: str = ""
    solver: str = ""
    proposer_key_variable: str = "OPENAI_API_KEY"  # Where an endpoint's key is.
    solver_key_variable: str = "OPENAI_API_KEY"
    harness: str = ""  # The parent's file. Empty is the seed harness.
    description: str = ""  # Replaces the task's own.
    share_replies: bool = True  # Sibling trials that ask the same thing get one reply.

    # `run` and `adapt`
    task: str = ""
    rounds: Count = 5
    candidates: Count = 4  # In each round.

    # `train`
    method: Literal["grpo", "sft"] = "grpo"
    steps: Count = 16  # Updates.
    contexts: Count = 4  # Prompts in each update.
    lora_rank: Count = 32  # Of a new adapter. A proposer that has one keeps its own.
    keep_every: CountOrZero = 0  # Checkpoints to keep besides the first and the last two.
    tasks: tuple[str, ...] = ()  # GRPO's, taken in turn.
    group_size: Annotated[int, Range(2, 2**31 - 1)] = 8
    reward: str = "gym"  # Eq. 6 with Eq. 8, or FILE.py:NAME.
    examples: str = ""  # SFT's .jsonl of conversations.

    proposer_sampling: SamplingSettings = SamplingSettings(temperature=0.6, max_tokens=4096)
    solver_sampling: SamplingSettings = SamplingSettings(temperature=0.7, max_tokens=512)
    questions: QuestionSettings = QuestionSettings()
    report: ReportSettings = ReportSettings()
    trial: TrialLimits = TrialLimits()
    sandbox: SandboxSettings = SandboxSettings()
    devices: DeviceSettings = DeviceSettings()
    sampler: SamplerSettings = SamplerSettings()
    learner: LearnerSettings = LearnerSettings()
