"""A harness as a syntax tree, for the screens that read it without running it."""

import ast
import warnings


def parse(source: str) -> ast.Module:
    """The tree, which is empty if `source` is not Python."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module([], [])


def strings(tree: ast.AST) -> list[str]:
    """Every string literal, and every literal part of an f-string."""
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]
