"""A revision of the instruction alone, for a proposer whose programs do not load."""

import ast
import re
from collections.abc import Sequence

from harness_jax.chat import Message
from harness_jax.harness.analysis import syntax
from harness_jax.harness.blocks import MARKER
from harness_jax.harness.report import excerpt
from harness_jax.harness.template import literal
from harness_jax.revise.prompt import Context
from harness_jax.settings import Settings

_PLAIN = """\
INSTRUCTION = ""


def solve(model, question):
    return model(question, system=INSTRUCTION).strip()
"""

_PLAIN_WITH_CORPUS = """\
INSTRUCTION = ""


def run(model, retrieve, question):
    return model("\\n\\n".join([*retrieve(question), question]), system=INSTRUCTION).strip()
"""

_TAGGED = re.compile(r"<instruction>(.*?)</instruction>", re.DOTALL)
_LONGEST = 4000


def _host(context: Context) -> str:
    """The program whose instruction is revised: the parent, or else the best that has one."""
    sources = [context.parent, *(each.source for each in context.standings)]
    plain = _PLAIN if context.task.corpus is None else _PLAIN_WITH_CORPUS
    return next((source for source in sources if _constant(source)), plain)


def request(context: Context, settings: Settings, aside: str) -> list[Message]:
    constant, report = _constant(_host(context)), settings.report
    assert constant is not None
    failed = [trial for trial in context.feedback if trial.score is not None and trial.score < 1]
    cases = [
        f"Question: {excerpt(trial.question, report.question_chars)}\n"
        f"Answer given: {excerpt(trial.answer or '', report.excerpt_chars)}\n"
        f"Right answer: {excerpt(trial.expected or '', report.excerpt_chars)}"
        for trial in failed[: report.failures]
    ]
    parts = [
        f"A language model has this task: {context.task.description}",
        f"Its instruction is now:\n{constant.value!s}",
        *cases,
        aside,
        "Write a better instruction for it, between <instruction> and </instruction>.",
    ]
    return [{"role": "user", "content": "\n\n".join(filter(None, parts))}]


def read(reply: str, *, whole: bool) -> str:
    """The instruction in a reply, if any. With `whole`, any prose without tags is one."""
    if tagged := _TAGGED.findall(reply):
        return str(tagged[-1].strip()[:_LONGEST])
    is_code = MARKER.search(reply) or re.search(r"```|^def ", reply, re.MULTILINE)
    return reply.strip()[:_LONGEST] if whole and not is_code else ""


def rewritten(context: Context, instruction: str) -> str:
    """The host, with this as its INSTRUCTION."""
    constant = _constant(source := _host(context))
    assert constant and constant.end_lineno
    lines: Sequence[bytes] = source.encode(errors="replace").splitlines(keepends=True)
    start = len(b"".join(lines[: constant.lineno - 1])) + constant.col_offset
    end = len(b"".join(lines[: constant.end_lineno - 1])) + (constant.end_col_offset or 0)
    text = b"".join(lines)
    return f"{text[:start].decode()}{literal(instruction)}{text[end:].decode()}"


def _constant(source: str) -> ast.Constant | None:
    for statement in syntax.parse(source).body:
        match statement:
            case ast.Assign([ast.Name("INSTRUCTION")], ast.Constant(str()) as constant):
                return constant
    return None
