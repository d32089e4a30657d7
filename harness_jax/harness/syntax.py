"""A harness as a syntax tree without its dead code, for checks that do not run it."""

import ast
import io
import operator
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

from harness_jax.formats.text import top_level_names
from harness_jax.harness.inside import Entry

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_MAX_STEPS = 2_000_000
_MAX_DEPTH = 150  # Of the syntax tree. Reading it then stays clear of Python's recursion limit.
_FREE_DEPTH = 16  # Up to here, `NODE` covers the searches that pass a node.
CHARACTER, NODE, _LEVEL = 20, 20, 4  # What each costs in steps. Handling one trace costs one.

NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
_MAX_DECIMAL_BITS = 14_000  # Python refuses to write much more in decimal.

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


def read(source: str) -> ast.Module:
    """The syntax tree. Raises one of the errors in `NOT_PYTHON`."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def parse(source: str) -> ast.Module:
    """The tree, which is empty if `source` is not Python."""
    try:
        return read(source)
    except NOT_PYTHON:
        return ast.Module([], [])


def bound_names(source: str) -> set[str]:
    """The names that it binds at its top level. It binds none if it does not compile."""
    try:
        return top_level_names(source)
    except SyntaxError:
        return set()


def strings(tree: ast.AST) -> list[str]:
    """Every string literal, and every literal part of an f-string."""
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def text_of(node: ast.AST) -> str | None:
    """What a literal spells. An f-string's fields read `_`, and a list of strings is its lines."""
    match node:
        case ast.Constant(value=int(value)) if value.bit_length() > _MAX_DECIMAL_BITS:
            return hex(value)
        case ast.Constant(value=str() | int() | float() as value):
            return str(value)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as number):
            return f"-{text_of(number)}"
        case ast.JoinedStr(values=parts):
            return "".join(text_of(part) or "_" for part in parts)
        case ast.List(elts=[_, *_] as lines) if len(lines) == len(strings(node)):
            return "\n".join(strings(node))
    return None


def defined_entry(tree: ast.Module) -> Entry:
    """The harness's entry point. Either name may be a helper's, so parameters decide."""
    defined = {s.name: parameters(s) for s in tree.body if isinstance(s, ast.FunctionDef)}
    run, solve = defined.get("run", []), defined.get("solve", [])
    return "run" if len(run) >= 3 and (not solve or run[1] == "retrieve") else "solve"


def called_name(call: ast.Call) -> str:
    """The name that is called: `f` for both `f(x)` and `a.f(x)`."""
    match call.func:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""


def parameters(function: Definition) -> list[str]:
    """The names of the parameters, in the order in which a call fills them."""
    given = function.args
    named = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [each.arg for each in named if each and each.arg not in ("self", "cls")]


def defaults(function: Definition) -> dict[str, ast.expr]:
    given = function.args
    last = zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False)
    pairs = [*last, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    return {parameter.arg: default for parameter, default in pairs if default}


def local_names(scope: ast.AST) -> set[str]:
    """The names bound anywhere inside `scope`, less those that it declares to be outside."""
    names, outside = set(), set()
    for node in ast.walk(scope):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                names.add(name)
            case ast.FunctionDef(name=name) if node is not scope:
                names.add(name)
            case ast.Global():
                outside.update(node.names)
    return names - outside


def body(node: Definition | ast.ClassDef) -> list[ast.stmt]:
    return node.body if isinstance(node.body, list) else [ast.Return(node.body)]


def segment(source: str, node: ast.stmt | ast.expr) -> str:
    """The whole lines of a node, as `inspect.getsource` gives them."""
    return "".join(io.StringIO(source, newline=None).readlines()[node.lineno - 1 : node.end_lineno])


def prune(tree: ast.Module) -> ast.Module:
    """Removes dead code in place. It knows literals, and names bound once to a literal."""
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
        """Drops a function that is defined again, as it is gone before any call."""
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
        """How often a loop runs: 0, 1, or 2 for any more and for an unknown number."""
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
                known = (v for v in map(self._value, operands) if v is not _UNKNOWN)
                if deciding in map(bool, known):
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
    """A loop that runs once, as a block in which a `break` cuts off nothing after the loop."""
    return [opening, ast.With([], loop.body), *loop.orelse]


class TooComplexError(Exception):
    """The source is too large or too deep to analyse."""


class WorkLimit:
    """Bounds the steps of one analysis, so that no source can stall it."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > _MAX_STEPS:
            raise TooComplexError

    def admit(self, tree: ast.AST) -> int:
        """Pays for the nodes. Returns the steps of a search under each, which deep trees repeat."""
        level, searching = [tree], 0
        for depth in range(_MAX_DEPTH):
            self.spend(NODE * len(level))
            searching += _LEVEL * max(depth - _FREE_DEPTH, 0) * len(level)
            if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
                self.spend(searching)
                return searching
        raise TooComplexError
