"""Apply (Eq. 4): from a parent harness and the proposer's response to a revised harness.

A response is a diagnosis in prose, and then SEARCH/REPLACE blocks, or the whole program in a
fenced block, or a line that says NO CHANGE.
"""

import difflib
import re
import textwrap
from dataclasses import dataclass
from typing import Literal

from harness_jax.chat import split_reasoning
from harness_jax.harness.entry import Entry, mix_up
from harness_jax.tasks.files import top_level_names

Status = Literal[
    "edited", "rewritten", "no_change", "no_edit", "malformed", "no_match", "ambiguous"
]

_MARKER = re.compile(r"^[ \t]*(?:<{5,9} ?(SEARCH)|>{5,9} ?(REPLACE))[ \t]*$", re.MULTILINE)
_DIVIDER = re.compile(r"^[ \t]*={7}[ \t]*$", re.MULTILINE)
_FENCE = re.compile(r"^[ \t]*`{3,}[ \t]*[\w+-]*[ \t]*$", re.MULTILINE)
_DEF = re.compile(r"^def (\w+)", re.MULTILINE)
_NO_CHANGE = re.compile(r"^[ \t*`#]*NO[ _]CHANGE[ \t*`.]*$", re.MULTILINE)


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


class _EditError(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        self.status, self.detail = status, detail


def apply(parent: str, response: str, entry: Entry = "solve") -> Revision:
    """Applies all of a response's edits, or none. Any text gives a `Revision`."""
    _, answer = split_reasoning(response.replace("\r\n", "\n"))
    openings = (pattern.search(answer) for pattern in (_MARKER, _FENCE, _NO_CHANGE))
    diagnosis = answer[: min((m.start() for m in openings if m), default=None)].strip()
    original = parent.replace("\r\n", "\n")
    status: Status
    try:
        if blocks := _blocks(answer):
            status, source = "edited", original
            for number, block in enumerate(blocks, 1):
                source = _apply_block(source, block, number)
        elif program := _whole_program(answer, entry):
            status, source = "rewritten", program
        elif _NO_CHANGE.search(answer):
            return Revision("no_change", parent, "The response declares NO CHANGE.", diagnosis)
        elif cause := mix_up(entry, _DEF.findall(answer)):
            raise _EditError("no_edit", f"The program {cause}.")
        else:
            raise _EditError(
                "no_edit",
                "The final answer has no SEARCH/REPLACE block, no fenced program that defines "
                f"`{entry}`, and no NO CHANGE line.",
            )
    except _EditError as error:
        return Revision(error.status, None, error.detail, diagnosis)
    if source.strip() == original.strip():
        # The very same text shares the parent's execution, so noise cannot pass for a gain.
        return Revision("no_change", parent, "The edit leaves the program as it was.", diagnosis)
    return Revision(status, source, diagnosis=diagnosis)


def _blocks(answer: str) -> list[str]:
    """What stands between each pair of markers. All are checked before any is applied."""
    markers = list(_MARKER.finditer(answer))
    blocks = []
    for number, opening in enumerate(markers[::2], 1):
        closing = markers[2 * number - 1] if 2 * number <= len(markers) else None
        if not opening[1]:
            raise _EditError("malformed", f"Block {number} has no <<<<<<< SEARCH line.")
        if not closing or not closing[2]:
            raise _EditError("malformed", f"Block {number} is cut off before >>>>>>> REPLACE.")
        block = answer[opening.end() + 1 : closing.start()]
        if not (divider := _DIVIDER.search(block)):
            raise _EditError("malformed", f"Block {number} has no ======= line.")
        if not block[: divider.start()].strip():
            raise _EditError("malformed", f"Block {number} has nothing to search for.")
        blocks.append(block)
    return blocks


def _apply_block(source: str, block: str, number: int) -> str:
    # The code may hold rows of equals signs too. The divider is the one where matching ends.
    divider, *others = _DIVIDER.finditer(block)
    for other in others:
        if not _find(source, block[: other.start()]):
            break
        divider = other
    search, replacement = block[: divider.start()], block[divider.end() + 1 :]

    places = _find(source, search)
    if not places:
        raise _EditError("no_match", f"Block {number}: {_first_difference(source, search)}")
    if len(places) > 1:
        raise _EditError(
            "ambiguous",
            f"Block {number}: its SEARCH text occurs {len(places)} times. Include more lines.",
        )
    if replacement == search:
        return source
    [(start, end)] = places
    if not source.endswith("\n", 0, end):  # The match ends in mid-line, so its line goes on.
        replacement = replacement.removesuffix("\n")
    return source[:start] + replacement + source[end:]


def _find(source: str, search: str) -> list[tuple[int, int]]:
    """Where `search` stands as whole lines, or failing that as whole words.

    Only spaces at the ends of lines, and blank lines around the text, may differ.
    """

    def pattern(text: str) -> str:
        return r"[ \t]*\n".join(re.escape(line.rstrip(" \t")) for line in text.split("\n"))

    as_given, trimmed = pattern(search.removesuffix("\n")), pattern(search.strip("\n"))
    for candidate in (
        rf"^{as_given}[ \t]*$\n?",
        rf"^{trimmed}[ \t]*$\n?",
        rf"(?:\b|(?!\w)){trimmed}(?:\b|(?<!\w))",
    ):
        # A look-ahead also counts the matches that overlap.
        if places := [m.span(1) for m in re.finditer(f"(?=({candidate}))", source, re.MULTILINE)]:
            return places
    return []


def _first_difference(source: str, search: str) -> str:
    lines = [line.rstrip() for line in source.split("\n")]
    for line in search.split("\n"):
        if line.strip() and line.rstrip() not in lines:
            nearest = difflib.get_close_matches(line, lines, n=1)
            hint = f" The nearest is {nearest[0][:200]!r}." if nearest else ""
            return f"the program has no line {line[:200]!r}.{hint}"
    return "its SEARCH lines do not follow one another in the program."


def _whole_program(answer: str, entry: Entry) -> str | None:
    """The last fenced block that defines `entry`: an earlier one is a quotation or a draft."""
    program, opening = None, None
    for fence in _FENCE.finditer(answer):
        if opening is None:
            opening = fence
            continue
        code = textwrap.dedent(answer[opening.end() + 1 : fence.start()])
        try:
            defines_entry = entry in top_level_names(code)
        except SyntaxError as error:
            if "unterminated triple-quoted" in error.msg:
                continue  # This fence is inside one of the program's strings.
            defines_entry = entry in _DEF.findall(code)
        program, opening = code if defines_entry else program, None
    if opening and entry in _DEF.findall(answer, opening.end()):
        raise _EditError("malformed", "The program is cut off before its closing fence.")
    return program
