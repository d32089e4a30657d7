"""What `flow.py` knows of a value: the set of traces of all that may have gone into it."""

import ast
import enum
from dataclasses import dataclass, field, replace

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Solver(enum.Enum):
    MODEL = enum.auto()  # The entry point's first argument.
    PYTHON = enum.auto()  # `model.python`, or the harness's own `eval` or `exec`.
    REPLY = enum.auto()


@dataclass(frozen=True)
class Literal:
    text: str
    node: ast.AST
    sought: bool = False  # It was only looked for, as a pattern or a key is.


@dataclass(frozen=True)
class Function:
    node: Definition
    name: str  # Its own, or its key in a dict.
    member: bool = False  # The value is its class or an instance of that.


@dataclass(frozen=True)
class Result:
    call: ast.AST
    callee: Solver | Function


Trace = Solver | Literal | Function | Result | ast.For | ast.While
Traces = set[Trace]


@dataclass
class Use:
    """One place where something is called."""

    arguments: Traces = field(default_factory=set)
    choice: Traces = field(default_factory=set)  # What picked the callee, as in `tools[name]`.
    control: Traces = field(default_factory=set)  # The loops and tests of replies that lead here.

    @property
    def loops(self) -> Traces:
        return {trace for trace in self.control if isinstance(trace, ast.For | ast.While)}


def functions(traces: Traces) -> list[Function]:
    return [trace for trace in traces if isinstance(trace, Function) and not trace.member]


def literals(traces: Traces) -> list[Literal]:
    return [trace for trace in traces if isinstance(trace, Literal)]


def renamed(traces: Traces, key: str | None) -> Traces:
    """The functions among `traces`, as a dict offers them under `key`."""
    return {replace(function, name=key) for function in functions(traces) if key}


def sought(traces: Traces) -> Traces:
    return {replace(t, sought=True) if isinstance(t, Literal) else t for t in traces}


def asked(test: Traces) -> Traces:
    """What a test looks for in a reply. A test of anything else leaves no trace."""
    if Solver.REPLY not in test:
        return set()
    return {Solver.REPLY, *(literal for literal in literals(test) if literal.sought)}
