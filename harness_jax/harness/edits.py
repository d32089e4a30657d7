"""Apply (Eq. 4): from a parent harness and the proposer's response to a revised harness.

A response is a diagnosis in prose, and then SEARCH/REPLACE blocks, or the whole program in a
fenced block, or a line that says NO CHANGE.
"""

import builtins
import contextlib
import functools
import re
import symtable
import textwrap
import warnings
from dataclasses import dataclass
from typing import Literal

from harness_jax.chat import split_reasoning
from harness_jax.harness.blocks import MARKER, EditError, apply_block, outside_blocks, read_blocks
from harness_jax.harness.entry import Entry, mix_up
from harness_jax.tasks.files import top_level_names

Status = Literal[
    "edited", "rewritten", "no_change", "no_edit", "malformed", "no_match", "ambiguous"
]

# A fence has a line to itself, or ends a sentence or a line of code.
_FENCE = re.compile(
    r"""
    (?: ^[ \t]* (?:`{3,}+ | ~{3,}+(?=\w|[ \t]*$))
      | (?<!`) `{3,}+ (?=[\w+-]* (?::[\w./]+ | [ ]\w+="[^"\n]*")? [ \t]*$)
    )
    (?P<label>[ ]?py\w* | [\w+-]*)
    (?: [ ](?=(?:def|import|from)[ ]) | [^`\n]*$\n? )
    """,
    re.MULTILINE | re.VERBOSE,
)
_DEF = re.compile(r"^def (\w+)", re.MULTILINE)
_NO_CHANGE = re.compile(r"^[ \t*`#]*NO[ _]CHANGE[ \t*`.]*$", re.MULTILINE)
_CUT_OFF = (
    "The response was cut off at its token limit (proposer_sampling.max_tokens), so none of it "
    "is applied."
)


@dataclass(frozen=True)
class Revision:
    status: Status
    source: str | None  # The new program, which may not load. None if the edit failed.
    detail: str = ""  # Why it failed or changed nothing, for a person or a model.
    diagnosis: str = ""  # The prose before the edit.

    @property
    def parses(self) -> bool:
        """Eq. 8's first term."""
        return self.status not in ("no_edit", "malformed")


def apply(parent: str, response: str, entry: Entry = "solve", *, cut_off: bool = False) -> Revision:
    """Applies all of a response's edits, or none. Any text gives a `Revision`.

    `cut_off` says that it ran into its token limit, so that any part of it may be missing.
    """
    _, answer = split_reasoning(response.replace("\r\n", "\n"))
    openings = (MARKER.search(answer), *_fences(answer)[:1], _NO_CHANGE.search(answer))
    diagnosis = answer[: min((m.start() for m in openings if m), default=None)].strip()
    original = parent.replace("\r\n", "\n")
    if cut_off:
        return Revision("malformed", None, _CUT_OFF, diagnosis)
    try:
        status, source = _revise(original, answer, entry)
    except EditError as error:
        return Revision(error.status, None, error.detail, diagnosis)
    if status == "no_change":
        return Revision(status, parent, "The response declares NO CHANGE.", diagnosis)
    if source.strip() == original.strip():
        # The very same text shares the parent's execution, so noise cannot pass for a gain.
        return Revision("no_change", parent, "The edit leaves the program as it was.", diagnosis)
    return Revision(status, source, diagnosis=diagnosis)


def _revise(parent: str, answer: str, entry: Entry) -> tuple[Status, str]:
    try:
        if blocks := read_blocks(answer):
            edited = functools.reduce(apply_block, blocks, parent)
            snippets, _ = _fenced(outside_blocks(answer))
            return "edited", _with_helpers([edited, *snippets], 0, entry)
    except EditError:
        with contextlib.suppress(EditError):
            if program := _program_beside_edits(parent, answer, entry):
                return "rewritten", program
        raise
    program, declared = _whole_program(parent, answer, entry), _NO_CHANGE.search(answer)
    if program and not (declared and _quotes(program, parent)):
        return "rewritten", program
    if declared:
        return "no_change", parent
    if cause := mix_up(entry, _DEF.findall(answer)):
        raise EditError("no_edit", f"The program {cause}.")
    raise EditError(
        "no_edit",
        "The final answer has no SEARCH/REPLACE block, no fenced program that defines "
        f"`{entry}`, and no NO CHANGE line.",
    )


def _program_beside_edits(parent: str, answer: str, entry: Entry) -> str | None:
    """A new and complete program, in an answer whose edits do not fit the parent."""
    program = _whole_program(parent, outside_blocks(answer), entry)
    if not program or _quotes(program, parent) or not _names(program) or _undefined(program):
        return None
    if MARKER.search(program):  # They are in its strings, and so were never edits.
        return _whole_program(parent, answer, entry)
    with contextlib.suppress(EditError):  # Edits that follow the program may be edits of it.
        blocks = read_blocks(answer)
        if answer.find(program.strip()) < answer.rfind(blocks[0].text):
            return functools.reduce(apply_block, blocks, program)
    return program


def _whole_program(parent: str, answer: str, entry: Entry) -> str | None:
    """The last fenced block that defines `entry` and is no quotation. Earlier ones are drafts."""
    snippets, unclosed = _fenced(answer)
    if entry in _DEF.findall(textwrap.dedent(unclosed)):
        raise EditError("malformed", "The program has no closing fence.")
    places = [n for n, code in enumerate(snippets) if entry in (_names(code) or _DEF.findall(code))]
    new = [n for n in places if not _quotes(snippets[n], parent)]
    return _with_helpers(snippets, (new or places)[-1], entry) if places else None


def _quotes(code: str, parent: str) -> bool:
    return " ".join(code.split()) in " ".join(parent.split())


def _with_helpers(snippets: list[str], main: int, entry: Entry) -> str:
    """The snippet `main`, joined with the others that define names which it lacks."""
    names = {n: _names(code) for n, code in enumerate(snippets) if n != main}
    chosen, program = [main], snippets[main]
    while missing := _undefined(program):
        helpers = [n for n in names if missing & names[n] and entry not in names[n]]
        if not helpers:
            break
        chosen.append(helpers[-1])
        del names[helpers[-1]]
        program = "\n\n\n".join(snippets[n].strip("\n") for n in sorted(chosen)) + "\n"
    return program


def _fences(answer: str) -> list[re.Match[str]]:
    """Leaves out the end of a pair within one line."""
    return [fence for fence in _FENCE.finditer(answer) if "```" not in _text_before(fence)]


def _fenced(answer: str) -> tuple[list[str], str]:
    """The text of each fenced block, and that of a last one which is never closed."""
    fences, snippets = _fences(answer), []
    while len(fences) > 1:
        start, closing = fences[0].end(), _closing(answer, fences)
        code = textwrap.dedent(answer[start : fences[closing].start()])
        snippets.append(code.removesuffix("\n") + "\n")
        fences = fences[closing if fences[closing]["label"] else closing + 1 :]
    return snippets, answer[fences[0].end() :] if fences else ""


def _closing(answer: str, fences: list[re.Match[str]]) -> int:
    """Which of the fences closes the first: not one in a string or a comment of the code."""
    for place, fence in enumerate(fences[1:], 1):
        error = _syntax_error(textwrap.dedent(answer[fences[0].end() : fence.start()]))
        goes_on = any(not later["label"] for later in fences[place + 1 : place + 2])
        in_comment = re.search(r"(^|\s)#", _text_before(fence)) and (goes_on or fence["label"])
        if "unterminated triple-quoted" not in error and not in_comment:
            return place if not error or "py" in fences[0]["label"] else 1
    return 1


def _text_before(fence: re.Match[str]) -> str:
    return fence.string[fence.string.rfind("\n", 0, fence.start()) + 1 : fence.start()]


def _syntax_error(code: str) -> str:
    try:
        top_level_names(code)
    except SyntaxError as error:
        return error.msg
    return ""


def _names(code: str) -> set[str]:
    """The names that it binds at its top level, if it compiles."""
    try:
        return top_level_names(code)
    except SyntaxError:
        return set()


def _undefined(code: str) -> set[str]:
    """The global names that it reads and never binds, if it compiles."""
    if not (bound := _names(code)):
        return set()
    with warnings.catch_warnings(action="ignore"):
        scopes, read = [symtable.symtable(code, "<source>", "exec")], set[str]()
    for scope in scopes:
        scopes += scope.get_children()
        for symbol in filter(symtable.Symbol.is_global, scope.get_symbols()):
            (bound if symbol.is_assigned() else read).add(symbol.get_name())
    return read - bound - vars(builtins).keys()
