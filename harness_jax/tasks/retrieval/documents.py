"""A user's text and Markdown files, cut into passages."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness_jax.chat import valid_text
from harness_jax.errors import InputError
from harness_jax.tasks.files import read_text
from harness_jax.tasks.records import files_of
from harness_jax.tasks.task import Passage

MAX_BYTES = 200_000_000  # Of one file.
PASSAGE_CHARS = 1200
READING = 2  # Raise it whenever the same files would give other passages.

_MARKDOWN = (".md", ".markdown", ".mdx")
_TEXT = (".txt", ".text", ".rst", *_MARKDOWN)
_UNREAD = (".pdf", ".doc", ".docx", ".html", ".htm", ".rtf", ".csv", ".tsv", ".xlsx")
_FENCE_OR_HEADING = re.compile(r"^(?:(```|~~~).*|#{1,6}[ \t]+(.*\S).*)$", re.MULTILINE)
_BREAKS = ("\n\n", "\n", ". ", " ")  # Where a passage may end, the best first.


def documents_in(path: Path) -> list[Path]:
    """Its text files, or none if it is records. A folder is of the kind that fills more of it."""
    if path.is_dir():
        texts = texts_in(path)
        return texts if _bytes(texts) > _bytes(files_of(path)) else []
    (file,) = files_of(path)
    if file.suffix.lower() in _UNREAD:
        raise InputError(
            f"{path} cannot be a corpus. Save it as .txt or .md, or as JSON lines of "
            '{"title": ..., "text": ...}.'
        )
    return [file] if file.suffix.lower() in _TEXT and not _holds_records(file) else []


def texts_in(folder: Path) -> list[Path]:
    return [file for file in _visible(folder) if file.suffix.lower() in _TEXT]


def read_documents(path: Path, files: list[Path], remarks: Counter[str]) -> Iterator[Passage]:
    """A title is the file's name, and in Markdown the heading above the passage."""
    if path.is_dir():
        remarks["files skipped, as neither text nor Markdown: {}"] = len(_visible(path)) - len(
            files
        )
    for file in files:
        text, name = read_text(file, MAX_BYTES), document_name(path, file)
        sections = _sections(text) if file.suffix.lower() in _MARKDOWN else [("", text)]
        for heading, body in sections:
            title = f"{name}: {heading[:200]}" if heading else name
            yield from (Passage(title, piece) for piece in _pieces(body.strip()))


def document_name(path: Path, file: Path) -> str:
    return valid_text(file.relative_to(path).as_posix() if path.is_dir() else file.name)


def _sections(text: str) -> Iterator[tuple[str, str]]:
    heading, start, fence = "", 0, None
    for line in _FENCE_OR_HEADING.finditer(text):
        if line[1]:
            fence = None if fence == line[1] else fence or line[1]
        elif not fence:  # A comment in a block of code is no heading.
            yield heading, text[start : line.start()]
            heading, start = line[2], line.end()
    yield heading, text[start:]


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARS
        if end < len(text):
            cuts = (text.rfind(mark, start + PASSAGE_CHARS // 4, end) for mark in _BREAKS)
            end = next((cut + 1 for cut in cuts if cut >= 0), end)
        if piece := text[start:end].strip():
            yield piece
        start = end


def _holds_records(file: Path) -> bool:
    """JSON lines are known by their first bytes, whatever the file is called."""
    try:
        with file.open("rb") as stream:
            return bool(re.match(rb'[^\w"{]{0,20}\{[\s\0]*"', stream.read(64)))
    except OSError:
        return False  # Reading it says why.


def _visible(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file() and not any(p.startswith(".") for p in file.relative_to(folder).parts)
    ]


def _bytes(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)
