"""Reads a user's harness, and names what it needs that the sandbox blocks.

The source is searched for imports, sockets and files. `runner.rehearse` finds what only running
shows.
"""

import ast
import difflib
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.formats.text import MAX_PYTHON_BYTES, read_python, read_text
from harness_jax.harness import syntax
from harness_jax.harness.inside import SIGNATURES, Entry, wrong_entry_point
from harness_jax.tasks.task import Task

_IMPORTABLE = {*sys.stdlib_module_names, "numpy", "sympy", "mpmath"}
_CLIENT = re.compile(
    r"(openai|anthropic|litellm|ollama|groq|mistralai|cohere|together|langchain\w*|instructor"
    r"|google\.gen(ai|erativeai))\b"
)
_HTTP = re.compile(r"(requests|httpx|aiohttp|urllib3)\b")
_SOCKET = re.compile(
    r"urllib\.request\.(urlopen|urlretrieve)|http\.client\.HTTPS?Connection|smtplib\.SMTP\w*"
    r"|socket\.(socket|create_connection)|asyncio\.open_connection"
)
_PROCESS = re.compile(r"subprocess\.(run|call|check_\w+|Popen|get\w*output)|os\.(system|popen)")
_ALWAYS_THERE = ("/dev/", "/usr/share/zoneinfo")
_OPTIONS = ("system", "temperature", "max_tokens", "stop", "response_format")

_AS_TOOL = "move that code into a function in --tools=tools.py, and write `model.tools.NAME(...)`"
_ASK = "`reply = model(prompt)`"
_ADVICE = {
    "import": f"It has the standard library, numpy and sympy. Do without, or {_AS_TOOL}.",
    "network": f"To ask the solver, write {_ASK}. For another service, {_AS_TOOL}.",
    "process": f"To run Python, write `output = model.python(code)`. Otherwise {_AS_TOOL}.",
    "file": 'Paste its text in, as `TEXT = """..."""`, or give documents as --corpus and write '
    f"`retrieve(query)`, or {_AS_TOOL}.",
    "environment": f"--solver holds the model and its key, so remove that and write {_ASK}.",
}
_ERRORS = (  # How each need shows in a trial, and how to say it.
    (r"ModuleNotFoundError", "import", "imports a package that"),
    (r"(URLError|gaierror)|PermissionError.*(socket|connect)", "network", "opens a socket, which"),
    (r"(FileNotFound|Permission)Error|NameError: name '__file__'", "file", "needs a file that"),
    (r"OperationalError: unable to open|OSError.*Read-only", "file", "needs a file that"),
    (r"KeyError.*\benviron\[", "environment", "reads an environment variable that"),
)


def entry_name(task: Task) -> Entry:
    return "solve" if task.corpus is None else "run"


def entry_point(task: Task) -> str:
    """The signature of the function that a harness for `task` defines."""
    return SIGNATURES[entry_name(task)]


def read_harness(path: str | os.PathLike[str], task: Task) -> str:
    """The source of a user's harness. It is parsed here, and runs only in the sandbox."""
    file = Path(path).expanduser()
    try:
        return read_python(file, defining=entry_point(task))
    except InputError:
        script = read_text(file, MAX_PYTHON_BYTES)
        if cause := wrong_entry_point(entry_name(task), syntax.bound_names(script)):
            advice = " If it retrieves, name its documents with --corpus." * (task.corpus is None)
            raise InputError(f"{file} {cause}.{advice}") from None
        if need := client_need(script, entry_point(task)):
            raise InputError(need.refusal(str(file))) from None
        raise


def diff(old: str, new: str) -> str:
    """A unified diff, which is empty if no line differs."""
    before, after = (source.removesuffix("\n").split("\n") for source in (old, new))
    lines = difflib.unified_diff(before, after, "parent", "revision", lineterm="")
    return "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True)
class Need:
    """Something that a harness needs and the sandbox blocks, with what to do instead."""

    cause: str  # Completes "The harness ...".
    advice: str

    def refusal(self, name: str) -> str:
        return f"{name} {self.cause}.\n{self.advice}"


def client_need(source: str, signature: str) -> Need | None:
    """The need of a harness that imports a model's client, as a pasted script would."""
    tree = syntax.parse(source)
    for node, module in _imports(_reached(tree)):
        if client := _CLIENT.match(module):
            return Need(
                f"imports {client[0]} (line {node.lineno}), and a harness has no network",
                f"Remove the client, and in `def {signature}:` write {_call_instead(tree)}, "
                "which gives the reply's text. --solver=NAME@URL names the model.",
            )
    return None


def tools_need(source: str) -> Need | None:
    """The need of a harness that calls `model.tools`, for a run that was given no tools.

    If the harness catches the error, nothing else would show it.
    """
    for node in _reached(syntax.parse(source)):
        if isinstance(node, ast.Attribute) and _dotted(node, {}).startswith("model.tools."):
            cause = f"calls {_dotted(node, {})} (line {node.lineno}), and was given no tools"
            return Need(cause, 'Pass --tools=FILE.py, or in Python tools="FILE.py".')
    return None


def written_need(source: str, confined: bool) -> Need | None:
    """The first blocked import, socket, process or file that the source shows."""
    tree = syntax.parse(source)
    nodes = _reached(tree)
    for node, module in _imports(nodes):
        if (package := module.partition(".")[0]) not in _IMPORTABLE:
            cause = f"imports {package} (line {node.lineno}), which the sandbox blocks"
            return Need(cause, _ADVICE["network" if _HTTP.match(module) else "import"])
    aliases, mentions = _aliases(tree), Counter(syntax.strings(tree))
    optional = {inner for node in nodes if isinstance(node, ast.Try) for inner in ast.walk(node)}
    for call in (node for node in nodes if confined and isinstance(node, ast.Call)):
        name = _dotted(call.func, aliases)
        if _SOCKET.fullmatch(name) or _PROCESS.fullmatch(name):
            cause = f"calls {name} (line {call.lineno}), which the sandbox blocks"
            return Need(cause, _ADVICE["network" if _SOCKET.fullmatch(name) else "process"])
        path = _file_read(call)  # One that is named twice may be the harness's own scratch file.
        if path and mentions[path] == 1 and call not in optional:
            cause = f"reads {path!r} (line {call.lineno}), and the sandbox has none of your files"
            return Need(cause, _ADVICE["file"])
    return None


def need_behind(error: str) -> Need | None:
    """The need that a trial's error shows, if it shows one."""
    for pattern, kind, cause in _ERRORS:
        if re.match(pattern, error):
            return Need(f"{cause} the sandbox does not allow: {error}", _ADVICE[kind])
    return None


def _reached(tree: ast.Module) -> list[ast.AST]:
    """The nodes in the order written, without a script's main part and what only that calls."""
    waiting = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
    pending: list[ast.AST] = [each for each in tree.body if not isinstance(each, ast.FunctionDef)]
    pending += [waiting.pop(name) for name in ("solve", "run") if name in waiting]
    reached = []
    while pending:
        reached.append(node := pending.pop())
        match node:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
                pending += node.orelse
            case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                pending += node.orelse
            case ast.Name(id=name) if name in waiting:
                pending.append(waiting.pop(name))
            case _:
                pending += ast.iter_child_nodes(node)
    return sorted(reached, key=lambda node: getattr(node, "lineno", 0))


def _imports(nodes: list[ast.AST]) -> Iterator[tuple[ast.stmt, str]]:
    """The imports that the harness cannot do without, each with its module."""
    optional = {each for node in nodes if _tries_imports(node) for each in ast.walk(node)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and node not in optional:
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((node, package + alias.name) for alias in node.names)


def _tries_imports(node: ast.AST) -> bool:
    if not isinstance(node, ast.Try):
        return False
    caught = " ".join(ast.dump(each.type) for each in node.handlers if each.type)
    only_imports = all(isinstance(each, ast.Import | ast.ImportFrom) for each in node.body)
    return only_imports or "ImportError" in caught or "ModuleNotFoundError" in caught


def _aliases(tree: ast.Module) -> dict[str, str]:
    return {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        if isinstance(node, ast.ImportFrom)
        else alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }


def _dotted(node: ast.expr, aliases: dict[str, str]) -> str:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes, node = [node.attr, *attributes], node.value
    root = aliases.get(node.id, node.id) if isinstance(node, ast.Name) else ""
    return ".".join([root, *attributes])


def _file_read(call: ast.Call) -> str:
    """The literal path in `open(path)` or `Path(path).read_text()`, or nothing."""
    match call:
        case ast.Call(func=ast.Name(id="open"), args=[ast.Constant(value=str(path)), *rest]):
            modes = [*rest[:1], *(each.value for each in call.keywords if each.arg == "mode")]
            if not all(set(syntax.text_of(mode) or "?") <= set("rbt") for mode in modes):
                return ""
        case ast.Call(
            func=ast.Attribute(
                value=ast.Call(args=[ast.Constant(value=str(path))]),
                attr="read_text" | "read_bytes",
            )
        ):
            pass
        case _:
            return ""
    return "" if path.startswith(_ALWAYS_THERE) else path


def _call_instead(tree: ast.Module) -> str:
    """The script's own request, as a call of `model`."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        given = {each.arg: each.value for each in call.keywords}
        if "model" in given and (prompt := given.get("messages") or given.get("input")):
            if limit := given.get("max_completion_tokens") or given.get("max_output_tokens"):
                given["max_tokens"] = limit
            options = [f"{name}={_brief(given[name])}" for name in _OPTIONS if name in given]
            line = f"reply = model({', '.join([_brief(prompt), *options])})"
            return f"`{line}` in place of line {call.lineno}"
    return _ASK


def _brief(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text if len(text) <= 240 else "..."
