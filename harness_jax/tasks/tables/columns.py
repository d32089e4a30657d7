"""Finds columns by name, and a header under whatever stands above it."""

import difflib
import functools
import re
import shlex
from collections.abc import Collection, Sequence
from typing import Any

HEADER_WITHIN = 50  # Rows that are not empty.
DEFAULT_ANSWER = "default answer"  # In place of the flag `answer_columns`, where that is not given.

_USUAL = {  # Other names for what each flag wants, the likeliest first.
    "question_columns": "input prompt query text ticket message body problem sentence content q",
    "answer_columns": "answers label expected output target gold category class solution "
    "response intent result a",
    "split_column": "split set part",
}


@functools.lru_cache(4096)
def column_key(name: str) -> str:
    """`Ticket Text` is `ticket_text`."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"[\ufeff\u200b]", "", name).strip().casefold())


def find_header(head: Sequence[Sequence[Any]], wanted: Collection[str]) -> tuple[int, int]:
    """Which of the first rows is the header, and how many of the `wanted` columns it has.

    Titles are narrower than a table of several columns. Below the first of its widest rows, one
    name proves nothing: it may be a value, such as the label "question".
    """
    keys = set(map(column_key, wanted))
    names = [[column_key(str(cell)) for cell in row if cell not in (None, "")] for row in head]
    found = [len(keys.intersection(row)) for row in names]
    widest = max(range(len(head)), key=lambda n: len(names[n]))
    proof = min(2, len(names[widest]))
    likely = (n for n in range(len(head)) if n <= widest or found[n] >= proof)
    header = max(likely, key=lambda n: (found[n], len(names[n])))
    return header, found[header]


def suggest(name: str, flag: str, given: Sequence[str], free: Sequence[str]) -> str:
    """The flag to write in place of the missing column `name`, which is one of `given`."""
    flag = "answer_columns" if flag == DEFAULT_ANSWER else flag
    keys = {column_key(column): column for column in free}
    usual = _USUAL.get(flag, _USUAL["question_columns"]).split()
    guesses = [
        *difflib.get_close_matches(column_key(name), keys, cutoff=0.65),
        *(word for word in usual if word in keys),
        *(key for word in (column_key(name), *usual) for key in keys if word in key.split("_")),
    ]
    if flag == "template":
        close = f"Did you mean {{{keys[guesses[0]]}}} for {{{name}}}? " if guesses else ""
        return f"{close}A template's fields name columns: double any braces that are text."
    if not guesses:
        return f"Name the one to use: --{flag}=NAME."
    names = ",".join(keys[guesses[0]] if each == name else each for each in given)
    return f"Did you mean --{flag}={shlex.quote(names)}?"
