"""SFT's examples: a .jsonl of conversations, each of which ends in the reply to learn."""

import json
from pathlib import Path
from typing import Any

from harness_jax.chat import Message
from harness_jax.episode import Turn
from harness_jax.errors import BadRequestError, InputError
from harness_jax.models.tokenizer import Tokenizer
from harness_jax.tasks.files import read_text

_MAX_BYTES = 1_000_000_000
_FORM = '{"messages": [{"role": "user", "content": ...}, {"role": "assistant", "content": ...}]}'


def read_examples(path: Path, tokenizer: Tokenizer, thinking: bool, max_tokens: int) -> list[Turn]:
    turns = []
    for number, line in enumerate(read_text(path, _MAX_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            turn = teacher_turn(_messages(json.loads(line)), tokenizer, thinking)
        except (ValueError, RecursionError, BadRequestError) as error:
            cause = f"not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            raise InputError(f"{path}, line {number}: {cause}.\nEach line is {_FORM}.") from None
        if (length := len(turn.prompt_ids) + len(turn.token_ids)) > max_tokens:
            raise InputError(
                f"{path}, line {number}: {length} tokens do not fit the model's {max_tokens}. "
                "Shorten the example or remove it."
            )
        turns.append(turn)
    if not turns:
        raise InputError(f"{path} has no examples. Each line is {_FORM}.")
    return turns


def teacher_turn(messages: list[Message], tokenizer: Tokenizer, thinking: bool) -> Turn:
    """The prompt is the very one that sampling would use.

    Rendering the finished conversation would give another, since templates rewrite thinking.
    """
    if tokenizer.end_of_turn is None:
        raise InputError("The proposer's tokenizer names no eos_token, so a reply could not end.")
    prompt_ids = tokenizer.encode(tokenizer.render(messages[:-1], thinking=thinking))
    return Turn(prompt_ids, (*tokenizer.encode(messages[-1]["content"]), tokenizer.end_of_turn))


def _messages(row: Any) -> list[Message]:
    match row:
        case {"messages": [_, *_, {"role": "assistant"}] as messages}:
            for message in messages:
                match message:
                    case {"role": "system" | "user" | "assistant" | "tool", "content": str()}:
                        continue
                raise ValueError("a message lacks its text, or the role system, user or assistant")
            return list(messages)
    raise ValueError("it has no `messages` that end in the assistant's reply")
