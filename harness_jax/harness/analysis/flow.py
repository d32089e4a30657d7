"""Follows values through a harness without running it, from its entry point on.

An unknown function passes on its arguments' traces. The solver and Python do not: what they
return is new. Traces only accumulate, so the functions are read again until none is added.
"""

import ast
import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from harness_jax.harness.analysis import syntax, traces
from harness_jax.harness.analysis.dead_code import may_leave, prune
from harness_jax.harness.analysis.traces import (
    Definition,
    Function,
    Literal,
    Result,
    Solver,
    Traces,
    Use,
)
from harness_jax.harness.analysis.variables import Variables

_MAX_PASSES = 24
_STORING = {"append", "extend", "insert", "add", "update", "setdefault", "write"}
_SEEKING = {"compile", "search", "match", "fullmatch", "findall", "finditer", "find", "index"}
_SEEKING |= {"split", "rsplit", "partition", "rpartition", "startswith", "endswith"}
_CALLING_BACK = {"map", "submit", "sub"}
_RETURN, _CONTROL, _PRINTED = "<return>", "<control>", "<printed>"  # Kept as if variables.


class Flow:
    """`uses` has every call that can be reached, and `returned` what the entry point returns."""

    def __init__(self, source: str):
        self._source, self.tree = source, prune(syntax.parse(source))
        self.uses: defaultdict[Result, Use] = defaultdict(Use)
        self.returned: Traces = set()
        self._variables = Variables(self.tree)
        self._reached: list[Definition] = []
        self._control: Traces = set()
        self._block(self.tree.body)
        for entry in traces.functions(self._variables.named(syntax.entry_name(self.tree))):
            self.returned = self._enter(entry.node, [{Solver.MODEL}], set())
        for _ in range(_MAX_PASSES):
            size = self._variables.size
            for function in self._reached:  # It grows meanwhile.
                self._variables.scope = function
                self._block(syntax.body(function), self._variables.of(function, _CONTROL))
            if size == self._variables.size:
                break

    @contextlib.contextmanager
    def _under(self, condition: Traces) -> Iterator[None]:
        outside, self._control = self._control, self._control | condition
        yield
        self._control = outside

    def _block(self, statements: list[ast.stmt], condition: Traces | None = None) -> None:
        with self._under(condition or set()):
            for statement in statements:
                self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        variables = self._variables
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                variables.named(node.name).update(function := variables.define(node, node.name))
                for decorator in node.decorator_list:
                    self._invoke(decorator, self._value(decorator), [function], set())
            case ast.ClassDef():
                for method in (m for m in node.body if isinstance(m, ast.FunctionDef)):
                    variables.attribute(method.name).update(variables.define(method, method.name))
                    variables.named(node.name).add(Function(method, method.name, member=True))
            case ast.Return(value=ast.expr() as value):
                variables.of(variables.scope, _RETURN).update(self._value(value))
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                self._block([ast.Assign([n], v) for n, v in zip(names, values, strict=True)])
            case ast.Assign(targets=targets, value=value):
                variables.store(ast.Tuple(targets), self._value(value))
            case ast.AugAssign() | ast.AnnAssign() if node.value:
                variables.store(node.target, self._value(node.value))
            case ast.For():
                variables.store(node.target, self._value(node.iter))
                self._block(node.body, {node})
                self._block(node.orelse)
            case ast.While():
                with self._under({node}):
                    self._block(node.body, traces.asked(self._value(node.test)))
                self._block(node.orelse)
            case ast.If():
                self._block(node.body, test := traces.asked(self._value(node.test)))
                self._block(node.orelse, test)
                if may_leave(node):  # Then its test also leads to the rest of the block.
                    self._control = self._control | test
            case ast.Match():
                subject = self._value(node.subject)
                for case in node.cases:
                    for name in syntax.local_names(case.pattern):
                        variables.named(name).update(subject)
                    pattern = traces.sought(self._value(case.pattern))
                    self._block(case.body, traces.asked(subject | pattern))
            case _:
                self._value(node)

    def _value(self, node: ast.AST) -> Traces:
        if (text := syntax.text_of(node)) is not None:
            return {Literal(text, node)} | self._parts(node)
        match node:
            case ast.Name(id="eval" | "exec"):
                return {Solver.PYTHON}
            case ast.Name(id=name):
                return set(self._variables.named(name))
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self._value(owner), name)
            case ast.Subscript():
                return self._value(node.value) | traces.sought(self._value(node.slice))
            case ast.Compare():
                return traces.sought(self._parts(node))
            case ast.Dict():
                held = self._values(filter(None, node.keys))
                for key, value in zip(node.keys, map(self._value, node.values), strict=True):
                    held |= value | traces.renamed(value, syntax.text_of(key) if key else None)
                return held
            case ast.Lambda():
                return self._variables.define(node, "<lambda>")
            case ast.NamedExpr(target, stored) | ast.comprehension(target, stored):
                self._variables.store(target, held := self._value(stored))
                return held
            case ast.IfExp():
                with self._under(traces.asked(self._value(node.test))):
                    return self._values([node.body, node.orelse])
            case ast.Call():
                return self._call(node)
        return self._parts(node)

    def _values(self, nodes: Iterable[ast.AST]) -> Traces:
        return set().union(*map(self._value, nodes))

    def _parts(self, node: ast.AST) -> Traces:
        parts = list(ast.iter_child_nodes(node))
        self._block([part for part in parts if isinstance(part, ast.stmt)])
        return self._values(part for part in parts if not isinstance(part, ast.stmt))

    def _attribute(self, owner: Traces, name: str) -> Traces:
        if name == "python" and Solver.MODEL in owner:
            return {Solver.PYTHON}
        if name in ("__name__", "__doc__"):
            return {Literal(f"{f.name}(", f.node) for f in traces.functions(owner)}
        return set(self._variables.attribute(name)) or owner

    def _call(self, node: ast.Call) -> Traces:
        name, callee = syntax.called_name(node), self._value(node.func)
        positional, named = [self._value(a) for a in node.args], self._values(node.keywords)
        given = named.union(*positional)
        if name == "globals" or (name in ("eval", "exec") and len(positional) == 1):
            given |= self._variables.top_level_functions()
        passed = traces.functions(given)
        if name == "getsource":
            return {Literal(syntax.segment(self._source, f.node), f.node) for f in passed}
        if name == "getattr":
            return {replace(t, member=False) if isinstance(t, Function) else t for t in given}
        if name in _CALLING_BACK and passed:
            return given | self._invoke(node, given, [], given - {*passed})
        if Solver.PYTHON in callee:  # The code may call any function that is passed along with it.
            results: Traces = {self._use(Result(node, Solver.PYTHON), given, callee)}
            results |= self._invoke(node, {*passed} | (given & {Solver.REPLY}), [], {Solver.REPLY})
            self._variables.attribute(_PRINTED).update(results if name == "exec" else ())
            return results
        if isinstance(node.func, ast.Attribute) and not self._variables.attribute(name):
            if name in _STORING:
                self._variables.store(node.func.value, given)
            if name == "getvalue":
                given |= self._variables.attribute(_PRINTED)
            return callee | (traces.sought(given) if name in _SEEKING else given)
        if Solver.MODEL in callee:
            return {self._use(Result(node, Solver.MODEL), given | callee, callee), Solver.REPLY}
        if any(isinstance(argument, ast.Starred) for argument in node.args):
            positional, named = [], given
        return self._invoke(node, callee, positional, named) or callee | given

    def _invoke(
        self, call: ast.AST, callee: Traces, positional: list[Traces], named: Traces
    ) -> Traces:
        """Calls the harness's own functions among `callee`."""
        results: Traces = set()
        for function in (trace for trace in callee if isinstance(trace, Function)):
            if not function.member:
                results.add(self._use(Result(call, function), named.union(*positional), callee))
                results |= self._enter(function.node, positional, named)
            elif function.name == "__init__":
                self._enter(function.node, positional, named)
        return results

    def _use(self, result: Result, arguments: Traces, choice: Traces) -> Result:
        use = self.uses[result]
        use.arguments |= arguments
        use.choice |= choice
        use.control |= self._control
        return result

    def _enter(self, function: Definition, positional: list[Traces], named: Traces) -> Traces:
        if function not in self._reached:
            self._reached.append(function)
        self._variables.bind(function, positional, named)
        self._variables.of(function, _CONTROL).update(self._control)
        return self._variables.of(function, _RETURN)


UNREADABLE = Flow("")


@functools.lru_cache(16)
def follow(source: str) -> Flow:
    """The flow of a harness's live code. What cannot be read has none."""
    try:
        return Flow(source)
    except RecursionError:
        return UNREADABLE
