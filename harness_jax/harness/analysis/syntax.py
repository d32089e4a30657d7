"""A harness as a syntax tree, for the screens that read it without running it."""

import ast
import io
import warnings

from harness_jax.harness.entry import Entry

NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
_MAX_DECIMAL_BITS = 14_000  # Python refuses to write much more in decimal.


def read(source: str) -> ast.Module:
    """The tree, or one of the errors in `NOT_PYTHON`."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def parse(source: str) -> ast.Module:
    """The tree, which is empty if `source` is not Python."""
    try:
        return read(source)
    except NOT_PYTHON:
        return ast.Module([], [])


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


def entry_name(tree: ast.Module) -> Entry:
    """Either name may also be a helper's, and then the parameters decide."""
    defined = {s.name: parameters(s) for s in tree.body if isinstance(s, ast.FunctionDef)}
    run, solve = defined.get("run", []), defined.get("solve", [])
    return "run" if len(run) >= 3 and (not solve or run[1] == "retrieve") else "solve"


def called_name(call: ast.Call) -> str:
    """`f` for both `f(x)` and `a.f(x)`."""
    match call.func:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""


def parameters(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[str]:
    """In the order in which a call fills them."""
    given = function.args
    named = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [
        parameter.arg for parameter in named if parameter and parameter.arg not in ("self", "cls")
    ]


def defaults(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> dict[str, ast.expr]:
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


def body(
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef,
) -> list[ast.stmt]:
    return node.body if isinstance(node.body, list) else [ast.Return(node.body)]


def segment(source: str, node: ast.stmt | ast.expr) -> str:
    """Whole lines, as `inspect.getsource` gives them."""
    return "".join(io.StringIO(source, newline=None).readlines()[node.lineno - 1 : node.end_lineno])
