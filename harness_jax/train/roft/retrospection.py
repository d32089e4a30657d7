"""Samples the retrospections of one attempt, and filters them. Their quality is not judged."""

import asyncio
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from harness_jax.agents.environment import Problem
from harness_jax.chat import Completion, Sampling, address
from harness_jax.episode import Episode
from harness_jax.errors import BadRequestError, InputError
from harness_jax.models.tokenizer import Tokenizer
from harness_jax.sampler.local import LocalModel
from harness_jax.settings import Settings
from harness_jax.train.roft.prompt import messages

Cause = Literal["length", "empty", "too_long", "failed"]
"""It reached `max_tokens`, said nothing, exceeded `max_length`, or its prompt was refused."""
_IDLE_OPENING = re.compile(r"\s*(<think>\s*</think>\s*)?")


@dataclass(frozen=True)
class Retrospection:
    text: str  # Or why its prompt was refused.
    prompt_ids: tuple[int, ...] = ()
    target_ids: tuple[int, ...] = ()  # What is learnt. One that was dropped has none.
    completion_tokens: int = 0  # As sampled.
    dropped: Cause | Literal[""] = ""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Undoes `dataclasses.asdict`."""
        return cls(
            **{**fields, **{ids: tuple(fields[ids]) for ids in ("prompt_ids", "target_ids")}}
        )


async def retrospect(
    policy: LocalModel, problem: Problem, episode: Episode, key: int, settings: Settings
) -> list[Retrospection]:
    """Passes and failures are treated alike."""
    roft, thinking = settings.roft, settings.proposer_sampling.thinking
    prompt = messages(problem, episode, roft)

    async def sample(number: int) -> Retrospection:
        luck = address(key, "retrospection", number)
        sampling = Sampling(roft.temperature, roft.max_tokens, thinking=thinking, key=luck)
        try:
            completion = await policy.complete(prompt, sampling)
        except BadRequestError as error:
            return Retrospection(str(error), dropped="failed")
        return filtered(completion, policy.tokenizer, roft.max_length)

    return await asyncio.gather(*map(sample, range(roft.retrospections)))


def filtered(completion: Completion, tokenizer: Tokenizer, max_length: int) -> Retrospection:
    assert completion.turn
    if tokenizer.end_of_turn is None:
        raise InputError("The proposer's tokenizer names no eos_token, so a reply could not end.")
    text, prompt_ids = completion.text.strip(), completion.turn.prompt_ids
    body = _stripped(completion.turn.token_ids[:-1], tokenizer)  # The last is what stopped it.
    target_ids = (*body, tokenizer.end_of_turn, *tokenizer.encode("\n"))
    faults: dict[Cause, bool] = {
        "length": completion.finish_reason == "length",
        "empty": not text,
        "too_long": len(prompt_ids) + len(target_ids) > max_length,
    }
    for cause, applies in faults.items():
        if applies:
            return Retrospection(text, prompt_ids, (), completion.completion_tokens, cause)
    return Retrospection(text, prompt_ids, target_ids, completion.completion_tokens)


def _stripped(ids: tuple[int, ...], tokenizer: Tokenizer) -> tuple[int, ...]:
    """Without an empty thought at the start, nor white space or stop markers at either end.

    Only whole tokens go, so what is left is ids that were sampled.
    """
    opening = _IDLE_OPENING.match(tokenizer.decode(ids))
    assert opening
    ends = range(1, len(ids) + 1)
    idle = itertools.takewhile(lambda end: len(tokenizer.decode(ids[:end])) <= opening.end(), ends)
    ids = ids[max(idle, default=0) :]
    while ids and not tokenizer.decode(ids[-1:]).strip():
        ids = ids[:-1]
    return ids
