"""Apply (Eq. 4): from a parent harness and the proposer's response to a revised harness.

A response is a diagnosis in prose, and then SEARCH/REPLACE blocks, or the whole program in a
fenced block, or a line that says NO CHANGE.
"""

import ast
import builtins
import contextlib
import difflib
import functools
import itertools
import re
import symtable
import textwrap
import warnings
from dataclasses import dataclass
from typing import Literal

from harness_jax.chat import split_reasoning
from harness_jax.formats.text import top_level_names
from harness_jax.harness.inside import Entry, wrong_entry_point
from harness_jax.harness.syntax import NOT_PYTHON, bound_names, read

# A fence, a list's number or the end of a sentence may share a marker's line.
MARKER = re.compile(
    r"(?:(?P<opening>(?<!<)<{4,}[ \t]*SEARCH(?:[ \t:]+[\w./]+\.py)?|^[ \t]*<{7})"
    r"|(?<![<>])[<>]{4,}[ \t]*REPLACE|^[ \t]*>{7})(?:(?<![<>])[ ]?[<>]+)?[ \t:*]*(?:```[ \t]*)?$",
    re.MULTILINE | re.IGNORECASE,
)
_BROKEN_MARKER = re.compile(
    r"^[ \t]*(?:[<>]{5}|[-+<>]{3,} ?(?:SEARCH|REPLACE)\b|\**REPLACE[:*]*$).*", re.MULTILINE
)
_DIVIDER = re.compile(r"^[ \t]*={7}[ \t]*$\n?", re.MULTILINE)
_ANY_DIVIDER = re.compile(r"^[ \t]*={4,}[ \t]*$\n?", re.MULTILINE)
_DIVIDER_AT_AN_END = re.compile(r"\A[ \t]*={7}[ \t]*\n|^[ \t]*={7}\s*\Z", re.MULTILINE)
_LONG_STRING = re.compile(r"""(?s:("{3}|'{3}).*?\1)""")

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
CUT_OFF = (
    "The response was cut off at its token limit (proposer_sampling.max_tokens), so none of it "
    "is applied."
)


@dataclass(frozen=True)
class Revision:
    """A proposer's response, applied to its parent."""

    status: Status
    source: str | None  # The new program, which may not load. None if the edit failed.
    detail: str = ""  # Why it failed or changed nothing, for a person or a model.
    diagnosis: str = ""  # The prose before the edit.

    @property
    def parses(self) -> bool:
        """Whether the response has a well-formed edit, which is Eq. 8's first term."""
        return self.status not in ("no_edit", "malformed")


class _EditError(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        self.status, self.detail = status, detail


@dataclass(frozen=True)
class _Block:
    number: int
    text: str  # What stands between its markers.
    margin: str  # Their indentation, as under an item of a list.


def apply(parent: str, response: str, entry: Entry = "solve", *, cut_off: bool = False) -> Revision:
    """Applies all of a response's edits, or none. Any text gives a `Revision`.

    `cut_off` says that it ran into its token limit, so that any part of it may be missing.
    """
    _, answer = split_reasoning(response.replace("\r\n", "\n"))
    openings = (MARKER.search(answer), *_fences(answer)[:1], _NO_CHANGE.search(answer))
    diagnosis = answer[: min((m.start() for m in openings if m), default=None)].strip()
    original = parent.replace("\r\n", "\n")
    if cut_off:
        return Revision("malformed", None, CUT_OFF, diagnosis)
    try:
        status, source = _revise(original, answer, entry)
    except _EditError as error:
        return Revision(error.status, None, error.detail, diagnosis)
    if status == "no_change":
        return Revision(status, parent, "The response declares NO CHANGE.", diagnosis)
    if source.strip() == original.strip():
        # The very same text shares the parent's execution, so noise cannot pass for a gain.
        return Revision("no_change", parent, "The edit leaves the program as it was.", diagnosis)
    return Revision(status, source, diagnosis=diagnosis)


def _revise(parent: str, answer: str, entry: Entry) -> tuple[Status, str]:
    try:
        if blocks := _read_blocks(answer):
            edited = functools.reduce(_apply_block, blocks, parent)
            snippets, _ = _fenced(_outside_blocks(answer))
            return "edited", _with_helpers([edited, *snippets], 0, entry)
    except _EditError:
        with contextlib.suppress(_EditError):
            if program := _program_beside_edits(parent, answer, entry):
                return "rewritten", program
        raise
    program, declared = _whole_program(parent, answer, entry), _NO_CHANGE.search(answer)
    if program and not (declared and _quotes(program, parent)):
        return "rewritten", program
    if declared:
        return "no_change", parent
    if cause := wrong_entry_point(entry, _DEF.findall(answer)):
        raise _EditError("no_edit", f"The program {cause}.")
    raise _EditError(
        "no_edit",
        "The final answer has no SEARCH/REPLACE block, no fenced program that defines "
        f"`{entry}`, and no NO CHANGE line.",
    )


def _program_beside_edits(parent: str, answer: str, entry: Entry) -> str | None:
    """A new and complete program, in an answer whose edits do not fit the parent."""
    program = _whole_program(parent, _outside_blocks(answer), entry)
    if not program or _quotes(program, parent) or not bound_names(program) or _undefined(program):
        return None
    if MARKER.search(program):  # They are in its strings, and so were never edits.
        return _whole_program(parent, answer, entry)
    with contextlib.suppress(_EditError):  # Edits that follow the program may be edits of it.
        blocks = _read_blocks(answer)
        if answer.find(program.strip()) < answer.rfind(blocks[0].text):
            return functools.reduce(_apply_block, blocks, program)
    return program


def _whole_program(parent: str, answer: str, entry: Entry) -> str | None:
    """The last fenced block that defines `entry` and is no quotation. Earlier ones are drafts."""
    snippets, unclosed = _fenced(answer)
    if entry in _DEF.findall(textwrap.dedent(unclosed)):
        raise _EditError("malformed", "The program has no closing fence.")
    defined = (bound_names(code) or _DEF.findall(code) for code in snippets)
    places = [n for n, names in enumerate(defined) if entry in names]
    new = [n for n in places if not _quotes(snippets[n], parent)]
    return _with_helpers(snippets, (new or places)[-1], entry) if places else None


def _quotes(code: str, parent: str) -> bool:
    return " ".join(code.split()) in " ".join(parent.split())


def _with_helpers(snippets: list[str], main: int, entry: Entry) -> str:
    """The snippet `main`, joined with the others that define names which it lacks."""
    names = {n: bound_names(code) for n, code in enumerate(snippets) if n != main}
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
    """The fences of code blocks, without the end of a pair within one line."""
    return [f for f in _FENCE.finditer(answer) if "```" not in _line_up_to(answer, f.start())]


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
        after_hash = re.search(r"(^|\s)#", _line_up_to(answer, fence.start()))
        in_comment = after_hash and (goes_on or fence["label"])
        if "unterminated triple-quoted" not in error and not in_comment:
            return place if not error or "py" in fences[0]["label"] else 1
    return 1


def _syntax_error(code: str) -> str:
    try:
        top_level_names(code)
    except SyntaxError as error:
        return error.msg
    return ""


def _undefined(code: str) -> set[str]:
    """The global names that it reads and never binds, if it compiles."""
    if not (bound := bound_names(code)):
        return set()
    with warnings.catch_warnings(action="ignore"):
        scopes, used = [symtable.symtable(code, "<source>", "exec")], set[str]()
    for scope in scopes:
        scopes += scope.get_children()
        for symbol in filter(symtable.Symbol.is_global, scope.get_symbols()):
            (bound if symbol.is_assigned() else used).add(symbol.get_name())
    return used - bound - vars(builtins).keys()


def _outside_blocks(answer: str) -> str:
    """The answer, with each opening marker standing for its whole block."""
    kept, start, markers = [], 0, list(MARKER.finditer(answer))
    for opening, closing in itertools.pairwise(markers):
        if opening["opening"] and not closing["opening"]:
            kept.append(answer[start : opening.start()] + "\n<<<<<<< SEARCH\n")
            start = closing.end() - 3 * closing[0].rstrip().endswith("```")
    return "".join(kept) + answer[start:]


def _read_blocks(answer: str) -> list[_Block]:
    """Each block of the answer, once. An incomplete one is an error, lest the rest be applied."""
    markers, blocks = list(MARKER.finditer(answer)), dict[str, _Block]()
    for number, opening in enumerate(markers[::2], 1):
        closing = markers[2 * number - 1] if 2 * number <= len(markers) else None
        if not opening["opening"]:
            raise _EditError("malformed", f"Block {number} has no <<<<<<< SEARCH line.")
        if not closing or closing["opening"]:
            raise _EditError("malformed", f"Block {number} has no >>>>>>> REPLACE line.")
        text = re.sub(r"\n[ \t*]*\Z", "\n", answer[opening.end() + 1 : closing.start()])
        if not (divider := _DIVIDER.search(text) or _ANY_DIVIDER.search(text)):
            raise _EditError("malformed", f"Block {number} has no ======= line.")
        if not text[: divider.start()].strip():
            raise _EditError("malformed", f"Block {number} has nothing to search for.")
        text = text.removesuffix("\n") + "\n"
        blocks.setdefault(text, _Block(number, text, _indent(divider[0])))
    if broken := _BROKEN_MARKER.search(MARKER.sub("", _outside_blocks(answer))):
        line = broken[0].strip()[:80]
        raise _EditError("malformed", f"{line!r} is neither <<<<<<< SEARCH nor >>>>>>> REPLACE.")
    return list(blocks.values())


def _apply_block(source: str, block: _Block) -> str:
    """The source after the block, which must name one place in it and have one meaning there."""
    name = f"Block {block.number}" + ", after those before it" * (block.number > 1)
    texts = {block.text}
    if all(line.startswith(block.margin) for line in block.text.split("\n") if line.strip()):
        texts.add(re.sub(rf"(?m)^{block.margin}", "", block.text))
    halves = [_halves(source, text) for text in sorted(texts, key=len)]
    for find in _FINDERS:
        places = {at: pair for pair in reversed(halves) for at in find(source, pair[0])}
        if places:
            break
    else:
        raise _EditError("no_match", f"{name}: {_first_difference(source, halves[0][0])}")
    if len(places) > 1:
        detail = f"its SEARCH text occurs {len(places)} times. Include more lines."
        raise _EditError("ambiguous", f"{name}: {detail}")
    [((start, end), (search, replacement))] = places.items()
    if replacement == search:
        return source
    if find is _exactly:
        results = [_splice(source, start, end, replacement)]
    else:
        readings = _readings(source, start, end, search.strip("\n"), replacement)
        results = _distinct([_splice(source, start, end, each) for each in readings])
    if len(results) != 1:
        raise _EditError(
            "ambiguous" if results else "no_match",
            f"{name}: the indentation of its new lines is unclear. Search for whole lines, and "
            "indent both parts as in the program.",
        )
    if _DIVIDER.search(replacement) and not _tree(results[0]) and _tree(source):
        raise _EditError("malformed", f"Block {block.number} has more than one ======= line.")
    return results[0]


def _halves(source: str, text: str) -> tuple[str, str]:
    """The text to search for, and its replacement."""
    # The code may hold rows of equals signs too. The divider is the one where matching ends.
    divider, *others = [*_DIVIDER.finditer(text)] or _ANY_DIVIDER.finditer(text)
    for other in others:
        if not any(find(source, text[: other.start()]) for find in _FINDERS):
            break
        divider = other
    search, replacement = text[: divider.start()], text[divider.end() :]
    if not _DIVIDER.search(search):
        replacement = _DIVIDER_AT_AN_END.sub("", replacement)
    if "```" not in search and replacement.count("```") == 1:  # The block's fence closes early.
        replacement = re.sub(r"(?m)^[ \t]*```\s*\Z", "", replacement)
    return search, replacement


def _exactly(source: str, search: str) -> list[tuple[int, int]]:
    """Where `search` stands as whole lines. Trailing spaces and outer blank lines may differ."""
    for text in search.removesuffix("\n"), search.strip("\n"):
        lines = r"[ \t]*\n".join(re.escape(line.rstrip(" \t")) for line in text.split("\n"))
        if places := _places(rf"^{lines}[ \t]*$\n?", source):
            return places
    return []


def _at_any_depth(source: str, search: str) -> list[tuple[int, int]]:
    places = _places(rf"^[ \t]*{_unindented(search)}[ \t]*$\n?", source)
    return [place for place in places if _keeps_its_shape(source, *place, search)]


def _as_words(source: str, search: str) -> list[tuple[int, int]]:
    """Where it begins or ends in mid-line. A place takes in the spaces before it."""
    start = rf"(?:^[ \t]*|(?<=\S)[ \t]*(?<={_indent(search)}))"
    places = _places(rf"{start}(?:\b|(?!\w)){_unindented(search)}(?:\b|(?<!\w))", source)
    return [place for place in places if _keeps_its_shape(source, *place, search)]


_FINDERS = (_exactly, _at_any_depth, _as_words)


def _unindented(search: str) -> str:
    lines = search.strip().split("\n")
    return r"[ \t]*\n[ \t]*".join(re.escape(line.strip(" \t")) for line in lines)


def _places(pattern: str, source: str) -> list[tuple[int, int]]:
    """The span of every match, including those that overlap."""
    return [match.span(1) for match in re.finditer(f"(?=({pattern}))", source, re.MULTILINE)]


def _shifts(source: str, start: int, end: int, search: str) -> list[int]:
    """How much deeper each line stands in the source than in `search`."""
    found = _line_up_to(source, start) + source[start:end]
    pairs = zip(_lines(found), _lines(search), strict=False)
    return [len(_indent(theirs)) - len(_indent(ours)) for theirs, ours in pairs]


def _keeps_its_shape(source: str, start: int, end: int, search: str) -> bool:
    """Whether all lines of a match are indented by the same extra amount, or only the first."""
    first, *later = _shifts(source, start, end, search)
    return set(later) in ({first}, {0}, set())


def _readings(source: str, start: int, end: int, search: str, replacement: str) -> list[str]:
    """What a replacement may stand for, when its SEARCH text is not the program's own lines."""
    head = _line_up_to(source, start)
    own, depth = _indent(search), _indent(head + source[start:end])
    shift, *later_shifts = _shifts(source, start, end, search)
    first_alone = bool(shift) and set(later_shifts) == {0}
    # If the search reaches into a string, the lines of strings were shifted like the others.
    strings_too = any(len(re.findall("\"{3}|'{3}", line)) % 2 for line in _lines(search))
    if head:
        first, newline, rest = replacement.removeprefix(own).partition("\n")
        deletes_space = head.strip() and not replacement.startswith(own)
        first = ("" if deletes_space else _indent(source[start:end])) + first + newline
        shifted = _shifted(rest, own, depth, strings_too)
        readings = [] if later_shifts and not first_alone else [first + rest]
        return readings + ([] if first_alone or shifted is None else [first + shifted])
    if not replacement.strip():
        return ["" if source.endswith("\n", 0, end) or end == len(source) else depth]
    readings = [replacement] if _indent(replacement) == depth else []
    if not first_alone and (shifted := _shifted(replacement, own, depth, strings_too)):
        readings.append(shifted)
    # A model that quotes from the first word on indents the lines after it as the program does.
    hangs = not (own or later_shifts) and all(x.startswith(depth) for x in _lines(replacement)[1:])
    if (first_alone or hangs) and _indent(replacement) == own:
        readings.append(depth + replacement.lstrip())
    return readings


def _shifted(text: str, old: str, new: str, strings_too: bool) -> str | None:
    """The text with the indentation `old` moved to `new`. None if a line would pass the margin."""
    strings = [] if strings_too else [match.span() for match in _LONG_STRING.finditer(text)]
    lines, at = [], 0
    for line in text.split("\n"):
        in_string = any(start < at < end for start, end in strings)
        at += len(line) + 1
        if line.strip() and not in_string:
            if (less := max(len(old) - len(_indent(line)), 0)) > len(new):
                return None
            line = new[: len(new) - less] + line[len(old) - less :]
        lines.append(line)
    return "\n".join(lines)


def _splice(source: str, start: int, end: int, replacement: str) -> str:
    if not source.endswith("\n", 0, end):  # The match ends in mid-line, so its line goes on.
        replacement = replacement.removesuffix("\n")
    return source[:start] + replacement + source[end:]


def _distinct(programs: list[str]) -> list[str]:
    """The first program with each meaning. One that cannot be parsed counts only if none can."""
    by_tree: dict[str | None, str] = {}
    for program in programs:
        by_tree.setdefault(_tree(program), program)
    sound = [program for tree, program in by_tree.items() if tree]
    return sound or ([by_tree[""]] if "" in by_tree and len(set(programs)) == 1 else [])


def _tree(program: str) -> str | None:
    """Its syntax tree as text: None if its indentation is wrong, and empty if something else is."""
    try:
        return ast.dump(read(program))
    except IndentationError:
        return None
    except NOT_PYTHON:
        return ""


def _first_difference(source: str, search: str) -> str:
    lines = _lines(source)
    for line in _lines(search):
        if line.strip() not in map(str.strip, lines):
            nearest = difflib.get_close_matches(line, lines, n=1)
            hint = f" The nearest is {nearest[0][:200]!r}." if nearest else ""
            return f"the program has no line {line[:200]!r}.{hint}"
    return "the program has its SEARCH lines, but in another order, spacing or indentation."


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]


def _indent(text: str) -> str:
    """The indentation of the first line that is not blank."""
    line = next(iter(_lines(text)), "")
    return line[: len(line) - len(line.lstrip(" \t"))]


def _line_up_to(text: str, at: int) -> str:
    return text[text.rfind("\n", 0, at) + 1 : at]
