"""Errors as text for a prompt: the same on every machine and in every run."""

import linecache
import re
import sys
import traceback
from types import CodeType

_PROGRAM = "<program>"
_MAX_MESSAGE = 500
_hidden: dict[str, str] = {}


def compile_program(source: str) -> CodeType:
    """Compiles generated code so that `describe` and `inspect.getsource` can quote its lines."""
    lines = [f"{line}\n" for line in re.split(r"\r\n?|\n", source)]
    linecache.cache[_PROGRAM] = (len(source), None, lines, _PROGRAM)
    return compile(source, _PROGRAM, "exec", dont_inherit=True)


def describe(error: BaseException) -> str:
    """The exception, and the innermost line of generated code that led to it."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == _PROGRAM]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == _PROGRAM and error.lineno:
        lines, message = [error.lineno], error.msg
    text = type(error).__name__ + (f": {scrub(message)[:_MAX_MESSAGE]}" if message else "")
    if lines and lines[-1]:
        text += f" (line {lines[-1]}: {linecache.getline(_PROGRAM, lines[-1]).strip()[:200]})"
    return text


def scrub(text: str) -> str:
    """Takes out this machine's paths and this run's memory addresses."""
    for path in sorted(_hidden, key=len, reverse=True):
        text = text.replace(path, _hidden[path])
    return re.sub(r" at 0x[0-9a-f]{6,}", "", text)


def hide(path: str, replacement: str) -> None:
    _hidden[path] = replacement


def remember_paths() -> None:
    """Call while `sys.path` still has every folder that a module may have come from."""
    for folder in sys.path:
        if folder.count("/") > 1:  # A short one, such as /app, could be part of an answer.
            hide(f"{folder}/", "")
