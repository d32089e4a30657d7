"""SFT's examples: a .jsonl of conversations, each of which ends in the reply to learn."""

import sys
from dataclasses import dataclass
from typing import Any

from harness_jax.chat import Message, split_reasoning
from harness_jax.episode import Turn
from harness_jax.errors import BadRequestError, InputError
from harness_jax.models.tokenizer import Tokenizer
from harness_jax.settings import Settings
from harness_jax.train.corpus import read_rows

_FORM = '{"messages": [{"role": "user", "content": ...}, {"role": "assistant", "content": ...}]}'


@dataclass(frozen=True)
class Example:
    turn: Turn
    family: str  # Its `task` without options, or empty.


def read_examples(name: str, tokenizer: Tokenizer, limit: int, settings: Settings) -> list[Example]:
    """`name` is the file, or the workdir of `collect`. `limit` is the model's, in tokens."""
    examples, skipped = [], 0
    for where, row in read_rows(name, _FORM):
        try:
            messages, thinking = _messages(row), settings.proposer_sampling.thinking
            turn = teacher_turn(messages, tokenizer, thinking, str(row.get("reasoning") or ""))
        except (ValueError, BadRequestError) as error:
            raise InputError(f"{where}: {error}.\nEach line is {_FORM}.") from None
        length = len(turn.prompt_ids) + len(turn.token_ids)
        if 0 < settings.sft.max_tokens < length:
            skipped += 1
        elif length > limit:
            raise InputError(
                f"{where}: {length} tokens do not fit the model's {limit}. Shorten the example, "
                "or set sft.max_tokens to skip such ones."
            )
        else:
            examples.append(Example(turn, str(row.get("task") or "").partition("?")[0]))
    if skipped:
        print(f"Skipped {skipped} examples longer than sft.max_tokens.", file=sys.stderr)
    if not examples:
        mend = "Raise sft.max_tokens" if skipped else f"Each line is {_FORM}"
        raise InputError(f"{name} has no examples to learn. {mend}.")
    return examples


def teacher_turn(
    messages: list[Message], tokenizer: Tokenizer, thinking: bool, reasoning: str = ""
) -> Turn:
    """The prompt is the very one that sampling would use.

    Rendering the finished conversation would give another, since templates rewrite thinking.
    """
    if tokenizer.end_of_turn is None:
        raise InputError("The proposer's tokenizer names no eos_token, so a reply could not end.")
    prompt, reply = tokenizer.render(messages[:-1], thinking=thinking), messages[-1]["content"]
    opened = prompt.rstrip().endswith("<think>")
    thought, answer = split_reasoning(reply)
    as_written = answer != reply and reply.startswith("<think>")
    if thinking and (reasoning or opened or answer != reply) and not as_written:
        reply = f"<think>\n{thought or reasoning.strip()}\n</think>\n\n{answer}"
    if opened:
        reply = reply.removeprefix("<think>").removeprefix("\n")
    return Turn(tokenizer.encode(prompt), (*tokenizer.encode(reply), tokenizer.end_of_turn))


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
