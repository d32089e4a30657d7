"""What a policy did, in token ids: everything trainable is an `Episode`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Turn:
    """One prompt and its continuation, as the very ids that the model read and wrote."""

    prompt_ids: tuple[int, ...]
    token_ids: tuple[int, ...]
    logprobs: tuple[float, ...] | None = None  # The sampler's; a teacher's text has none.


@dataclass(frozen=True)
class Episode:
    """One attempt. A single revision is an episode of one turn."""

    turns: tuple[Turn, ...]
    reward: float | None = None  # None is a missing reward, which is not a zero.


Group = tuple[Episode, ...]
"""The attempts at one context, whose rewards are compared with each other."""
