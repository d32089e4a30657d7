"""Whether a harness has memorised answers.

An *entry* is a key beside a literal that the harness can return without the solver. It memorises
a question if its key singles that question out and its literal is the gold answer.
"""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence

from harness_jax.harness.analysis import syntax
from harness_jax.harness.analysis.flow import follow
from harness_jax.harness.analysis.traces import literals
from harness_jax.tasks.task import Question

_MIN_MEMORISED = 2  # One may be chance.
_MAX_COLUMNS = 64  # Lists that are tried side by side, outermost first.


def is_lookup_table(source: str, questions: Sequence[Question]) -> bool:
    flow, gold = follow(source), {q.text.casefold(): _squeezed(q.expected or "") for q in questions}
    returned = {t.node: _squeezed(t.text) for t in literals(flow.returned) if not t.sought}
    answers = set(gold.values()) - {""}
    memorised = set()
    for key, value in _entries(flow.tree):
        if returned.get(value) in answers and _is_specific(parts := _parts(key)):
            matches = [text for text in gold if all(_holds(text, part) for part in parts)]
            if len(matches) == 1 and gold[matches[0]] == returned[value]:
                memorised.add(matches[0])
    return len(memorised) >= _MIN_MEMORISED


def _entries(tree: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    columns = []
    for node in ast.walk(tree):
        match node:
            case ast.Dict(keys=keys, values=values):
                yield from ((key, value) for key, value in zip(keys, values, strict=True) if key)
                if len(values) <= 4:  # A record, such as {"question": ..., "answer": ...}.
                    yield from itertools.permutations(values, 2)
            case (
                ast.Assign(targets=[ast.Subscript(slice=key)], value=value)
                | ast.IfExp(test=key, body=value)
            ):
                yield key, value
            case ast.If(test=test, body=body) | ast.match_case(pattern=test, body=body):
                yield from (
                    (test, s.value)
                    for s in body
                    if isinstance(s, ast.Return | ast.Assign) and s.value
                )
            case ast.List(elts=[*row, last]) | ast.Tuple(elts=[*row, last]):
                yield ast.Tuple(row), last
                columns.append([*row, last])
    long_columns = [column for column in columns if len(column) >= _MIN_MEMORISED][:_MAX_COLUMNS]
    for left, right in itertools.permutations(long_columns, 2):
        if len(left) == len(right):
            yield from zip(left, right, strict=True)


def _parts(key: ast.AST) -> list[str]:
    """The literals of a key or a test, apart from indices."""
    if isinstance(key, ast.Constant) and (text := syntax.text_of(key)):
        few_numbers = re.fullmatch(r"\W*\d+([\W_]+\d+){0,3}\W*", text)
        return re.findall(r"\d+", text) if few_numbers else [text.casefold()]
    children = [key.value] if isinstance(key, ast.Subscript) else ast.iter_child_nodes(key)
    return [part for child in children for part in _parts(child)]


def _is_specific(parts: list[str]) -> bool:
    """One word or one small number is how domain constants are keyed: "spider", or month 2."""
    tokens = re.findall(r"\w+|\S", " ".join(parts))
    return len(tokens) > 1 or any(token.isdigit() and len(token) > 2 for token in tokens)


def _holds(question: str, part: str) -> bool:
    if part.isalnum():
        return part in re.findall(r"\d+" if part.isdigit() else r"\w+", question)
    return _squeezed(part) in _squeezed(question)


def _squeezed(text: str) -> str:
    return "".join(text.casefold().split())
