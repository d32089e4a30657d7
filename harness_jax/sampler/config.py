"""The sampler's sizes, which fix every shape that it compiles."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SamplerConfig:
    max_batch: int = 32  # Sequences that decode together.
    cache_tokens: int = 16_384  # The KV cache of all sequences, and so the most for one.
    page_size: int = 16  # Tokens in a page, which is the unit of sharing.
    prefill_pages: int = 16  # Pages that one prefill call fills.
