"""The two lines that an agent may write, and the results that it is shown."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harness_jax.harness.report import excerpt
from harness_jax.tasks.task import Passage

ANSWER_MARKER = "Answer:"
FORMAT = f"""\
To read passages, reply with the line
Search: a few words
When you know the answer, reply with the line
{ANSWER_MARKER} the answer alone"""

_COMMAND = re.compile(
    r"^[ \t*`#>-]*((?:final )?(search|answer)[ \t*`]*:(?:[*`]+(?=\s))?\s*(\S[^\r\n]*))",
    re.MULTILINE | re.IGNORECASE,
)
_SHOWN = re.compile(r"^\[\d+\] (.*)", re.MULTILINE)


class Command(NamedTuple):
    verb: str  # "search", "answer", or empty.
    text: str = ""
    action: str = ""  # Word for word.


def read_command(reply: str) -> Command:
    """The first counts, since a small model goes on to invent what comes of it."""
    if not (found := _COMMAND.search(reply)):
        return Command("")
    text = found[3].strip()
    if len(text) > 4 and text.startswith("**") and text.endswith("**"):
        text = text[2:-2]
    return Command(found[2].lower(), text, found[1].rstrip())


def results(passages: Sequence[Passage], new: int, most_chars: int) -> str:
    if not passages:
        return "No passage matches."
    shown = (excerpt(" ".join(str(passage).split()), most_chars) for passage in passages)
    news = f"New passages: {new} of {len(passages)}." if new else "Nothing new was found."
    return "\n".join([news, *(f"[{number}] {text}" for number, text in enumerate(shown, 1))])


def passages_in(observation: str) -> list[str]:
    return _SHOWN.findall(observation)


def mentions(text: str, phrase: str) -> bool:
    """As whole words, whatever the case and punctuation."""
    whole, part = (" ".join(re.findall(r"\w+", each.casefold())) for each in (text, phrase))
    return bool(part) and f" {part} " in f" {whole} "
