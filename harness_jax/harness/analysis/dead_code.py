"""Removes code that plainly never runs, and unrolls loops that plainly never repeat."""

import ast
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

_UNKNOWN = object()
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LEAVING = (ast.Return, ast.Raise, ast.Break, ast.Continue)


def prune(tree: ast.Module) -> ast.Module:
    """Changes `tree` in place. It knows literals, and names that are bound once, to a literal."""
    return _Pruner(tree).visit(tree)


def may_leave(statement: ast.stmt) -> bool:
    return any(isinstance(node, _LEAVING) for node in ast.walk(statement))


class _Pruner(ast.NodeTransformer):
    def __init__(self, tree: ast.Module):
        bindings: Counter[str] = Counter()
        literals = {}
        for node in ast.walk(tree):
            match node:
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                    bindings[name] += 1
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value)):
                    literals[name] = value
        self._constants = {name: value for name, value in literals.items() if bindings[name] == 1}

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for _, block in ast.iter_fields(node):
            if isinstance(block, list):
                del block[next((i + 1 for i, s in enumerate(block) if _leaves(s)), len(block)) :]
        return node

    def visit_Module(self, node: ast.Module) -> ast.Module:
        """A function that is defined again is gone before the entry point is called."""
        self.generic_visit(node)
        last = {s.name: s for s in node.body if isinstance(s, ast.FunctionDef)}
        node.body = [
            s for s in node.body if not isinstance(s, ast.FunctionDef) or last[s.name] is s
        ]
        return node

    def visit_If(self, node: ast.If | ast.IfExp) -> Any:
        self.generic_visit(node)
        test = self._value(node.test)
        return node if test is _UNKNOWN else node.body if test else node.orelse

    visit_IfExp = visit_If

    def visit_While(self, node: ast.While) -> Any:
        self.generic_visit(node)
        if not self._value(node.test):
            return node.orelse
        return node if _may_repeat(node) else _once(ast.Expr(node.test), node)

    def visit_For(self, node: ast.For) -> Any:
        self.generic_visit(node)
        turns = self._turns(node.iter)
        if turns == 0:
            return node.orelse
        if turns > 1 and _may_repeat(node):
            return node
        return _once(ast.Assign([node.target], node.iter), node)

    def _turns(self, iterable: ast.expr) -> int:
        """0, 1, or 2 for any more and for an unknown number."""
        match iterable:
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return 2 if any(isinstance(i, ast.Starred) for i in items) else len(items[:2])
            case ast.Call(func=ast.Name(id="range"), args=[_] | [_, _] as arguments):
                bounds = [self._value(argument) for argument in arguments]
                if all(isinstance(bound, int) for bound in bounds):
                    return len(range(*bounds)[:2])
        return 2

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self._constants.get(name, _UNKNOWN)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _UNKNOWN if (inner := self._value(operand)) is _UNKNOWN else not inner
            case ast.BoolOp(op=op, values=operands):
                deciding = isinstance(op, ast.Or)
                if any(
                    v is not _UNKNOWN and bool(v) == deciding for v in map(self._value, operands)
                ):
                    return deciding
            case ast.Compare(left=left, ops=[sign], comparators=[right]):
                sides = self._value(left), self._value(right)
                if type(sign) in _COMPARISONS and all(isinstance(side, int) for side in sides):
                    return _COMPARISONS[type(sign)](*sides)
        return _UNKNOWN


def _leaves(statement: object) -> bool:
    match statement:
        case ast.If(body=[*_, last], orelse=[*_, other]):
            return _leaves(last) and _leaves(other)
    return isinstance(statement, _LEAVING)


def _may_repeat(loop: ast.For | ast.While) -> bool:
    continues = any(isinstance(node, ast.Continue) for node in ast.walk(loop))
    return continues or not any(map(_leaves, loop.body))


def _once(opening: ast.stmt, loop: ast.For | ast.While) -> list[ast.stmt]:
    """The body stays in a block of its own, where a `break` cuts off nothing after the loop."""
    return [opening, ast.With([], loop.body), *loop.orelse]
