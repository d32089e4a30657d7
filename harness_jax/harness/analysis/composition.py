"""The structural screen: which tools a harness wires into a loop with the solver.

docs/harnesses.md states the rules.
"""

import ast
import re
import textwrap

from harness_jax.harness.analysis import syntax
from harness_jax.harness.analysis.flow import Flow
from harness_jax.harness.analysis.traces import (
    Definition,
    Function,
    Result,
    Solver,
    Traces,
    Use,
    literals,
)

_EVERYDAY = {"answer", "final", "result", "output", "solution", "solve", "check", "verify"}
_EVERYDAY |= {"python", "code", "run", "main", "tool", "call", "the"}
_WORK = (ast.BinOp, ast.BoolOp, ast.Compare, ast.Call, ast.Subscript, ast.For, ast.While)


def solver_calls(flow: Flow) -> list[Use]:
    return [use for result, use in flow.uses.items() if result.callee is Solver.MODEL]


def interpreter_turns(flow: Flow) -> list[Use]:
    """The places where the solver's code is run, and its output fed back, in a loop."""
    return [
        use
        for result, use in _fed_back(flow)
        if result.callee is Solver.PYTHON and Solver.REPLY in use.arguments
    ]


def prelude_helpers(flow: Flow) -> set[str]:
    """The functions that are put before the solver's code, and that it is told of."""
    prompts = _prompts(flow)
    return {
        definition.name
        for use in interpreter_turns(flow)
        for text in _written(use.arguments)
        for definition in syntax.parse(textwrap.dedent(re.sub("%[sdr]", "_", text))).body
        if isinstance(definition, ast.FunctionDef | ast.ClassDef)
        and _does_work(definition)
        and _offered(definition.name, prompts)
    }


def dispatched_helpers(flow: Flow) -> set[str]:
    """The words with which the solver is told that it can call a function of the harness."""
    prompts = _prompts(flow)
    relays = {r.call for r in flow.uses if isinstance(r.callee, Solver) and _is_request(r.call)}
    return {
        word
        for result, use in _fed_back(flow)
        if isinstance(helper := result.callee, Function)
        and _does_work(helper.node)
        and relays.isdisjoint(ast.walk(helper.node))
        for word in _commands(helper.name, use)
        if _offered(word, prompts)
    }


def _fed_back(flow: Flow) -> list[tuple[Result, Use]]:
    """The calls whose results reach a call of the solver in the same loop."""
    asking = solver_calls(flow)
    return [
        (result, use)
        for result, use in flow.uses.items()
        if any(result in ask.arguments and use.loops & ask.loops for ask in asking)
    ]


def _commands(name: str, use: Use) -> set[str]:
    """The words in a reply that lead to this call: its name, or a sought word that is like it."""
    if Solver.REPLY in use.choice:
        return {name}
    if Solver.REPLY not in use.control:
        return set()
    sought = " ".join(re.sub(r"\\\w", " ", literal.text) for literal in literals(use.control))
    parts = [part for part in name.lower().split("_") if len(part) > 2 and part not in _EVERYDAY]
    alike = {
        word
        for word in re.findall(r"\w{3,}", sought)
        if word == name
        or any(word.lower().startswith(p) or p.startswith(word.lower()) for p in parts)
    }
    return alike | {name} if Solver.REPLY in use.arguments and "_" in name else alike


def _offered(name: str, prompts: str) -> bool:
    """An everyday word is in a prompt by chance, unless it is written as a call or a command."""
    ending = r"\(" if name in _EVERYDAY else r"\b"
    return bool(re.search(rf"\b{re.escape(name)}{ending}", prompts))


def _does_work(definition: Definition | ast.ClassDef) -> bool:
    body = syntax.body(definition)
    return any(isinstance(node, _WORK) for statement in body for node in ast.walk(statement))


def _is_request(call: ast.AST) -> bool:
    return not (isinstance(call, ast.Call) and syntax.called_name(call) == "eval")


def _prompts(flow: Flow) -> str:
    return "\n".join(text for use in solver_calls(flow) for text in _written(use.arguments))


def _written(traces: Traces) -> list[str]:
    return [literal.text for literal in literals(traces) if not literal.sought]
