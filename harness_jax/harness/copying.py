"""Which rows' text is in a harness, as a worked example, a key or a comment.

Text is compared as words and signs, whatever its case and spacing. A paraphrase is not found.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from harness_jax.harness.analysis import syntax
from harness_jax.tasks.duplicates import cells
from harness_jax.tasks.task import Question

_RUN = 8  # This many words and signs in a row are a quotation.
_SHORTEST = 3  # So is a whole question or cell that has at least this many.
IDENTIFIER = re.compile(r"[\w.+-]{1,64}@[\w.-]*\w|\b(?=[\w-]{0,40}\d{3})[\w-]{6,}")

_Piece = tuple[str, ...]


def copied_rows(source: str, rows: Sequence[Question]) -> list[Question]:
    """Wording that many rows have in common, such as an instruction or a label, does not count."""
    texts = texts_in(source)
    written = {
        tokens[start : start + length]
        for tokens in map(_tokens, texts)
        for length in range(1, _RUN + 1)
        for start in range(len(tokens) - length + 1)
    }
    joined = f" {' '.join(token for text in texts for token in _tokens(text))} "
    found = [_pieces(row) & written for row in rows]
    holders = Counter(piece for pieces in found for piece in pieces)
    rare = max(len(rows) // 50, 1)
    return [
        row
        for row, pieces in zip(rows, found, strict=True)
        if any(holders[piece] <= rare for piece in pieces)
        or (pieces and f" {' '.join(_tokens(row.text))} " in joined)
    ]


def texts_in(source: str) -> list[str]:
    """A harness's strings and comments."""
    return [*syntax.strings(syntax.parse(source)), *re.findall(r"#.*", source)]


def _pieces(row: Question) -> set[_Piece]:
    """What would give a row away. A short answer would not: it may be one of the labels."""
    pieces = {_tokens(each)[:_RUN] for each in IDENTIFIER.findall(row.text)}
    for cell in map(_tokens, cells(row.text)):
        pieces |= {cell} if _SHORTEST <= len(cell) <= _RUN else set(_runs(cell))
    answers = (_tokens(cell) for cell in cells(row.expected or ""))
    return pieces | {run for answer in answers for run in _runs(answer)}


def _runs(tokens: _Piece) -> Iterator[_Piece]:
    return (tokens[start : start + _RUN] for start in range(len(tokens) - _RUN + 1))


def _tokens(text: str) -> _Piece:
    return tuple(re.findall(r"\w+|\S", text.casefold()))
